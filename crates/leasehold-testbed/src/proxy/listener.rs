//! Accepts connections for one port of one node, and finds out who is calling.
//!
//! Nodes call from an address of their own. Client hosts all log in as one user that accepts any
//! password, and give their name as the password: that survives redirections, as an address would not.

use super::network::{Member, Network, Route};
use super::pipe::Pipe;
use parking_lot::Mutex;
use socket2::SockRef;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

/// The ACL user of every client host.
pub(crate) const HOST_USER: &str = "testbed-host";

/// The address from which a node calls other nodes.
pub(crate) fn source_address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 1, u8::try_from(node + 1).expect("fewer than 255 nodes"))
}

#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    /// `None` once closed.
    target: Arc<Mutex<Option<SocketAddr>>>,
}

impl Listener {
    pub(crate) fn start(network: &Arc<Network>, at: SocketAddr, target: SocketAddr, node: usize, bus: bool) -> Self {
        let socket = TcpListener::bind(at).expect("a free port for the proxy");
        SockRef::from(&socket).listen(4096).expect("a longer backlog");
        let listener =
            Self { address: socket.local_addr().expect("a bound socket"), target: Arc::new(Mutex::new(Some(target))) };
        let (network, target) = (network.clone(), listener.target.clone());
        std::thread::spawn(move || {
            for client in socket.incoming() {
                if target.lock().is_none() {
                    return;
                }
                let Ok(client) = client else { continue };
                let (network, target) = (network.clone(), target.clone());
                std::thread::spawn(move || {
                    let login = login_commands(&client);
                    let route = Route { from: caller(&client, &login), to: node, bus };
                    let handshake = login.iter().flat_map(|words| redis::Cmd::new().arg(words).get_packed_command());
                    // Registered under the lock, so that a cut after a change of target misses nothing.
                    let pipe = target
                        .lock()
                        .map(|target| Pipe::new(client, route, target, handshake.collect()))
                        .inspect(|pipe| network.register(pipe));
                    if let Some(pipe) = pipe {
                        pipe.run(&network);
                    }
                });
            }
        });
        listener
    }

    pub(super) fn retarget(&self, target: SocketAddr) {
        *self.target.lock() = Some(target);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        *self.target.lock() = None;
        // Wakes the accepting thread, which then sees that it is closed.
        let _ = TcpStream::connect(self.address);
    }
}

/// Waits for the client's first bytes, and returns the login commands that they start with.
fn login_commands(client: &TcpStream) -> Vec<Vec<String>> {
    let mut buffer = [0; 4096];
    let length = client.peek(&mut buffer).unwrap_or(0);
    let (mut parser, mut bytes) = (redis::Parser::new(), &buffer[..length]);
    std::iter::from_fn(|| redis::from_redis_value(parser.parse_value(&mut bytes).ok()?).ok())
        .take_while(|words: &Vec<String>| {
            let is = |command: &&str| words.first().is_some_and(|word| word.eq_ignore_ascii_case(command));
            ["HELLO", "AUTH", "SELECT"].iter().any(is)
        })
        .collect()
}

fn caller(client: &TcpStream, login: &[Vec<String>]) -> Member {
    if let Ok(IpAddr::V4(ip)) = client.peer_addr().map(|peer| peer.ip())
        && let [127, 0, 1, number @ 1..=255] = ip.octets()
    {
        return Member::Node(usize::from(number) - 1);
    }
    let name = login.iter().flatten().skip_while(|word| *word != HOST_USER).nth(1);
    Member::Host(name.cloned().unwrap_or_default())
}
