//! From the grant to the confirmed release. Trust only grows, and only while it has not run out: loss is final.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::callers::State;
use super::ticket::{Leaving, Leg, Stage, Stamp, Standing, Ticket, TicketId, reached_by};
use super::{CallerId, Engine, Rule, less_drift};
use crate::store::Claim;
use crate::telemetry::Event;
use crate::time::Time;
use crate::{Error, Loss, Mode};

impl Engine {
    /// Until when one confirmation keeps others out.
    pub(super) fn trust_from(&self, claim: &Claim, stamp: Stamp, arrived: Time) -> Time {
        let start = if Rule::SendTime.applies() { stamp.sent } else { arrived };
        (start + less_drift(claim.lease)).min(self.vouched_until(claim.slot, stamp.primary))
    }

    pub(super) fn review_holding(&mut self, id: TicketId, now: Time) -> Option<Time> {
        let ticket = &self.tickets[id];
        let Stage::Holding(mut holding) = ticket.stage else { return None };
        if holding.loss.is_some() {
            return Some(Time::NEVER);
        }
        let taken = ticket.count(|standing| matches!(standing, Standing::Missing)) > self.shape.spare();
        let expired = now >= holding.trust && Rule::FinalLoss.applies();
        if expired || taken {
            self.lose(id, if expired { Loss::Expired } else { Loss::Taken });
            return Some(Time::NEVER);
        }
        let (mut trusts, mut confirmation) = (SmallVec::<[Time; 7]>::new(), None);
        for leg in &ticket.legs {
            if let Standing::Held { stamp, arrived } = leg.standing
                && self.may_move(&holding, stamp.primary)
            {
                trusts.push(self.trust_from(&ticket.claim, stamp, arrived));
                confirmation = Some((stamp, arrived));
            }
        }
        let trust = reached_by(self.shape.majority(), &trusts);
        if let Some((stamp, arrived)) = confirmation {
            if trust > holding.trust {
                (holding.trust, holding.primary) = (trust, stamp.primary);
                self.tickets[id].stage = Stage::Holding(holding);
            }
            if !self.round_is_fresh(arrived) {
                self.await_round(id);
            }
        }
        Some(if holding.trust > now { holding.trust } else { Time::NEVER })
    }

    pub(super) fn lose(&mut self, id: TicketId, loss: Loss) {
        let ticket = &mut self.tickets[id];
        let Stage::Holding(holding) = &mut ticket.stage else { return };
        if holding.loss.is_none() {
            holding.loss = Some(loss);
            ticket.legs.iter_mut().for_each(|leg| leg.due = Time::NEVER);
            if loss != Loss::Closed {
                self.events.push(Event::Lost(Arc::clone(&ticket.claim), loss));
            }
            if let Some(caller) = ticket.caller {
                self.wake(caller);
            }
        }
    }

    /// Settles a ticket with every node that may have heard of it, so that no ghost is left.
    pub(super) fn release(&mut self, id: TicketId, awaited_by: Option<CallerId>, linger: Duration, now: Time) {
        let ticket = &mut self.tickets[id];
        let next_token = match ticket.stage {
            Stage::Holding(holding) if self.shape.copies() > 1 && ticket.claim.mode == Mode::Exclusive => {
                NonZeroU64::new(holding.token() + 1)
            }
            _ => None,
        };
        ticket.send_now();
        for leg in &mut ticket.legs {
            if leg.last_sent.is_none() {
                (leg.standing, leg.due) = (Standing::Unknown, Time::NEVER);
            } else if !matches!(leg.standing, Standing::Held { .. }) {
                leg.standing = Standing::Unknown;
            }
        }
        (ticket.stage, ticket.caller) = (Stage::Leaving(Leaving { linger, next_token, settled: false }), awaited_by);
        self.unsettled += 1;
        self.review(id, now);
    }

    /// Records that different clients leave on different minorities of a quorum would add up, and block the name.
    pub(super) fn awaits_straggler(&self, ticket: &Ticket) -> bool {
        let awaited = |(copy, leg): (usize, &Leg)| {
            let answered = matches!(leg.standing, Standing::Released | Standing::Missing);
            leg.last_sent.is_some() && !answered && self.trouble(copy, ticket.claim.slot).is_none()
        };
        matches!(ticket.stage, Stage::Leaving(_)) && ticket.legs.iter().enumerate().any(awaited)
    }

    pub(super) fn review_leaving(&mut self, id: TicketId, now: Time) -> Option<Time> {
        let ticket = &mut self.tickets[id];
        let missing = ticket.count(|standing| matches!(standing, Standing::Missing));
        let answered = missing + ticket.count(|standing| matches!(standing, Standing::Released));
        let Stage::Leaving(leaving) = &mut ticket.stage else { return None };
        // By then the ticket's records have expired by themselves.
        let expiry = ticket.legs.iter().filter_map(|leg| leg.last_sent).map(|stamp| stamp.sent).max();
        let expiry = expiry.unwrap_or(Time::ZERO) + ticket.claim.lease.max(super::PATIENCE);
        let involved = ticket.legs.iter().filter(|leg| leg.last_sent.is_some()).count();
        let over = answered == involved || (now >= expiry && ticket.caller.is_none());
        if !leaving.settled && (over || answered >= self.shape.majority()) {
            leaving.settled = true;
            self.unsettled -= 1;
            self.stirred |= self.closed;
            if let Some(caller) = ticket.caller {
                let lost = || Error::Lost { name: ticket.claim.name().to_owned(), reason: Loss::Taken };
                let state = if missing > self.shape.spare() { State::Failed(lost().into()) } else { State::Done };
                self.end_unlock(caller, state);
            }
        }
        if !over {
            return Some(if expiry > now { expiry } else { now + super::PATIENCE });
        }
        if let Some(ticket) = self.tickets.remove(id) {
            self.set_timer(id, ticket.timer, Time::NEVER);
        }
        None
    }
}
