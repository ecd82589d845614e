//! One guard for every kind of lock.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::{Guard, Leadership, LossHandle, MultiGuard};

use crate::connection::Connection;
use crate::fork::NotInherited;
use crate::{Error, Loss, Operation, Outcome, invalid, locked};

pub(crate) enum AnyGuard {
    One(Guard),
    Multi(MultiGuard),
    Lead(Leadership),
}

/// The connection comes last, as it must outlive the guard.
type Held = (AnyGuard, Arc<Connection>);

/// A held lock, which any thread may use. Dropping it releases it, without waiting for Redis.
pub struct Hold {
    /// Never empty.
    tokens: Vec<(String, u64)>,
    loss: LossHandle,
    /// `None` once released.
    held: NotInherited<Mutex<Option<Held>>>,
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hold").field(&self.tokens).finish()
    }
}

impl Hold {
    pub(crate) fn new(guard: AnyGuard, connection: Arc<Connection>) -> Self {
        let of_one = |guard: &Guard| (vec![(guard.name(), guard.token().get())], guard.loss_handle());
        let (tokens, loss) = match &guard {
            AnyGuard::One(guard) => of_one(guard),
            AnyGuard::Lead(guard) => of_one(guard),
            AnyGuard::Multi(all) => {
                (all.tokens().map(|(name, token)| (name, token.get())).collect(), all.loss_handle())
            }
        };
        Self { tokens, loss, held: NotInherited::new(Mutex::new(Some((guard, connection)))) }
    }

    /// The fencing token or the term. Of a multi-lock, that of the name that sorts first.
    pub fn token(&self) -> u64 {
        self.tokens[0].1
    }

    /// Each name with its token, sorted by name.
    pub fn tokens(&self) -> &[(String, u64)] {
        &self.tokens
    }

    /// Fails with [`Error::Lost`] once it is lost or released. It does no I/O.
    pub fn check(&self) -> Result<(), Error> {
        self.loss.check()
    }

    /// How long nobody else can be granted, even if Redis is never heard from again.
    pub fn trust_left(&self) -> Duration {
        let trust_left = self.with_guard(|guard| match guard {
            AnyGuard::One(guard) => guard.trust_left(),
            AnyGuard::Multi(guard) => guard.trust_left(),
            AnyGuard::Lead(guard) => guard.trust_left(),
        });
        trust_left.unwrap_or_default()
    }

    /// Turns a write lock into a read lock, with no writer in between. It does no I/O.
    pub fn downgrade(&self) -> Result<(), Error> {
        self.with_guard(|guard| match guard {
            AnyGuard::One(guard) => guard.downgrade(),
            _ => Err(invalid("only a write lock can become a read lock")),
        })?
    }

    /// Ends when the hold does, and always with [`Error::Lost`], whose reason after a release is [`Loss::Released`].
    ///
    /// It does not keep the lock held.
    pub fn lost(&self) -> Operation {
        let loss = self.loss.clone();
        Operation::new(async move {
            loss.lost().await;
            loss.check().map(|()| Outcome::Done)
        })
    }

    /// Releases it, and gives [`Outcome::Done`] once Redis has confirmed that. Cancelling it still releases.
    ///
    /// It fails with [`Error::Lost`] if the lock was lost or already released. After [`Error::Unreachable`] the lock
    /// was held to the end, and the release goes on in the background.
    pub fn release(&self) -> Operation {
        self.end(async |guard| {
            match guard {
                AnyGuard::One(guard) => guard.unlock().await?,
                AnyGuard::Multi(guard) => guard.unlock().await?,
                AnyGuard::Lead(guard) => guard.resign().await?,
            }
            Ok(Outcome::Done)
        })
    }

    /// Like [`release`](Self::release), but leaves the name of a single lock busy for `linger` more.
    pub fn release_after(&self, linger: Duration) -> Operation {
        self.end(async move |guard| match guard {
            AnyGuard::One(guard) => guard.unlock_after(linger).await.map(|()| Outcome::Done),
            _ => Err(invalid("a multi-lock or a lead cannot stay busy after its release, and was released at once")),
        })
    }

    /// Gives the guard to `end`, if this is the first such call.
    fn end<F>(&self, end: impl FnOnce(AnyGuard) -> F) -> Operation
    where
        F: Future<Output = Result<Outcome, Error>> + Send + 'static,
    {
        let held = self.held.get().and_then(|held| locked(held).take()).ok_or_else(|| self.why_ended());
        let ending = held.map(|(guard, connection)| (end(guard), connection));
        Operation::new(async move {
            let (ending, _connection) = ending?;
            ending.await
        })
    }

    fn with_guard<T>(&self, action: impl FnOnce(&mut AnyGuard) -> T) -> Result<T, Error> {
        let result = self.held.get().and_then(|held| locked(held).as_mut().map(|(guard, _)| action(guard)));
        result.ok_or_else(|| self.why_ended())
    }

    fn why_ended(&self) -> Error {
        // The check passes while the release has been asked for, but has not begun.
        self.check().err().unwrap_or_else(|| Error::Lost { name: self.tokens[0].0.clone(), reason: Loss::Released })
    }
}
