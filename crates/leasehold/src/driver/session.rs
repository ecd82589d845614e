//! A client's life in one process: how its driver starts, and how it ends.
//!
//! A forked child has a copy of the parent's memory and sockets, but not its threads. It never touches that session,
//! whose mutex may be locked for good, and starts one of its own when it is first used.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tokio::runtime::{self, Handle};

use super::task::{self, Driver};
use super::{Shared, Watchdog};
use crate::Error;
use crate::settings::Settings;
use crate::topology::Connector;
use crate::upkeep::upkeep;

/// Keeps a client alive. Every handle and every guard has one.
pub(crate) struct Session {
    pub shared: Arc<Shared>,
    own_thread: OnceLock<(Handle, JoinHandle<()>)>,
    after_fork: OnceLock<Arc<Session>>,
}

impl Session {
    pub fn new(settings: Settings, connector: Arc<Connector>) -> Arc<Self> {
        Self::of(Shared::in_this_process(settings, connector))
    }

    pub fn of(shared: Shared) -> Arc<Self> {
        Arc::new(Self { shared: Arc::new(shared), own_thread: OnceLock::new(), after_fork: OnceLock::new() })
    }

    /// Starts the driver on `runtime`, or else on a thread of its own. If that fails, the client is closed.
    pub fn start(&self, runtime: Option<Handle>) -> Result<(), Error> {
        let driver = Driver::new(Arc::clone(&self.shared));
        let exhausted = |error| Error::exhausted("start a client", error);
        let _ = self.shared.watchdog.set(Watchdog::start(Arc::downgrade(&self.shared)).map_err(exhausted)?);
        match &runtime {
            Some(runtime) => drop(runtime.spawn(driver.run())),
            None => drop(self.own_thread.set(run_on_own_thread(driver).map_err(exhausted)?)),
        }
        if let Some(runtime) = runtime.as_ref().or(self.own_runtime()) {
            runtime.spawn(upkeep(Arc::clone(&self.shared)));
        }
        Ok(())
    }

    /// The session of the process that asks.
    pub fn current(self: &Arc<Self>) -> &Arc<Self> {
        if !self.shared.is_inherited() {
            return self;
        }
        let start = || {
            let session = Self::new(self.shared.settings.clone(), self.shared.connector.after_fork().into());
            let _ = session.start(None);
            session
        };
        self.after_fork.get_or_init(start).current()
    }

    pub fn own_runtime(&self) -> Option<&Handle> {
        self.own_thread.get().map(|(runtime, _)| runtime)
    }
}

fn run_on_own_thread(driver: Driver) -> std::io::Result<(Handle, JoinHandle<()>)> {
    let (sender, started) = std::sync::mpsc::channel();
    // Built there, since a runtime may not be dropped inside another.
    let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(driver.run());
            runtime.shutdown_background();
        }
        Err(error) => drop(sender.send(Err(error))),
    };
    let thread = thread::Builder::new().name("leasehold".into()).spawn(run)?;
    Ok((started.recv().map_err(std::io::Error::other)??, thread))
}

impl Drop for Session {
    fn drop(&mut self) {
        let own_thread = self.own_thread.take();
        if self.shared.is_inherited() {
            // Dropping these would act on threads and sockets that are the parent's.
            return std::mem::forget((own_thread, Arc::clone(&self.shared)));
        }
        self.shared.with_engine(|engine, now| engine.close(true, now));
        // A program that ends right after its last guard would otherwise leave that lock to expire.
        if let Some((_, thread)) = own_thread.filter(|(_, thread)| thread.thread().id() != thread::current().id()) {
            let _ = thread.join();
        } else if self.shared.abandoned.load(Ordering::Acquire) {
            task::send_last_releases(&self.shared);
        }
    }
}
