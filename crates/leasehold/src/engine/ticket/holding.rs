//! From the grant to the release. Trust only grows, and only while it has not run out: loss is final.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::leg::Leg;
use super::{Answered, PerCopy, Review};
use crate::Loss;
use crate::engine::quorum::{self, Grant, Tokens};
use crate::engine::trust::{self, Confirmation, SentRequest};
use crate::engine::view::View;
use crate::engine::witnesses::Primary;
use crate::store::{Claim, Outcome, Verb};
use crate::telemetry::Event;
use crate::time::Time;

const LONGEST_TURN: Duration = Duration::from_millis(10);

/// What is known of the holder's record on one server.
pub(super) enum Hold {
    Confirmed(Confirmation),
    /// This request did not find it.
    Missing(SentRequest),
    Unconfirmed,
    /// A quorum's server that still said "busy" when the others had granted.
    Awaited {
        since: Time,
    },
}

pub(super) struct Holding {
    tokens: Tokens,
    /// How often it has been passed on within this process.
    passes: u32,
    turn_ends: Time,
    trust: Time,
    /// When its caller's longest hold ends.
    limit: Time,
    /// Its guard has ended, and a call is about to take the place of its record.
    parting: bool,
    /// The node whose word the trust last rested on.
    primary: Primary,
    holds: PerCopy<Hold>,
    revoked: bool,
    loss: Option<Loss>,
}

fn limit_of(claim: &Claim, granted: Time) -> Time {
    claim.longest_hold.map_or(Time::NEVER, |longest| granted + longest)
}

impl Holding {
    pub fn new(claim: &Claim, grant: Grant, trust: Time, holds: PerCopy<Hold>, now: Time) -> Self {
        let (tokens, primary) = (grant.tokens, grant.confirmation.request.primary);
        let (turn_ends, limit) = (now + LONGEST_TURN, limit_of(claim, now));
        Self { tokens, passes: 0, turn_ends, trust, limit, parting: false, primary, holds, revoked: false, loss: None }
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }

    /// That of the caller that holds now.
    pub fn token(&self) -> u64 {
        self.tokens.first + u64::from(self.passes)
    }

    pub fn hold(&self, copy: usize) -> &Hold {
        &self.holds[copy]
    }

    pub fn is_lost(&self) -> bool {
        self.loss.is_some()
    }

    /// Why the guard is not valid at `now`, if it is not.
    pub fn loss(&self, now: Time) -> Option<Loss> {
        let overtime = self.is_overtime(now).then_some(Loss::Overtime);
        self.loss.or(overtime).or(self.has_run_out(now).then_some(Loss::Expired))
    }

    /// Whether its longest hold has ended, and did so before its trust.
    fn is_overtime(&self, now: Time) -> bool {
        self.limit <= now.min(self.trust)
    }

    /// When the guard turns invalid, unless a renewal is confirmed first.
    pub fn valid_until(&self) -> Time {
        self.trust.min(self.limit)
    }

    /// Trust is extended only while this is false, so once it is true it stays so.
    fn has_run_out(&self, now: Time) -> bool {
        now >= self.trust
    }

    /// Until when nobody else can be granted. A holder that is only told to stop keeps its record, and so its trust.
    pub fn trust(&self) -> Time {
        if matches!(self.loss, None | Some(Loss::Revoked | Loss::Overtime)) { self.trust } else { Time::ZERO }
    }

    /// Keeps the first reason.
    pub fn lose(&mut self, loss: Loss) {
        self.loss.get_or_insert(loss);
    }

    pub fn limit(&self) -> Time {
        self.limit
    }

    pub fn set_limit(&mut self, limit: Time) {
        self.limit = limit;
    }

    pub fn part(&mut self) {
        self.parting = true;
    }

    /// Whether the next caller of this process can have it with no round trip.
    pub fn may_pass(&self, lease: Duration, now: Time) -> bool {
        let turn_lasts = self.passes + 1 < self.tokens.span && now < self.turn_ends && !self.parting;
        turn_lasts && self.loss.is_none() && trust::is_enough(self.trust, lease, now)
    }

    /// Returns the next caller's token.
    pub fn pass(&mut self, claim: &Claim, now: Time) -> u64 {
        (self.passes, self.limit) = (self.passes + 1, limit_of(claim, now));
        self.token()
    }

    pub fn on_answer(&mut self, leg: &mut Leg, answered: &Answered<'_>, now: Time) -> Option<Event> {
        let &Answered { copy, op, answer, .. } = answered;
        let request = leg.last_write().filter(|_| self.loss.is_none())?;
        let renewed_in = match op.verb {
            Verb::Renew { epoch, .. } => epoch,
            Verb::Commit { token, span }
                if answer.outcome == Outcome::Done && self.tokens == (Tokens { first: token, span }) =>
            {
                0
            }
            // It was sent before the grant, or came too early. It confirms nothing, so a renewal follows.
            _ => {
                if let Hold::Awaited { .. } = self.holds[copy] {
                    self.holds[copy] = Hold::Unconfirmed;
                }
                leg.mark_outdated();
                return None;
            }
        };
        if answer.outcome != Outcome::Done {
            self.revoked |= answer.outcome == Outcome::Revoked;
            self.holds[copy] = Hold::Missing(request);
            return None;
        }
        self.holds[copy] = Hold::Confirmed(Confirmation { request, arrived: now });
        leg.end_doubt();
        // A migrating slot shows no epoch.
        let new_epoch = answer.epoch != 0 && answer.epoch != leg.epoch();
        if new_epoch {
            leg.saw_epoch(answer.epoch);
        }
        (new_epoch && renewed_in != 0).then(|| Event::Reclaimed(Arc::clone(&op.claim)))
    }

    pub fn review(&mut self, claim: &Claim, view: &View<'_>) -> Review {
        if self.loss.is_some() {
            return Review::Pending { until: Time::NEVER, needs_round: false };
        }
        let missing = self.holds.iter().filter(|hold| matches!(hold, Hold::Missing(_))).count();
        let ran_out = self.has_run_out(view.now);
        self.loss = match (ran_out, self.revoked, missing > view.topology.spare()) {
            _ if self.is_overtime(view.now) => Some(Loss::Overtime),
            (true, ..) => Some(Loss::Expired),
            (_, true, _) => Some(Loss::Revoked),
            (.., true) => Some(Loss::Taken),
            _ => None,
        };
        if let Some(loss) = self.loss {
            // A renewal that crosses the call of a parting holder finds no record, which is no news.
            return if self.parting { self.review(claim, view) } else { Review::Lost(loss) };
        }
        let latest = self.extend_trust(claim, view);
        let needs_round = latest.is_some_and(|latest| !latest.has_fresh_round(claim.lease, view.witnesses));
        let until = self.valid_until();
        Review::Pending { until: if until > view.now { until } else { Time::NEVER }, needs_round }
    }

    /// Returns a confirmation that counts, if any does.
    fn extend_trust(&mut self, claim: &Claim, view: &View<'_>) -> Option<Confirmation> {
        let (mut trusts, mut counted) = (SmallVec::<[Time; 7]>::new(), None);
        for hold in &self.holds {
            if let Hold::Confirmed(confirmation) = hold
                && (confirmation.request.primary == self.primary || view.witnesses.may_move(self.trust))
            {
                trusts.push(confirmation.trust(claim, view.witnesses));
                counted = Some(*confirmation);
            }
        }
        let trust = quorum::reached_by_majority(view.topology, &trusts);
        if trust > self.trust {
            (self.trust, self.primary) = (trust, counted?.request.primary);
        }
        counted
    }
}
