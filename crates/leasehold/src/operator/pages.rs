//! Reads a name that has more holders or waiters than one call may handle: first their ids, then their entries.
//!
//! Locks go on between the calls. All who hold or wait throughout are found, and nobody who was granted after the first
//! call is shown, so the holders shown did hold the name together.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::driver::Shared;
use crate::store::{Claim, Depth, Query, Record, Snapshot};
use crate::{Error, Mode};

/// The script stops sooner if labels are long.
pub(super) const IDS_PER_CALL: usize = 96;
const CALLS_IN_FLIGHT: usize = 16;
/// Waiters may arrive faster than they are listed. This many times the first length ends the chase.
const MOST_LAPS: usize = 8;

/// One copy of one name.
#[derive(Clone, Copy)]
pub(super) struct Pages<'a> {
    pub shared: &'a Shared,
    pub copy: usize,
    pub claim: &'a Claim,
}

impl Pages<'_> {
    /// Reads all that `depth` covers.
    pub async fn read(self, depth: Depth) -> Result<Snapshot, Error> {
        let mut snapshot = self.query(Query::Read(depth)).await?;
        if snapshot.unread == 0 {
            return Ok(snapshot);
        }
        let ids = self.other_ids(&snapshot, depth == Depth::All).await?;
        let rest = self.for_ids(&ids, |ids| Query::Entries { ids }).await?;
        // The clock counts milliseconds, so it cannot tell a writer from the readers who followed at once.
        if !snapshot.holders.iter().any(|holder| holder.mode == Mode::Exclusive) {
            let began_ms = snapshot.now_ms;
            let holders = rest.holders.into_iter().filter(|holder| holder.since_ms <= began_ms);
            snapshot.holders.extend(holders.map(|holder| as_of(began_ms, holder, rest.now_ms)));
        }
        snapshot.waiters.extend(rest.waiters);
        snapshot.unread = 0;
        Ok(snapshot)
    }

    /// Makes the `query` for all of `ids`, some at a time, and joins what it shows.
    pub async fn for_ids(
        self,
        ids: &[String],
        query: impl for<'a> Fn(&'a [String]) -> Query<'a> + Sync,
    ) -> Result<Snapshot, Error> {
        let pages: Vec<_> = ids.chunks(IDS_PER_CALL).map(|page| self.for_page(page, &query)).collect();
        let joined = async |all, page| Ok(join(all, page));
        stream::iter(pages).buffered(CALLS_IN_FLIGHT).try_fold(Snapshot::default(), joined).await
    }

    async fn for_page(
        self,
        mut ids: &[String],
        query: &impl for<'a> Fn(&'a [String]) -> Query<'a>,
    ) -> Result<Snapshot, Error> {
        let mut all = Snapshot::default();
        while !ids.is_empty() {
            let snapshot = self.query(query(ids)).await?;
            let read = ids.len().checked_sub(snapshot.unread).filter(|&read| read > 0).ok_or_else(Error::odd_reply)?;
            (all, ids) = (join(all, snapshot), &ids[read..]);
        }
        Ok(all)
    }

    /// The ids that `first` does not show, with the waiters' in the order of the queue.
    async fn other_ids(self, first: &Snapshot, waiters: bool) -> Result<Vec<String>, Error> {
        let mut seen: HashSet<_> = first.holders.iter().chain(&first.waiters).map(|record| record.id.clone()).collect();
        let (mut ids, mut cursor, mut listed) = (Vec::new(), String::new(), 0_usize);
        let mut first_length = None;
        loop {
            let page =
                self.query(Query::Ids { cursor: &cursor, waiters }).await?.id_page.ok_or_else(Error::odd_reply)?;
            let length = *first_length.get_or_insert(page.remaining.saturating_add(page.ids.len()));
            (cursor, listed) = (page.cursor, listed + page.ids.len().max(1));
            ids.extend(page.ids.into_iter().filter(|id| seen.insert(id.clone())));
            if page.remaining == 0 || listed / MOST_LAPS > length {
                return Ok(ids);
            }
        }
    }

    async fn query(self, query: Query<'_>) -> Result<Snapshot, Error> {
        self.shared.query_one(self.copy, query, self.claim).await
    }
}

/// Adds a later page. The first one's time stays, and any grace period that either shows.
fn join(mut all: Snapshot, page: Snapshot) -> Snapshot {
    if all.now_ms == 0 {
        return page;
    }
    all.pause = all.pause.max(page.pause);
    all.holders.extend(page.holders.into_iter().map(|holder| as_of(all.now_ms, holder, page.now_ms)));
    all.waiters.extend(page.waiters);
    all
}

/// A record that has as long left at `now_ms` as `record` had when it was read.
fn as_of(now_ms: u64, record: Record, read_ms: u64) -> Record {
    Record { expires_ms: now_ms.saturating_add(record.expires_ms.saturating_sub(read_ms)), ..record }
}
