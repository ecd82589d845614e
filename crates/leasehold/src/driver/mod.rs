//! The engine behind its mutex, and the one task that does its I/O.

mod calls;
mod session;
mod task;
mod waker;
mod watchdog;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;

pub(crate) use session::Session;
use tokio::sync::{broadcast, watch};

pub(crate) use self::waker::DriverWaker;
use self::watchdog::Watchdog;
use crate::engine::{Effects, Engine};
use crate::settings::Settings;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::time::{Clock, Time};
use crate::topology::{Connector, Endpoint};

/// What a client's handles and its driver share.
pub(crate) struct Shared {
    pub settings: Settings,
    pub store: Store,
    pub connector: Arc<Connector>,
    pub telemetry: Telemetry,
    pub driver: Arc<DriverWaker>,
    clock: Clock,
    engine: Mutex<Engine>,
    fork: forkguard::Guard,
    watchdog: OnceLock<Watchdog>,
    /// By the engine's numbers for nodes.
    endpoints: Mutex<Vec<Endpoint>>,
    /// A watched key whose holders changed, or `None` when any may have.
    pub changes: broadcast::Sender<Option<Arc<str>>>,
    pub finished: watch::Sender<bool>,
    /// The driver's runtime ended before it had finished.
    abandoned: AtomicBool,
}

/// Neither lock is held across code that could leave its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn in_this_process(settings: Settings, connector: Arc<Connector>) -> Self {
        // The hasher's key is random, but a forked child has its parent's.
        let client_id = RandomState::new().hash_one((std::process::id(), Time::now()));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let store = Store::new(&settings, client_id, std::process::id(), &host);
        Self::new(settings, connector, store, Box::new(Time::now), client_id)
    }

    pub fn new(settings: Settings, connector: Arc<Connector>, store: Store, clock: Clock, seed: u64) -> Self {
        let fixed_nodes = if settings.topology.fails_over() { Vec::new() } else { connector.address.endpoints.clone() };
        Self {
            engine: Mutex::new(Engine::new(&settings, seed)),
            settings,
            store,
            connector,
            telemetry: Telemetry::default(),
            driver: Arc::default(),
            clock,
            fork: forkguard::new(),
            watchdog: OnceLock::new(),
            endpoints: Mutex::new(fixed_nodes),
            changes: broadcast::Sender::new(64),
            finished: watch::Sender::new(false),
            abandoned: AtomicBool::new(false),
        }
    }

    pub fn now(&self) -> Time {
        (self.clock)()
    }

    /// Runs `action` on the engine, and then its effects, outside the mutex.
    ///
    /// The clock is read under the mutex, so a guard that a caller has seen expire can never be renewed after that.
    pub fn with_engine<T>(&self, action: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let mut engine = lock(&self.engine);
        let result = action(&mut engine, self.now());
        let effects = engine.take_effects();
        drop(engine);
        self.carry_out(effects);
        result
    }

    /// Like `with_engine`, but `None` in a forked child, where the engine is its parent's.
    pub fn unless_forked<T>(&self, action: impl FnOnce(&mut Engine, Time) -> T) -> Option<T> {
        (!self.is_inherited()).then(|| self.with_engine(action))
    }

    fn carry_out(&self, Effects { wake, log, poll, expire }: Effects) {
        if poll {
            self.driver.notify();
        }
        if expire && let Some(watchdog) = self.watchdog.get() {
            watchdog.rouse();
        }
        for event in log {
            self.telemetry.report(event);
        }
        wake.into_iter().for_each(Waker::wake);
    }

    /// Whether this is a forked child's copy, which may not be used.
    pub fn is_inherited(&self) -> bool {
        self.fork.clone().detected_fork()
    }

    fn node_at(&self, endpoint: &Endpoint) -> usize {
        let mut endpoints = lock(&self.endpoints);
        endpoints.iter().position(|known| known == endpoint).unwrap_or_else(|| {
            endpoints.push(endpoint.clone());
            endpoints.len() - 1
        })
    }
}
