//! Acquiring, and the guard that every primitive returns.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::Notify;
use tracing::Instrument;

use crate::driver::Session;
use crate::engine::{CallerId, Engine, Patience};
use crate::store::Claim;
use crate::time::Time;
use crate::{Client, Error, Loss, Token};

/// A caller of the engine. Dropping it at any stage gives up what it holds or waits for.
struct Caller {
    session: Arc<Session>,
    id: CallerId,
}

impl Caller {
    /// `None` in a forked child, where the caller is its parent's.
    fn with<T>(&self, action: impl FnOnce(&mut Engine, CallerId, Time) -> T) -> Option<T> {
        let shared = &self.session.shared;
        (!shared.is_inherited()).then(|| shared.with_engine(|engine, now| action(engine, self.id, now)))
    }

    /// The token once granted, and whether the grant is still valid. `None` once busy, or unlocked.
    fn poll_outcome(&self, context: &Context<'_>) -> Poll<Result<Option<(u64, bool)>, Error>> {
        let outcome = self.with(|engine, id, now| {
            let valid = |engine: &Engine, token| (token, engine.loss(id, now).is_none());
            engine.outcome(id, context.waker()).map_ok(|token| token.map(|token| valid(engine, token)))
        });
        outcome.unwrap_or(Poll::Ready(Err(Error::Closed)))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.with(Engine::dismiss);
    }
}

/// Records a hold's length when it ends.
struct HoldTimer {
    session: Arc<Session>,
    claim: Arc<Claim>,
    since: Time,
}

impl Drop for HoldTimer {
    fn drop(&mut self) {
        if !self.session.shared.is_inherited() {
            self.session.shared.telemetry.released(&self.claim, Time::now().since(self.since));
        }
    }
}

/// A claim, or the reason why it is not acceptable, with the client to ask.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub client: Client,
    pub claim: Result<Arc<Claim>, Error>,
}

impl Request {
    pub fn new(client: &Client, claim: Result<Claim, Error>) -> Self {
        Self { client: client.clone(), claim: claim.map(Arc::new) }
    }

    pub fn with_lease(mut self, lease: Duration) -> Self {
        self.claim = self.claim.and_then(|claim| {
            self.client.shared().settings.check_lease(lease)?;
            Ok(Arc::new(Claim { lease, ..Arc::unwrap_or_clone(claim) }))
        });
        self
    }

    /// Whether other callers of this client wait for the name.
    pub fn is_awaited(&self) -> bool {
        let awaited =
            |claim: &Arc<Claim>| self.client.shared().with_engine(|engine, _| engine.first_in_line(&claim.key));
        self.claim.as_ref().ok().and_then(awaited).is_some()
    }

    /// Waits for as long as it takes.
    pub async fn wait(&self) -> Result<Guard, Error> {
        self.within(Duration::MAX).await?.ok_or(Error::Closed)
    }

    /// Waits for up to `wait`. Zero is one attempt.
    pub async fn within(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.acquire(Patience::of(wait, Time::now())).await
    }

    pub async fn acquire(&self, patience: Patience) -> Result<Option<Guard>, Error> {
        let claim = self.claim.as_ref().map_err(Error::clone)?;
        let session = self.client.session();
        let (began, mut caller) = (Time::now(), None::<Caller>);
        let acquire = poll_fn(|context| {
            if let Some(waiting) = &caller {
                match (ready!(waiting.poll_outcome(context))?, caller.take()) {
                    (Some((token, true)), Some(caller)) => {
                        return Poll::Ready(Ok(Some(Guard::new(caller, claim, token, began))));
                    }
                    (None, _) => return Poll::Ready(Ok(None)),
                    _ => {} // this future was not polled until its grant had run out
                }
            }
            let id = session.shared.with_engine(|engine, now| {
                engine.request(Arc::clone(claim), patience, now).inspect(|&id| engine.wake_on_news(id, context.waker()))
            })?;
            caller = Some(Caller { id, session: Arc::clone(session) });
            Poll::Pending
        });
        acquire.instrument(tracing::debug_span!("acquire", name = ?claim.name(), mode = ?claim.mode)).await
    }
}

/// Passes the engine's one wake-up on to every task that awaits a guard's loss.
#[derive(Default)]
struct LossSignal(Notify);

impl Wake for LossSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_waiters();
    }
}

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
    caller: Caller,
    // Dropped after the caller, so that no recorder can delay the release.
    hold: HoldTimer,
    token: Token,
    signal: OnceLock<Arc<LossSignal>>,
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).field("token", &self.token).finish()
    }
}

impl Guard {
    fn new(caller: Caller, claim: &Arc<Claim>, token: u64, asked: Time) -> Self {
        let hold = HoldTimer { session: Arc::clone(&caller.session), claim: Arc::clone(claim), since: Time::now() };
        hold.session.shared.telemetry.granted(claim, token, hold.since.since(asked));
        Self { caller, hold, token: token.into(), signal: OnceLock::new() }
    }

    fn unless_forked(
        &self,
        action: impl FnOnce(&mut Engine, CallerId, Time) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.caller.with(action).unwrap_or_else(|| Err(Error::Lost { name: self.name(), reason: Loss::Forked }))
    }

    /// The fencing token: higher than that of every earlier grant of this name.
    #[must_use]
    pub fn token(&self) -> Token {
        self.token
    }

    /// The name of the lock.
    #[must_use]
    pub fn name(&self) -> String {
        self.hold.claim.name().to_owned()
    }

    /// Tells whether the lock is still held. It reads the clock and does no I/O.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`], from then on.
    pub fn check(&self) -> Result<(), Error> {
        self.unless_forked(|engine, id, now| engine.check(id, now))
    }

    /// How long nobody else can be granted, even if Redis is never heard from again.
    ///
    /// Each renewal raises it. After [`Loss::Revoked`] it runs down, which is the time left to stop cleanly. After
    /// any other loss it is zero.
    #[must_use]
    pub fn trust_left(&self) -> Duration {
        self.caller.with(|engine, id, now| engine.trust_left(id, now)).unwrap_or_default()
    }

    /// Resolves once the lock is lost, and never while it is held. It works on any runtime, whatever the client's does.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped and called again freely, from any number of tasks.
    pub async fn lost(&self) -> Loss {
        let signal = self.signal.get_or_init(Arc::default);
        let waker = Waker::from(Arc::clone(signal));
        loop {
            let mut news = pin!(signal.0.notified());
            let listen = |engine: &mut Engine, id, now| {
                engine.wake_on_loss(id, &waker);
                engine.loss(id, now)
            };
            // Every poll reads the clock, so a task that wakes from a pause hears at once.
            let heard = poll_fn(|context| match self.caller.with(listen).unwrap_or(Some(Loss::Forked)) {
                Some(loss) => Poll::Ready(Some(loss)),
                None => news.as_mut().poll(context).map(|()| None),
            });
            if let Some(loss) = heard.await {
                return loss;
            }
        }
    }

    /// Turns a write lock into a read lock, with no writer in between. Waiting readers join; the token stays.
    ///
    /// It does not wait for Redis, and does nothing to a guard that is not exclusive.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`].
    pub fn downgrade(&mut self) -> Result<(), Error> {
        self.unless_forked(Engine::downgrade)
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
        self.release(linger, Time::NEVER).await
    }

    /// Waits for Redis until `deadline` at the latest.
    pub(crate) async fn release(self, linger: Duration, deadline: Time) -> Result<(), Error> {
        self.unless_forked(|engine, id, now| engine.unlock(id, linger, deadline, now))?;
        drop(self.hold);
        poll_fn(|context| self.caller.poll_outcome(context)).await.map(drop)
    }
}

/// Awaits `work`, or drops it once `lost` resolves. A loss is looked for before each step of the work.
pub(crate) async fn unless_lost<T>(
    lost: impl Future<Output = Error>,
    work: impl Future<Output = T>,
) -> Result<T, Error> {
    match select(pin!(lost), pin!(work)).await {
        Either::Left((error, _)) => Err(error),
        Either::Right((value, _)) => Ok(value),
    }
}

/// What an unlock means for work that has finished: only a loss spoils it.
pub(crate) fn only_loss(unlocked: Result<(), Error>) -> Result<(), Error> {
    unlocked.or_else(|error| if matches!(error, Error::Lost { .. }) { Err(error) } else { Ok(()) })
}
