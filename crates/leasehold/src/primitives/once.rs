//! A job that succeeds once in a period, wherever it is started.

use std::convert::identity;
use std::ops::Deref;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::run::watch_over;
use crate::engine::{PATIENCE, WaitMode};
use crate::lasting::{PAUSE, check_time};
use crate::request::Request;
use crate::store::{Change, Claim, Depth, Query, Snapshot};
use crate::time::Time;
use crate::{Client, Error, Guard, Mode, Token};

/// A job that many machines start, and that one of them runs unless a run that succeeded began less than a period ago.
///
/// The others wait for that run. If it fails or its process dies, the next takes over. Its lock is the
/// [`Mutex`](crate::Mutex) of the same name, whose errors, cancel safety and connection loss it has.
///
/// # Durability
///
/// The record of a run is only as durable as Redis's data, and a process can die between its work and the record. Either
/// makes the job run again, though never twice at once.
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// # async fn back_up(_: leasehold::Token) -> Result<(), String> { Ok(()) }
/// let nightly = client.once("backup", std::time::Duration::from_secs(20 * 3600));
/// assert_eq!(nightly.run(back_up).await?, Some(Ok(())));
/// assert_eq!(nightly.run(back_up).await?, None);
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct Once {
    pub(crate) request: Request,
    period: Duration,
}

/// Whether a [`Once`] is to be run.
#[must_use]
#[derive(Debug)]
pub enum Turn<R = Run> {
    /// Do the work, and then [`finish`](Run::finish) the run.
    Due(R),
    /// A run has succeeded within the period.
    Done,
}

/// A run in progress. It is a [`Guard`], and dropping it releases the lock and records nothing.
#[must_use = "a run counts only once it is finished"]
#[derive(Debug)]
pub struct Run {
    guard: Guard,
    period: Duration,
    began: Time,
}

impl Once {
    pub(crate) fn new(client: &Client, name: &str, period: Duration) -> Self {
        let claim = check_time("a period", period).and_then(|()| client.claim(name, Mode::Exclusive));
        Self { request: Request::new(client, claim), period }
    }

    /// The same job, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { request: self.request.with_lease(lease), ..self }
    }

    /// The same job, shown to operators under `label`, of up to 4 KiB, in place of the client's label.
    pub fn with_label(self, label: impl AsRef<str>) -> Self {
        Self { request: self.request.with_label(label.as_ref()), ..self }
    }

    /// The same job, with a [longest hold](crate::Mutex::with_longest_hold).
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self { request: self.request.with_longest_hold(limit), ..self }
    }

    /// Waits until the job is done, or it is this caller's turn to run it.
    ///
    /// The period counts back from this call, so a success that it has waited for counts however long that took.
    pub async fn begin(&self) -> Result<Turn, Error> {
        self.try_begin_for(Duration::MAX).await?.ok_or(Error::Closed)
    }

    /// Like [`begin`](Self::begin), with one attempt. `None` means that the job is not done, and its lock is busy.
    pub async fn try_begin(&self) -> Result<Option<Turn>, Error> {
        self.try_begin_for(Duration::ZERO).await
    }

    /// Like [`begin`](Self::begin), but waits for the lock for up to `wait`. `None` means busy.
    pub async fn try_begin_for(&self, wait: Duration) -> Result<Option<Turn>, Error> {
        let (shared, asked) = (self.request.client.shared(), self.request.now());
        let claim = self.request.claim.as_ref().map_err(Error::clone)?;
        // A job that is done needs no lock, which may be busy or in a grace period. Without an answer, the lock decides.
        let first_look = shared.snapshots(Query::Read(Depth::Sole), claim);
        match timeout(if wait.is_zero() { PATIENCE } else { wait / 2 }, first_look).await {
            Ok(Ok((snapshots, _))) if self.is_done(&snapshots, asked) => return Ok(Some(Turn::Done)),
            Ok(Err(error)) if wait.is_zero() => return Err(error),
            _ => {}
        }
        loop {
            let wait_mode = WaitMode::of(wait, asked);
            let Some(guard) = self.request.acquire(wait_mode).await? else { return Ok(None) };
            let look = watch_over(guard.loss_handle(), self.look_under(&guard, claim));
            let patience = (asked + wait).since(self.request.now()).max(PATIENCE);
            match timeout(patience, look).await.map_err(|_| Error::silence())?.and_then(identity) {
                Ok(snapshots) if self.is_done(&snapshots, asked) => return Ok(Some(Turn::Done)),
                Ok(_) => return Run::new(guard, self.period).map(Turn::Due).map(Some),
                Err(Error::Lost { .. }) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs `work` if the job is due, and records exit status 0 for `Ok` and 1 for `Err`. `None` means that it was done.
    ///
    /// # Errors
    ///
    /// Those of [`Mutex::lock`](crate::Mutex::lock), and [`Error::Lost`], for which the work is dropped. If the work has
    /// ended and Redis does not confirm its record, that is logged, and the work's result is returned.
    pub async fn run<T, E, F>(&self, work: impl FnOnce(Token) -> F) -> Result<Option<Result<T, E>>, Error>
    where
        F: Future<Output = Result<T, E>>,
    {
        let Turn::Due(run) = self.begin().await? else { return Ok(None) };
        let result = watch_over(run.loss_handle(), work(run.token())).await?;
        run.conclude(run.finish(result.is_err().into()).await, result)
    }

    /// Reads the copies on which `guard` holds, until that is a majority. One of those had the holder before it too, and
    /// so has its record, which was written as that holder left.
    async fn look_under(&self, guard: &Guard, claim: &Claim) -> Result<Vec<Snapshot>, Error> {
        let (shared, id) = (self.request.client.shared(), guard.id_in_redis()?);
        let holds = |snapshot: &&Snapshot| snapshot.holders.iter().any(|holder| holder.id == id);
        loop {
            match shared.snapshots(Query::Read(Depth::Sole), claim).await {
                Ok((snapshots, _)) if snapshots.iter().filter(holds).count() >= shared.settings.topology.majority() => {
                    return Ok(snapshots);
                }
                Err(error) if error.is_lasting() => return Err(error),
                _ => sleep(PAUSE).await,
            }
        }
    }

    fn is_done(&self, snapshots: &[Snapshot], asked: Time) -> bool {
        let window = self.period + self.request.now().since(asked);
        snapshots.iter().any(|snapshot| {
            let success_ms = snapshot.last_run.as_ref().and_then(|run| run.success_ms);
            success_ms.is_some_and(|began| Duration::from_millis(snapshot.now_ms.saturating_sub(began)) < window)
        })
    }
}

impl Run {
    /// Makes the rest of any hold a run that begins now, whatever ran before. Its record is kept for `period`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a period that is zero or over 100 years.
    pub fn new(guard: Guard, period: Duration) -> Result<Self, Error> {
        check_time("a period", period)?;
        Ok(Self { began: guard.now(), guard, period })
    }

    /// Records the run and releases the lock, in one step, and waits until Redis's replicas have that. An `exit_status`
    /// of 0 is a success; after any other, the next waiter runs the job.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the lock was lost, and nothing is recorded. [`Error::Unreachable`] if Redis does not answer
    /// for as long as the lock lasts, or its replicas do not confirm: the record may be there or not.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases the lock, with or without the record.
    pub async fn finish(&self, exit_status: i32) -> Result<(), Error> {
        self.begin_finish(exit_status, false)?.await
    }

    /// Like [`finish`](Self::finish), but the name stays busy for everyone until a period after the run began, whatever
    /// its status.
    pub async fn finish_and_stay_busy(&self, exit_status: i32) -> Result<(), Error> {
        self.begin_finish(exit_status, true)?.await
    }

    /// Ends the guard, and returns the rest of the work.
    pub(crate) fn begin_finish(
        &self,
        exit_status: i32,
        stay_busy: bool,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        let (parting, began, keep) = (self.guard.part()?, self.began, self.period);
        let (hold, duration) = (parting.hold, self.guard.now().since(began));
        let change = move |now: Time| {
            let linger = if stay_busy { (began + keep).since(now) } else { Duration::ZERO };
            Change::Finish { hold, keep, linger, age: now.since(began), duration, exit_status }
        };
        Ok(async move { parting.make(change).await })
    }

    /// What `run` returns for work that has ended. Only a loss spoils that, and not a record that is unconfirmed.
    pub(crate) fn conclude<T>(&self, finished: Result<(), Error>, result: T) -> Result<Option<T>, Error> {
        match finished {
            Err(error @ Error::Lost { .. }) => return Err(error),
            Err(error) => self.guard.report_unrecorded(error),
            Ok(()) => {}
        }
        Ok(Some(result))
    }
}

impl Deref for Run {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.guard
    }
}
