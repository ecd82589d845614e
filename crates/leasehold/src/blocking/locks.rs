//! Locks whose methods block. They wait on the calling thread, as the engine needs no runtime for that.

use std::time::Duration;

use super::{Guard, MultiGuard, Reservation};
use crate::{Error, Token};

macro_rules! lock {
    ($($name:ident),*) => {$(
        #[doc = concat!("Like [`", stringify!($name), "`](crate::", stringify!($name), ").")]
        #[must_use]
        #[derive(Clone, Debug)]
        pub struct $name(pub(super) crate::$name);

        options!($name);
    )*};
}

lock!(Mutex, RwLock, Semaphore, MultiLock);

impl Mutex {
    #[doc = like!(Mutex::reservation)]
    pub fn reservation(&self, token: Token) -> Reservation {
        Reservation(self.0.reservation(token))
    }

    blocking! { Mutex:
        fn lock() -> Guard;
        fn try_lock() -> Option<Guard>;
        fn try_lock_for(wait: Duration) -> Option<Guard>;
    }

    run_methods!(Mutex::try_lock_for() -> Token: run, try_run, try_run_for);
}

impl RwLock {
    #[doc = like!(RwLock::with_nested_reads)]
    pub fn with_nested_reads(self) -> Self {
        Self(self.0.with_nested_reads())
    }

    blocking! { RwLock:
        fn read() -> Guard;
        fn try_read() -> Option<Guard>;
        fn try_read_for(wait: Duration) -> Option<Guard>;
        fn write() -> Guard;
        fn try_write() -> Option<Guard>;
        fn try_write_for(wait: Duration) -> Option<Guard>;
    }

    run_methods!(RwLock::try_read_for() -> Token: run_read, try_run_read, try_run_read_for);
    run_methods!(RwLock::try_write_for() -> Token: run_write, try_run_write, try_run_write_for);
}

impl Semaphore {
    #[doc = like!(Semaphore::changing_from)]
    pub fn changing_from(self, former: u32) -> Self {
        Self(self.0.changing_from(former))
    }

    blocking! { Semaphore:
        fn acquire() -> Guard;
        fn try_acquire() -> Option<Guard>;
        fn try_acquire_for(wait: Duration) -> Option<Guard>;
        fn acquire_many(count: u32) -> Guard;
        fn try_acquire_many(count: u32) -> Option<Guard>;
        fn try_acquire_many_for(count: u32, wait: Duration) -> Option<Guard>;
    }

    run_methods!(Semaphore::try_acquire_for() -> Token: run, try_run, try_run_for);
    run_methods!(Semaphore::try_acquire_many_for(count: u32) -> Token: run_many, try_run_many, try_run_many_for);
}

impl MultiLock {
    blocking! { MultiLock:
        fn lock() -> MultiGuard;
        fn try_lock() -> Option<MultiGuard>;
        fn try_lock_for(wait: Duration) -> Option<MultiGuard>;
    }

    run_methods!(MultiLock::try_lock_for() -> Vec<(String, Token)>: run, try_run, try_run_for);
}
