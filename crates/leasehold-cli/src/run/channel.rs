//! The socket between wrapper and keeper. It never blocks, and it closes when either one dies.
//!
//! Instants are readings of [`platform::now`](super::platform::now), so a message that is read late
//! grants no extra time.

use std::{
    io::{self, Read, Write},
    marker::PhantomData,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::signals::Caught;

/// From the wrapper to the keeper.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start {
        token: u64,
        lease: Duration,
        trust_ends: Duration,
    },
    TrustEnds(Duration),
    /// The lock was revoked.
    Stop,
    Forward(Caught),
}

/// From the keeper to the wrapper.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Forked {
        pid: i32,
    },
    /// The command has ended, and these have not.
    Leftovers {
        processes: String,
    },
    /// The command and all that it started have ended.
    Ended(Ending),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(i32),
    NeverRan(u8),
    Stopped(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Lock,
    Overtime,
}

pub struct Channel<Out, In> {
    socket: UnixStream,
    unread: Vec<u8>,
    closed: bool,
    messages: PhantomData<(Out, In)>,
}

pub fn pair() -> io::Result<(Channel<Order, Report>, Channel<Report, Order>)> {
    let (wrappers, keepers) = UnixStream::pair()?;
    Ok((Channel::new(wrappers)?, Channel::new(keepers)?))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, unread: Vec::new(), closed: false, messages: PhantomData })
    }

    /// A peer that is dead or long frozen misses the message; the sender then acts alone.
    pub fn send(&self, message: &Out) {
        if let Ok(mut line) = serde_json::to_vec(message) {
            line.push(b'\n');
            let _ = (&self.socket).write_all(&line);
        }
    }

    /// Everything that has arrived.
    pub fn receive(&mut self) -> Vec<In> {
        let read = self.socket.read_to_end(&mut self.unread);
        self.closed = !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        let last_line_end = self.unread.iter().rposition(|byte| *byte == b'\n');
        let lines = Vec::from_iter(self.unread.drain(..last_line_end.unwrap_or(0)));
        let messages = serde_json::Deserializer::from_slice(&lines).into_iter();
        messages.map_while(Result::ok).collect()
    }

    /// Whether the last `receive` found the peer gone.
    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
