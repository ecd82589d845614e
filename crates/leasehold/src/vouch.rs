//! Vouching: ending a new primary's grace period at once, on the old primary's word that no lock was lost.
//!
//! | the old primary is | evidence | then |
//! | --- | --- | --- |
//! | the same node, in a later term | its process and replication id are unchanged | its tables are opened |
//! | a replica | it has caught up without losing a write | likewise |
//! | deposed, and still takes writes | its table is sealed | that is copied, and the copy opened |
//!
//! Any step may fail, and the client may die or sleep between any two. The grace period then runs as usual.
//! `store/lua/vouch.lua` makes every check that does not need this client's clock.

use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::try_join;
use redis::{FromRedisValue, Value};

use crate::Error;
use crate::driver::Shared;
use crate::engine::{Succession, freshness_of, less_drift};
use crate::operator::Tables;
use crate::settings::Topology;
use crate::store::{Chore, Command, Inheritance, ProcessState, Progress, Records, Role, Step, differences};
use crate::telemetry::Event;

/// The script stops sooner if they are large.
const MENDS_PER_CALL: usize = 24;

/// Why this client did not open an epoch.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Declined {
    #[error("{0}")]
    Failed(#[from] Error),
    #[error("this client last saw the old primary too long ago")]
    Slept,
    #[error("the old primary cannot show that it has every holder")]
    NoEvidence,
}

/// Ends once this client or another has done what can be done.
pub(crate) async fn vouch(shared: &Shared, succession: &Succession) {
    let outcome = Voucher { shared, succession }.run().await;
    shared.with_engine(|engine, now| engine.on_vouching_ended(succession.heir.node, now));
    shared.telemetry.report(Event::Vouched(outcome));
}

#[derive(Clone, Copy)]
struct Voucher<'a> {
    shared: &'a Shared,
    succession: &'a Succession,
}

impl Voucher<'_> {
    async fn run(self) -> Result<(), Declined> {
        let state = ProcessState::decode(&self.ask_former(Command::AwaitRole(self.telling_roles())).await?);
        let (state, term) = (state.ok_or(Declined::NoEvidence)?, self.term(self.succession.heir.term));
        // The old primary's clock read at least this when it was last seen. A holder that it has dropped since may have
        // been alive on another primary.
        let by_a_faster_clock = self.unseen_for().mul_f64(1.02) + Duration::from_millis(2);
        let cutoff_ms = state.clock_ms.saturating_sub(by_a_faster_clock.as_millis() as u64);

        let Some(claim) = self.step(Step::Claim { term, cutoff_ms }).await? else { return Ok(()) };
        let outcome = self.open(&state, claim, cutoff_ms).await;
        self.ask_heir(Step::Unclaim { term, cutoff_ms: outcome.is_ok().then_some(cutoff_ms) }.encode()).await?;
        outcome
    }

    /// The roles in which the old primary has something to tell.
    fn telling_roles(self) -> &'static [Role] {
        let may_be_primary = match self.topology() {
            Topology::Sentinel => true,
            // A deposed one soon hears of it, and becomes a replica.
            Topology::Cluster => self.is_same_node(),
            // It could be the new one, which cannot speak for what was in between.
            _ => false,
        };
        if may_be_primary { &[Role::Primary, Role::Replica] } else { &[Role::Replica] }
    }

    async fn open(self, state: &ProcessState, claim: (u64, u64), cutoff_ms: u64) -> Result<(), Declined> {
        let (Succession { former, heir, .. }, (epoch, shortest_grace_ms)) = (self.succession, claim);
        // The table's word counts too, since Redis checks a client's own lease only when that takes a lock.
        let shortest_grace = self.shared.settings.lease.min(Duration::from_millis(shortest_grace_ms));
        // In more time, an epoch in between could have served a grace period and granted.
        if self.unseen_for() >= less_drift(shortest_grace.saturating_sub(freshness_of(shortest_grace))) {
            Err(Declined::Slept)
        } else if state.role == Role::Primary && !self.is_same_node() {
            self.seal(epoch, cutoff_ms).and_then(|_| self.copy(epoch, cutoff_ms)).await
        } else {
            let (term, former_term) = (self.term(heir.term), self.term(former.term));
            self.inherit(Inheritance { term, former_term, former: state, cutoff_ms }).await
        }
    }

    async fn inherit(self, inheritance: Inheritance<'_>) -> Result<(), Declined> {
        let slots = &self.succession.slots;
        let tables = Tables { shared: self.shared, copy: 0, slot: slots[0] };
        Ok(tables.walk_lowest_last(slots, Chore::Inherit(inheritance)).await?)
    }

    /// Returns the old table's highest token.
    async fn seal(self, heir: u64, cutoff_ms: u64) -> Result<u64, Declined> {
        Step::decode(&self.ask_former(Step::Seal { heir, cutoff_ms }.encode()).await?).ok_or(Declined::NoEvidence)
    }

    /// The replica had most of the table before it was promoted, so only the differences are written.
    async fn copy(self, epoch: u64, cutoff_ms: u64) -> Result<(), Declined> {
        let (original, copy) =
            try_join(self.read_table(|page| self.ask_former(page)), self.read_table(|page| self.ask_heir(page)))
                .await?;
        // If the seal is still there, all pages were of one table that did not change.
        let token = self.seal(epoch, cutoff_ms).await?;

        let mut holders = &differences(&original, &copy)[..];
        while !holders.is_empty() {
            let mend = Step::Mend { epoch, holders: &holders[..holders.len().min(MENDS_PER_CALL)] };
            let progress = Progress::decode(&self.ask_heir(mend.encode()).await?);
            holders = progress.and_then(|progress| holders.get(progress.done..)).ok_or(Declined::NoEvidence)?;
        }
        self.step::<u64>(Step::Open { epoch, token }).await?.map(drop).ok_or(Declined::NoEvidence)
    }

    async fn read_table<F: Future<Output = Result<Value, Error>>>(
        self,
        ask: impl Fn(Command) -> F,
    ) -> Result<Records, Error> {
        let (store, mut records, mut cursor) = (&self.shared.store, Records::new(), 0);
        loop {
            let page = ask(store.encode_table_page(cursor)).await?;
            cursor = store.decode_table_page(&page, &mut records).ok_or_else(Error::odd_reply)?;
            if cursor == 0 {
                return Ok(records);
            }
        }
    }

    async fn step<T: FromRedisValue>(self, step: Step<'_>) -> Result<Option<T>, Error> {
        Ok(Step::decode(&self.ask_heir(step.encode()).await?))
    }

    async fn ask_heir(self, command: Command) -> Result<Value, Error> {
        self.shared.call(0, self.succession.slots[0], command).await
    }

    async fn ask_former(self, command: Command) -> Result<Value, Error> {
        self.shared.call_former(self.succession.former, command).await
    }

    fn unseen_for(self) -> Duration {
        self.shared.now().since(self.succession.last_seen)
    }

    fn is_same_node(self) -> bool {
        self.succession.former.node == self.succession.heir.node
    }

    fn topology(self) -> Topology {
        self.shared.settings.topology
    }

    /// There are no terms behind a plain address.
    fn term(self, term: u64) -> Option<u64> {
        self.topology().fails_over().then_some(term)
    }
}
