//! From the first acquire to the grant. A caller sees a grant only with half its lease left, from a primary that a
//! fresh round names, or from a majority that has its token.

use std::sync::Arc;
use std::time::Duration;

use super::callers::State;
use super::line::LONGEST_TURN;
use super::serials::Serials;
use super::ticket::{Holding, Leg, Seeking, Stage, Standing, Ticket, TicketId, Tokens, reached_by, renewal_time};
use super::{CallerId, Engine, Rule};
use crate::Error;
use crate::time::Time;

impl Engine {
    pub(super) fn issue_ticket(&mut self, id: CallerId, yields: u32, now: Time) {
        let caller = &mut self.callers[id];
        let wait = matches!(caller.state, State::Waiting { .. });
        let ticket = self.tickets.insert_with_key(|ticket| Ticket {
            claim: Arc::clone(&caller.claim),
            serial: match caller.state {
                State::Waiting { ahead: None, .. } => self.serials.of_head(),
                State::Waiting { .. } => Serials::of_other(ticket),
                _ => self.serials.of_attempt(ticket, &caller.claim.key),
            },
            caller: Some(id),
            stage: Stage::Seeking(Seeking { wait, agreed: None, yield_at: Time::NEVER, yields, follows_holder: false }),
            legs: std::iter::repeat_with(Leg::default).take(self.shape.copies()).collect(),
            timer: Time::NEVER,
            awaits_round: false,
        });
        caller.ticket = Some(ticket);
        self.schedule_legs(ticket, now);
    }

    pub(super) fn review_seeking(&mut self, id: TicketId, now: Time) -> Option<Time> {
        let caller = self.tickets[id].caller?;
        if self.shape.copies() > 1 {
            self.agree_on_token(id);
        }
        if let Some(holding) = self.usable_grant(id, now) {
            self.deliver(id, caller, holding, now);
        } else if let Some(verdict) = self.verdict(id, now) {
            self.refuse(caller, verdict, now);
        } else {
            return self.yield_minority(id, caller, now);
        }
        None
    }

    /// Picks the highest token that a majority offered, and has it written back.
    fn agree_on_token(&mut self, id: TicketId) {
        let ticket = &mut self.tickets[id];
        let Stage::Seeking(seeking) = &mut ticket.stage else { return };
        let offers = ticket.legs.iter().filter_map(|leg| match leg.standing {
            Standing::Granted { tokens, .. } => Some(tokens),
            _ => None,
        });
        if offers.clone().filter(|&offer| seeking.would_commit(offer)).count() < self.shape.majority() {
            let highest = |a: Tokens, b: Tokens| Tokens { first: a.first.max(b.first), span: a.span.max(b.span) };
            seeking.agreed = offers.clone().reduce(highest).filter(|_| offers.count() >= self.shape.majority());
        }
        for leg in &mut ticket.legs {
            if let (Standing::Granted { tokens, committed, .. }, Some(agreed)) = (&mut leg.standing, seeking.agreed) {
                *committed &= agreed == *tokens;
                if seeking.would_commit(*tokens) && !Rule::WriteBack.applies() {
                    (*tokens, *committed) = (agreed, true);
                } else if seeking.would_commit(*tokens) && !*committed {
                    leg.due = Time::ZERO;
                }
            }
        }
    }

    fn usable_grant(&mut self, id: TicketId, now: Time) -> Option<Holding> {
        let mut trusts = smallvec::SmallVec::<[Time; 7]>::new();
        let mut grant = None;
        for index in 0..self.shape.copies() {
            let ticket = &self.tickets[id];
            let Standing::Granted { stamp, arrived, tokens, committed: true } = ticket.legs[index].standing else {
                continue;
            };
            if Rule::FreshRound.applies() && !self.round_is_fresh(arrived) {
                // Not renewed meanwhile, or a client that is cut off from the witnesses would block all others.
                self.tickets[id].legs[index].due = Time::NEVER;
                self.await_round(id);
                continue;
            }
            let trust = self.trust_from(&ticket.claim, stamp, arrived);
            if trust.since(now) < ticket.claim.lease / 2 {
                self.tickets[id].legs[index].due = Time::ZERO;
                continue;
            }
            trusts.push(trust);
            grant = Some((tokens, stamp.primary));
        }
        let (tokens, primary) = grant?;
        let trust = reached_by(self.shape.majority(), &trusts);
        (trust > now).then(|| Holding { tokens, passes: 0, turn_ends: now + LONGEST_TURN, trust, primary, loss: None })
    }

    fn deliver(&mut self, id: TicketId, caller: CallerId, holding: Holding, now: Time) {
        let round_trip = self.longest_round_trip();
        let ticket = &mut self.tickets[id];
        ticket.stage = Stage::Holding(holding);
        for leg in &mut ticket.legs {
            if let Standing::Granted { stamp, arrived, committed: true, .. } = leg.standing {
                (leg.standing, leg.due) =
                    (Standing::Held { stamp, arrived }, renewal_time(stamp.sent, ticket.claim.lease));
            } else if let Standing::Busy(_) = leg.standing {
                leg.due = now + round_trip; // it is probably handing over too, and a brief hold is spared the request
            } else {
                // The quorum's other nodes are taken too, so that losing a minority costs nothing.
                (leg.standing, leg.due) = (Standing::Unknown, Time::ZERO);
            }
        }
        let follower = self.follower(caller);
        self.leave_line(caller);
        self.begin_hold(caller, id, holding.tokens.first);
        if let Some(follower) = follower {
            self.issue_ticket(follower, 0, now);
            if let Some(Stage::Seeking(seeking)) = self.callers[follower].ticket.map(|id| &mut self.tickets[id].stage) {
                seeking.follows_holder = true;
            }
        }
        self.review(id, now);
    }

    /// Whether it is over without a grant: `Ok` is busy.
    fn verdict(&self, id: TicketId, now: Time) -> Option<Result<(), Error>> {
        let ticket = &self.tickets[id];
        let Stage::Seeking(seeking) = &ticket.stage else { return None };
        let spare = self.shape.spare();
        let mut lasting = ticket.legs.iter().filter_map(|leg| match &leg.standing {
            Standing::Failed(error) if error.is_lasting() => Some(error),
            _ => None,
        });
        if let Some(error) = lasting.nth(spare) {
            return Some(Err(Error::clone(error)));
        } else if seeking.wait {
            return None;
        }
        let busy = ticket.count(|standing| matches!(standing, Standing::Busy(_)));
        let granted = ticket.count(|standing| matches!(standing, Standing::Granted { .. }));
        let out = ticket.count(|standing| matches!(standing, Standing::Closed { .. } | Standing::Failed(_)));
        let hopeful = |(index, leg): &(usize, &Leg)| {
            matches!(leg.standing, Standing::Unknown) && self.trouble(*index, ticket.claim.slot).is_none()
        };
        let can_win = granted + ticket.legs.iter().enumerate().filter(hopeful).count();
        let offers =
            ticket.legs.iter().filter(|leg| leg.met_offer && matches!(leg.standing, Standing::Busy(_))).count();
        let can_win = can_win + offers >= self.shape.majority();
        if !can_win && busy > 0 && busy + granted >= self.shape.majority() {
            Some(Ok(()))
        } else {
            (out > spare).then(|| Err(self.obstacle(id, now)))
        }
    }

    /// Whether a majority that still answers last said that others hold the name or are ahead.
    pub(super) fn is_busy(&self, id: TicketId, now: Time) -> bool {
        let ticket = &self.tickets[id];
        let Stage::Seeking(seeking) = ticket.stage else { return false };
        let answers = |(copy, leg): &(usize, &Leg)| {
            let known = match leg.standing {
                Standing::Busy(_) | Standing::Granted { .. } => true,
                Standing::Unknown => seeking.follows_holder,
                _ => false,
            };
            known && self.is_responsive(*copy, ticket.claim.slot, now)
        };
        (seeking.follows_holder || ticket.count(|standing| matches!(standing, Standing::Busy(_))) > 0)
            && ticket.legs.iter().enumerate().filter(answers).count() >= self.shape.majority()
    }

    /// Ends a caller's wait, and that of all who follow its ticket.
    fn refuse(&mut self, caller: CallerId, verdict: Result<(), Error>, now: Time) {
        let state = || verdict.clone().map_or_else(|error| State::Failed(error.into()), |()| State::Done);
        while let Some(follower) = self.follower(caller) {
            self.give_up(follower, state(), now);
        }
        self.give_up(caller, state(), now);
    }

    /// What keeps a ticket from getting its answer.
    pub(super) fn obstacle(&self, id: TicketId, now: Time) -> Error {
        let ticket = &self.tickets[id];
        let mut troubles = Vec::new();
        let mut openings = Vec::new();
        for (index, leg) in ticket.legs.iter().enumerate() {
            match &leg.standing {
                Standing::Failed(error) => troubles.push(&**error),
                Standing::Closed { opens, .. } => openings.push(opens.since(now)),
                _ => troubles.extend(self.trouble(index, ticket.claim.slot)),
            }
        }
        openings.sort_unstable_by(|a, b| b.cmp(a));
        match self.shape.spare().checked_sub(troubles.len()).and_then(|spare| openings.get(spare)) {
            Some(&opens_in) => Error::Recovering { opens_in },
            None => Error::of_nodes(&troubles),
        }
    }

    /// Gives a minority back after a while, because rivals that each keep one would wait for ever.
    fn yield_minority(&mut self, id: TicketId, caller: CallerId, now: Time) -> Option<Time> {
        let ticket = &self.tickets[id];
        let Stage::Seeking(mut seeking) = ticket.stage else { return None };
        let split = ticket.count(|standing| matches!(standing, Standing::Granted { .. })) > 0
            && ticket.count(|standing| matches!(standing, Standing::Busy(_) | Standing::Failed(_))) > 0;
        if !split || seeking.agreed.is_some() {
            seeking.yield_at = Time::NEVER;
        } else if seeking.yield_at == Time::NEVER {
            let longest = ticket.claim.lease / 5;
            let wait = (self.longest_round_trip() * 8).max(Duration::from_millis(4)) * (1 << seeking.yields.min(16));
            seeking.yield_at = now + self.jitter(wait.min(longest));
        } else if seeking.yield_at <= now {
            self.release(id, None, Duration::ZERO, now);
            self.issue_ticket(caller, seeking.yields + 1, now);
            // An attempt is in no queue, and would take the same servers again before its rivals have looked.
            if let Some(next) = self.callers[caller].ticket.filter(|_| !seeking.wait) {
                let age = now.since(self.callers[caller].since);
                let due = now + self.longest_round_trip() * 2 + age / 4 + Duration::from_millis(2);
                self.tickets[next].legs.iter_mut().for_each(|leg| leg.due = due);
                self.review(next, now);
            }
            return None;
        }
        self.tickets[id].stage = Stage::Seeking(seeking);
        Some(seeking.yield_at)
    }
}
