//! A limited number of holders.

use std::borrow::Cow;
use std::time::Duration;

use super::run::run_methods;
use crate::request::Request;
use crate::store::{Claim, Privilege};
use crate::{Client, Error, Guard, Mode, Token};

/// A count of permits. A dead holder's permits return when its lease ends.
///
/// They are granted in arrival order, except that a restart, a failover or a loss of data forms the queue anew.
///
/// Errors, cancel safety and connection loss are those of [`Mutex`](crate::Mutex). Besides, asking for more permits
/// than exist is [`Error::Invalid`], another count than the one in use is [`Error::PermitMismatch`], and a quorum
/// gives [`Error::Unsupported`].
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// let exports = client.semaphore("exports", 4);
///
/// let large = exports.acquire_many(3).await?;
/// let small = exports.acquire().await?;
/// assert!(exports.try_acquire().await?.is_none());
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct Semaphore {
    one: Request,
    permits: u32,
}

impl Semaphore {
    pub(crate) fn new(client: &Client, name: &str, permits: u32) -> Self {
        Self { one: Request::new(client, client.claim(name, Mode::Permits { taken: 1, of: permits })), permits }
    }

    /// The same semaphore, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { one: self.one.with_lease(lease), ..self }
    }

    /// The same semaphore, shown to operators under `label`, of up to 4 KiB, in place of the client's label.
    pub fn with_label(self, label: impl AsRef<str>) -> Self {
        Self { one: self.one.with_label(label.as_ref()), ..self }
    }

    /// The same semaphore, with a [longest hold](crate::Mutex::with_longest_hold).
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self { one: self.one.with_longest_hold(limit), ..self }
    }

    /// The same semaphore, whose count is being changed on purpose from `former`.
    ///
    /// Callers with the two counts then take turns, in arrival order, so neither count is ever exceeded and neither is
    /// an [`Error::PermitMismatch`]. That lasts until an hour after the last acquire that said so. Any third count is
    /// still an error.
    pub fn changing_from(self, former: u32) -> Self {
        let client = self.one.client.clone();
        let change = |claim: Claim| {
            client.claim(claim.name(), Mode::Permits { taken: 1, of: former })?;
            Ok(Claim { privilege: Some(Privilege::ChangeCount { former }), ..claim })
        };
        Self { one: self.one.amend(change), ..self }
    }

    fn request(&self, taken: u32) -> Cow<'_, Request> {
        let (Ok(one), 0 | 2..) = (&self.one.claim, taken) else { return Cow::Borrowed(&self.one) };
        let claim = self.one.client.claim(one.name(), Mode::Permits { taken, of: self.permits });
        Cow::Owned(self.one.clone().amend(|one| Ok(Claim { mode: claim?.mode, ..one })))
    }

    /// Waits for one permit.
    pub async fn acquire(&self) -> Result<Guard, Error> {
        self.acquire_many(1).await
    }

    /// Makes one attempt to get a permit. `None` means busy.
    pub async fn try_acquire(&self) -> Result<Option<Guard>, Error> {
        self.try_acquire_many(1).await
    }

    /// Waits for up to `wait` for a permit. `None` means busy.
    pub async fn try_acquire_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.try_acquire_many_for(1, wait).await
    }

    /// Waits for `count` permits, all at once. Later callers wait behind it, even if they need fewer.
    pub async fn acquire_many(&self, count: u32) -> Result<Guard, Error> {
        self.request(count).wait().await
    }

    /// Makes one attempt to get `count` permits. `None` means busy.
    pub async fn try_acquire_many(&self, count: u32) -> Result<Option<Guard>, Error> {
        self.try_acquire_many_for(count, Duration::ZERO).await
    }

    /// Waits for up to `wait` for `count` permits. `None` means busy.
    pub async fn try_acquire_many_for(&self, count: u32, wait: Duration) -> Result<Option<Guard>, Error> {
        self.request(count).within(wait).await
    }

    run_methods!("one permit", try_acquire_for() -> Token: run, try_run, try_run_for);
    run_methods!("`count` permits", try_acquire_many_for(count: u32) -> Token: run_many, try_run_many, try_run_many_for);
}
