//! Hearing that a hold has ended, in any number of tasks, and also once its guard is gone.
//!
//! While a lock is held, the engine knows whether it is lost. As the guard lets go, it records the end in its
//! [`Signal`], under the engine's lock. So whoever holds that lock and finds no end may ask the engine.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Wake, Waker};

use futures_util::future::select_all;
use tokio::sync::Notify;

use crate::driver::Shared;
use crate::engine::CallerId;
use crate::store::Claim;
use crate::{Error, Loss};

/// Tells when a guard's lock is no longer held, and why. It does not keep the lock held, nor the client alive.
///
/// Once the guard is released, unlocked or dropped, it reports [`Loss::Released`], unless the lock was lost before
/// that. A loss that only Redis's answer to the release reveals goes to whoever awaits that answer. In a forked child,
/// a lock that was held at the fork is [`Loss::Forked`].
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// let guard = client.mutex("orders:42").lock().await?;
/// let handle = guard.loss_handle();
/// tokio::spawn(async move {
///     match handle.lost().await {
///         leasehold::Loss::Released => {}
///         loss => eprintln!("stop shipping: {loss}"),
///     }
/// });
/// guard.unlock().await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone)]
pub struct LossHandle {
    /// One for each name, and never none.
    signals: Vec<Arc<Signal>>,
}

impl fmt::Debug for LossHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.signals.iter().map(|signal| signal.claim.name()).collect();
        f.debug_struct("LossHandle").field("names", &names).finish()
    }
}

impl LossHandle {
    pub(crate) fn new(signals: Vec<Arc<Signal>>) -> Self {
        Self { signals }
    }

    /// Tells whether the lock is still held. It reads the clock and does no I/O.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`], from then on.
    pub fn check(&self) -> Result<(), Error> {
        worst_of(self.signals.iter().filter_map(|signal| Some(Error::lost(signal.claim.name(), signal.loss(None)?))))
    }

    /// Resolves once the lock is lost or released, as [`Guard::lost`](crate::Guard::lost) does. It is cancel safe.
    pub async fn lost(&self) -> Loss {
        self.name_and_loss().await.1
    }

    pub(crate) async fn name_and_loss(&self) -> (String, Loss) {
        let (loss, index, _) = select_all(self.signals.iter().map(|signal| Box::pin(signal.lost()))).await;
        // The release of one name must not hide the loss of another.
        match self.check() {
            Err(Error::Lost { name, reason }) => (name, reason),
            _ => (self.signals[index].claim.name().to_owned(), loss),
        }
    }
}

/// One error for several names: the first real loss, or else the first of the others.
pub(crate) fn worst_of(errors: impl Iterator<Item = Error>) -> Result<(), Error> {
    let is_loss = |error: &Error| matches!(error, Error::Lost { reason, .. } if *reason != Loss::Released);
    errors.min_by_key(|error| !is_loss(error)).map_or(Ok(()), Err)
}

/// What a guard shares with those who wait on it. The engine keeps one waker for a caller, and this is it.
pub(crate) struct Signal {
    shared: Weak<Shared>,
    id: CallerId,
    claim: Arc<Claim>,
    end: OnceLock<Loss>,
    news: Notify,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}

impl Signal {
    pub fn new(shared: &Arc<Shared>, id: CallerId, claim: &Arc<Claim>) -> Arc<Self> {
        let (shared, claim) = (Arc::downgrade(shared), Arc::clone(claim));
        Arc::new(Self { shared, id, claim, end: OnceLock::new(), news: Notify::new() })
    }

    /// Only the first end counts. Call this under the engine's lock, and [`notify`](Self::notify) after that.
    pub fn record(&self, end: Loss) {
        let _ = self.end.set(end);
    }

    pub fn notify(&self) {
        self.news.notify_waiters();
    }

    /// Why the lock is not held, if it is not. Otherwise the engine wakes `waker` when it is lost.
    fn loss(&self, waker: Option<&Waker>) -> Option<Loss> {
        let recorded = || self.end.get().copied();
        let answer = self.shared.upgrade().and_then(|shared| {
            shared.unless_forked(|engine, now| {
                recorded().or_else(|| {
                    waker.inspect(|waker| engine.wake_on_loss(self.id, waker, now));
                    engine.loss(self.id, now)
                })
            })
        });
        // An engine outlives its guards, so only a fork leaves neither an answer nor a record.
        answer.unwrap_or_else(|| recorded().or(Some(Loss::Forked)))
    }

    pub async fn lost(self: &Arc<Self>) -> Loss {
        self.wait_for(|waker| self.loss(Some(waker)).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Awaits `poll`, which gets the waker to give to the engine.
    pub async fn wait_for<T>(self: &Arc<Self>, poll: impl Fn(&Waker) -> Poll<T>) -> T {
        let waker = Waker::from(Arc::clone(self));
        loop {
            let mut news = pin!(self.news.notified());
            // Every poll asks the engine, which reads the clock, so a task that wakes from a pause hears at once.
            let heard = poll_fn(|context| match poll(&waker) {
                Poll::Ready(value) => Poll::Ready(Some(value)),
                Poll::Pending => news.as_mut().poll(context).map(|()| None),
            });
            if let Some(value) = heard.await {
                return value;
            }
        }
    }
}
