//! Guards whose waiting methods block.

use std::ops::Deref;
use std::time::Duration;

use pollster::block_on;

use super::timeout::block_on_for;
use super::{Reservation, Unblock, on_own_runtime};
use crate::{Error, Loss, Token};

/// Defines the waits for a loss.
macro_rules! loss_methods {
    () => {
        /// Blocks until the lock is lost or released.
        pub fn lost(&self) -> Loss {
            block_on(self.0.lost())
        }

        /// Like [`lost`](Self::lost), for up to `timeout`. `None` means that the lock is still held.
        #[must_use]
        pub fn lost_timeout(&self, timeout: Duration) -> Option<Loss> {
            block_on_for(timeout, self.0.lost())
        }
    };
}

/// Defines what every guard has.
macro_rules! guard_methods {
    ($inner:ident) => {
        loss_methods!();

        #[doc = like!($inner::loss_handle)]
        pub fn loss_handle(&self) -> LossHandle {
            LossHandle(self.0.loss_handle())
        }

        #[doc = like!($inner::unlock)]
        pub fn unlock(self) -> Result<(), Error> {
            block_on(self.0.unlock())
        }

        #[doc = like!($inner::release)]
        pub fn release(&self) -> Result<(), Error> {
            block_on(self.0.release())
        }
    };
}

/// Like [`LossHandle`](crate::LossHandle), whose `check` it has.
#[must_use]
#[derive(Clone, Debug)]
pub struct LossHandle(crate::LossHandle);

impl LossHandle {
    loss_methods!();
}

/// A held lock, like [`Guard`](crate::Guard), whose `token`, `check`, `trust_left` and `name` it has.
#[must_use = "the lock is released when its guard is dropped"]
#[derive(Debug)]
pub struct Guard(pub(super) crate::Guard);

impl Guard {
    guard_methods!(Guard);

    /// Like [`Guard::downgrade`](crate::Guard::downgrade).
    pub fn downgrade(&mut self) -> Result<(), Error> {
        self.0.downgrade()
    }

    /// Like [`Guard::unlock_after`](crate::Guard::unlock_after).
    pub fn unlock_after(self, linger: Duration) -> Result<(), Error> {
        block_on(self.0.unlock_after(linger))
    }

    #[doc = like!(Guard::reserve)]
    pub fn reserve(&self, time: Duration) -> Result<Reservation, Error> {
        on_own_runtime(self.0.session(), self.0.begin_reserve(time)?).map(Reservation)
    }
}

/// Several held locks, like [`MultiGuard`](crate::MultiGuard), whose `token`, `tokens` and `check` it has.
#[must_use = "the locks are released when their guard is dropped"]
#[derive(Debug)]
pub struct MultiGuard(crate::MultiGuard);

impl MultiGuard {
    guard_methods!(MultiGuard);
}

/// The lead, like [`Leadership`](crate::Leadership). It is a [`Guard`].
#[must_use = "the leader resigns when this is dropped"]
#[derive(Debug)]
pub struct Leadership(Guard);

impl Leadership {
    /// The term, which is the fencing token.
    #[must_use]
    pub fn term(&self) -> Token {
        self.token()
    }

    /// Like [`Leadership::resign`](crate::Leadership::resign).
    pub fn resign(self) -> Result<(), Error> {
        self.0.unlock()
    }
}

macro_rules! wraps {
    ($($outer:ident($inner:ty) = $make:expr;)*) => {$(
        impl Deref for $outer {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl Unblock<$outer> for crate::$outer {
            fn unblock(self) -> $outer {
                $make(self)
            }
        }
    )*};
}

wraps! {
    Guard(crate::Guard) = Guard;
    LossHandle(crate::LossHandle) = LossHandle;
    MultiGuard(crate::MultiGuard) = MultiGuard;
    Leadership(Guard) = |lead: crate::Leadership| Leadership(Guard(lead.0));
}
