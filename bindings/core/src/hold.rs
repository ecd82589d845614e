//! One guard for every kind of lock.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::{Guard, Leadership, LossHandle, MultiGuard, Run};

use crate::connection::Connection;
use crate::fork::NotInherited;
use crate::{Error, Loss, Operation, Outcome, invalid, locked};

pub(crate) enum AnyGuard {
    One(Guard),
    Multi(MultiGuard),
    Lead(Leadership),
    Run(Run),
}

/// Makes a call that every guard has. They have no trait in common.
macro_rules! on_any {
    ($any:expr, $guard:ident => $call:expr) => {
        match $any {
            AnyGuard::One($guard) => $call,
            AnyGuard::Multi($guard) => $call,
            AnyGuard::Lead($guard) => $call,
            AnyGuard::Run($guard) => $call,
        }
    };
}

impl AnyGuard {
    /// Its guard, unless it has several.
    fn single(&self) -> Result<&Guard, &MultiGuard> {
        match self {
            Self::One(guard) => Ok(guard),
            Self::Lead(guard) => Ok(guard),
            Self::Run(guard) => Ok(guard),
            Self::Multi(all) => Err(all),
        }
    }
}

/// The connection comes last, as it must outlive the guard.
type Held = (Arc<AnyGuard>, Arc<Connection>);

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
        let tokens = match guard.single() {
            Ok(guard) => vec![(guard.name(), guard.token().get())],
            Err(all) => all.tokens().map(|(name, token)| (name, token.get())).collect(),
        };
        let loss = on_any!(&guard, guard => guard.loss_handle());
        Self { tokens, loss, held: NotInherited::new(Mutex::new(Some((Arc::new(guard), connection)))) }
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
        self.with_held(|(any, _)| on_any!(&**any, guard => guard.trust_left())).unwrap_or_default()
    }

    /// What is left of its longest hold, if it has one.
    pub fn hold_left(&self) -> Result<Option<Duration>, Error> {
        self.with_held(|(any, _)| on_any!(&**any, guard => guard.hold_left()))?
    }

    /// Makes its longest hold end `time` from now. It does no I/O.
    pub fn set_hold_left(&self, time: Duration) -> Result<(), Error> {
        self.with_held(|(any, _)| on_any!(&**any, guard => guard.set_hold_left(time)))?
    }

    /// Turns a write lock into a read lock, with no writer in between. It does no I/O.
    pub fn downgrade(&self) -> Result<(), Error> {
        self.with_held(|(any, _)| match Arc::get_mut(any) {
            Some(AnyGuard::One(guard)) => guard.downgrade(),
            _ => Err(invalid("only a write lock that is not being reserved can become a read lock")),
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
        let held = self.take();
        Operation::new(async move {
            let held = held?;
            on_any!(&*held.0, guard => guard.release().await).map(|()| Outcome::Done)
        })
    }

    /// Like [`release`](Self::release), but leaves the name of a single lock busy for `linger` more.
    pub fn release_after(&self, linger: Duration) -> Operation {
        let held = self.take();
        Operation::new(async move {
            let (any, _connection) = held?;
            match Arc::into_inner(any) {
                Some(AnyGuard::One(guard)) => guard.unlock_after(linger).await.map(|()| Outcome::Done),
                _ => Err(invalid("only a single lock can stay busy after its release; this one was released at once")),
            }
        })
    }

    /// Records a [run](crate::Kind::Once) and releases it, as [`Run::finish`] does. An `exit_status` of 0 is a success.
    ///
    /// It gives [`Outcome::Done`]. Cancelling it releases, with or without the record.
    pub fn finish(&self, exit_status: i32) -> Operation {
        on_its_thread(self.take(), async move |any| match &*any {
            AnyGuard::Run(run) => run.finish(exit_status).await,
            _ => Err(invalid("only the run of a job can be finished; this lock was released instead")),
        })
    }

    /// Turns it into a reservation with the same token, as [`Guard::reserve`] does, and gives [`Outcome::Done`].
    ///
    /// It then counts as released, and releasing it does nothing. After [`Error::Invalid`] it is unchanged.
    pub fn reserve(&self, time: Duration) -> Operation {
        on_its_thread(self.with_held(|held| held.clone()), async move |any| {
            let guard =
                any.single().map_err(|_| invalid("a multi-lock cannot be reserved; reserve each name alone"))?;
            guard.reserve(time).await.map(drop)
        })
    }

    fn take(&self) -> Result<Held, Error> {
        self.held.get().and_then(|held| locked(held).take()).ok_or_else(|| self.why_ended())
    }

    fn with_held<T>(&self, action: impl FnOnce(&mut Held) -> T) -> Result<T, Error> {
        self.held.get().and_then(|held| locked(held).as_mut().map(action)).ok_or_else(|| self.why_ended())
    }

    fn why_ended(&self) -> Error {
        // The check passes while the release has been asked for, but has not begun.
        self.check().err().unwrap_or_else(|| Error::Lost { name: self.tokens[0].0.clone(), reason: Loss::Released })
    }
}

fn on_its_thread<F>(held: Result<Held, Error>, work: impl FnOnce(Arc<AnyGuard>) -> F + Send + 'static) -> Operation
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    Operation::new(async move {
        let (any, connection) = held?;
        connection.spawn(work(any)).await.map(|()| Outcome::Done)
    })
}
