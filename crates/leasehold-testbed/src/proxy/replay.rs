//! Requests that arrive twice or late: a copy of them, sent again under the same login.

use super::pipe::Pipe;
use crate::wait::PATIENCE;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

#[derive(Clone)]
struct Track {
    target: SocketAddr,
    bytes: Vec<u8>,
}

/// A track for each connection, in the order in which they were opened.
#[derive(Default)]
pub(super) struct Tape(Mutex<BTreeMap<u64, Track>>);

impl Tape {
    pub(super) fn append(&self, pipe: &Pipe, request: &[u8]) {
        let mut tracks = self.0.lock();
        let track =
            tracks.entry(pipe.id).or_insert_with(|| Track { target: pipe.target, bytes: pipe.handshake.clone() });
        track.bytes.extend_from_slice(request);
    }
}

/// Copies requests from [`Link::record`](crate::Link::record) until it is stopped or dropped.
pub struct Recorder(pub(super) Arc<Tape>);

impl Recorder {
    /// Whether a request so far holds these bytes, such as a key or a command's name.
    pub fn saw(&self, bytes: impl AsRef<[u8]>) -> bool {
        let (bytes, tracks) = (bytes.as_ref(), self.0.0.lock());
        bytes.is_empty() || tracks.values().any(|track| track.bytes.windows(bytes.len()).any(|window| window == bytes))
    }

    /// Ends the recording.
    pub fn stop(self) -> Recording {
        Recording(self.0.0.lock().values().cloned().collect())
    }
}

/// Requests that clients sent, whether or not they reached a server.
pub struct Recording(Vec<Track>);

impl Recording {
    /// Sends each connection's login and requests to its server on a new connection, and returns
    /// once the server has run them. Replies are discarded. TLS traffic cannot be replayed.
    ///
    /// # Panics
    ///
    /// If nothing was recorded, or a server is down.
    #[track_caller]
    pub fn replay(&self) {
        assert!(!self.0.is_empty(), "no request passed the link while it was recorded");
        for track in &self.0 {
            if let Err(error) = track.replay() {
                panic!("cannot replay to {}: {error}", track.target);
            }
        }
    }
}

impl Track {
    fn replay(&self) -> io::Result<u64> {
        let mut server = TcpStream::connect(self.target)?;
        server.set_read_timeout(Some(PATIENCE))?;
        server.write_all(&self.bytes)?;
        // Redis runs all that it has read before it sees the end of the stream and hangs up.
        server.shutdown(Shutdown::Write)?;
        io::copy(&mut server, &mut io::sink())
    }
}

// The bytes hold passwords, so neither type shows them.
impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recording of {} connections", self.0.len())
    }
}
