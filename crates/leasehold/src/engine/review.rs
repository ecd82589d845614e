//! Routes what a ticket's review has found: news to its caller, and requests to the batcher.

use std::sync::Arc;
use std::time::Duration;

use super::callers::End;
use super::ticket::{Review, Start};
use super::view::view;
use super::{CallerId, Engine, LinkId, TicketId};
use crate::Loss;
use crate::telemetry::Event;
use crate::time::Time;

impl Engine {
    /// Acts on all that is known about a ticket.
    pub(super) fn review(&mut self, id: TicketId, now: Time) {
        while let Some(ticket) = self.tickets.get_mut(id) {
            match (ticket.review(view!(self, now)), ticket.caller()) {
                (Review::Pending { until, needs_round }, _) => return self.schedule(id, until, needs_round, now),
                (Review::Gone, _) => return self.tickets.remove(id),
                (Review::Lost(loss), caller) => {
                    let cause = (loss == Loss::Expired).then(|| ticket.trouble(view!(self, now))).flatten();
                    self.effects.log.push(Event::Lost(Arc::clone(ticket.claim()), loss, cause));
                    self.effects.wake.extend(caller.and_then(|caller| self.callers.take_waker(caller)));
                }
                (Review::Granted { token }, Some(caller)) => {
                    let follower = self.callers.leave_line(caller);
                    self.effects.wake.extend(self.callers.grant(caller, id, token));
                    follower.into_iter().for_each(|follower| self.issue_ticket(follower, Start::MET_RIVAL, now));
                }
                (Review::GaveUp(end), Some(caller)) => {
                    while let Some(follower) = self.callers.follower(caller) {
                        self.give_up(follower, end.clone(), now);
                    }
                    return self.give_up(caller, end, now);
                }
                (Review::StartOver(start), Some(caller)) => {
                    self.release(id, None, Duration::ZERO, now);
                    return self.issue_ticket(caller, start, now);
                }
                (Review::Released(end), Some(caller)) => self.end_unlock(caller, end),
                (_, None) => return self.release(id, None, Duration::ZERO, now),
            }
        }
    }

    /// Lists each leg that is due for its next batch, or asks for the link or the round that it lacks.
    fn schedule(&mut self, id: TicketId, mut until: Time, mut needs_round: bool, now: Time) {
        let ticket = &self.tickets[id];
        for copy in 0..self.topology.copies() {
            let Some(plan) = ticket.plan(copy, view!(self, now)) else { continue };
            if plan.at > now {
                until = until.min(plan.at);
            } else if let Some(primary) = self.witnesses.route(copy, ticket.claim().slot) {
                let link = LinkId::locks(ticket.leg(copy).redirected_to().unwrap_or(primary.node));
                self.effects.poll |= match self.links.get(link).is_up() {
                    true => self.batcher.enqueue(id, copy, link.node, plan.verb),
                    false => self.links.want(link),
                };
            } else {
                needs_round = true;
            }
        }
        self.tickets.review_by(id, until);
        if needs_round {
            self.tickets.await_round(id);
            self.want_round();
        }
    }

    pub(super) fn want_round(&mut self) {
        self.effects.poll |= self.witnesses.want_round();
    }

    pub(super) fn issue_ticket(&mut self, caller: CallerId, start: Start, now: Time) {
        let id = self.tickets.issue(caller, &self.callers, self.topology.copies(), start);
        self.callers.set_ticket(caller, Some(id));
        self.schedule(id, Time::NEVER, false, now);
    }

    pub(super) fn ask_again(&mut self, id: TicketId, now: Time) {
        let Some(ticket) = self.tickets.get_mut(id) else { return };
        (0..self.topology.copies()).for_each(|copy| ticket.ask_again(copy));
        self.review(id, now);
    }

    pub(super) fn release(&mut self, id: TicketId, awaited_by: Option<CallerId>, linger: Duration, now: Time) {
        self.tickets[id].release(awaited_by, linger, view!(self, now));
        self.review(id, now);
    }

    /// Takes a caller out of its line. Its ticket, and so its place in Redis, goes to its follower or is given up.
    pub(super) fn withdraw(&mut self, id: CallerId, now: Time) {
        let (follower, Some(ticket)) = (self.callers.leave_line(id), self.callers.ticket(id)) else { return };
        self.callers.set_ticket(id, None);
        match follower {
            Some(follower) => {
                self.callers.set_ticket(follower, Some(ticket));
                self.tickets[ticket].set_caller(Some(follower));
            }
            None => self.release(ticket, None, Duration::ZERO, now),
        }
    }

    /// Ends a wait or an attempt without a grant.
    pub(super) fn give_up(&mut self, id: CallerId, end: End, now: Time) {
        self.withdraw(id, now);
        self.effects.wake.extend(self.callers.finish(id, end));
    }

    /// The release goes on without its caller.
    pub(super) fn end_unlock(&mut self, id: CallerId, end: End) {
        if let Some(ticket) = self.callers.ticket(id) {
            self.tickets[ticket].set_caller(None);
        }
        self.effects.wake.extend(self.callers.finish(id, end));
    }
}
