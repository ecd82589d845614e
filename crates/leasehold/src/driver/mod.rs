//! The engine behind a lock, the one task that does its I/O, and the way to Redis for calls that bypass it.

mod bell;
mod calls;
mod task;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;
use std::thread::{self, JoinHandle};

pub(crate) use calls::Retry;
pub(crate) use task::Driver;
use tokio::sync::{Notify, broadcast, watch};

use self::bell::Bell;
use crate::engine::Engine;
use crate::settings::Settings;
use crate::store::Store;
use crate::time::Time;
use crate::topology::{Connector, Endpoint, Link};

/// What a client's handles and its driver share.
pub(crate) struct Shared {
    pub settings: Settings,
    pub store: Store,
    pub connector: Arc<Connector>,
    engine: Mutex<Engine>,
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
    pub fn new(settings: Settings, connector: Connector, client_id: u64) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let shared = Self {
            store: Store::new(&settings, client_id, std::process::id(), &host),
            engine: Mutex::new(Engine::new(&settings, client_id)),
            settings,
            connector: Arc::new(connector),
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
        let woken = engine.take_woken();
        drop(engine);
        if stirred {
            self.bell.ring();
        }
        woken.into_iter().for_each(Waker::wake);
        result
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

/// Keeps a client alive. Every handle and every guard has one.
pub(crate) struct Core {
    pub shared: Arc<Shared>,
    /// The blocking client's thread.
    pub thread: OnceLock<JoinHandle<()>>,
}

impl Drop for Core {
    fn drop(&mut self) {
        self.shared.with_engine(|engine, now| engine.close(true, now));
        // A program that ends right after its last guard would otherwise leave that lock to expire.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != thread::current().id()) {
            let _ = thread.join();
        } else if self.shared.abandoned.load(Ordering::Acquire) {
            task::send_last_releases(&self.shared);
        }
    }
}
