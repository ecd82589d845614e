//! What Redis says, applied to the legs that asked. An answer to any but a leg's latest request is ignored.

use std::time::Duration;

use slotmap::KeyData;

use super::nodes::Flight;
use super::ticket::{Stage, Stamp, Standing, TicketId, Tokens, renewal_time};
use super::{Engine, Rule};
use crate::store::{Answer, Batch, Op, Outcome, Push, Reply, Verb};
use crate::time::Time;
use crate::{Error, Loss, Mode, telemetry};

/// How often a name is asked for while a foreign client, which sends no wake-up, holds it.
const FOREIGN_POLL: Duration = Duration::from_millis(100);
/// How often an operation is tried while its slot migrates.
const MIGRATION_POLL: Duration = Duration::from_millis(20);

/// A grant that is too slow to use is asked for again, which would otherwise block the name for good.
const MOST_SLOW_GRANTS: u8 = 5;

/// Why a batch has no reply.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The link broke (`None`), or the node cannot serve.
    Node(Option<Error>),
    /// Redis refused this batch, perhaps because of a single key in it.
    Refused(Error),
    /// `MOVED` or `TRYAGAIN`.
    Misplaced,
    /// The key has migrated to this node, ahead of its slot.
    Ask(usize),
}

/// What a node's replies have shown of its epochs.
#[derive(Default)]
pub(super) struct EpochLog {
    closed_until: Time,
    evicted_keys: Option<u64>,
    /// An eviction can take the marker, and with it the server's count of strikes.
    evicted_in_grace: bool,
    warned_of_grace: bool,
}

impl EpochLog {
    /// Returns whether the node keeps evicting.
    fn note(&mut self, reply: &Reply, grace: Option<Duration>, now: Time) -> bool {
        let (was_closed, closed) = (now < self.closed_until, !reply.closed_for.is_zero());
        let rose = self.evicted_keys.replace(reply.evicted_keys).is_some_and(|seen| seen < reply.evicted_keys);
        let evicting = reply.evicting || (closed && was_closed && rose && self.evicted_in_grace);
        self.evicted_in_grace = rose || (self.evicted_in_grace && was_closed);
        if closed {
            if !was_closed {
                telemetry::grace_began(reply.closed_for);
            }
            self.closed_until = now + reply.closed_for;
        }
        if let (Some(ours), Some(theirs)) = (grace, reply.marker_grace)
            && ours.abs_diff(theirs) >= Duration::from_millis(1)
            && !std::mem::replace(&mut self.warned_of_grace, true)
        {
            telemetry::grace_differs(ours, theirs);
        }
        evicting
    }
}

impl Engine {
    pub fn on_reply(&mut self, batch: &Batch, result: Result<Reply, Failure>, now: Time) {
        let node = &mut self.nodes[batch.node];
        let Some(place) = node.in_flight.iter().position(|flight| flight.stamp.request == batch.request) else {
            return;
        };
        if let Err(Failure::Node(error)) = result {
            return self.on_link_down(batch.node, error, now);
        }
        let Some(Flight { stamp, sent, .. }) = node.in_flight.remove(place) else { return };
        node.note_reply();
        (node.last_heard, node.round_trip) = (now, now.since(sent));
        let evicting = result.as_ref().is_ok_and(|reply| node.epochs.note(reply, self.grace, now));
        let copy = self.copy_on(batch.node);
        for (index, op) in batch.ops.iter().enumerate() {
            let id = TicketId::from(KeyData::from_ffi(op.ticket));
            let Some(leg) = self.tickets.get_mut(id).map(|ticket| &mut ticket.legs[copy]) else { continue };
            if leg.in_flight.take_if(|request| *request == batch.request).is_none() {
                continue;
            }
            (leg.alone, leg.visit) = (false, None);
            let outdated = std::mem::take(&mut leg.outdated);
            match &result {
                Ok(reply) => self.on_answer(id, batch, op, &reply.answers[index], stamp, evicting, now),
                Err(failure) => self.on_failure(id, batch, op, failure, now),
            }
            if outdated {
                self.nudge(id, copy);
            }
            self.review(id, now);
        }
    }

    fn on_failure(&mut self, id: TicketId, batch: &Batch, op: &Op, failure: &Failure, now: Time) {
        let copy = self.copy_on(batch.node);
        let pause = match failure {
            Failure::Ask(target) if !matches!(op.verb, Verb::Acquire { .. }) && !batch.visiting => {
                self.know_node(*target);
                self.tickets[id].legs[copy].visit = Some(*target);
                Duration::ZERO
            }
            Failure::Refused(error) => {
                let ticket = &mut self.tickets[id];
                ticket.legs[copy].in_doubt = true;
                // In company, another's key may have been the cause.
                if batch.ops.len() > 1 {
                    Duration::ZERO
                } else if matches!(ticket.stage, Stage::Seeking(_)) {
                    ticket.legs[copy].standing = Standing::Failed(error.clone().into());
                    self.backoff(u32::MAX)
                } else {
                    tracing::warn!(name = ?op.claim.name(), %error, "Redis refused a renewal or a release");
                    op.claim.lease / 20
                }
            }
            _ => {
                self.want_round();
                if batch.alone { self.jitter(MIGRATION_POLL) } else { Duration::ZERO }
            }
        };
        self.tickets[id].legs[copy].alone = true;
        self.resend(id, batch, op, now + pause);
    }

    fn resend(&mut self, id: TicketId, batch: &Batch, op: &Op, at: Time) {
        let copy = self.copy_on(batch.node);
        let ticket = &mut self.tickets[id];
        if !matches!(ticket.stage, Stage::Holding(holding) if holding.loss.is_some()) {
            ticket.legs[copy].due = at;
        }
        if matches!(op.verb, Verb::Release { .. }) {
            self.nodes[batch.node].overtaken_until = self.last_request;
        }
    }

    #[expect(clippy::too_many_arguments, reason = "they are the parts of one answer")]
    fn on_answer(
        &mut self,
        id: TicketId,
        batch: &Batch,
        op: &Op,
        answer: &Answer,
        stamp: Stamp,
        evicting: bool,
        now: Time,
    ) {
        let copy = self.copy_on(batch.node);
        match answer.outcome {
            Outcome::Misplaced => return self.on_failure(id, batch, op, &Failure::Misplaced, now),
            Outcome::Deferred => {
                // A release may have run in part, and will then find its record gone.
                self.tickets[id].legs[copy].in_doubt |= matches!(op.verb, Verb::Release { .. });
                return self.resend(id, batch, op, now);
            }
            _ => {}
        }
        match self.tickets[id].stage {
            // A revoked offer can never be committed, so its caller starts over with a new id.
            Stage::Seeking(seeking) if answer.outcome == Outcome::Revoked => {
                if let Some(caller) = self.tickets[id].caller {
                    self.release(id, None, Duration::ZERO, now);
                    self.issue_ticket(caller, seeking.yields, now);
                }
            }
            Stage::Seeking(_) => self.on_seeking_answer(id, batch, op, answer, stamp, evicting, now),
            Stage::Holding(holding) if holding.loss.is_none() => {
                self.on_holding_answer(id, copy, op, answer, stamp, now)
            }
            Stage::Holding(_) => {}
            Stage::Leaving(_) => {
                let leg = &mut self.tickets[id].legs[copy];
                let missing = answer.outcome == Outcome::Lost && answer.epoch == leg.epoch && !leg.in_doubt;
                (leg.standing, leg.due) = (if missing { Standing::Missing } else { Standing::Released }, Time::NEVER);
            }
        }
    }

    #[expect(clippy::too_many_arguments, reason = "they are the parts of one answer")]
    fn on_seeking_answer(
        &mut self,
        id: TicketId,
        batch: &Batch,
        op: &Op,
        answer: &Answer,
        stamp: Stamp,
        evicting: bool,
        now: Time,
    ) {
        let (copy, claim) = (self.copy_on(batch.node), &op.claim);
        let renewal = renewal_time(stamp.sent, claim.lease);
        let granted = |first, span, committed| Standing::Granted {
            stamp,
            arrived: now,
            tokens: Tokens { first, span },
            committed,
        };
        let failed = |error: Error| (Standing::Failed(error.into()), renewal);
        let once = matches!(op.verb, Verb::Acquire { wait: false, .. });
        let slow_grants = &mut self.tickets[id].legs[copy].slow_grants;
        let slow = now.since(stamp.sent) > super::less_drift(claim.lease) - claim.lease / 2;
        *slow_grants = if slow { slow_grants.saturating_add(1) } else { 0 };
        let too_slow = *slow_grants >= MOST_SLOW_GRANTS;
        let (standing, due) = match (&answer.outcome, op.verb) {
            (Outcome::Granted { .. } | Outcome::Done, _) if too_slow => failed(Error::invalid(format!(
                "a round trip to Redis takes {:.0?}, too long to keep a lease of {:?}; raise `lease`",
                now.since(stamp.sent),
                claim.lease
            ))),
            (&Outcome::Granted { token, span }, _) => (granted(token, span, self.shape.copies() == 1), renewal),
            (Outcome::Done, Verb::Commit { token, span }) => (granted(token, span, true), renewal),
            (Outcome::Closed { .. }, _) if evicting => failed(Error::Evicting),
            (&Outcome::Closed { opens_in }, _) => {
                (Standing::Closed { stamp, opens: now + opens_in }, renewal.min(now + opens_in))
            }
            // It may have met this client's own lock, whose release is being sent again.
            (Outcome::Busy { .. }, _) if once && stamp.request <= self.nodes[batch.node].overtaken_until => {
                (Standing::Unknown, now)
            }
            (Outcome::Busy { look_again, foreign, holder }, _) => {
                if !once && !matches!(self.tickets[id].legs[copy].standing, Standing::Busy(_)) {
                    telemetry::waiting(claim, *foreign, holder);
                }
                let poll = if *foreign { self.jitter(FOREIGN_POLL) } else { Duration::MAX };
                (Standing::Busy(stamp), renewal.min(now + poll.min(*look_again)))
            }
            (&Outcome::Mismatch { permits }, _) => {
                let asked = if let Mode::Permits { of, .. } = claim.mode { of } else { 0 };
                failed(Error::PermitMismatch { name: claim.name().to_owned(), asked, in_use: permits })
            }
            // An offer was displaced before it could be committed.
            _ => (Standing::Unknown, now + MIGRATION_POLL / 20),
        };
        let leg = &mut self.tickets[id].legs[copy];
        if once && !leg.in_doubt && matches!(standing, Standing::Busy(_) | Standing::Closed { .. }) {
            leg.last_sent = None; // nothing was written, so there is nothing to release
        }
        (leg.standing, leg.due, leg.epoch) = (standing, due, answer.epoch);
    }

    fn on_holding_answer(&mut self, id: TicketId, copy: usize, op: &Op, answer: &Answer, stamp: Stamp, now: Time) {
        let leg = &mut self.tickets[id].legs[copy];
        let Verb::Renew { epoch, .. } = op.verb else {
            // It was sent before the grant was delivered, and confirms nothing.
            leg.due = leg.due.min(now);
            return;
        };
        leg.due = renewal_time(stamp.sent, op.claim.lease);
        match answer.outcome {
            Outcome::Done => {
                if answer.epoch != 0 && std::mem::replace(&mut leg.epoch, answer.epoch) != answer.epoch && epoch != 0 {
                    telemetry::reclaimed(&op.claim);
                }
                (leg.standing, leg.in_doubt) = (Standing::Held { stamp, arrived: now }, false);
            }
            Outcome::Revoked => self.lose(id, Loss::Revoked),
            _ => leg.standing = Standing::Missing,
        }
    }

    pub fn on_push(&mut self, node: usize, push: &Push, now: Time) {
        let (Push::Granted { ticket, .. } | Push::Nudge { ticket }) = *push else { return };
        let (id, copy, committed) =
            (TicketId::from(KeyData::from_ffi(ticket)), self.copy_on(node), self.shape.copies() == 1);
        let Some(ticket) = self.tickets.get_mut(id) else { return };
        let leg = &mut ticket.legs[copy];
        // Cluster delivers a message on every link.
        if leg.last_sent.is_none_or(|stamp| stamp.primary.node != node) {
            return;
        }
        match (push, &leg.standing) {
            (
                &Push::Granted { request, token, span, .. },
                &(Standing::Busy(stamp) | Standing::Closed { stamp, .. }),
            ) if leg.in_flight.is_none() && (stamp.request == request || !Rule::NamedRequest.applies()) => {
                leg.standing =
                    Standing::Granted { stamp, arrived: now, tokens: Tokens { first: token, span }, committed };
                leg.due = renewal_time(stamp.sent, ticket.claim.lease);
            }
            _ => self.nudge(id, copy),
        }
        self.review(id, now);
    }

    /// Makes a leg ask again, unless it already has a grant that no caller has seen, or is done.
    fn nudge(&mut self, id: TicketId, copy: usize) {
        let ticket = &mut self.tickets[id];
        let leg = &mut ticket.legs[copy];
        match (&ticket.stage, &leg.standing) {
            (Stage::Leaving(_), _) | (_, Standing::Granted { .. }) => {}
            (Stage::Holding(holding), _) if holding.loss.is_some() => {}
            _ if leg.in_flight.is_some() => leg.outdated = true,
            _ => leg.due = Time::ZERO,
        }
    }
}
