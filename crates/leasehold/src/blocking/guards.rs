//! Guards whose waiting methods block.

use std::ops::Deref;
use std::time::Duration;

use pollster::block_on;

use super::Unblock;
use crate::{Error, Loss, Token};

/// A held lock, like [`Guard`](crate::Guard), whose `token`, `check`, `trust_left` and `name` it has.
#[must_use = "the lock is released when its guard is dropped"]
#[derive(Debug)]
pub struct Guard(crate::Guard);

impl Guard {
    /// Blocks until the lock is lost.
    pub fn lost(&self) -> Loss {
        block_on(self.0.lost())
    }

    /// Like [`Guard::downgrade`](crate::Guard::downgrade).
    pub fn downgrade(&mut self) -> Result<(), Error> {
        self.0.downgrade()
    }

    /// Like [`Guard::unlock`](crate::Guard::unlock).
    pub fn unlock(self) -> Result<(), Error> {
        block_on(self.0.unlock())
    }

    /// Like [`Guard::unlock_after`](crate::Guard::unlock_after).
    pub fn unlock_after(self, linger: Duration) -> Result<(), Error> {
        block_on(self.0.unlock_after(linger))
    }
}

/// Several held locks, like [`MultiGuard`](crate::MultiGuard), whose `token`, `tokens` and `check` it has.
#[must_use = "the locks are released when their guard is dropped"]
#[derive(Debug)]
pub struct MultiGuard(crate::MultiGuard);

impl MultiGuard {
    /// Blocks until any of them is lost.
    pub fn lost(&self) -> Loss {
        block_on(self.0.lost())
    }

    /// Like [`MultiGuard::unlock`](crate::MultiGuard::unlock).
    pub fn unlock(self) -> Result<(), Error> {
        block_on(self.0.unlock())
    }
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
    MultiGuard(crate::MultiGuard) = MultiGuard;
    Leadership(Guard) = |lead: crate::Leadership| Leadership(Guard(lead.0));
}
