//! The thread that ends waits, and tells holders of a loss, on time when the driver's runtime is blocked.

use std::sync::Weak;
use std::thread::{self, Thread};

use super::Shared;
use crate::time::Time;

/// Dropping it ends the thread.
pub(super) struct Watchdog(Thread);

impl Watchdog {
    pub fn start(shared: Weak<Shared>) -> std::io::Result<Self> {
        let watch = move || {
            while let Some(next) = shared.upgrade().map(|shared| shared.with_engine(|engine, now| engine.expire(now))) {
                thread::park_timeout(next.since(Time::now()));
            }
        };
        Ok(Self(thread::Builder::new().name("leasehold-watchdog".into()).spawn(watch)?.thread().clone()))
    }

    /// Makes it ask the engine again when to wake.
    pub fn rouse(&self) {
        self.0.unpark();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.rouse();
    }
}
