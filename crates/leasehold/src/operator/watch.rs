//! Follows a name. Redis announces each change to those who watch; only expiry and foreign holders need a timer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::status::count_with_unread;
use crate::store::{Claim, Depth, Query};
use crate::{Client, Error, HolderState, Mode, Status, Token};

/// Between looks, and so how long a change that nobody announces may pass unnoticed. This one is for a free name, which
/// a foreign holder may take.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// How late a watcher may come back, and still be remembered by Redis.
const SLACK: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// After reading holders in pages, it rests this many times as long, so that a busy semaphore is not read without end.
const REST_FACTOR: u32 = 4;

/// What a change is a change of: the holders, a foreign holder, and a grace period.
type Outline = (Vec<(Token, Mode, HolderState, bool)>, bool, bool);

/// The changes of one name's holders, from [`Client::watch`].
///
/// As a [`Stream`] it gives what [`next`](Self::next) does, and ends after an error.
#[must_use]
#[derive(Debug)]
pub struct Watch {
    /// `None` while the task has it, and once the stream has ended.
    watcher: Option<Watcher>,
    /// The stream's wait for its next item. It is a task so that pages are read together, however long the stream is
    /// left unpolled. Dropping it ends the task.
    task: JoinSet<Result<(Status, Watcher), Error>>,
}

#[derive(Debug)]
struct Watcher {
    client: Client,
    claim: Result<Claim, Error>,
    depth: Depth,
    id: u64,
    changes: broadcast::Receiver<Option<Arc<str>>>,
    look_at: Instant,
    last: Option<Outline>,
    /// The number of holders when they were last read in pages, unless a change may have come since.
    paged_count: Option<usize>,
    rest_until: Option<Instant>,
}

impl Client {
    /// Follows who holds `name`. It does no I/O until the watch is first awaited.
    pub fn watch(&self, name: impl AsRef<str>) -> Watch {
        self.watch_claim(self.claim(name.as_ref(), Mode::Exclusive), Depth::Holders)
    }

    pub(crate) fn watch_claim(&self, claim: Result<Claim, Error>, depth: Depth) -> Watch {
        // No ticket has an id this low.
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let watcher = Watcher {
            client: self.clone(),
            claim,
            depth,
            id: LAST_ID.fetch_add(1, Ordering::Relaxed) % (1 << 32),
            changes: self.shared().changes.subscribe(),
            look_at: Instant::now(),
            last: None,
            paged_count: None,
            rest_until: None,
        };
        Watch { watcher: Some(watcher), task: JoinSet::new() }
    }
}

impl Watch {
    /// The present status at first, and then the next one with other holders, or as a grace period begins or ends.
    ///
    /// A holder that comes and goes within a round trip, or between two calls, may be skipped. It waits through
    /// outages, and is cancel safe. It lists all holders, but only the first eight waiters, so that its cost does not
    /// depend on the length of the queue.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`], [`Error::Denied`] or [`Error::Closed`].
    pub async fn next(&mut self) -> Result<Status, Error> {
        match &mut self.watcher {
            Some(watcher) => watcher.next().await,
            None => StreamExt::next(self).await.unwrap_or(Err(Error::Closed)),
        }
    }
}

impl Stream for Watch {
    type Item = Result<Status, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(mut watcher) = self.watcher.take() {
            self.task.spawn(async move { Ok((watcher.next().await?, watcher)) });
        }
        let Some(joined) = ready!(self.task.poll_join_next(context)) else { return Poll::Ready(None) };
        Poll::Ready(Some(joined.unwrap_or(Err(Error::Closed)).map(|(status, watcher)| {
            self.watcher = Some(watcher);
            status
        })))
    }
}

impl Watcher {
    async fn next(&mut self) -> Result<Status, Error> {
        let claim = self.claim.clone()?;
        loop {
            self.until_due(&claim).await;
            match self.look(&claim).await {
                Ok(Some(status)) => {
                    let holders = status.holders.iter().chain(&status.finished);
                    let holders = holders.map(|holder| (holder.token, holder.mode, holder.state, holder.revoked));
                    let outline = (holders.collect(), status.foreign.is_some(), status.grace_left.is_some());
                    if self.last.as_ref() != Some(&outline) {
                        self.last = Some(outline);
                        return Ok(status);
                    }
                }
                Ok(None) => {}
                Err(error) if error.is_lasting() => return Err(error),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Waits for an announcement, or for the time to look anyway.
    async fn until_due(&mut self, claim: &Claim) {
        while let Ok(change) = timeout_at(self.look_at, self.changes.recv()).await {
            if !matches!(change, Ok(Some(key)) if key != claim.key) {
                (self.look_at, self.paged_count) = (Instant::now(), None);
                break;
            }
        }
        if let Some(rest_until) = self.rest_until {
            sleep_until(rest_until).await;
            self.rest_until = None;
        }
        if self.look_at.elapsed() > SLACK / 2 || !self.changes.is_empty() {
            self.paged_count = None;
        }
        // The look that follows covers all that has been announced so far.
        self.changes = self.changes.resubscribe();
    }

    /// While a name is held, only the loss of its key goes unannounced. Observers come in crowds, so they ask once a
    /// lease: after a flush that is still before the grace period lets another leader in.
    fn pause_while_held(&self) -> Duration {
        let lease = self.client.lease().min(LONGEST_PAUSE);
        SHORTEST_PAUSE.max(if self.depth == Depth::Sole { lease } else { lease / 3 })
    }

    /// Renews the watch in Redis. Returns the status, unless that takes pages and nothing points to a change.
    async fn look(&mut self, claim: &Claim) -> Result<Option<Status>, Error> {
        let (began, held_pause) = (Instant::now(), self.pause_while_held());
        let query = Query::Watch { depth: self.depth, watcher: self.id, lasting: held_pause + SLACK };
        let (status, snapshots) = self.client.query(query, claim).await?;

        let expiries =
            status.holders.iter().chain(&status.finished).map(|holder| holder.time_left).chain(status.grace_left);
        let pause = match &status {
            Status { foreign: Some(_), .. } => RETRY_PAUSE,
            Status { holders, .. } if holders.is_empty() => SHORTEST_PAUSE,
            _ => held_pause,
        };
        // Watchers that one change has woken together drift apart again.
        let pause = pause.mul_f64(1.0 - fastrand::f64() / 8.0);
        let look_at = Instant::now() + expiries.fold(pause, Duration::min) + Duration::from_millis(2);

        let count = count_with_unread(&snapshots);
        let same_grace = self.last.as_ref().is_some_and(|(.., grace)| *grace == status.grace_left.is_some());
        let status = match count {
            None => Some(status),
            _ if count == self.paged_count && same_grace => None,
            _ => {
                let (status, _) = self.client.read(self.depth, claim).await?;
                self.rest_until = Some(Instant::now() + (began.elapsed() * REST_FACTOR).min(held_pause));
                Some(status)
            }
        };
        (self.look_at, self.paged_count) = (look_at, count);
        Ok(status)
    }
}
