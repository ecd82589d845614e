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

use crate::driver::Core;
use crate::engine::{CallerId, Engine};
use crate::store::Claim;
use crate::time::Time;
use crate::{Client, Error, Loss, Token};

/// A caller of the engine. Dropping it at any stage gives up what it holds or waits for.
struct Seat {
    core: Arc<Core>,
    id: CallerId,
}

impl Seat {
    fn with<T>(&self, action: impl FnOnce(&mut Engine, CallerId, Time) -> T) -> T {
        self.core.shared.with_engine(|engine, now| action(engine, self.id, now))
    }

    /// The token once granted, and whether the grant is still valid. `None` once busy, or unlocked.
    fn poll_outcome(&self, context: &Context<'_>) -> Poll<Result<Option<(u64, bool)>, Error>> {
        self.with(|engine, id, now| {
            let valid = |engine: &Engine, token| (token, engine.loss(id, now).is_none());
            engine.outcome(id, context.waker()).map_ok(|token| token.map(|token| valid(engine, token)))
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.with(Engine::dismiss);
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
        let claim = self.claim.as_ref().map_err(Error::clone)?;
        let core = &self.client.core;
        let (mut deadline, mut seat) = (None::<Time>, None::<Seat>);
        let acquire = poll_fn(|context| {
            if let Some(waiting) = &seat {
                match (ready!(waiting.poll_outcome(context))?, seat.take()) {
                    (Some((token, true)), Some(seat)) => {
                        return Poll::Ready(Ok(Some(Guard { seat, token: token.into(), signal: OnceLock::new() })));
                    }
                    (None, _) => return Poll::Ready(Ok(None)),
                    _ => {} // this future was not polled until its grant had run out
                }
            }
            let id = core.shared.with_engine(|engine, now| {
                let wait = deadline.get_or_insert(now + wait).since(now);
                engine.request(Arc::clone(claim), wait, now).inspect(|&id| engine.wake_on_news(id, context.waker()))
            })?;
            seat = Some(Seat { id, core: Arc::clone(core) });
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
    seat: Seat,
    token: Token,
    signal: OnceLock<Arc<LossSignal>>,
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).field("token", &self.token).finish()
    }
}

impl Guard {
    /// The fencing token: higher than that of every earlier grant of this name.
    #[must_use]
    pub fn token(&self) -> Token {
        self.token
    }

    /// The name of the lock.
    #[must_use]
    pub fn name(&self) -> String {
        self.seat.with(|engine, id, _| engine.name(id).to_owned())
    }

    /// Tells whether the lock is still held. It reads the clock and does no I/O.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`], from then on.
    pub fn check(&self) -> Result<(), Error> {
        self.seat.with(|engine, id, now| engine.check(id, now))
    }

    /// How long nobody else can be granted, even if Redis is never heard from again.
    ///
    /// Each renewal raises it. After [`Loss::Revoked`] it runs down, which is the time left to stop cleanly. After
    /// any other loss it is zero.
    #[must_use]
    pub fn trust_left(&self) -> Duration {
        self.seat.with(|engine, id, now| engine.trust_left(id, now))
    }

    /// Resolves once the lock is lost, and never while it is held.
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
                engine.wake_on_news(id, &waker);
                engine.loss(id, now)
            };
            // Every poll reads the clock, so a task that wakes from a pause hears at once.
            let heard = poll_fn(|context| match self.seat.with(listen) {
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
        self.seat.with(Engine::downgrade)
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
        self.seat.with(|engine, id, now| engine.unlock(id, linger, now))?;
        poll_fn(|context| self.seat.poll_outcome(context)).await.map(drop)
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
