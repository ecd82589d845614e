//! Who the primary is, as far as a majority of witnesses last agreed, and when to ask them again.
//!
//! A deposed primary can keep answering, so under Sentinel and Cluster a node's word counts only as far as a round
//! backs it. Other topologies have fixed nodes and no rounds.

use std::sync::Arc;
use std::time::Duration;

use super::links::{LinkId, Links};
use super::pace::Pace;
use super::trust::less_drift;
use crate::Error;
use crate::settings::Topology;
use crate::store::PrimaryInfo;
use crate::time::Time;

const SHORTEST_GAP: Duration = Duration::from_millis(5);
/// Between rounds while a slot has no primary, as in a failover.
const LONGEST_GAP_IN_FAILOVER: Duration = Duration::from_millis(50);
const SHORTEST_IDLE_GAP: Duration = Duration::from_millis(500);

/// A node with its configuration epoch. After failing over and back, the same node is another primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Primary {
    pub node: usize,
    pub term: u64,
}

/// A range of slots, and its primary. Under Sentinel there is only slot zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SlotRange<N> {
    pub first: u16,
    pub last: u16,
    pub node: N,
    pub term: u64,
}

impl<N> SlotRange<N> {
    pub fn map<M>(self, rename: impl FnOnce(N) -> M) -> SlotRange<M> {
        SlotRange { first: self.first, last: self.last, node: rename(self.node), term: self.term }
    }
}

/// What a round found, in slot order. It leaves out the slots on which no majority agreed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Primaries(Vec<SlotRange<usize>>);

impl Primaries {
    pub fn primary(&self, slot: u16) -> Option<Primary> {
        let range = self.0.get(self.0.partition_point(|range| range.last < slot))?;
        (range.first <= slot).then_some(Primary { node: range.node, term: range.term })
    }

    pub fn ranges(&self) -> &[SlotRange<usize>] {
        &self.0
    }

    /// Splits the slots from `first` to `last` into stretches that each have one primary, or none.
    pub fn stretches(&self, first: u16, last: u16) -> impl Iterator<Item = (u16, u16, Option<Primary>)> {
        let from = move |slot: u16| {
            let ends = match self.0.get(self.0.partition_point(|range| range.last < slot)) {
                Some(range) if range.first <= slot => range.last,
                Some(range) => range.first - 1,
                None => last,
            };
            (slot, ends.min(last), self.primary(slot))
        };
        std::iter::successors(Some(from(first)), move |&(_, ends, _)| (ends < last).then(|| from(ends + 1)))
    }
}

/// How a round ended.
pub(super) enum Finding {
    Same,
    /// With the map that held until now, and when the last round that found it began.
    Changed(Primaries, Time),
    Failed {
        error: Error,
        timed_out: bool,
    },
}

pub(super) struct Witnesses {
    topology: Topology,
    lease: Duration,
    /// `None` if rounds only find the primary, or there are none.
    grace: Option<Duration>,
    map: Primaries,
    /// In Cluster, each node's slots.
    slots_by_node: Vec<Arc<[(u16, u16)]>>,
    /// When the last successful round began.
    confirmed: Option<Time>,
    /// When a round last found something new.
    changed: Time,
    has_had_others: bool,
    /// When the last round began, whatever became of it.
    asked: Option<Time>,
    running_since: Option<Time>,
    wanted: bool,
    not_before: Time,
    failures: u32,
    trouble: Option<Error>,
}

pub(crate) fn freshness_of(lease: Duration) -> Duration {
    Duration::from_millis(500).min(lease / 10)
}

impl Witnesses {
    pub fn new(topology: Topology, lease: Duration, grace: Option<Duration>) -> Self {
        Self {
            topology,
            lease,
            grace: grace.filter(|_| topology.fails_over()),
            map: Primaries::default(),
            slots_by_node: Vec::new(),
            confirmed: None,
            changed: Time::ZERO,
            has_had_others: false,
            asked: None,
            running_since: None,
            wanted: false,
            not_before: Time::ZERO,
            failures: 0,
            trouble: None,
        }
    }

    /// The node that keeps the `copy`th copy of the locks in `slot`.
    pub fn route(&self, copy: usize, slot: u16) -> Option<Primary> {
        if self.topology.fails_over() { self.map.primary(slot) } else { Some(Primary { node: copy, term: 0 }) }
    }

    pub fn primaries(&self) -> &Primaries {
        &self.map
    }

    /// A slot that `node` is the primary of.
    pub fn slot_on(&self, node: usize) -> Option<u16> {
        match self.topology.fails_over() {
            true => self.map.0.iter().find(|range| range.node == node).map(|range| range.first),
            false => Some(0),
        }
    }

    /// Which copy of its locks a node keeps.
    pub fn copy_on(&self, node: usize) -> usize {
        if self.topology.fails_over() { 0 } else { node }
    }

    /// The lowest slot of each primary. Outside Cluster there is only zero.
    pub fn shards(&self) -> Vec<u16> {
        match self.topology {
            Topology::Cluster => self.slots_by_node.iter().filter_map(|slots| Some(slots.first()?.0)).collect(),
            _ => vec![0],
        }
    }

    /// What a script is told about the node that it runs on.
    pub fn info(&self, primary: Primary, links: &Links, now: Time) -> PrimaryInfo {
        let saw_change = self.has_had_others || links.get(LinkId::locks(primary.node)).has_reconnected();
        let slots = self.slots_by_node.get(primary.node).cloned().unwrap_or_default();
        PrimaryInfo { term: self.grace.map(|_| primary.term), fresh: self.is_fresh(now), saw_change, slots }
    }

    /// Why the last round failed, if it did.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    /// How old a round may be when a grant with this lease relies on it.
    fn freshness_for(&self, lease: Duration) -> Option<Duration> {
        self.grace.map(|grace| freshness_of(lease.min(grace)))
    }

    fn freshness(&self) -> Option<Duration> {
        self.freshness_for(self.lease)
    }

    /// Whether a round began within the freshness of `lease` before `at`, or since.
    pub fn is_fresh_for(&self, lease: Duration, at: Time) -> bool {
        match self.freshness_for(lease) {
            Some(freshness) => self.confirmed.is_some_and(|began| began + freshness >= at),
            None => true,
        }
    }

    /// The same, for the client's own lease.
    pub fn is_fresh(&self, at: Time) -> bool {
        self.is_fresh_for(self.lease, at)
    }

    /// Whether the primaries were named a while ago, and the witnesses can probably be asked again.
    pub fn may_be_outdated(&self, now: Time) -> bool {
        self.trouble.is_none() && self.confirmed.is_some_and(|began| began + freshness_of(self.lease) < now)
    }

    /// Whether the primaries are known, and recently enough for a call.
    pub fn are_known(&self, now: Time) -> bool {
        self.is_fresh(now) && (self.confirmed.is_some() || !self.topology.fails_over())
    }

    /// Until when no other primary can grant: its grace period begins after the last round that named this one.
    pub fn back_until(&self, slot: u16, lease: Duration, primary: Primary) -> Time {
        let Some(own_grace) = self.grace else { return Time::NEVER };
        // Another client's may be shorter than this one's, but not than a lease that is in use.
        let shortest_grace = lease.min(own_grace);
        let named = self.map.primary(slot) == Some(primary);
        self.confirmed.filter(|_| named).map_or(Time::ZERO, |began| began + less_drift(shortest_grace))
    }

    /// Whether a holder with this much trust may move to the primary that the witnesses now name. With less, its old
    /// record could expire and be granted again, to a client whose round was still fresh. That client's lease may be
    /// as long as this one's grace period.
    pub fn may_move(&self, trust: Time) -> bool {
        let longest = self.grace.map(freshness_of);
        longest.is_none_or(|freshness| self.changed + freshness + freshness / 50 <= trust)
    }

    /// Returns whether that is news.
    pub fn want_round(&mut self) -> bool {
        self.topology.fails_over() && !std::mem::replace(&mut self.wanted, true)
    }

    /// When the next round is due. While an answer from Redis is `awaited`, rounds come twice per `freshness`, so
    /// that a grant need not wait for one. An idle client still asks, so that it sees a failover in time to vouch.
    pub fn next_round(&self, awaited: impl FnOnce() -> bool) -> Time {
        let due = match self.freshness() {
            _ if self.running_since.is_some() => Time::NEVER,
            _ if self.wanted => Time::ZERO,
            Some(freshness) if awaited() => self.confirmed.unwrap_or(Time::ZERO) + freshness / 2,
            Some(_) => self.asked.map_or(Time::NEVER, |asked| asked + (self.lease / 3).max(SHORTEST_IDLE_GAP)),
            None => Time::NEVER,
        };
        due.max(self.not_before)
    }

    /// Returns how long each witness has.
    pub fn begin_round(&mut self, pace: &Pace, now: Time) -> Duration {
        (self.asked, self.running_since, self.wanted) = (Some(now), Some(now), false);
        pace.timeout(self.failures)
    }

    /// `None` if no round was running.
    pub fn end_round(
        &mut self,
        found: Result<Vec<SlotRange<usize>>, Error>,
        pace: &Pace,
        now: Time,
    ) -> Option<Finding> {
        let began = self.running_since.take()?;
        Some(match found {
            Ok(ranges) => {
                let seen = self.confirmed.replace(began).unwrap_or_default();
                (self.failures, self.trouble, self.not_before) = (0, None, began + SHORTEST_GAP);
                if ranges == self.map.0 { Finding::Same } else { Finding::Changed(self.follow(ranges, now), seen) }
            }
            Err(error) => {
                let timed_out = now.since(began) >= pace.timeout(self.failures);
                self.failures += 1;
                (self.not_before, self.trouble) = (now + pace.backoff(self.failures), Some(error.clone()));
                Finding::Failed { error, timed_out }
            }
        })
    }

    /// Asks at the pace of an outage, as the witnesses have yet to agree on a slot that is needed.
    pub fn slow_down(&mut self, pace: &Pace, now: Time) {
        self.not_before = now + pace.longest_backoff().min(LONGEST_GAP_IN_FAILOVER);
    }

    pub fn describe(&self) -> String {
        format!("{:?}", self.map.0)
    }

    fn follow(&mut self, ranges: Vec<SlotRange<usize>>, now: Time) -> Primaries {
        if self.topology == Topology::Cluster {
            let nodes = ranges.iter().map(|range| range.node + 1).max().unwrap_or_default();
            let slots_of = |node| ranges.iter().filter(move |range| range.node == node).map(|it| (it.first, it.last));
            self.slots_by_node = (0..nodes).map(|node| slots_of(node).collect()).collect();
        }
        (self.changed, self.has_had_others) = (now, !self.map.0.is_empty());
        std::mem::replace(&mut self.map, Primaries(ranges))
    }
}
