//! Going over all tables of a node: to find names in them, and to tend them.
//!
//! A script does only a little work at a time. When it finds that a node's slots need an epoch, or that many holders have
//! run out, it asks its client to come back for the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::Error;
use crate::driver::Shared;
use crate::store::{Chore, Claim, Condition, Progress, Query, Snapshot, slot_of_table};

/// The script stops sooner where there is much to do.
const TABLES_PER_CALL: usize = 64;
const CALLS_IN_FLIGHT: usize = 4;

/// The tables of the node that keeps the `copy`th copy of `slot`.
#[derive(Clone, Copy)]
pub(crate) struct Tables<'a> {
    pub shared: &'a Shared,
    pub copy: usize,
    pub slot: u16,
}

impl Tables<'_> {
    /// What the slot's table shows of its epoch. Looking begins one where it is needed, in all of the node's tables.
    pub async fn probe(self) -> Result<Snapshot, Error> {
        let claim = Claim::probe(&self.shared.settings, self.slot)?;
        let snapshot = self.shared.query(self.copy, Query::Probe, &[&claim]).await?.pop().flatten();
        let snapshot = snapshot.ok_or_else(Error::odd_reply)?;
        if snapshot.condition == Condition::Untended {
            self.tend().await?;
        }
        Ok(snapshot)
    }

    async fn tend(self) -> Result<(), Error> {
        self.walk_lowest_last(&self.slots(), Chore::Tend).await
    }

    /// The table of the lowest slot then shows when all have an epoch, and is the last to open.
    pub async fn walk_lowest_last(self, slots: &[u16], chore: Chore<'_>) -> Result<(), Error> {
        let (lowest, others) = slots.split_at(1);
        self.walk(others, chore).await?;
        self.walk(lowest, chore).await.map(drop)
    }

    /// The lock keys that match `pattern`, or `None` if the user may not search for them.
    pub async fn find_keys(self, pattern: &str) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let found = self.walk(&self.slots(), Chore::FindKeys(pattern)).await?;
        Ok((!found.denied).then_some(found.keys))
    }

    /// At least one. Outside Cluster there is only zero.
    fn slots(self) -> Vec<u16> {
        let primary = self.shared.with_engine(|engine, now| engine.primary_of(self.copy, self.slot, now));
        let ranges = primary.map(|(_, primary)| primary.slots).unwrap_or_default();
        let slots: Vec<u16> = ranges.iter().flat_map(|&(first, last)| first..=last).collect();
        if slots.is_empty() { vec![self.slot] } else { slots }
    }

    pub async fn walk(self, slots: &[u16], chore: Chore<'_>) -> Result<Progress, Error> {
        let pages: Vec<_> = slots.chunks(TABLES_PER_CALL).map(|page| self.walk_page(page, chore)).collect();
        let join = async |mut all: Progress, page: Progress| {
            all.keys.extend(page.keys);
            Ok(Progress { denied: all.denied || page.denied, ..all })
        };
        stream::iter(pages).buffer_unordered(CALLS_IN_FLIGHT).try_fold(Progress::default(), join).await
    }

    async fn walk_page(self, mut slots: &[u16], chore: Chore<'_>) -> Result<Progress, Error> {
        let mut all = Progress::default();
        while let Some(&slot) = slots.first().filter(|_| !all.denied) {
            let command = self.shared.store.encode_chore(chore, slots, all.cursor);
            let reply = self.shared.call(self.copy, slot, command).await?;
            let step = Progress::decode(&reply).ok_or_else(Error::odd_reply)?;
            slots = slots.get(step.done..).ok_or_else(Error::odd_reply)?;
            all.keys.extend(step.keys);
            (all.cursor, all.denied) = (step.cursor, step.denied);
        }
        Ok(all)
    }
}

/// Tends each node whose script asks for it. It never ends.
pub(crate) fn tend_on_request(shared: Arc<Shared>) -> impl Future<Output = ()> {
    let mut requests = shared.changes.subscribe();
    async move {
        loop {
            for slot in next_requests(&shared, &mut requests).await {
                // After a failure, the next call that finds work to do asks again.
                let tend = |copy| Tables { shared: &shared, copy, slot }.tend();
                join_all((0..shared.settings.topology.copies()).map(tend)).await;
            }
        }
    }
}

/// Waits for a request, and returns a slot for each that has come.
async fn next_requests(shared: &Shared, changes: &mut Receiver<Option<Arc<str>>>) -> BTreeSet<u16> {
    let mut slots = BTreeSet::new();
    while slots.is_empty() || !changes.is_empty() {
        match changes.recv().await {
            Ok(key) => slots.extend(key.and_then(|key| slot_of_table(shared.settings.topology, &key))),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
    slots
}
