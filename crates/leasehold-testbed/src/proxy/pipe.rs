//! One proxied connection. Bytes keep their order and are dropped only along with the connection.
//!
//! Each direction has a thread that sleeps in `ppoll`, whose timeout is in nanoseconds.

use super::network::{Network, Route};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How often held bytes look whether their link has healed: at first, and at least.
const RECHECK: Duration = Duration::from_millis(2);
const SLOWEST_RECHECK: Duration = Duration::from_millis(50);
/// Past this backlog the sender is left to block, as behind a full TCP window.
const WINDOW_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Requests,
    Replies,
}

#[derive(Debug)]
pub(super) struct Pipe {
    pub(super) id: u64,
    pub(super) route: Route,
    pub(super) target: SocketAddr,
    /// The commands with which the client logged in.
    pub(super) handshake: Vec<u8>,
    pub(super) stranded: AtomicBool,
    backlog: [AtomicUsize; 2],
    client: TcpStream,
    server: OnceLock<TcpStream>,
    cut: AtomicBool,
}

impl Pipe {
    pub(super) fn new(client: TcpStream, route: Route, target: SocketAddr, handshake: Vec<u8>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, SeqCst),
            route,
            target,
            handshake,
            stranded: AtomicBool::new(false),
            backlog: Default::default(),
            client,
            server: OnceLock::new(),
            cut: AtomicBool::new(false),
        })
    }

    pub(super) fn backlog(&self, direction: Direction) -> usize {
        self.backlog[direction as usize].load(SeqCst)
    }

    pub(super) fn cut(&self) {
        self.cut.store(true, SeqCst);
        for socket in [Some(&self.client), self.server.get()].into_iter().flatten() {
            let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Carries the connection until both directions have ended.
    pub(super) fn run(&self, network: &Network) {
        let Ok(server) = TcpStream::connect(self.target) else {
            // A refusal is news from the server, which a silent link does not carry either.
            let refused = Instant::now();
            while !self.cut.load(SeqCst) && self.is_held(network, Direction::Replies) {
                std::thread::sleep(recheck_after(refused));
            }
            return self.cut();
        };
        let server = self.server.get_or_init(|| server);
        std::thread::scope(|threads| {
            threads.spawn(|| self.pump(network, Direction::Replies, server, &self.client));
            let _ = self.pump(network, Direction::Requests, &self.client, server);
        });
    }

    fn is_held(&self, network: &Network, direction: Direction) -> bool {
        self.stranded.load(SeqCst) || network.rules.read().blocks(&self.route, direction)
    }

    fn pump(
        &self,
        network: &Network,
        direction: Direction,
        mut source: &TcpStream,
        mut sink: &TcpStream,
    ) -> io::Result<()> {
        // By default the kernel may add 50 µs to every timeout.
        #[cfg(target_os = "linux")]
        rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1))?;
        sink.set_nodelay(true)?;
        let backlog = &self.backlog[direction as usize];
        // An empty chunk is the end of the stream, which is delayed and held like any other.
        let mut chunks = VecDeque::<(Instant, Vec<u8>)>::new();
        let mut buffer = vec![0; 64 << 10];
        let mut ended = false;
        loop {
            let mut timeout = None;
            while let Some((due, chunk)) = chunks.front() {
                let wait = due.saturating_duration_since(Instant::now());
                if !wait.is_zero() || self.is_held(network, direction) {
                    timeout = Some(if wait.is_zero() { recheck_after(*due) } else { wait });
                    break;
                }
                // Read after the rules, so that a cut followed by a heal delivers nothing.
                if self.cut.load(SeqCst) {
                    return Ok(());
                }
                if chunk.is_empty() {
                    return sink.shutdown(Shutdown::Write);
                }
                backlog.fetch_sub(chunk.len(), SeqCst);
                sink.write_all(chunk)?;
                chunks.pop_front();
            }
            if self.cut.load(SeqCst) {
                return Ok(());
            }
            if ended || backlog.load(SeqCst) > WINDOW_BYTES {
                std::thread::sleep(timeout.unwrap_or(RECHECK));
            } else if timeout.is_none_or(|timeout| readable_within(source, timeout)) {
                let length = match source.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.unwrap_or(0),
                };
                let (arrived, chunk) = (Instant::now(), &buffer[..length]);
                let rules = network.rules.read();
                if direction == Direction::Requests {
                    rules.record(self, chunk);
                }
                ended = chunk.is_empty();
                backlog.fetch_add(length, SeqCst);
                chunks.push_back((arrived + rules.one_way_delay(&self.route), chunk.to_vec()));
            }
        }
    }
}

/// A client that keeps reconnecting into a black hole leaves hundreds of held connections, which must cost little.
fn recheck_after(held_since: Instant) -> Duration {
    (held_since.elapsed() / 4).clamp(RECHECK, SLOWEST_RECHECK)
}

fn readable_within(socket: &TcpStream, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}
