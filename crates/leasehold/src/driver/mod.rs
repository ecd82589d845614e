//! The engine behind a lock, the one task that does its I/O, and the way to Redis for calls that bypass it.

mod bell;
mod calls;
mod session;
mod task;
mod watchdog;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;

pub(crate) use calls::Retry;
pub(crate) use session::Session;
use tokio::sync::{Notify, broadcast, watch};

use self::bell::Bell;
use self::watchdog::Watchdog;
use crate::engine::Engine;
use crate::settings::Settings;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::time::Time;
use crate::topology::{Connector, Endpoint, Link};

/// What a client's handles and its driver share.
pub(crate) struct Shared {
    pub settings: Settings,
    pub store: Store,
    pub connector: Arc<Connector>,
    pub telemetry: Telemetry,
    engine: Mutex<Engine>,
    fork: forkguard::Guard,
    watchdog: OnceLock<Watchdog>,
    bell: Arc<Bell>,
    /// Indexed as the engine's nodes are.
    nodes: Mutex<Vec<Node>>,
    /// A link came up or went down, or a round ended.
    news: Notify,
    /// A watched key whose holders changed, or `None` when any may have.
    pub changes: broadcast::Sender<Option<Arc<str>>>,
    pub finished: watch::Sender<bool>,
    /// The driver's runtime ended before it had finished.
    abandoned: AtomicBool,
}

struct Node {
    endpoint: Endpoint,
    link: Option<Link>,
    /// The server last found there.
    run_id: Option<Arc<str>>,
}

/// Neither lock is held across code that could leave its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn new(settings: Settings, connector: Arc<Connector>) -> Self {
        // The hasher's key is random, but a forked child has its parent's.
        let client_id = RandomState::new().hash_one((std::process::id(), Time::now()));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let shared = Self {
            store: Store::new(&settings, client_id, std::process::id(), &host),
            engine: Mutex::new(Engine::new(&settings, client_id)),
            settings,
            connector,
            telemetry: Telemetry::default(),
            fork: forkguard::new(),
            watchdog: OnceLock::new(),
            bell: Arc::default(),
            nodes: Mutex::default(),
            news: Notify::new(),
            changes: broadcast::Sender::new(64),
            finished: watch::Sender::new(false),
            abandoned: AtomicBool::new(false),
        };
        if !shared.settings.shape.fails_over() {
            for endpoint in &shared.connector.address.endpoints {
                shared.node_at(endpoint);
            }
        }
        shared
    }

    /// Runs `action` on the engine, then wakes whoever it gave news.
    ///
    /// The clock is read under the lock, so a guard that a caller has seen expire can never be renewed after that.
    pub fn with_engine<T>(&self, action: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let mut engine = lock(&self.engine);
        let result = action(&mut engine, Time::now());
        let stirred = engine.take_stirred();
        let (woken, events, earlier_deadline) =
            (engine.take_woken(), engine.take_events(), engine.take_earlier_deadline());
        drop(engine);
        if stirred {
            self.bell.ring();
        }
        if earlier_deadline {
            self.watchdog.get().map(Watchdog::rouse);
        }
        events.into_iter().for_each(|event| self.telemetry.report(event));
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// Like `with_engine`, but `None` in a forked child, where the engine is its parent's.
    pub fn unless_forked<T>(&self, action: impl FnOnce(&mut Engine, Time) -> T) -> Option<T> {
        (!self.is_inherited()).then(|| self.with_engine(action))
    }

    /// Whether this is a forked child's copy, which may not be used.
    pub fn is_inherited(&self) -> bool {
        self.fork.clone().detected_fork()
    }

    fn node_at(&self, endpoint: &Endpoint) -> usize {
        let mut nodes = lock(&self.nodes);
        nodes.iter().position(|node| node.endpoint == *endpoint).unwrap_or_else(|| {
            nodes.push(Node { endpoint: endpoint.clone(), link: None, run_id: None });
            nodes.len() - 1
        })
    }

    fn link(&self, node: usize) -> Option<Link> {
        lock(&self.nodes).get(node)?.link.clone()
    }
}
