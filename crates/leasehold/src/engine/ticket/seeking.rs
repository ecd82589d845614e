//! From the first acquire to the grant. No caller has seen one yet, so in any doubt the ticket just asks again.
//!
//! A caller sees a grant only with half its lease left, from a primary that a fresh round names, or from a majority
//! that has the agreed token.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::holding::{Hold, Holding};
use super::leg::Leg;
use super::{Answered, PerCopy, Review};
use crate::engine::callers::End;
use crate::engine::quorum::{self, Agreement, Grant, SplitVote, Tokens};
use crate::engine::trust::{self, Confirmation, SentRequest};
use crate::engine::view::View;
use crate::store::{Claim, Outcome, Privilege, Verb};
use crate::telemetry::Event;
use crate::time::Time;
use crate::{Error, GraceCause, Mode};

/// A grant that is too slow to use is asked for again, which would otherwise block the name for good.
const MOST_SLOW_GRANTS: u8 = 5;

/// What a server last said to an acquire.
#[derive(Clone)]
pub(super) enum AcquireState {
    Unknown,
    /// Its offer was displaced then, before the token was written back.
    Displaced(Time),
    /// Others hold the name or are ahead. That may end with no message, `ends_in` after this `arrived`.
    Busy {
        request: SentRequest,
        arrived: Time,
        ends_in: Duration,
        rival: Rival,
    },
    /// Only the grace period is in the way.
    Closed {
        request: SentRequest,
        opens: Time,
        cause: GraceCause,
    },
    Granted(Grant),
    /// With the request that it answers, if any.
    Failed {
        request: Option<SentRequest>,
        error: Box<Error>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rival {
    /// Or an earlier waiter.
    Holder,
    Foreign,
    /// A rival of an attempt on a quorum has only an offer, which may come to nothing.
    Offer,
}

/// What a caller's new ticket knows from before.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Start {
    /// When it gave back a minority of a quorum.
    gave_back: Option<Time>,
    split_vote: SplitVote,
    /// A rival has the name, or part of it: the caller that was ahead in its line, or the other side of a split vote.
    met_rival: bool,
}

impl Start {
    pub const FRESH: Self = Self { gave_back: None, split_vote: SplitVote::NONE, met_rival: false };
    pub const MET_RIVAL: Self = Self { met_rival: true, ..Self::FRESH };
}

pub(super) struct Seeking {
    /// It joins the queue. Otherwise this is one attempt.
    waits: bool,
    start: Start,
    states: PerCopy<AcquireState>,
    agreement: Agreement,
    /// For each copy, grants in a row that took half their lease to arrive.
    slow_grants: SmallVec<[u8; 8]>,
    /// An operator revoked one of its offers, which can then never be agreed on.
    revoked: bool,
}

impl Seeking {
    pub fn new(copies: usize, waits: bool, start: Start) -> Self {
        let (states, slow_grants) =
            (SmallVec::from_elem(AcquireState::Unknown, copies), SmallVec::from_elem(0, copies));
        Self { waits, start, states, agreement: Agreement::default(), slow_grants, revoked: false }
    }

    pub fn waits(&self) -> bool {
        self.waits
    }

    pub fn gave_back(&self) -> Option<Time> {
        self.start.gave_back
    }

    pub fn state(&self, copy: usize) -> &AcquireState {
        &self.states[copy]
    }

    pub fn write_back(&self, grant: &Grant) -> Option<Tokens> {
        self.agreement.write_back(grant)
    }

    pub fn forget(&mut self, copy: usize) {
        self.states[copy] = AcquireState::Unknown;
    }

    pub fn fail(&mut self, copy: usize, error: &Error) {
        self.states[copy] = AcquireState::Failed { request: None, error: error.clone().into() };
    }

    pub fn on_answer(&mut self, leg: &mut Leg, answered: &Answered<'_>, view: &View<'_>) -> Option<Event> {
        let (&Answered { copy, op, answer, .. }, now) = (answered, view.now);
        let (request, claim) = (leg.last_write()?, &op.claim);
        let round_trip = now.since(request.sent);
        let slow = round_trip + claim.lease / 2 > trust::less_drift(claim.lease);
        self.slow_grants[copy] = if slow { self.slow_grants[copy].saturating_add(1) } else { 0 };
        let confirmation = Confirmation { request, arrived: now };
        let granted =
            |first, span, agreed| AcquireState::Granted(Grant { confirmation, tokens: Tokens { first, span }, agreed });
        let failed = |error: Error| AcquireState::Failed { request: Some(request), error: error.into() };
        let mut event = None;
        let state = match (&answer.outcome, op.verb) {
            (Outcome::Granted { .. } | Outcome::Done, _) if self.slow_grants[copy] >= MOST_SLOW_GRANTS => {
                failed(too_slow(round_trip, claim.lease))
            }
            (&Outcome::Granted { token, span }, _) => granted(token, span, !quorum::makes_offers(view.topology)),
            (Outcome::Done, Verb::Commit { token, span }) => granted(token, span, true),
            (&Outcome::Unsafe { lease, grace }, _) => failed(Error::UnsafeMix { lease, grace }),
            (&Outcome::Closed(pause), _) => {
                AcquireState::Closed { request, opens: now + pause.left, cause: pause.cause }
            }
            // It may have met this client's own lock, whose release is being sent again.
            (Outcome::Busy { .. }, _) if !self.waits && answered.overtook_release => AcquireState::Unknown,
            (&Outcome::Busy { look_again, foreign, ref holder }, _) => {
                if self.waits && !matches!(self.states[copy], AcquireState::Busy { .. }) {
                    event = Some(Event::Waiting { claim: Arc::clone(claim), foreign, holder: holder.clone() });
                }
                let rival = match foreign {
                    true => Rival::Foreign,
                    false if !self.waits && quorum::is_offer(view.topology, holder) => Rival::Offer,
                    false => Rival::Holder,
                };
                AcquireState::Busy { request, arrived: now, ends_in: look_again, rival }
            }
            (&Outcome::Mismatch { permits }, _) => {
                let asked = if let Mode::Permits { of, .. } = claim.mode { of } else { 0 };
                failed(Error::PermitMismatch { name: claim.name().to_owned(), asked, in_use: permits })
            }
            (Outcome::Lost, Verb::Acquire { .. }) => failed(match claim.privilege {
                Some(Privilege::Resume { token }) => claim.not_reserved(token),
                _ => Error::odd_reply(),
            }),
            // An offer was revoked, or displaced before its token was written back.
            (outcome, _) => {
                self.revoked |= *outcome == Outcome::Revoked;
                AcquireState::Displaced(now)
            }
        };
        leg.saw_epoch(answer.epoch);
        match state {
            AcquireState::Busy { .. } | AcquireState::Closed { .. } => {
                leg.met_others();
                if !self.waits {
                    leg.wrote_nothing();
                }
            }
            AcquireState::Granted(_) => leg.mark_current(),
            _ => {}
        }
        self.states[copy] = state;
        event
    }

    /// Takes a hand-off, if it names the request that last found the ticket queued. Its record lasts as long as that
    /// wait would have; an older one's may have run out.
    pub fn on_hand_off(&mut self, copy: usize, named: u64, tokens: Tokens, agreed: bool, now: Time) -> bool {
        let (AcquireState::Busy { request, .. } | AcquireState::Closed { request, .. }) = self.states[copy] else {
            return false;
        };
        let is_current = request.number == named;
        if is_current {
            self.states[copy] =
                AcquireState::Granted(Grant { confirmation: Confirmation { request, arrived: now }, tokens, agreed });
        }
        is_current
    }

    fn grants(&self) -> impl Iterator<Item = Grant> + Clone {
        grants_of(&self.states)
    }

    fn count(&self, test: impl Fn(&AcquireState) -> bool) -> usize {
        self.states.iter().filter(|state| test(state)).count()
    }

    /// The hold that begins now, if the caller may be granted.
    pub fn usable_grant(&mut self, claim: &Claim, view: &View<'_>) -> Option<Holding> {
        self.agreement.update(grants_of(&self.states), view.topology);
        let (mut trusts, mut usable) = (SmallVec::<[Time; 7]>::new(), None);
        for state in &mut self.states {
            let AcquireState::Granted(grant) = state else { continue };
            self.agreement.apply(grant);
            let trust = grant.confirmation.trust(claim, view.witnesses);
            let backed = grant.confirmation.has_fresh_round(claim.lease, view.witnesses);
            if grant.agreed && backed && trust::is_enough(trust, claim.lease, view.now) {
                trusts.push(trust);
                usable = Some(*grant);
            }
        }
        let (grant, trust) = (usable?, quorum::reached_by_majority(view.topology, &trusts));
        let hold = |state: &AcquireState| match state {
            AcquireState::Granted(Grant { confirmation, agreed: true, .. }) => Hold::Confirmed(*confirmation),
            AcquireState::Busy { .. } => Hold::Awaited { since: view.now },
            _ => Hold::Unconfirmed,
        };
        (trust > view.now).then(|| Holding::new(claim, grant, trust, self.states.iter().map(hold).collect(), view.now))
    }

    /// What follows while there is no usable grant.
    pub fn review(&mut self, claim: &Claim, view: &View<'_>) -> Review {
        if self.revoked {
            return Review::StartOver(self.start);
        } else if let Some(end) = self.end(claim.slot, view) {
            return Review::GaveUp(end);
        }
        let is_split = !self.agreement.is_reached()
            && self.grants().next().is_some()
            && self.count(|state| matches!(state, AcquireState::Busy { .. } | AcquireState::Failed { .. })) > 0;
        let give_back_at = self.start.split_vote.update(is_split, claim.lease, view);
        if give_back_at <= view.now {
            let met_rival = self.count(|state| matches!(state, AcquireState::Busy { .. })) > 0;
            let split_vote = self.start.split_vote.next();
            return Review::StartOver(Start { gave_back: Some(view.now), split_vote, met_rival });
        }
        let needs_round = self.grants().any(|grant| !grant.confirmation.has_fresh_round(claim.lease, view.witnesses));
        Review::Pending { until: give_back_at, needs_round }
    }

    /// Whether it is over without a grant.
    fn end(&self, slot: u16, view: &View<'_>) -> Option<End> {
        let (spare, majority) = (view.topology.spare(), view.topology.majority());
        let mut lasting = self.states.iter().filter_map(|state| match state {
            AcquireState::Failed { error, .. } if error.is_lasting() => Some(error),
            _ => None,
        });
        if let Some(error) = lasting.nth(spare) {
            return Some(End::Failed(Error::clone(error)));
        } else if self.waits {
            return None;
        }
        let may_grant = |(copy, state): &(usize, &AcquireState)| match state {
            AcquireState::Unknown | AcquireState::Displaced(_) => view.trouble(*copy, slot).is_none(),
            AcquireState::Busy { rival, .. } => *rival == Rival::Offer,
            AcquireState::Granted(_) => true,
            AcquireState::Closed { .. } | AcquireState::Failed { .. } => false,
        };
        let can_win = self.states.iter().enumerate().filter(may_grant).count() >= majority;
        let busy = self.count(|state| matches!(state, AcquireState::Busy { .. }));
        if !can_win && busy > 0 && busy + self.grants().count() >= majority {
            return Some(End::Busy);
        }
        let out = self.count(|state| matches!(state, AcquireState::Closed { .. } | AcquireState::Failed { .. }));
        (out > spare).then(|| End::Failed(self.obstacle(slot, view)))
    }

    /// Whether a majority that still answers last said that others hold the name or are ahead.
    pub fn is_busy(&self, slot: u16, view: &View<'_>) -> bool {
        let met_rival = self.start.met_rival;
        let answers = |(copy, state): &(usize, &AcquireState)| {
            let known = matches!(state, AcquireState::Busy { .. } | AcquireState::Granted(_))
                || (met_rival && matches!(state, AcquireState::Unknown));
            known && view.is_responsive(*copy, slot)
        };
        (met_rival || self.count(|state| matches!(state, AcquireState::Busy { .. })) > 0)
            && self.states.iter().enumerate().filter(answers).count() >= view.topology.majority()
    }

    /// What keeps it from getting its answer.
    pub fn obstacle(&self, slot: u16, view: &View<'_>) -> Error {
        let (mut troubles, mut openings) = (Vec::new(), Vec::new());
        for (copy, state) in self.states.iter().enumerate() {
            match state {
                AcquireState::Failed { error, .. } => troubles.push(&**error),
                AcquireState::Closed { opens, cause, .. } => openings.push((opens.since(view.now), *cause)),
                _ => troubles.extend(view.trouble(copy, slot)),
            }
        }
        openings.sort_unstable_by(|a, b| b.cmp(a));
        match view.topology.spare().checked_sub(troubles.len()).and_then(|spare| openings.get(spare)) {
            Some(&(opens_in, cause)) => Error::Recovering { opens_in, cause },
            None => Error::of_nodes(&troubles),
        }
    }
}

fn grants_of(states: &[AcquireState]) -> impl Iterator<Item = Grant> + Clone {
    states.iter().filter_map(|state| if let AcquireState::Granted(grant) = state { Some(*grant) } else { None })
}

fn too_slow(round_trip: Duration, lease: Duration) -> Error {
    Error::invalid(format!(
        "a round trip to Redis takes {round_trip:.0?}, too long to keep a lease of {lease:?}; raise `lease`"
    ))
}
