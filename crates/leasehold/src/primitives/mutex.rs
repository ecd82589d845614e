//! One holder at a time.

use std::time::Duration;

use crate::guard::{Request, only_loss, unless_lost};
use crate::{Client, Error, Guard, Mode, Token};

/// A lock with one holder at a time, granted in arrival order. It is not reentrant: share the guard instead.
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// # async fn ship(_: leasehold::Token) {}
/// let order = client.mutex("orders:42");
///
/// let guard = order.lock().await?;
/// assert!(order.try_lock().await?.is_none());
/// guard.unlock().await?;
///
/// order.run(|token| ship(token)).await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct Mutex(Request);

impl Mutex {
    pub(crate) fn new(client: &Client, name: &str) -> Self {
        Self(Request::new(client, client.claim(name, Mode::Exclusive)))
    }

    /// The same lock, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self(self.0.with_lease(lease))
    }

    /// Waits for the lock, also through an outage or a grace period.
    ///
    /// # Errors
    ///
    /// Only those that waiting cannot cure: [`Error::Invalid`], [`Error::Denied`], [`Error::Evicting`],
    /// [`Error::Overloaded`] and [`Error::Closed`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the queue. A grant that is already on its way goes to the next waiter.
    pub async fn lock(&self) -> Result<Guard, Error> {
        self.0.wait().await
    }

    /// Makes one attempt. `None` means that Redis said the lock is busy, and nothing else does.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock), [`Error::Recovering`] in a grace period, and [`Error::Unreachable`] or
    /// [`Error::Unfit`] if a new connection fails or Redis stays silent for 2.5 s.
    pub async fn try_lock(&self) -> Result<Option<Guard>, Error> {
        self.0.within(Duration::ZERO).await
    }

    /// Waits for up to `wait`, and returns within 50 ms of that. Zero is [`try_lock`](Self::try_lock).
    ///
    /// # Errors
    ///
    /// Those of [`try_lock`](Self::try_lock), if the wait ends in an outage, in a grace period, or before Redis
    /// could answer.
    pub async fn try_lock_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.0.within(wait).await
    }

    /// Waits for the lock, runs `work` under it, and unlocks. If the lock is lost, the work is dropped.
    ///
    /// # Errors
    ///
    /// Those of [`lock`](Self::lock), and [`Error::Lost`].
    pub async fn run<F: Future>(&self, work: impl FnOnce(Token) -> F) -> Result<F::Output, Error> {
        let guard = self.lock().await?;
        let lost = async { Error::Lost { reason: guard.lost().await, name: guard.name() } };
        let value = unless_lost(lost, work(guard.token())).await?;
        only_loss(guard.unlock().await).map(|()| value)
    }
}
