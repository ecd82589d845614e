//! Who holds a name, and who waits for it.

use std::collections::HashSet;
use std::iter::repeat;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::pages::Pages;
use crate::grace::Pause;
use crate::settings::Topology;
use crate::store::{Claim, Depth, Query, Record, RunRecord, Snapshot};
use crate::{Client, Error, GraceCause, Mode, Token};

/// A name as Redis has it. It is for people to read: only a guard tells its holder what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Status {
    /// The lock's name.
    pub name: String,
    /// What comes before the name in its key. Clients with another prefix have other locks.
    #[cfg_attr(feature = "serde", serde(default))]
    pub prefix: String,
    /// Processes and reservations, in the order of their tokens.
    pub holders: Vec<Holder>,
    /// Runs that have ended, and [keep the name busy](crate::Run::finish_and_stay_busy) for their `time_left`.
    #[cfg_attr(feature = "serde", serde(default))]
    pub finished: Vec<Holder>,
    /// The last run that was [finished](crate::Run::finish), for its period.
    pub last_run: Option<LastRun>,
    /// In queue order. Tasks of one process that wait for a mutex show as one. A [`Watch`](crate::Watch) and a
    /// [`Glance`] have only the first eight.
    pub waiters: Vec<Waiter>,
    /// How many places the queue has, whether or not all are listed.
    pub waiter_count: usize,
    /// Set if another kind of client holds the key.
    pub foreign: Option<Foreign>,
    /// How long a grace period in progress still lasts.
    #[cfg_attr(feature = "serde", serde(rename = "grace_left_ms", with = "crate::serialize::optional_millis"))]
    pub grace_left: Option<Duration>,
    /// Why that began.
    pub grace_cause: Option<GraceCause>,
}

/// A name in brief, from [`Client::glance`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Glance {
    /// With at most eight holders and eight waiters.
    pub status: Status,
    /// How many hold the name, whether or not all are listed.
    pub holder_count: usize,
    /// The place in the queue, from 1, of this client's first caller that waits for the name.
    pub place: Option<usize>,
}

/// One holder of a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Holder {
    /// Its token. While a process passes a mutex among its own tasks, this stays the first one's.
    pub token: Token,
    /// How it holds the name.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub mode: Mode,
    /// Whether a process is behind it.
    #[cfg_attr(feature = "serde", serde(default))]
    pub state: HolderState,
    /// Its machine's host name.
    pub host: String,
    /// Its process id there. Unless it is running, that process may be long gone.
    pub pid: u32,
    /// Its lock's or its client's label, or a leader's value.
    pub label: String,
    /// How long it has held the name. After a loss of data that is worked out from its token.
    #[cfg_attr(feature = "serde", serde(rename = "age_ms", with = "crate::serialize::millis"))]
    pub age: Duration,
    /// How long its lease lasts unless it is renewed, or else how long until its set end.
    #[cfg_attr(feature = "serde", serde(rename = "time_left_ms", with = "crate::serialize::millis"))]
    pub time_left: Duration,
    /// It has been told to stop, and has not yet.
    pub revoked: bool,
}

/// What is behind a [`Holder`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum HolderState {
    /// A process that renews it.
    #[default]
    Running,
    /// Nothing: it is a [`Reservation`](crate::Reservation), or was left by [`unlock_after`](crate::Guard::unlock_after).
    Reserved,
    /// A run that has ended.
    Finished,
}

/// The record of a run that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct LastRun {
    /// Its machine's host name.
    pub host: String,
    /// When it began, by Redis's clock.
    #[cfg_attr(feature = "serde", serde(with = "crate::serialize::rfc3339"))]
    pub began: SystemTime,
    /// How long it took.
    #[cfg_attr(feature = "serde", serde(rename = "duration_ms", with = "crate::serialize::millis"))]
    pub duration: Duration,
    /// Zero if it succeeded.
    pub exit_status: i32,
    /// The token that it ran under.
    pub token: Token,
}

/// One waiter for a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Waiter {
    /// How it wants the name.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub mode: Mode,
    /// Its machine's host name.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// Its lock's or its client's label, or a candidate's value.
    pub label: String,
    /// How long it has had its place in the queue.
    #[cfg_attr(feature = "serde", serde(default, rename = "waited_ms", with = "crate::serialize::millis"))]
    pub waited: Duration,
}

/// A key that leasehold did not write. It counts as a holder, and is never deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Foreign {
    /// Its time to live, if it has one.
    #[cfg_attr(feature = "serde", serde(rename = "time_left_ms", with = "crate::serialize::optional_millis"))]
    pub time_left: Option<Duration>,
}

impl Client {
    /// Who holds `name`, and who waits for it.
    ///
    /// Up to about a hundred of them are read at one moment. More are read in pages, so that Redis is never stalled, and
    /// those who come or go meanwhile may be left out.
    pub async fn status(&self, name: impl AsRef<str>) -> Result<Status, Error> {
        Ok(self.read(Depth::All, &self.claim(name.as_ref(), Mode::Exclusive)?).await?.0)
    }

    /// The first few holders and waiters of `name`, how many there are, and where this client waits.
    ///
    /// It costs Redis the same however many there are, so every waiter can afford to ask. Of more than eight, the counts
    /// may include some that have died within the last lease or so.
    pub async fn glance(&self, name: impl AsRef<str>) -> Result<Glance, Error> {
        let claim = self.claim(name.as_ref(), Mode::Exclusive)?;
        let serial = self.shared().with_engine(|engine, _| engine.serial_in_queue(&claim.key));
        let (status, snapshots) = self.query(Query::Read(Depth::Glance { serial }), &claim).await?;
        Ok(Glance {
            holder_count: count_with_unread(&snapshots).unwrap_or(status.holders.len()),
            place: snapshots.iter().filter_map(|snapshot| snapshot.counts?.place).max(),
            status,
        })
    }

    /// What one call shows of a name, and the copies' snapshots that this is made of.
    pub(crate) async fn query(&self, query: Query<'_>, claim: &Claim) -> Result<(Status, Vec<Snapshot>), Error> {
        let (snapshots, _) = self.shared().snapshots(query, claim).await?;
        Ok((Status::merge(self.shared().settings.topology, claim, &snapshots).0, snapshots))
    }

    /// All that `depth` covers, in as many calls as that takes, and the ids of the holders.
    pub(super) async fn read(&self, depth: Depth, claim: &Claim) -> Result<(Status, Vec<String>), Error> {
        let shared = self.shared();
        let (snapshots, _) = shared.on_copies(|copy| Pages { shared, copy, claim }.read(depth)).await?;
        Ok(Status::merge(shared.settings.topology, claim, &snapshots))
    }
}

/// The number of holders, if some were counted and not read.
pub(super) fn count_with_unread(snapshots: &[Snapshot]) -> Option<usize> {
    snapshots.iter().filter(|snapshot| snapshot.unread > 0).filter_map(|snapshot| Some(snapshot.counts?.holders)).max()
}

/// How long until a majority of the copies grant.
pub(crate) fn majority_pause(topology: Topology, snapshots: &[Snapshot]) -> Option<Pause> {
    let mut pauses: Vec<_> = snapshots.iter().map(|snapshot| snapshot.pause).collect();
    pauses.sort_unstable();
    pauses.get(topology.majority() - 1).copied().flatten()
}

impl Status {
    pub(crate) fn merge(topology: Topology, claim: &Claim, snapshots: &[Snapshot]) -> (Self, Vec<String>) {
        // What fewer copies have than could make a majority with the silent ones is a leftover.
        let needed = snapshots.len().saturating_sub(topology.spare()).max(1);
        let mut copies: HashMap<&str, (usize, Holder)> = HashMap::default();
        for snapshot in snapshots {
            for record in snapshot.holders.iter().filter(|record| !record.offered) {
                let shown = Holder::new(record, snapshot.now_ms);
                let (count, holder) = copies.entry(&record.id).or_insert_with(|| (0, shown.clone()));
                // A copy that was written back may overstate the age.
                (*count, holder.age) = (*count + 1, holder.age.min(shown.age));
                holder.revoked |= shown.revoked;
            }
        }
        let mut held: Vec<(&str, Holder)> = copies
            .into_iter()
            .filter(|(_, (count, _))| *count >= needed)
            .map(|(id, (_, holder))| (id, holder))
            .collect();
        held.sort_by_key(|(id, holder)| (holder.token, *id));
        let mut listed: HashSet<&str> = held.iter().map(|(id, _)| *id).collect();
        let waiters = snapshots.iter().flat_map(|snapshot| snapshot.waiters.iter().zip(repeat(snapshot.now_ms)));
        let waiters = waiters.filter(|(record, _)| listed.insert(&record.id));
        let waiters = waiters.map(|(record, now_ms)| Waiter::new(record, now_ms));
        let ids = held.iter().map(|(id, _)| (*id).to_owned()).collect();
        let (finished, mut holders): (Vec<_>, Vec<_>) =
            held.into_iter().map(|(_, holder)| holder).partition(|holder| holder.state == HolderState::Finished);
        // For a moment, a reservation stays beside the guard that has resumed it.
        if let [Holder { state: HolderState::Reserved, mode: Mode::Exclusive, .. }, _, ..] = holders[..] {
            holders.remove(0);
        }
        let runs = snapshots.iter().filter_map(|snapshot| snapshot.last_run.as_ref());
        let foreign = snapshots.iter().filter_map(|snapshot| snapshot.foreign).nth(needed - 1);
        let waiters: Vec<Waiter> = waiters.collect();
        let counted = snapshots.iter().filter_map(|snapshot| snapshot.counts).map(|counts| counts.waiters);
        let pause = majority_pause(topology, snapshots);
        let status = Self {
            name: claim.name().to_owned(),
            prefix: claim.key[..claim.prefix_length].to_owned(),
            holders,
            finished,
            last_run: runs.max_by_key(|run| run.token).and_then(LastRun::new),
            waiter_count: counted.fold(waiters.len(), usize::max),
            waiters,
            foreign: foreign.map(|time_left| Foreign { time_left }),
            grace_left: pause.map(|pause| pause.left),
            grace_cause: pause.map(|pause| pause.cause),
        };
        (status, ids)
    }
}

impl Holder {
    fn new(record: &Record, now_ms: u64) -> Self {
        Self {
            token: record.token.into(),
            mode: record.mode,
            state: record.state,
            host: record.host.clone(),
            pid: record.pid,
            label: record.label.clone(),
            age: Duration::from_millis(now_ms.saturating_sub(record.since_ms)),
            time_left: Duration::from_millis(record.expires_ms.saturating_sub(now_ms)),
            revoked: record.revoked,
        }
    }
}

impl Waiter {
    fn new(record: &Record, now_ms: u64) -> Self {
        let Holder { mode, host, pid, label, age, .. } = Holder::new(record, now_ms);
        Self { mode, host, pid, label, waited: age }
    }
}

impl LastRun {
    fn new(record: &RunRecord) -> Option<Self> {
        // The year 10000, which RFC 3339 cannot show.
        const END_OF_TIME_MS: u64 = 253_402_300_800_000;
        let RunRecord { host, began_ms, duration, exit_status, token, .. } = record.clone();
        let began = (began_ms < END_OF_TIME_MS).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(began_ms))?;
        Some(Self { host, began, duration, exit_status, token: token.into() })
    }
}
