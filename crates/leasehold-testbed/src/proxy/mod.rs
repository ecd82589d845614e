//! The delay-and-cut proxy. It does only what a network can: it never edits or reorders a stream.

mod listener;
mod network;
mod pipe;
mod replay;

pub(crate) use listener::{HOST_USER, Listener, source_address};
pub use network::Member;
pub(crate) use network::{Network, Scope};
pub use replay::{Recorder, Recording};

use pipe::Direction;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A TCP proxy in front of one server. Its faults are those of [`Link`], to which it dereferences.
///
/// ```
/// use leasehold_testbed::{Deployment, Proxy, Topology};
/// use std::time::Duration;
///
/// let redis = Deployment::start(Topology::Single);
/// let proxy = Proxy::start(redis.node(0).address());
/// proxy.set_delay(Duration::from_millis(1));
/// let client = redis::Client::open(proxy.url())?;
/// redis::cmd("PING").exec(&mut client.get_connection()?)?;
/// # Ok::<(), redis::RedisError>(())
/// ```
#[derive(Debug)]
pub struct Proxy {
    listener: Listener,
    link: Link,
}

impl Proxy {
    /// Listens on a free port of the target's own loopback address.
    ///
    /// # Panics
    ///
    /// If `target` is not a loopback address.
    pub fn start(target: SocketAddr) -> Self {
        Self::start_at((target.ip(), 0).into(), target)
    }

    /// Listens on the given loopback address, as when one host name has several with the same port.
    pub fn start_at(address: SocketAddr, target: SocketAddr) -> Self {
        let network = Arc::default();
        Self {
            listener: Listener::start(&network, loopback(address), loopback(target), 0, false),
            link: Link::new(&network, Scope::Everything),
        }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// The address as a `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Sends new connections to another server, as a managed endpoint does when it fails over.
    /// Open connections stay with the old one until they are [cut](Link::cut).
    pub fn retarget(&self, target: SocketAddr) {
        self.listener.retarget(loopback(target));
    }
}

fn loopback(target: SocketAddr) -> SocketAddr {
    assert!(target.ip().is_loopback(), "the proxy serves only loopback addresses, not {target}");
    target
}

impl Deref for Proxy {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.link.cut();
    }
}

/// The controls of a set of proxied connections, present and future.
///
/// | to have | call |
/// | --- | --- |
/// | silence, then late delivery | [`black_hole`](Self::black_hole), [`heal`](Self::heal) |
/// | a lost reply | [`hold_replies`](Self::hold_replies), [`lose_held`](Self::lose_held) |
/// | a lost request | [`hold_requests`](Self::hold_requests), [`lose_held`](Self::lose_held) |
/// | a request that arrives twice | [`record`](Self::record), [`Recorder::stop`], [`Recording::replay`] |
/// | a request overtaken by its own retry | [`strand`](Self::strand), [`heal`](Self::heal) |
#[derive(Clone)]
pub struct Link {
    network: Arc<Network>,
    scope: Scope,
}

impl Link {
    pub(crate) fn new(network: &Arc<Network>, scope: Scope) -> Self {
        Self { network: network.clone(), scope }
    }

    pub(crate) fn rescoped(&self, scope: Scope) -> Self {
        Self::new(&self.network, scope)
    }

    /// Adds this much to every round trip, half in each direction. Requests stay pipelined.
    /// Healing leaves the delay in place; zero removes it.
    pub fn set_delay(&self, round_trip: Duration) {
        let delays = &mut self.network.rules.write().delays;
        delays.retain(|(scope, _)| !self.scope.includes(scope));
        delays.push((self.scope.clone(), round_trip));
    }

    /// Goes silent in both directions. Connections stay open, and new ones are accepted.
    pub fn black_hole(&self) {
        self.hold_requests();
        self.hold_replies();
    }

    /// Holds back what clients send.
    pub fn hold_requests(&self) {
        self.hold(Direction::Requests);
    }

    /// Holds back what servers send, pushes included.
    pub fn hold_replies(&self) {
        self.hold(Direction::Replies);
    }

    fn hold(&self, direction: Direction) {
        self.network.rules.write().holds.push((self.scope.clone(), direction));
    }

    /// Silences the connections that are open now, while new ones work.
    pub fn strand(&self) {
        for pipe in self.network.pipes(&self.scope) {
            pipe.stranded.store(true, SeqCst);
        }
    }

    /// Silences only the connection that was opened last.
    pub fn strand_newest(&self) {
        if let Some(pipe) = self.network.pipes(&self.scope).last() {
            pipe.stranded.store(true, SeqCst);
        }
    }

    /// Delivers all that was held, even if its sender has hung up, and lets traffic flow again.
    pub fn heal(&self) {
        self.network.rules.write().holds.retain(|(scope, _)| !self.scope.includes(scope));
        for pipe in self.network.pipes(&self.scope) {
            pipe.stranded.store(false, SeqCst);
        }
    }

    /// Breaks every open connection, and discards what was in flight. Holds stay in force.
    pub fn cut(&self) {
        for pipe in self.network.pipes(&self.scope) {
            pipe.cut();
        }
    }

    /// [Cuts](Self::cut), then [heals](Self::heal): what was held never arrives.
    pub fn lose_held(&self) {
        self.cut();
        self.heal();
    }

    /// Starts to copy the requests that clients send, held ones included.
    pub fn record(&self) -> Recorder {
        let tape = Arc::default();
        let tapes = &mut self.network.rules.write().tapes;
        tapes.retain(|(_, tape)| tape.strong_count() > 0);
        tapes.push((self.scope.clone(), Arc::downgrade(&tape)));
        Recorder(tape)
    }

    /// How many connections are open. One counts from its first byte.
    pub fn connections(&self) -> usize {
        self.network.pipes(&self.scope).len()
    }

    /// How many bytes of requests are held or delayed now.
    pub fn held_requests(&self) -> usize {
        self.backlog(Direction::Requests)
    }

    /// How many bytes of replies are held or delayed now.
    pub fn held_replies(&self) -> usize {
        self.backlog(Direction::Replies)
    }

    fn backlog(&self, direction: Direction) -> usize {
        self.network.pipes(&self.scope).iter().map(|pipe| pipe.backlog(direction)).sum()
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link").field(&self.scope).finish()
    }
}
