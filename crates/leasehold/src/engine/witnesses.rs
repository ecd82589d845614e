//! Who the primary is, as far as a majority of witnesses last agreed. A deposed primary can keep answering, so under
//! Sentinel and Cluster a node's word counts only as far as a round backs it.

use std::sync::Arc;
use std::time::Duration;

use super::ticket::{Holding, Stage, Standing, TicketId};
use super::{Action, Engine, Rule, less_drift};
use crate::Error;
use crate::settings::Shape;
use crate::store::Site;
use crate::telemetry::Event;
use crate::time::Time;

/// A node with its configuration epoch. After failing over and back, the same node is another primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Primary {
    pub node: usize,
    pub term: u64,
}

/// A range of slots, and its primary. Under Sentinel there is only slot zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reign<N> {
    pub first: u16,
    pub last: u16,
    pub node: N,
    pub term: u64,
}

impl<N> Reign<N> {
    pub fn map<M>(self, rename: impl FnOnce(N) -> M) -> Reign<M> {
        Reign { first: self.first, last: self.last, node: rename(self.node), term: self.term }
    }
}

#[derive(Default)]
pub(super) struct Witnesses {
    /// What the last successful round found, in slot order, and when that round began.
    reigns: Vec<Reign<usize>>,
    began: Option<Time>,
    /// When a round last found something new.
    changed: Time,
    running_since: Option<Time>,
    wanted: bool,
    not_before: Time,
    failures: u32,
    pub trouble: Option<Error>,
    pub troubled_at: Time,
    awaiting: Vec<TicketId>,
}

fn primary_in(reigns: &[Reign<usize>], slot: u16) -> Option<Primary> {
    let reign = reigns.get(reigns.partition_point(|reign| reign.last < slot))?;
    (reign.first <= slot).then_some(Primary { node: reign.node, term: reign.term })
}

impl Engine {
    /// How old a round may be when a grant relies on it. `None` if rounds only find the primary, or there are none.
    fn freshness(&self) -> Option<Duration> {
        let grace = self.grace.filter(|_| self.shape.fails_over())?;
        Some(Duration::from_millis(500).min(grace / 10))
    }

    /// The node that keeps the `copy`th copy of the locks in `slot`.
    pub(super) fn route(&self, copy: usize, slot: u16) -> Option<Primary> {
        if self.shape.fails_over() {
            primary_in(&self.witnesses.reigns, slot)
        } else {
            Some(Primary { node: copy, term: 0 })
        }
    }

    pub(super) fn round_is_fresh(&self, at: Time) -> bool {
        self.freshness().is_none_or(|freshness| self.witnesses.began.is_some_and(|began| began + freshness >= at))
    }

    /// Until when no other primary can grant: its grace period begins after the last round that named this one.
    pub(super) fn vouched_until(&self, slot: u16, primary: Primary) -> Time {
        let (Some(_), Some(grace)) = (self.freshness(), self.grace) else { return Time::NEVER };
        let named = primary_in(&self.witnesses.reigns, slot) == Some(primary) || !Rule::SamePrimary.applies();
        match self.witnesses.began.filter(|_| named) {
            Some(began) if Rule::WitnessCap.applies() => began + less_drift(grace),
            Some(_) => Time::NEVER,
            None => Time::ZERO,
        }
    }

    /// Without this margin the old key could expire and be granted again, to a client whose round was still fresh.
    pub(super) fn may_move(&self, holding: &Holding, to: Primary) -> bool {
        let has_margin = |freshness: Duration| self.witnesses.changed + freshness + freshness / 50 <= holding.trust;
        holding.primary == to || !Rule::MoveMargin.applies() || self.freshness().is_none_or(has_margin)
    }

    pub(super) fn site(&self, primary: Primary, now: Time) -> Site {
        let term = self.freshness().map(|_| primary.term);
        Site { term, fresh: self.round_is_fresh(now), slots: Arc::clone(&self.nodes[primary.node].slots) }
    }

    /// The lowest slot of each primary. Without a fresh round, what has gone wrong since `began`, if anything has.
    pub fn shards(&mut self, began: Time, now: Time) -> Result<Vec<u16>, Option<Error>> {
        if self.shape != Shape::Cluster {
            return Ok(vec![0]);
        } else if self.witnesses.reigns.is_empty() || !self.round_is_fresh(now) {
            self.want_round();
            return Err(self.witnesses.trouble.clone().filter(|_| self.witnesses.troubled_at >= began));
        }
        Ok(self.nodes.iter().filter_map(|node| Some(node.slots.first()?.0)).collect())
    }

    pub fn want_round(&mut self) {
        if self.shape.fails_over() && !self.witnesses.wanted {
            (self.witnesses.wanted, self.stirred) = (true, true);
        }
    }

    pub(super) fn await_round(&mut self, id: TicketId) {
        if !std::mem::replace(&mut self.tickets[id].awaits_round, true) {
            self.witnesses.awaiting.push(id);
        }
        self.want_round();
    }

    /// Starts a round if one is wanted, or if a node's answer is awaited and the last is half stale.
    pub(super) fn poll_round(&mut self, now: Time, actions: &mut Vec<Action>) -> Time {
        let witnesses = &self.witnesses;
        let busy = || self.nodes.iter().any(|node| !node.in_flight.is_empty() || node.is_connecting());
        let due = match self.freshness() {
            _ if witnesses.running_since.is_some() => Time::NEVER,
            _ if witnesses.wanted => Time::ZERO,
            Some(freshness) if busy() => witnesses.began.unwrap_or(Time::ZERO) + freshness / 2,
            _ => Time::NEVER,
        };
        let due = due.max(witnesses.not_before);
        if due > now {
            return due;
        }
        (self.witnesses.running_since, self.witnesses.wanted) = (Some(now), false);
        actions.push(Action::Round(self.timeout(self.witnesses.failures)));
        Time::NEVER
    }

    /// `reigns` are in slot order, and leave out the slots on which no majority agreed.
    pub fn on_round(&mut self, result: Result<Vec<Reign<usize>>, Error>, now: Time) {
        const SHORTEST_GAP: Duration = Duration::from_millis(5);
        let Some(began) = self.witnesses.running_since.take() else { return };
        match result {
            Ok(reigns) => {
                (self.witnesses.began, self.witnesses.not_before) = (Some(began), began + SHORTEST_GAP);
                (self.witnesses.failures, self.witnesses.trouble) = (0, None);
                if reigns != self.witnesses.reigns {
                    self.follow(reigns, now);
                }
            }
            Err(error) => {
                self.events.push(Event::RoundFailed(error.clone()));
                self.witnesses.failures += 1;
                self.witnesses.not_before = now + self.backoff(self.witnesses.failures);
                (self.witnesses.trouble, self.witnesses.troubled_at) = (Some(error), now);
            }
        }
        for id in std::mem::take(&mut self.witnesses.awaiting) {
            let Some(ticket) = self.tickets.get_mut(id) else { continue };
            ticket.awaits_round = false;
            if let (Some(error), Stage::Seeking(seeking)) = (&self.witnesses.trouble, &ticket.stage)
                && (!seeking.wait || error.is_lasting())
            {
                ticket.legs[0].standing = Standing::Failed(error.clone().into());
            }
            self.review(id, now);
        }
        // A slot that the witnesses do not agree on, as in a failover, is asked about at the pace of an outage.
        if self
            .witnesses
            .awaiting
            .iter()
            .any(|&id| self.tickets.get(id).is_some_and(|ticket| self.route(0, ticket.claim.slot).is_none()))
        {
            self.witnesses.not_before = now + self.backoff(u32::MAX).min(Duration::from_millis(50));
        }
    }

    /// Turns every ticket whose primary has changed to the new one.
    fn follow(&mut self, reigns: Vec<Reign<usize>>, now: Time) {
        self.events.push(Event::NewPrimaries(format!("{reigns:?}")));
        if let Some(highest) = reigns.iter().map(|reign| reign.node).max() {
            self.know_node(highest);
        }
        if self.shape == Shape::Cluster {
            for (index, node) in self.nodes.iter_mut().enumerate() {
                let own = reigns.iter().filter(|reign| reign.node == index);
                node.slots = own.map(|reign| (reign.first, reign.last)).collect();
            }
        }
        let old = std::mem::replace(&mut self.witnesses.reigns, reigns.clone());
        self.witnesses.changed = now;
        self.review_where(now, |ticket| {
            let moved = primary_in(&old, ticket.claim.slot) != primary_in(&reigns, ticket.claim.slot);
            if moved {
                ticket.restart_leg(0);
            }
            moved
        });
    }
}
