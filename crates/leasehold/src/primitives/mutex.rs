//! One holder at a time.

use std::time::Duration;

use super::run::run_methods;
use crate::request::Request;
use crate::{Client, Error, Guard, Mode, Reservation, Token};

/// A lock with one holder at a time. It is not reentrant: share the guard instead.
///
/// # Order
///
/// Processes are granted in arrival order, except on a quorum, and except that a restart, a failover or a loss of data
/// forms the queue anew. Tasks of one client pass the lock among themselves for up to 10 ms or 64 grants, even if
/// another process came earlier.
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

    /// The same lock, shown to operators under `label`, of up to 4 KiB, in place of the client's label.
    ///
    /// Between tasks with different labels the lock passes through Redis, which takes a round trip.
    pub fn with_label(self, label: impl AsRef<str>) -> Self {
        Self(self.0.with_label(label.as_ref()))
    }

    /// The same lock, whose guards are lost with [`Loss::Overtime`](crate::Loss::Overtime) once they have held it for
    /// `limit`, which is 10 ms or more. That keeps work which hangs from holding the name for good.
    ///
    /// The holder is told first, and renewal stops. The name is free when the guard is dropped, or else within a lease.
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self(self.0.with_longest_hold(limit))
    }

    /// The reservation of this name that has `token`. This does no I/O. Resuming it gives a guard on this lock's terms.
    pub fn reservation(&self, token: Token) -> Reservation {
        Reservation::new(self.0.clone(), token)
    }

    /// Waits for the lock, also through an outage or a grace period.
    ///
    /// # Errors
    ///
    /// Only those that waiting cannot cure: [`Error::Invalid`], [`Error::Denied`], [`Error::UnsafeMix`],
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

    run_methods!("the lock", try_lock_for() -> Token: run, try_run, try_run_for);
}
