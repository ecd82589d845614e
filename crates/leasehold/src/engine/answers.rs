//! What an operation's outcome means for its leg, at each stage of the ticket.

use std::time::Duration;

use super::ticket::{Holding, Stage, Stamp, Standing, TicketId, Tokens, renewal_time};
use super::{Engine, less_drift};
use crate::store::{Answer, Op, Outcome, Record, Verb};
use crate::telemetry::Event;
use crate::time::Time;
use crate::{Error, Loss, Mode};

/// How often a name is asked for while a foreign client, which sends no wake-up, holds it.
const FOREIGN_POLL: Duration = Duration::from_millis(100);
/// A grant that is too slow to use is asked for again, which would otherwise block the name for good.
const MOST_SLOW_GRANTS: u8 = 5;

/// An operation that has been answered, and its circumstances.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub id: TicketId,
    pub copy: usize,
    pub node: usize,
    pub op: &'a Op,
    pub stamp: Stamp,
    /// The node keeps evicting.
    pub evicting: bool,
}

impl Engine {
    pub(super) fn on_answer(&mut self, asked: Asked<'_>, answer: &Answer, now: Time) {
        let ticket = &mut self.tickets[asked.id];
        match (&ticket.stage, ticket.caller) {
            // A revoked offer can never be committed, so its caller starts over with a new id.
            (&Stage::Seeking(seeking), Some(caller)) if answer.outcome == Outcome::Revoked => {
                self.release(asked.id, None, Duration::ZERO, now);
                self.issue_ticket(caller, seeking.yields, now);
            }
            (Stage::Seeking(_), _) => self.on_seeking_answer(asked, answer, now),
            (&Stage::Holding(Holding { loss: None, tokens, .. }), _) => {
                self.on_holding_answer(asked, answer, tokens, now)
            }
            (Stage::Holding(_), _) => {}
            (Stage::Leaving(_), _) => {
                let leg = &mut ticket.legs[asked.copy];
                let expected = matches!(leg.standing, Standing::Held { .. }) && answer.epoch == leg.epoch;
                let missing = answer.outcome == Outcome::Lost && expected && !leg.in_doubt;
                (leg.standing, leg.due) = (if missing { Standing::Missing } else { Standing::Released }, Time::NEVER);
            }
        }
    }

    fn on_seeking_answer(&mut self, asked: Asked<'_>, answer: &Answer, now: Time) {
        let Asked { id, copy, node, op: Op { claim, verb, .. }, stamp, evicting } = asked;
        let (renewal, round_trip) = (renewal_time(stamp.sent, claim.lease), now.since(stamp.sent));
        let granted = |first, span, committed| Standing::Granted {
            stamp,
            arrived: now,
            tokens: Tokens { first, span },
            committed,
        };
        let failed = |error: Error| (Standing::Failed(error.into()), renewal);
        let once = matches!(verb, Verb::Acquire { wait: false, .. });
        let leg = &mut self.tickets[id].legs[copy];
        let slow = round_trip + claim.lease / 2 > less_drift(claim.lease);
        leg.slow_grants = if slow { leg.slow_grants.saturating_add(1) } else { 0 };
        let (standing, due) = match (&answer.outcome, *verb) {
            (Outcome::Granted { .. } | Outcome::Done, _) if leg.slow_grants >= MOST_SLOW_GRANTS => {
                failed(Error::invalid(format!(
                    "a round trip to Redis takes {round_trip:.0?}, too long to keep a lease of {:?}; raise `lease`",
                    claim.lease
                )))
            }
            (&Outcome::Granted { token, span }, _) => (granted(token, span, self.shape.copies() == 1), renewal),
            (Outcome::Done, Verb::Commit { token, span }) => (granted(token, span, true), renewal),
            (Outcome::Closed { .. }, _) if evicting => failed(Error::Evicting),
            (&Outcome::Closed { opens_in }, _) => {
                leg.contended = true;
                (Standing::Closed { stamp, opens: now + opens_in }, renewal.min(now + opens_in))
            }
            // It may have met this client's own lock, whose release is being sent again.
            (Outcome::Busy { .. }, _) if once && stamp.request <= self.nodes[node].overtaken_until => {
                (Standing::Unknown, now)
            }
            (Outcome::Busy { look_again, foreign, holder }, _) => {
                if !once && !matches!(leg.standing, Standing::Busy(_)) {
                    self.events.push(Event::Waiting {
                        claim: claim.clone(),
                        foreign: *foreign,
                        holder: holder.clone(),
                    });
                }
                // Long waits are most of what a crowd costs Redis. A hand-off still leaves over half a lease of trust.
                let waits_long = matches!(leg.standing, Standing::Busy(_));
                let renewal = if waits_long { renewal + claim.lease / 5 } else { renewal };
                leg.contended = true;
                leg.met_offer = once && self.shape.copies() > 1 && Record::decode(holder).is_some_and(|it| it.offered);
                let poll = match (*foreign, leg.met_offer, self.tickets[id].caller) {
                    (true, ..) => self.jitter(FOREIGN_POLL),
                    (_, true, Some(caller)) => {
                        (now.since(self.callers[caller].since) / 8).max(Duration::from_millis(1))
                    }
                    _ => Duration::MAX,
                };
                (Standing::Busy(stamp), renewal.min(now + poll.min(*look_again)))
            }
            (&Outcome::Mismatch { permits }, _) => {
                let asked = if let Mode::Permits { of, .. } = claim.mode { of } else { 0 };
                failed(Error::PermitMismatch { name: claim.name().to_owned(), asked, in_use: permits })
            }
            // An offer was displaced before it could be committed.
            _ => (Standing::Unknown, now + Duration::from_millis(1)),
        };
        let leg = &mut self.tickets[id].legs[copy];
        if once && !leg.in_doubt && matches!(standing, Standing::Busy(_) | Standing::Closed { .. }) {
            leg.last_sent = None; // nothing was written, so there is nothing to release
        }
        (leg.standing, leg.due, leg.epoch) = (standing, due, answer.epoch);
    }

    fn on_holding_answer(&mut self, asked: Asked<'_>, answer: &Answer, tokens: Tokens, now: Time) {
        let Asked { id, copy, op, stamp, .. } = asked;
        let leg = &mut self.tickets[id].legs[copy];
        let epoch = match op.verb {
            Verb::Renew { epoch, .. } => epoch,
            // A majority of the quorum was quicker.
            Verb::Commit { token, span }
                if answer.outcome == Outcome::Done && tokens == Tokens { first: token, span } =>
            {
                0
            }
            _ => {
                // It confirms nothing, so a renewal follows.
                if let Standing::Busy(_) = leg.standing {
                    leg.standing = Standing::Unknown;
                }
                leg.due = leg.due.min(now);
                return;
            }
        };
        leg.due = renewal_time(stamp.sent, op.claim.lease);
        match answer.outcome {
            Outcome::Done => {
                if answer.epoch != 0 && std::mem::replace(&mut leg.epoch, answer.epoch) != answer.epoch && epoch != 0 {
                    self.events.push(Event::Reclaimed(op.claim.clone()));
                }
                (leg.standing, leg.in_doubt) = (Standing::Held { stamp, arrived: now }, false);
            }
            Outcome::Revoked => self.lose(id, Loss::Revoked),
            _ => leg.standing = Standing::Missing,
        }
    }
}
