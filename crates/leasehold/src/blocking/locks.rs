//! Locks whose methods block. They wait on the calling thread, as the engine needs no runtime for that.

use std::time::Duration;

use super::{Guard, MultiGuard};
use crate::guard::only_loss;
use crate::{Error, Token};

macro_rules! lock {
    ($($name:ident),*) => {$(
        #[doc = concat!("Like [`", stringify!($name), "`](crate::", stringify!($name), ").")]
        #[must_use]
        #[derive(Clone, Debug)]
        pub struct $name(pub(super) crate::$name);

        impl $name {
            /// The same lock, with another lease than the client's.
            pub fn with_lease(self, lease: Duration) -> Self {
                Self(self.0.with_lease(lease))
            }
        }
    )*};
}

lock!(Mutex, RwLock, Semaphore, MultiLock);

impl Mutex {
    blocking! { Mutex:
        fn lock() -> Guard;
        fn try_lock() -> Option<Guard>;
        fn try_lock_for(wait: Duration) -> Option<Guard>;
    }

    /// Waits for the lock, runs `work` under it, and unlocks.
    ///
    /// A thread cannot be stopped, so a loss is reported as [`Error::Lost`] only once the work has ended. For long
    /// work, take the guard and `check` it between steps.
    pub fn run<T>(&self, work: impl FnOnce(Token) -> T) -> Result<T, Error> {
        let guard = self.lock()?;
        let value = work(guard.token());
        only_loss(guard.unlock()).map(|()| value)
    }
}

impl RwLock {
    blocking! { RwLock:
        fn read() -> Guard;
        fn try_read() -> Option<Guard>;
        fn try_read_for(wait: Duration) -> Option<Guard>;
        fn write() -> Guard;
        fn try_write() -> Option<Guard>;
        fn try_write_for(wait: Duration) -> Option<Guard>;
    }
}

impl Semaphore {
    blocking! { Semaphore:
        fn acquire() -> Guard;
        fn try_acquire() -> Option<Guard>;
        fn try_acquire_for(wait: Duration) -> Option<Guard>;
        fn acquire_many(count: u32) -> Guard;
        fn try_acquire_many(count: u32) -> Option<Guard>;
        fn try_acquire_many_for(count: u32, wait: Duration) -> Option<Guard>;
    }
}

impl MultiLock {
    blocking! { MultiLock:
        fn lock() -> MultiGuard;
        fn try_lock() -> Option<MultiGuard>;
        fn try_lock_for(wait: Duration) -> Option<MultiGuard>;
    }

    /// Like [`Mutex::run`]. The work gets each name with its token.
    pub fn run<T>(&self, work: impl FnOnce(Vec<(String, Token)>) -> T) -> Result<T, Error> {
        let guard = self.lock()?;
        let value = work(guard.tokens().collect());
        only_loss(guard.unlock()).map(|()| value)
    }
}
