//! Routes what Redis and the network do: replies, messages, links that come and go, and rounds.

use std::sync::Arc;

use redis::Value;

use super::ticket::{Answered, Setback};
use super::view::view;
use super::witnesses::Finding;
use super::{Engine, Failure, LinkId, LinkKind, SentCall, SlotRange, batcher};
use crate::Error;
use crate::settings::Topology;
use crate::store::{Batch, Op, Push, Reply, Verb};
use crate::telemetry::Event;
use crate::time::Time;

impl Engine {
    pub fn on_reply(&mut self, batch: &Batch, result: Result<Reply, Failure>, now: Time) {
        let link = LinkId::locks(batch.node);
        if !self.links.awaits(link, batch.request) {
            return;
        }
        match &result {
            Err(failure) if failure.ends_link() => return self.on_link_failure(link, failure, now),
            Err(_) => {}
            Ok(reply) => {
                self.links.on_served(link, batch.request);
                if !self.changes.holds_back(batch.node, now) {
                    self.epochs.note(batch.node, reply, now, &mut self.effects.log);
                }
            }
        }
        self.links.on_reply(link, batch.request, now);
        let copy = self.witnesses.copy_on(batch.node);
        for (index, op) in batch.ops.iter().enumerate() {
            let Some(ticket) = self.tickets.get_mut(op.ticket) else { continue };
            if !ticket.on_reply(copy, batch.request) {
                continue;
            }
            let setback = match result.as_ref().map(|reply| &reply.answers[index]) {
                Ok(answer) => Setback::of_outcome(&answer.outcome, batch).or_else(|| {
                    let overtook_release = self.batcher.may_have_overtaken_a_release(batch);
                    let answered = Answered { copy, op, answer, overtook_release };
                    self.effects.log.extend(ticket.on_answer(&answered, view!(self, now)));
                    None
                }),
                Err(failure) => Some(Setback::of_failure(failure, batch, op.verb)),
            };
            if let Some(setback) = setback {
                self.on_setback(batch, op, setback, result.as_ref().err(), now);
            }
            self.review(op.ticket, now);
        }
    }

    /// Whether the driver should let other tasks run after this batch's reply, before it reads another.
    pub fn callers_go_first(&self, batch: &Batch, now: Time) -> bool {
        batcher::callers_go_first(batch, view!(self, now))
    }

    fn on_setback(&mut self, batch: &Batch, op: &Op, setback: Setback, failure: Option<&Failure>, now: Time) {
        let (ticket, copy) = (&mut self.tickets[op.ticket], self.witnesses.copy_on(batch.node));
        ticket.on_setback(copy, setback, op.verb, now);
        match (setback, failure) {
            (Setback::Refused { alone: true }, Some(Failure::Refused(error))) if ticket.is_seeking() => {
                ticket.fail(copy, error)
            }
            (Setback::Refused { alone: true }, Some(Failure::Refused(error))) => {
                ticket.on_refusal(error);
                self.effects.log.push(Event::Refused(Arc::clone(&op.claim), error.clone()));
            }
            _ if setback.needs_round() => self.want_round(),
            _ => {}
        }
        if let Verb::Release { .. } = op.verb {
            self.batcher.on_release_repeated(batch.node, self.links.last_request());
        }
    }

    pub fn on_call_reply(&mut self, sent: &SentCall, reply: Result<Value, Failure>, now: Time) {
        if !self.links.awaits(sent.link, sent.request) {
            return;
        } else if let Err(Failure::Node(None)) = reply {
            return self.on_link_down(sent.link, None, now);
        }
        let check = |value| if sent.command.must_be_repeated(&value) { Err(Failure::Misplaced) } else { Ok(value) };
        let reply = reply.and_then(check);
        let failure = reply.as_ref().err().cloned();
        self.calls.on_reply(sent, reply, &self.pace, now, &mut self.effects);
        if failure.as_ref().is_some_and(|failure| !matches!(failure, Failure::Refused(_))) {
            self.want_round();
        }
        match failure.filter(Failure::ends_link) {
            Some(failure) if sent.link.kind == LinkKind::Locks => {
                return self.on_link_failure(sent.link, &failure, now);
            }
            Some(_) => self.links.drain(sent.link),
            None => {}
        }
        self.links.on_reply(sent.link, sent.request, now);
    }

    pub fn on_push(&mut self, node: usize, push: &Push, now: Time) {
        if let Some(id) = self.tickets.addressee(push, &self.callers) {
            self.tickets[id].on_push(node, push.news, view!(self, now));
            self.review(id, now);
        }
    }

    pub fn on_link_up(&mut self, link: LinkId, now: Time) {
        if self.links.on_up(link, now) && link.kind == LinkKind::Locks {
            let view = view!(self, now);
            let due = self.tickets.update_all(|ticket| ticket.due_at(link.node, view).is_some());
            due.into_iter().for_each(|id| self.review(id, now));
            if let Some(slot) = self.witnesses.slot_on(link.node)
                && self.follows_changes
                && self.links.get(link).has_reconnected()
            {
                self.effects.wake.extend(self.changes.on_reconnected(self.witnesses.copy_on(link.node), slot, now));
            }
        }
    }

    fn on_link_failure(&mut self, link: LinkId, failure: &Failure, now: Time) {
        // Behind a plain address, this connection is the only way left to the old primary.
        if matches!(failure, Failure::Demoted) && self.follows_changes && self.topology == Topology::Single {
            self.on_link_down(LinkId::former(link.node), None, now);
            self.changes.on_stopped_serving(self.links.retire(link.node));
        }
        self.on_link_down(link, if let Failure::Node(error) = failure { error.clone() } else { None }, now);
    }

    /// `error` is what attempts on this node end with. Without one the link just broke, and they try a new one.
    pub fn on_link_down(&mut self, link: LinkId, error: Option<Error>, now: Time) {
        let mut outage = self.links.on_down(link, error, &self.pace, now);
        // The node may have been replaced while this client was idle, so a round comes before any attempt fails.
        if self.witnesses.may_be_outdated(now) && outage.error.take_if(|error| !error.is_lasting()).is_some() {
            self.want_round();
        }
        self.calls.on_link_down(link, &outage, &self.links, now, &mut self.effects);
        self.effects.poll = true;
        if outage.was_up || outage.error.is_some() {
            self.want_round();
        }
        if link.kind != LinkKind::Locks {
            return;
        }
        self.batcher.clear(link.node, self.witnesses.copy_on(link.node));
        let view = view!(self, now);
        let restarted = self.tickets.update_all(|ticket| ticket.on_link_down(link.node, &outage, view));
        let still_needed = self.tickets.iter().any(|(_, ticket)| ticket.due_at(link.node, view).is_some());
        let is_followed =
            self.follows_changes && self.closing_until.is_none() && self.witnesses.slot_on(link.node).is_some();
        if still_needed || (is_followed && self.links.get(link).is_missed()) {
            self.links.want(link);
        }
        restarted.into_iter().for_each(|id| self.review(id, now));
    }

    /// `ranges` are in slot order, and leave out the slots on which no majority agreed.
    pub fn on_round(&mut self, ranges: Result<Vec<SlotRange<usize>>, Error>, now: Time) {
        let Some(finding) = self.witnesses.end_round(ranges, &self.pace, now) else { return };
        let mut touched = self.tickets.take_awaiting_round();
        match finding {
            Finding::Same => {}
            Finding::Changed(old, seen) => {
                if self.follows_changes {
                    self.effects.wake.extend(self.changes.on_new_primaries(
                        &old,
                        seen,
                        self.witnesses.primaries(),
                        now,
                    ));
                }
                self.effects.log.push(Event::NewPrimaries(self.witnesses.describe()));
                self.calls.on_new_primaries(now, &mut self.effects);
                touched.extend(self.tickets.update_all(|ticket| {
                    let moved = old.primary(ticket.claim().slot) != self.witnesses.route(0, ticket.claim().slot);
                    if moved {
                        ticket.restart_leg(0);
                    }
                    moved
                }));
            }
            Finding::Failed { error, timed_out } => {
                touched.iter().for_each(|&id| self.tickets[id].on_failed_round(&error));
                if !self.witnesses.are_known(now) {
                    self.calls.on_failed_round(&error, timed_out, now, &mut self.effects);
                }
                self.effects.log.push(Event::RoundFailed(error));
            }
        }
        touched.into_iter().for_each(|id| self.review(id, now));
        let unrouted =
            self.tickets.awaiting_round().any(|ticket| self.witnesses.route(0, ticket.claim().slot).is_none());
        if unrouted || self.calls.lack_a_primary(&self.witnesses) {
            self.witnesses.slow_down(&self.pace, now);
        }
    }

    /// Starts over after a driver has ended, so that another can send the releases that are left.
    pub fn forget_links(&mut self, now: Time) {
        self.closing_until = Some(now + super::PATIENCE);
        self.on_round(Err(Error::Closed), now);
        self.links.ids().for_each(|link| self.on_link_down(link, None, now));
    }
}
