//! Leader election: a mutex whose holder shows a value.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use super::run::run_methods;
use crate::request::Request;
use crate::store::{Depth, Query};
use crate::{Client, Error, Guard, Mode, Status, Token};

/// The election of one leader.
///
/// Candidates lead in arrival order, except on a quorum, and except that a restart, a failover or a loss of data forms
/// the queue anew.
///
/// Errors, cancel safety and connection loss are those of [`Mutex`](crate::Mutex).
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// let scheduler = client.election("scheduler");
///
/// let leadership = scheduler.campaign("10.1.2.3:80").await?;
/// let leader = scheduler.leader().await?.expect("there is one");
/// assert_eq!((leader.value.as_str(), leader.term), ("10.1.2.3:80", leadership.term()));
/// leadership.resign().await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct Election {
    request: Request,
}

/// Who leads. By the time that it is read, someone else may.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Leader {
    /// What it campaigned with.
    pub value: String,
    /// Its token, higher than that of every earlier leader.
    pub term: Token,
}

impl Leader {
    fn of(status: Status) -> Option<Self> {
        let holder = status.holders.into_iter().find(|holder| holder.mode == Mode::Exclusive && !holder.revoked)?;
        Some(Self { value: holder.label, term: holder.token })
    }
}

impl Election {
    pub(crate) fn new(client: &Client, name: &str) -> Self {
        Self { request: Request::new(client, client.claim(name, Mode::Exclusive)) }
    }

    /// The same election, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { request: self.request.with_lease(lease) }
    }

    /// The same election, with a [longest hold](crate::Mutex::with_longest_hold) for each term.
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self { request: self.request.with_longest_hold(limit) }
    }

    /// Waits to become the leader. Others then see `value`, of up to 4 KiB, such as this machine's address.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Leadership, Error> {
        self.try_campaign_for(value, Duration::MAX).await?.ok_or(Error::Closed)
    }

    /// Makes one attempt to become the leader. `None` means that another leads.
    pub async fn try_campaign(&self, value: impl AsRef<str>) -> Result<Option<Leadership>, Error> {
        self.try_campaign_for(value, Duration::ZERO).await
    }

    /// Waits for up to `wait` to become the leader. `None` means that another leads.
    pub async fn try_campaign_for(&self, value: impl AsRef<str>, wait: Duration) -> Result<Option<Leadership>, Error> {
        let request = self.request.clone().amend(|claim| claim.for_candidate(value.as_ref()));
        Ok(request.within(wait).await?.map(Leadership))
    }

    run_methods!("the lead", try_campaign_for(value: impl AsRef<str>) -> Token: run, try_run, try_run_for);

    /// The present leader, if there is one.
    pub async fn leader(&self) -> Result<Option<Leader>, Error> {
        let claim = self.request.claim.as_ref().map_err(Error::clone)?;
        let (status, _) = self.request.client.query(Query::Read(Depth::Sole), claim).await?;
        Ok(Leader::of(status))
    }

    /// The present leader and then each change, through outages and failovers.
    pub fn observe(&self) -> Observer {
        let claim = self.request.claim.clone().map(Arc::unwrap_or_clone);
        let start = (self.request.client.watch_claim(claim, Depth::Sole), None);
        let changes = stream::unfold(Some(start), async |state| {
            let (mut watch, last) = state?;
            loop {
                let status = match StreamExt::next(&mut watch).await? {
                    Ok(status) => status,
                    Err(error) => return Some((Err(error), None)),
                };
                // In a grace period, a leader that Redis forgot may be about to come back.
                let undecided = status.grace_left.is_some() && status.holders.is_empty() && last.is_some();
                let leader = Leader::of(status);
                if !undecided && last.as_ref() != Some(&leader) {
                    return Some((Ok(leader.clone()), Some((watch, Some(leader)))));
                }
            }
        });
        Observer(changes.fuse().boxed())
    }
}

/// The lead. It is a [`Guard`], whose `check`, `lost` and `loss_handle` tell when it ends. Dropping it resigns, and so
/// does `release`.
#[must_use = "the leader resigns when this is dropped"]
#[derive(Debug)]
pub struct Leadership(pub(crate) Guard);

impl Leadership {
    /// The term, which is the fencing token.
    #[must_use]
    pub fn term(&self) -> Token {
        self.0.token()
    }

    /// Hands over to the next candidate, as [`Guard::unlock`] does.
    pub async fn resign(self) -> Result<(), Error> {
        self.0.unlock().await
    }
}

impl Deref for Leadership {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.0
    }
}

/// A [`Stream`] of leaders, with `None` while there is none. A leader that comes and goes within a round trip, or
/// while the stream is not polled, may be skipped. It ends after an error that waiting cannot cure.
#[must_use]
pub struct Observer(BoxStream<'static, Result<Option<Leader>, Error>>);

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

impl Observer {
    /// The stream's next item, with no trait to import. It is cancel safe.
    pub async fn next(&mut self) -> Option<Result<Option<Leader>, Error>> {
        self.0.next().await
    }
}

impl Stream for Observer {
    type Item = Result<Option<Leader>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}
