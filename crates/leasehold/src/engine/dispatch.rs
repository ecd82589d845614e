//! From legs that are due to batches. All that is ready goes out together, and a lone operation goes at once.

use std::sync::Arc;

use slotmap::Key;

use super::callers::State;
use super::line::MOST_GRANTS_IN_A_TURN;
use super::nodes::Flight;
use super::ticket::{Holding, Lane, Leg, Stage, Stamp, Standing, Ticket, TicketId};
use super::{Action, Engine, Rule};
use crate::Mode;
use crate::settings::Shape;
use crate::store::{Batch, Op, Verb};
use crate::time::Time;

/// An uncontended operation weighs one, and so does a relock. This much takes Redis well under a millisecond.
const BATCH_WEIGHT: usize = 192;
/// A batch of contended operations then fits the script's budget.
const CONTENDED_WEIGHT: usize = 6;
/// Each operation has a slot, and so a marker, of its own.
const CLUSTER_WEIGHT: usize = 5;
/// Its key has long left the processor's caches.
const RENEWAL_WEIGHT: usize = 2;
/// What may be in flight to one node, and so the most that a renewal waits behind. A distant one needs more to be busy.
const NEARBY_FLIGHT_WEIGHT: usize = 8 * BATCH_WEIGHT;
const DISTANT_FLIGHT_WEIGHT: usize = 40 * BATCH_WEIGHT;

impl Engine {
    /// Puts each leg that is due in its node's outbox, and returns when the next one is.
    pub(super) fn schedule_legs(&mut self, id: TicketId, now: Time) -> Time {
        let mut next = Time::NEVER;
        for copy in 0..self.shape.copies() {
            let ticket = &self.tickets[id];
            let leg = &ticket.legs[copy];
            if leg.in_flight.is_some() {
                continue;
            } else if leg.due > now {
                next = next.min(leg.due);
                continue;
            }
            let Some(primary) = self.route(copy, ticket.claim.slot) else {
                self.await_round(id);
                continue;
            };
            let (node, lane) = (leg.visit.unwrap_or(primary.node), ticket.lane(leg));
            if !self.nodes[node].is_up() {
                self.want_link(node);
            } else if leg.outbox != Some((node, lane)) {
                self.tickets[id].legs[copy].outbox = Some((node, lane));
                self.nodes[node].outboxes[lane as usize].push_back(id);
                self.stirred = true;
            }
        }
        next
    }

    /// Whether a ticket is only waiting for its turn to be sent, on links that work.
    pub(super) fn is_backlogged(&self, id: TicketId) -> bool {
        let ticket = &self.tickets[id];
        ticket.legs.iter().enumerate().all(|(copy, leg)| {
            leg.outbox.is_some() && leg.last_sent.is_none() && self.trouble(copy, ticket.claim.slot).is_none()
        })
    }

    /// Empties the outboxes, as far as there is room. Returns when the first node will have been silent too long.
    pub(super) fn dispatch(&mut self, now: Time, actions: &mut Vec<Action>) -> Time {
        let mut next = Time::NEVER;
        for node in 0..self.nodes.len() {
            let mut in_flight: usize = self.nodes[node].in_flight.iter().map(|flight| flight.weight).sum();
            while in_flight < self.room_at(node)
                && !self.is_filling_a_batch(node)
                && let Some((batch, flight)) = self.next_batch(node, now)
            {
                in_flight += flight.weight;
                self.nodes[node].in_flight.push_back(flight);
                actions.push(Action::Send(batch));
            }
            next = next.min(self.silence_limit(&self.nodes[node]));
        }
        next
    }

    /// Renewals always get the most room: there are only as many as locks are held, and each has a deadline.
    fn room_at(&self, index: usize) -> usize {
        let node = &self.nodes[index];
        match node.outboxes[Lane::Renewals as usize].is_empty() {
            false => RENEWAL_WEIGHT * DISTANT_FLIGHT_WEIGHT,
            true if node.nearby => NEARBY_FLIGHT_WEIGHT,
            true => DISTANT_FLIGHT_WEIGHT,
        }
    }

    /// A caller's cycle is two operations. With two batches about, client and Redis work at the same time.
    fn full_batch(&self) -> usize {
        self.callers.len().clamp(BATCH_WEIGHT / 2, BATCH_WEIGHT * 2)
    }

    /// A nearby node that has a full batch to work on answers soon, and a small one now would only add to its work.
    fn is_filling_a_batch(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        node.nearby
            && node.outboxes[Lane::Renewals as usize].is_empty()
            && self.waiting_at(index) < self.full_batch()
            && node.in_flight.iter().map(|flight| flight.operations).sum::<usize>() >= self.full_batch()
    }

    fn next_batch(&mut self, node: usize, now: Time) -> Option<(Batch, Flight)> {
        let copy = self.copy_on(node);
        let mut building: Option<(Batch, Flight)> = None;
        'lanes: for lane in [Lane::Renewals, Lane::Others] {
            while let Some(&id) = self.nodes[node].outboxes[lane as usize].front() {
                if let Some((ticket, primary)) = self.sendable(id, node, lane, now) {
                    let leg = &ticket.legs[copy];
                    let alone = leg.alone || leg.visit.is_some();
                    let verb = self.verb(ticket, leg, now);
                    let mut relock = false;
                    if let Some((batch, sum)) = &mut building {
                        if alone || batch.alone {
                            break 'lanes;
                        }
                        relock = self.pair_with_release(ticket, verb, &mut batch.ops);
                        if !relock && (sum.weight >= BATCH_WEIGHT || sum.operations >= self.full_batch()) {
                            break 'lanes;
                        }
                    }
                    let op = Op {
                        ticket: id.data().as_ffi(),
                        serial: ticket.serial,
                        claim: Arc::clone(&ticket.claim),
                        verb,
                        relock,
                    };
                    let (batch, flight) = building.get_or_insert_with(|| {
                        let (request, site) = (self.last_request + 1, self.site(primary, now));
                        let ops = Vec::with_capacity(self.waiting_at(node).min(self.full_batch() + 1));
                        // The source vouches for a visit, so trust counts from the request that it redirected.
                        let sent = leg.visit.and(leg.last_sent).map_or(now, |stamp| stamp.sent);
                        (
                            Batch { node, request, site, alone, visiting: leg.visit.is_some(), repeats: false, ops },
                            Flight { stamp: Stamp { request, sent, primary }, sent: now, operations: 0, weight: 0 },
                        )
                    });
                    batch.repeats |= leg.in_doubt;
                    flight.operations += 1;
                    flight.weight += self.weight(&op, ticket, leg);
                    batch.ops.push(op);
                    let leg = &mut self.tickets[id].legs[copy];
                    leg.in_flight = Some(batch.request);
                    leg.renewed |= matches!(verb, Verb::Renew { .. });
                    // A release leaves no record, so it does not prolong the time for which one may be there.
                    if !matches!(verb, Verb::Release { .. }) {
                        leg.last_sent = Some(flight.stamp);
                    }
                }
                self.nodes[node].outboxes[lane as usize].pop_front();
                if let Some(leg) = self.tickets.get_mut(id).map(|ticket| &mut ticket.legs[copy]) {
                    leg.outbox.take_if(|outbox| *outbox == (node, lane));
                }
            }
        }
        let (mut batch, flight) = building?;
        self.last_request = batch.request;
        self.serials.end_period();
        batch.ops.sort_by_key(Op::rank);
        Some((batch, flight))
    }

    /// Marks the release of the same name just before, if this is an acquire that nobody of this client waits ahead of.
    /// The pair goes before other acquires.
    fn pair_with_release(&self, ticket: &Ticket, verb: Verb, earlier: &mut [Op]) -> bool {
        let is_first = |caller| match self.callers[caller].state {
            State::Waiting { ahead, .. } => ahead.is_none(),
            _ => self.first_in_line(&ticket.claim.key).is_none(),
        };
        let Some(last) = earlier.last_mut().filter(|last| matches!(last.verb, Verb::Release { .. })) else {
            return false;
        };
        last.relock = matches!(verb, Verb::Acquire { .. })
            && last.claim.key == ticket.claim.key
            && ticket.caller.is_some_and(is_first);
        last.relock
    }

    /// Which of a ticket's legs goes to `node`.
    pub(super) fn copy_on(&self, node: usize) -> usize {
        if self.shape.fails_over() { 0 } else { node }
    }

    fn waiting_at(&self, node: usize) -> usize {
        self.nodes[node].outboxes.iter().map(|outbox| outbox.len()).sum()
    }

    /// The ticket behind an outbox's entry, unless it has moved on since.
    fn sendable(
        &self,
        id: TicketId,
        node: usize,
        lane: Lane,
        now: Time,
    ) -> Option<(&Ticket, super::witnesses::Primary)> {
        let (ticket, copy) = (self.tickets.get(id)?, self.copy_on(node));
        let leg = &ticket.legs[copy];
        let current = leg.outbox == Some((node, lane)) && leg.due <= now && leg.in_flight.is_none();
        Some((ticket, self.route(copy, ticket.claim.slot).filter(|_| current)?))
    }

    fn verb(&self, ticket: &Ticket, leg: &Leg, now: Time) -> Verb {
        match (&ticket.stage, ticket.lane(leg)) {
            (Stage::Leaving(leaving), _) => {
                // A renewal may have put the record back, with its old token, after others held the name.
                let next_token = leaving.next_token.filter(|_| !leg.renewed || !Rule::NoTokenAfterRenewal.applies());
                Verb::Release { linger: leaving.linger, next_token }
            }
            // A quorum's node that was still to hand over. Unlike a renewal, this leaves it fit for a named token.
            (Stage::Holding(Holding { tokens, .. }), _) if matches!(leg.standing, Standing::Busy(_)) => {
                Verb::Commit { token: tokens.first, span: tokens.span }
            }
            (Stage::Holding(holding), _) => {
                // A record that has had time to expire is not expected, so a quorum's node is simply taken again.
                let expected = match leg.standing {
                    Standing::Held { stamp, .. } => now < stamp.sent + super::less_drift(ticket.claim.lease),
                    _ => false,
                };
                let epoch = if expected || self.shape.copies() == 1 { leg.epoch } else { 0 };
                Verb::Renew { token: holding.tokens.first, span: holding.tokens.span, epoch }
            }
            (Stage::Seeking(seeking), lane) => match seeking.agreed.filter(|_| lane == Lane::Renewals) {
                Some(tokens) => Verb::Commit { token: tokens.first, span: tokens.span },
                None => {
                    let followed = ticket.caller.and_then(|caller| self.follower(caller)).is_some();
                    Verb::Acquire { wait: seeking.wait, span: if followed { MOST_GRANTS_IN_A_TURN } else { 1 } }
                }
            },
        }
    }

    /// About how many uncontended operations Redis could do in the time of this one.
    fn weight(&self, op: &Op, ticket: &Ticket, leg: &Leg) -> usize {
        // Were one of a line deferred, those behind it could overtake it.
        let in_company = |caller| !matches!(self.callers[caller].state, State::Waiting { ahead: None, behind: None });
        let contended = match op.verb {
            Verb::Acquire { wait, .. } => leg.contended || (wait && ticket.caller.is_some_and(in_company)),
            Verb::Commit { .. } | Verb::Renew { .. } => leg.contended && op.claim.mode != Mode::Exclusive,
            Verb::Release { .. } => leg.contended,
        };
        let size = op.claim.key.len() + op.claim.label.as_ref().map_or(0, |label| label.len());
        let steps = match op.verb {
            _ if self.shape == Shape::Cluster => CLUSTER_WEIGHT,
            Verb::Renew { .. } => RENEWAL_WEIGHT,
            _ => 1,
        };
        match (contended, op.borrows_key()) {
            (true, _) => CONTENDED_WEIGHT + size / 256,
            (false, true) => 0,
            (false, false) => steps + size / 256,
        }
    }
}
