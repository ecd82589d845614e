//! Who holds a name, and who waits for it.

use std::collections::HashSet;
use std::time::Duration;

use foldhash::HashMap;

use crate::settings::Shape;
use crate::store::{Claim, Look, Record, Sight};
use crate::{Client, Error, Mode, Token};

/// A name as Redis has it at one moment. It is for people to read: only a guard tells its holder what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The lock's name.
    pub name: String,
    /// In the order of their tokens.
    pub holders: Vec<Holder>,
    /// In queue order. Tasks of one process that wait for a mutex show as one.
    pub waiters: Vec<Waiter>,
    /// Set if another kind of client holds the key.
    pub foreign: Option<Foreign>,
    /// How long a grace period in progress still lasts.
    pub grace_left: Option<Duration>,
}

/// One holder of a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// Its token. While a process passes a mutex among its own tasks, this stays the first one's.
    pub token: Token,
    /// How it holds the name.
    pub mode: Mode,
    /// Its machine's host name.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// Its client's label, or a leader's value.
    pub label: String,
    /// How long it has held the name, or since it reclaimed it.
    pub age: Duration,
    /// How long its lease lasts unless it is renewed.
    pub time_left: Duration,
    /// It has been told to stop, and has not yet.
    pub revoked: bool,
}

/// One waiter for a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiter {
    /// How it wants the name.
    pub mode: Mode,
    /// Its machine's host name.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// Its client's label, or a candidate's value.
    pub label: String,
}

/// A key that leasehold did not write. It counts as a holder, and is never deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreign {
    /// Its time to live, if it has one.
    pub time_left: Option<Duration>,
}

impl Client {
    /// Who holds `name`, and who waits for it.
    pub async fn status(&self, name: impl AsRef<str>) -> Result<Status, Error> {
        Ok(self.look(Look::Read, &self.claim(name.as_ref(), Mode::Exclusive)?).await?.0)
    }

    /// A name's status, and the ids of its holders.
    pub(super) async fn look(&self, look: Look<'_>, claim: &Claim) -> Result<(Status, Vec<String>), Error> {
        let (sights, _) = self.shared().sights(look, claim).await?;
        Ok(Status::merge(self.shared().settings.shape, claim.name(), &sights))
    }
}

/// How long until a majority of the copies grant.
pub(crate) fn grace_left(shape: Shape, sights: &[Sight]) -> Duration {
    let mut closed: Vec<Duration> = sights.iter().map(|sight| sight.closed_for).collect();
    closed.sort_unstable();
    closed.get(shape.majority() - 1).copied().unwrap_or_default()
}

impl Status {
    pub(crate) fn merge(shape: Shape, name: &str, sights: &[Sight]) -> (Self, Vec<String>) {
        // What fewer copies have than could make a majority with the silent ones is a leftover.
        let needed = sights.len().saturating_sub(shape.spare()).max(1);
        let mut copies: HashMap<&str, (usize, Holder)> = HashMap::default();
        for sight in sights {
            for record in sight.holders.iter().filter(|record| !record.offered) {
                let (count, holder) =
                    copies.entry(&record.id).or_insert_with(|| (0, Holder::new(record, sight.now_ms)));
                (*count, holder.revoked) = (*count + 1, holder.revoked || record.revoked);
            }
        }
        let mut held: Vec<(&str, Holder)> = copies
            .into_iter()
            .filter(|(_, (count, _))| *count >= needed)
            .map(|(id, (_, holder))| (id, holder))
            .collect();
        held.sort_by_key(|(id, holder)| (holder.token, *id));
        let mut listed: HashSet<&str> = held.iter().map(|(id, _)| *id).collect();
        let waiters = sights.iter().flat_map(|sight| &sight.waiters).filter(|record| listed.insert(&record.id));
        let waiters = waiters.cloned().map(|Record { mode, host, pid, label, .. }| Waiter { mode, host, pid, label });
        let (ids, holders) = held.iter().map(|(id, holder)| ((*id).to_owned(), holder.clone())).unzip();
        let foreign = sights.iter().filter_map(|sight| sight.foreign).nth(needed - 1);
        let status = Self {
            name: name.to_owned(),
            holders,
            waiters: waiters.collect(),
            foreign: foreign.map(|time_left| Foreign { time_left }),
            grace_left: Some(grace_left(shape, sights)).filter(|left| !left.is_zero()),
        };
        (status, ids)
    }
}

impl Holder {
    fn new(record: &Record, now_ms: u64) -> Self {
        Self {
            token: record.token.into(),
            mode: record.mode,
            host: record.host.clone(),
            pid: record.pid,
            label: record.label.clone(),
            age: Duration::from_millis(now_ms.saturating_sub(record.since_ms)),
            time_left: Duration::from_millis(record.expires_ms.saturating_sub(now_ms)),
            revoked: record.revoked,
        }
    }
}
