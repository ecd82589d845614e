//! Routes what Redis says to the legs that asked, and sends again what did not run. An answer to any but a leg's latest
//! request is ignored.

use std::time::Duration;

use slotmap::KeyData;

use super::answers::Asked;
use super::nodes::Flight;
use super::ticket::{Stage, Standing, TicketId, Tokens, renewal_time};
use super::{Engine, Rule};
use crate::Error;
use crate::store::{Batch, News, Outcome, Push, Reply, Verb};
use crate::telemetry::Event;
use crate::time::Time;

/// How often an operation is tried while its slot migrates, or the witnesses catch up.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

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
        node.note_reply(sent, now);
        let evicting = result.as_ref().is_ok_and(|reply| node.epochs.note(reply, self.grace, now, &mut self.events));
        let copy = self.copy_on(batch.node);
        for (index, op) in batch.ops.iter().enumerate() {
            let id = TicketId::from(KeyData::from_ffi(op.ticket));
            let Some(leg) = self.tickets.get_mut(id).map(|ticket| &mut ticket.legs[copy]) else { continue };
            if leg.in_flight.take_if(|request| *request == batch.request).is_none() {
                continue;
            }
            (leg.alone, leg.visit) = (false, None);
            let outdated = std::mem::take(&mut leg.outdated);
            let asked = Asked { id, copy, node: batch.node, op, stamp, evicting };
            match result.as_ref().map(|reply| &reply.answers[index]) {
                Ok(answer) => match answer.outcome {
                    Outcome::Misplaced => self.on_failure(asked, batch, &Failure::Misplaced, now),
                    Outcome::Stale => {
                        self.want_round();
                        self.resend(asked, now + RETRY_PAUSE / 4);
                    }
                    Outcome::Deferred => {
                        // A release may have run in part, and will then find its record gone.
                        leg.in_doubt |= matches!(op.verb, Verb::Release { .. });
                        leg.contended = true;
                        self.resend(asked, now);
                    }
                    _ => self.on_answer(asked, answer, now),
                },
                Err(failure) => self.on_failure(asked, batch, failure, now),
            }
            if outdated {
                self.nudge(id, copy);
            }
            self.review(id, now);
        }
    }

    fn on_failure(&mut self, asked: Asked<'_>, batch: &Batch, failure: &Failure, now: Time) {
        let Asked { id, copy, op, .. } = asked;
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
                    self.events.push(Event::Refused(op.claim.clone(), error.clone()));
                    op.claim.lease / 20
                }
            }
            _ => {
                self.want_round();
                if batch.alone { self.jitter(RETRY_PAUSE) } else { Duration::ZERO }
            }
        };
        self.tickets[id].legs[copy].alone = true;
        self.resend(asked, now + pause);
    }

    fn resend(&mut self, asked: Asked<'_>, at: Time) {
        let ticket = &mut self.tickets[asked.id];
        if !matches!(ticket.stage, Stage::Holding(holding) if holding.loss.is_some()) {
            ticket.legs[asked.copy].due = at;
        }
        if matches!(asked.op.verb, Verb::Release { .. }) {
            self.nodes[asked.node].overtaken_until = self.last_request;
        }
    }

    /// The ticket that a message is for.
    fn addressee(&self, push: &Push) -> Option<TicketId> {
        let (News::Granted { serial, .. } | News::Nudge { serial } | News::Revoked { serial }) = push.news else {
            return None;
        };
        let is_it = |id: &TicketId| {
            self.tickets.get(*id).is_some_and(|ticket| ticket.serial == serial && *ticket.claim.key == push.key)
        };
        let head = self.first_in_line(&push.key).and_then(|first| self.callers[first].ticket);
        let found = [Some(KeyData::from_ffi(serial).into()), head].into_iter().flatten().find(is_it);
        // Holders have no index by name, as only this rare message would use it.
        let revoked = matches!(push.news, News::Revoked { .. });
        found.or_else(|| self.tickets.keys().take_while(|_| revoked).find(is_it))
    }

    pub fn on_push(&mut self, node: usize, push: &Push, now: Time) {
        let Some(id) = self.addressee(push) else { return };
        let (copy, only_copy) = (self.copy_on(node), self.shape.copies() == 1);
        let ticket = &mut self.tickets[id];
        let (seeking, leg) = (matches!(ticket.stage, Stage::Seeking(_)), &mut ticket.legs[copy]);
        // Cluster delivers a message on every link.
        if leg.last_sent.is_none_or(|stamp| stamp.primary.node != node) {
            return;
        }
        match (push.news, &leg.standing) {
            (
                News::Granted { request, token, span, agreed, .. },
                &(Standing::Busy(stamp) | Standing::Closed { stamp, .. }),
            ) if seeking && leg.in_flight.is_none() && (stamp.request == request || !Rule::NamedRequest.applies()) => {
                let (tokens, committed) = (Tokens { first: token, span }, only_copy || agreed);
                leg.standing = Standing::Granted { stamp, arrived: now, tokens, committed };
                leg.due = renewal_time(stamp.sent, ticket.claim.lease);
            }
            _ => self.nudge(id, copy),
        }
        self.review(id, now);
    }

    /// Makes a leg ask again, unless it already has a grant that no caller has seen, or is done.
    pub(super) fn nudge(&mut self, id: TicketId, copy: usize) {
        let Some(ticket) = self.tickets.get_mut(id) else { return };
        let leg = &mut ticket.legs[copy];
        match (&ticket.stage, &leg.standing) {
            (Stage::Leaving(_), _) | (_, Standing::Granted { .. }) => {}
            (Stage::Holding(holding), _) if holding.loss.is_some() => {}
            _ if leg.in_flight.is_some() => leg.outdated = true,
            _ => leg.due = Time::ZERO,
        }
    }
}
