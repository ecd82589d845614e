//! Many readers, or one writer.

use std::time::Duration;

use super::run::run_methods;
use crate::request::Request;
use crate::store::{Claim, Privilege};
use crate::{Client, Error, Guard, Mode, Token};

/// A lock with many readers or one writer.
///
/// Readers that arrive after a waiting writer queue behind it, so it is not starved, and a task that reads twice can
/// deadlock with it, unless it uses [`with_nested_reads`](Self::with_nested_reads).
///
/// Each reader has a lease of its own. On a quorum, readers that hold at once may have the same token.
/// The order of grants and its exceptions, errors, cancel safety and connection loss are those of
/// [`Mutex`](crate::Mutex).
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// let catalog = client.rwlock("catalog");
///
/// let mut rebuild = catalog.write().await?;
/// assert!(catalog.try_read().await?.is_none());
/// rebuild.downgrade()?;
/// let browse = catalog.read().await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct RwLock {
    read: Request,
    write: Request,
}

impl RwLock {
    pub(crate) fn new(client: &Client, name: &str) -> Self {
        let request = |mode| Request::new(client, client.claim(name, mode));
        Self { read: request(Mode::Shared), write: request(Mode::Exclusive) }
    }

    /// The same lock, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { read: self.read.with_lease(lease), write: self.write.with_lease(lease) }
    }

    /// The same lock, shown to operators under `label`, of up to 4 KiB, in place of the client's label.
    pub fn with_label(self, label: impl AsRef<str>) -> Self {
        Self { read: self.read.with_label(label.as_ref()), write: self.write.with_label(label.as_ref()) }
    }

    /// The same lock, with a [longest hold](crate::Mutex::with_longest_hold).
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self { read: self.read.with_longest_hold(limit), write: self.write.with_longest_hold(limit) }
    }

    /// The same lock, whose reads pass waiting writers while any reader holds it.
    ///
    /// Use it only for a read inside a read, which would otherwise deadlock with a writer that came in between. Used for
    /// all reads, it can starve writers.
    pub fn with_nested_reads(self) -> Self {
        Self { read: self.read.amend(|claim| Ok(Claim { privilege: Some(Privilege::JoinReaders), ..claim })), ..self }
    }

    /// Waits until no writer holds the lock or is ahead in the queue.
    pub async fn read(&self) -> Result<Guard, Error> {
        self.read.wait().await
    }

    /// Makes one attempt to read. `None` means busy.
    pub async fn try_read(&self) -> Result<Option<Guard>, Error> {
        self.read.within(Duration::ZERO).await
    }

    /// Waits for up to `wait` to read. `None` means busy.
    pub async fn try_read_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.read.within(wait).await
    }

    /// Waits until nobody holds the lock. The guard can [`downgrade`](Guard::downgrade).
    pub async fn write(&self) -> Result<Guard, Error> {
        self.write.wait().await
    }

    /// Makes one attempt to write. `None` means busy.
    pub async fn try_write(&self) -> Result<Option<Guard>, Error> {
        self.write.within(Duration::ZERO).await
    }

    /// Waits for up to `wait` to write. `None` means busy.
    pub async fn try_write_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.write.within(wait).await
    }

    run_methods!("the read lock", try_read_for() -> Token: run_read, try_run_read, try_run_read_for);
    run_methods!("the write lock", try_write_for() -> Token: run_write, try_run_write, try_run_write_for);
}
