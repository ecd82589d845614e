//! Changes that outlast their process: reservations, and the record of a run.
//!
//! Nobody is left to write one back after a loss of data. So it counts only once a majority of the copies has it, and
//! their replicas too.

mod parting;
mod replicas;

use std::time::Duration;

use humantime::format_duration;
pub(crate) use parting::Parting;

use self::replicas::Primary;
use crate::Error;
use crate::driver::Shared;
use crate::store::{Change, Claim, Hold, Query, Receipt, Record, Snapshot, Verdict};
use crate::topology::ServerInfo;

/// Between questions while the answer is unsure.
pub(crate) const PAUSE: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Checks how long a reservation or a period is to last.
pub(crate) fn check_time(what: &str, time: Duration) -> Result<(), Error> {
    if time.is_zero() || time > LONGEST {
        let time = format_duration(time);
        return Err(Error::invalid(format!("{what} of {time} is out of range; use more than zero, up to 100 years")));
    }
    Ok(())
}

/// What a majority or more of the copies have said to a change.
pub(crate) struct Receipts<'a> {
    shared: &'a Shared,
    claim: &'a Claim,
    change: Change<'a>,
    /// Each with its copy, and what that showed of the name afterwards.
    answers: Vec<(usize, Receipt, Snapshot)>,
    errors: Vec<Error>,
}

impl<'a> Receipts<'a> {
    /// Sends a change to each copy.
    pub async fn of(shared: &'a Shared, claim: &'a Claim, change: Change<'a>) -> Result<Self, Error> {
        let send = async |copy| {
            let mut snapshot = shared.query_one(copy, Query::Change(change), claim).await?;
            Ok((copy, snapshot.receipt.take().ok_or_else(Error::odd_reply)?, snapshot))
        };
        let (answers, errors) = shared.on_copies(send).await?;
        Ok(Self { shared, claim, change, answers, errors })
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.answers.iter().filter(|(_, receipt, _)| receipt.verdict == verdict).count()
    }

    /// What they say together. It fails if that rests on a copy which is out of reach.
    pub fn verdict(&self) -> Result<Verdict, Error> {
        let topology = self.shared.settings.topology;
        if self.count(Verdict::Done) >= topology.majority() {
            Ok(Verdict::Done)
        } else if self.count(Verdict::Lost) > topology.spare() {
            Ok(Verdict::Lost)
        } else if self.count(Verdict::Unsure) > 0 {
            Ok(Verdict::Unsure)
        } else {
            Err(Error::of_nodes(&Vec::from_iter(&self.errors)))
        }
    }

    /// Makes a change that is done last as well as it can, and waits until a majority of the copies has it on its
    /// replicas too. Returns false after a failover, when it must be made again.
    pub async fn secure(&self) -> Result<bool, Error> {
        if let Change::Reserve { hold: Hold { token, .. }, time } | Change::Extend { token, time, .. } = self.change {
            self.spread(token, time).await;
        }
        let (shared, claim) = (self.shared, self.claim);
        let wait = async |copy| {
            let at_change = ServerInfo(self.done_on(copy).ok_or_else(Error::silence)?.replication.clone());
            Primary { shared, copy, claim, at_change }.until_replicated().await
        };
        let (kept, _) = shared.on_copies(wait).await?;
        Ok(kept.into_iter().all(|kept| kept))
    }

    /// The reservation with `token`, from each copy that still has it.
    pub fn reservations(&self, token: u64) -> impl Iterator<Item = &Record> {
        let records = self.answers.iter().flat_map(|(.., snapshot)| &snapshot.holders);
        records.filter(move |record| record.is_reservation() && record.token == token)
    }

    /// Gives the reservation with `token` to those of a quorum's servers that lack it, so that a minority can lose it.
    async fn spread(&self, token: u64, time: Duration) {
        let Some(record) = self.reservations(token).next() else { return };
        let give = async |copy| match self.done_on(copy) {
            Some(_) => Ok(()),
            None => {
                self.shared.query_one(copy, Query::Change(Change::Spread { record, time }), self.claim).await.map(drop)
            }
        };
        // A majority has it already.
        let _ = self.shared.on_copies(give).await;
    }

    fn done_on(&self, copy: usize) -> Option<&Receipt> {
        let (_, receipt, _) = self.answers.iter().find(|(its_copy, ..)| *its_copy == copy)?;
        (receipt.verdict == Verdict::Done).then_some(receipt)
    }
}
