//! The guard that every primitive returns.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::driver::Session;
use crate::engine::{CallerId, Engine};
use crate::lasting::Parting;
use crate::loss::Signal;
use crate::store::{Claim, Hold};
use crate::telemetry::{Event, Timing};
use crate::time::Time;
use crate::{Error, Loss, LossHandle, Mode, Token};

/// A held lock. Its lease is renewed until it is dropped, which releases it without waiting for Redis.
///
/// # Connection loss
///
/// The guard stays valid through an outage of up to three quarters of its lease, even if Redis comes back empty or
/// fails over. After a longer one it is lost, by this machine's clock, before anyone else can be granted. Await
/// [`lost`](Self::lost) beside the work, or call [`check`](Self::check) between its steps.
///
/// A process can pause between a check and what follows it. Send the [`token`](Self::token) with each write to
/// cover that.
#[must_use = "the lock is released when its guard is dropped"]
pub struct Guard {
    session: Arc<Session>,
    id: CallerId,
    claim: Arc<Claim>,
    token: Token,
    since: Timing,
    /// What the first release found, set under the engine's lock. After a real loss the caller has been dismissed.
    end: OnceLock<Loss>,
    /// Made on first use, so that locking and unlocking allocate nothing for it.
    signal: OnceLock<Arc<Signal>>,
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).field("token", &self.token).finish()
    }
}

impl Guard {
    pub(crate) fn new(session: &Arc<Session>, id: CallerId, claim: &Arc<Claim>, token: u64, asked: Timing) -> Self {
        let guard = Self {
            session: Arc::clone(session),
            id,
            claim: Arc::clone(claim),
            token: token.into(),
            since: session.shared.telemetry.start_timing(),
            end: OnceLock::new(),
            signal: OnceLock::new(),
        };
        session.shared.telemetry.granted(claim, token, asked);
        guard
    }

    /// The fencing token: higher than that of every earlier grant of this name, except that on a quorum, readers that
    /// hold at once may have the same.
    #[must_use]
    pub fn token(&self) -> Token {
        self.token
    }

    /// The name of the lock.
    #[must_use]
    pub fn name(&self) -> String {
        self.claim.name().to_owned()
    }

    /// Tells whether the lock is still held. It reads the clock and does no I/O.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`], from then on.
    pub fn check(&self) -> Result<(), Error> {
        self.unless_ended(|engine, now| engine.check(self.id, now))?
    }

    /// How long nobody else can be granted, even if Redis is never heard from again.
    ///
    /// Each renewal raises it. After [`Loss::Revoked`] or [`Loss::Overtime`] it runs down, which is the time left to
    /// stop cleanly. After any other loss, and after a release, it is zero.
    #[must_use]
    pub fn trust_left(&self) -> Duration {
        self.unless_ended(|engine, now| engine.trust_left(self.id, now)).unwrap_or_default()
    }

    /// What is in the way of renewals, such as an outage or a refused password. After [`Loss::Expired`] this is its
    /// cause, until that is mended. `None` if nothing is known to be wrong, as after a pause of this process.
    #[must_use]
    pub fn renewal_error(&self) -> Option<Error> {
        self.unless_ended(|engine, now| engine.renewal_error(self.id, now)).ok().flatten()
    }

    /// What is left of its [longest hold](crate::Mutex::with_longest_hold), if it has one. It fails once it is lost.
    pub fn hold_left(&self) -> Result<Option<Duration>, Error> {
        self.unless_ended(|engine, now| engine.hold_left(self.id, now))?
    }

    /// Makes its longest hold end `time` from now, which may be sooner. It does no I/O, and fails once it is lost.
    pub fn set_hold_left(&self, time: Duration) -> Result<(), Error> {
        self.unless_ended(|engine, now| engine.set_hold_left(self.id, time, now))?
    }

    /// Resolves once the lock is lost, and never while it is held. It works on any runtime, whatever the client's does.
    ///
    /// After a [`release`](Self::release) it gives [`Loss::Released`], so that work in other tasks stops too.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped and called again freely, from any number of tasks.
    pub async fn lost(&self) -> Loss {
        self.signal().lost().await
    }

    /// A handle with [`check`](Self::check) and [`lost`](Self::lost) that can move to another task, and outlive this
    /// guard.
    pub fn loss_handle(&self) -> LossHandle {
        LossHandle::new(vec![self.signal()])
    }

    /// Turns a write lock into a read lock, with no writer in between. Waiting readers join; the token stays.
    ///
    /// It does not wait for Redis, and does nothing to a guard that is not exclusive.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`].
    pub fn downgrade(&mut self) -> Result<(), Error> {
        self.unless_ended(|engine, now| engine.downgrade(self.id, now))?
    }

    /// Releases the lock, and waits until Redis has confirmed that or another task of this client holds it.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if it was lost. [`Error::Unreachable`] if Redis stays silent for 2.5 s: the lock was held to
    /// the end, and the release goes on in the background.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future still releases the lock.
    pub async fn unlock(self) -> Result<(), Error> {
        self.unlock_after(Duration::ZERO).await
    }

    /// Like [`unlock`](Self::unlock), but leaves the name busy for `linger` more, which may exceed the lease.
    ///
    /// Only Redis keeps that time, so it ends early if Redis loses its data.
    pub async fn unlock_after(self, linger: Duration) -> Result<(), Error> {
        self.unlock_by(linger, Time::NEVER).await
    }

    /// Waits for Redis until `deadline` at the latest.
    pub(crate) async fn unlock_by(self, linger: Duration, deadline: Time) -> Result<(), Error> {
        self.let_go(|engine, now| engine.unlock(self.id, linger, deadline, now))?;
        poll_fn(|context| self.poll_confirmation(context.waker())).await
    }

    /// Like [`unlock`](Self::unlock), for a guard that is shared, as through an `Arc`.
    ///
    /// Any number of tasks may call it, at once or in turn. The lock is released once, and all get the same result.
    /// From then on [`check`](Self::check) and [`lost`](Self::lost) report [`Loss::Released`], or an earlier loss.
    ///
    /// # Cancel safety
    ///
    /// The release begins when the future is first polled, and goes on if it is dropped after that.
    pub async fn release(&self) -> Result<(), Error> {
        self.begin_release()?;
        self.signal().wait_for(|waker| self.poll_confirmation(waker)).await
    }

    /// The part of [`release`](Self::release) that does not wait.
    pub(crate) fn begin_release(&self) -> Result<(), Error> {
        // The guard lives on, and a signal that was made later would have missed the end.
        drop(self.signal());
        self.let_go(|engine, now| engine.unlock(self.id, Duration::ZERO, Time::NEVER, now))
    }

    /// Ends the guard, and leaves its hold to a change that will take its place.
    pub(crate) fn part(&self) -> Result<Parting, Error> {
        drop(self.signal());
        let mut serial = None;
        self.let_go(|engine, now| engine.begin_parting(self.id, now).map(|own| serial = Some(own)))?;
        let serial = serial.ok_or_else(|| Error::lost(self.claim.name(), Loss::Released))?;
        let (session, claim) = (Arc::clone(&self.session), Arc::clone(&self.claim));
        Ok(Parting { session, caller: self.id, claim, hold: Hold { serial, token: self.token.get() } })
    }

    /// How it holds now, which a downgrade changes. A guard that has ended shows how it was granted.
    pub(crate) fn mode(&self) -> Mode {
        self.hold().map_or(self.claim.mode, |(_, mode)| mode)
    }

    pub(crate) fn id_in_redis(&self) -> Result<String, Error> {
        Ok(self.session.shared.store.id_text(self.hold()?.0))
    }

    fn hold(&self) -> Result<(u64, Mode), Error> {
        self.unless_ended(|engine, now| engine.hold(self.id, now))?
    }

    pub(crate) fn session(&self) -> &Session {
        &self.session
    }

    pub(crate) fn now(&self) -> Time {
        self.session.shared.now()
    }

    pub(crate) fn report_unrecorded(&self, error: Error) {
        self.session.shared.telemetry.report(Event::Unrecorded(Arc::clone(&self.claim), error));
    }

    pub(crate) fn signal(&self) -> Arc<Signal> {
        let new = || Signal::new(&self.session.shared, self.id, &self.claim);
        match self.signal.get() {
            Some(signal) => Arc::clone(signal),
            // A thread of the parent's may have been filling the cell, and would be waited for in vain.
            None if self.session.shared.is_inherited() => new(),
            None => Arc::clone(self.signal.get_or_init(new)),
        }
    }

    /// Runs `action` on the engine, unless the guard was released or belongs to the parent of this process.
    fn unless_ended<T>(&self, action: impl FnOnce(&mut Engine, Time) -> T) -> Result<T, Error> {
        let result =
            self.session.shared.unless_forked(|engine, now| self.end.get().is_none().then(|| action(engine, now)));
        result.flatten().ok_or_else(|| Error::lost(self.claim.name(), self.end.get().copied().unwrap_or(Loss::Forked)))
    }

    /// Ends the guard with `begin`, if this is the first call. Fails if the lock was lost before that.
    fn let_go(&self, begin: impl FnOnce(&mut Engine, Time) -> Result<(), Error>) -> Result<(), Error> {
        let first = self.unless_ended(|engine, now| {
            let end = match begin(engine, now) {
                Err(Error::Lost { reason, .. }) => {
                    // A revoked hold blocks the name until its caller is gone.
                    engine.dismiss(self.id, now);
                    reason
                }
                _ => Loss::Released,
            };
            let _ = self.end.set(end);
            self.signal.get().inspect(|signal| signal.record(end));
        });
        if first.is_ok() {
            self.announce_end();
        }
        match self.end.get().copied().unwrap_or(Loss::Forked) {
            Loss::Released => Ok(()),
            loss => Err(Error::lost(self.claim.name(), loss)),
        }
    }

    fn poll_confirmation(&self, waker: &Waker) -> Poll<Result<(), Error>> {
        let outcome = self.session.shared.unless_forked(|engine, _| engine.outcome(self.id, waker));
        outcome.unwrap_or(Poll::Ready(Err(Error::Closed))).map_ok(drop)
    }

    /// Comes after the release and outside the engine's lock, so that no waker or recorder can delay either.
    fn announce_end(&self) {
        self.signal.get().inspect(|signal| signal.notify());
        self.session.shared.telemetry.released(&self.claim, self.since);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let dismiss = |engine: &mut Engine, now| {
            if let Some(signal) = self.signal.get() {
                signal.record(engine.loss(self.id, now).unwrap_or(Loss::Released));
            }
            engine.dismiss(self.id, now);
        };
        match self.end.get() {
            None => drop(self.session.shared.unless_forked(dismiss).map(|()| self.announce_end())),
            Some(Loss::Released) => drop(self.session.shared.unless_forked(dismiss)),
            Some(_) => {}
        }
    }
}
