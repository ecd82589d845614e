//! A ticket: one id in Redis, from its first acquire to its confirmed release. A name never sees an id twice.
//!
//! It is *seeking*, then perhaps *holding*, then *leaving*, and has a *leg* for each server that keeps a copy of the
//! lock. An event only records a fact. A *review* then decides afresh what the caller may be told, and `plan.rs` what
//! to send. So events that come late or out of order may cost a request, but never safety.

mod holding;
mod leaving;
mod leg;
mod plan;
mod seeking;

use std::sync::Arc;
use std::time::Duration;

pub(super) use leg::{Leg, Setback};
pub(super) use seeking::Start;
use smallvec::SmallVec;

use self::holding::{Hold, Holding};
use self::leaving::{Leaving, Release};
use self::seeking::{AcquireState, Seeking};
use super::CallerId;
use super::callers::{End, Progress};
use super::links::Outage;
use super::quorum::{self, Tokens};
use super::trust::SentRequest;
use super::view::View;
use crate::store::{Answer, Claim, News, Op, Verb};
use crate::telemetry::Event;
use crate::time::Time;
use crate::{Error, Loss};

const MOST_GRANTS_IN_A_TURN: u32 = 64;

type PerCopy<T> = SmallVec<[T; 1]>;

enum Stage {
    Seeking(Seeking),
    Holding(Holding),
    Leaving(Leaving),
}

/// What a review has found. After any but `Pending` and `Gone`, the ticket is reviewed again.
pub(super) enum Review {
    /// Nothing to tell, until then or until there is news.
    Pending {
        until: Time,
        needs_round: bool,
    },
    /// It has begun to hold.
    Granted {
        token: u64,
    },
    /// It will get no grant, and is to be released.
    GaveUp(End),
    /// It is to be released, and its caller given another.
    StartOver(Start),
    Lost(Loss),
    /// The result of an awaited release.
    Released(End),
    /// Redis has no more of it.
    Gone,
}

/// Redis's answer to an operation that ran.
pub(super) struct Answered<'a> {
    pub copy: usize,
    pub op: &'a Op,
    pub answer: &'a Answer,
    /// It may have run ahead of a release of this client's that was sent earlier.
    pub overtook_release: bool,
}

pub(super) struct Ticket {
    claim: Arc<Claim>,
    serial: u64,
    /// The caller that it is for, or whose `unlock` awaits its release.
    caller: Option<CallerId>,
    stage: Stage,
    legs: PerCopy<Leg>,
    /// Why Redis refused its last renewal or release, if it did.
    refusal: Option<Box<Error>>,
}

impl Ticket {
    pub fn new(claim: Arc<Claim>, serial: u64, caller: CallerId, copies: usize, waits: bool, start: Start) -> Self {
        let stage = Stage::Seeking(Seeking::new(copies, waits, start));
        Self {
            claim,
            serial,
            caller: Some(caller),
            stage,
            legs: SmallVec::from_elem(Leg::default(), copies),
            refusal: None,
        }
    }

    pub fn claim(&self) -> &Arc<Claim> {
        &self.claim
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn caller(&self) -> Option<CallerId> {
        self.caller
    }

    pub fn leg(&self, copy: usize) -> &Leg {
        &self.legs[copy]
    }

    pub fn is_seeking(&self) -> bool {
        matches!(self.stage, Stage::Seeking(_))
    }

    /// Whether it waits for a grace period to end.
    pub fn is_paused(&self) -> bool {
        matches!(&self.stage, Stage::Seeking(seeking) if matches!(seeking.state(0), AcquireState::Closed { .. }))
    }

    fn holding(&self) -> Option<&Holding> {
        if let Stage::Holding(holding) = &self.stage { Some(holding) } else { None }
    }

    /// Why its caller's guard is not valid at `now`, if it is not.
    pub fn loss(&self, now: Time) -> Option<Loss> {
        self.holding().map_or(Some(Loss::Closed), |holding| holding.loss(now))
    }

    /// Until when nobody else can be granted.
    pub fn trust(&self) -> Time {
        self.holding().map_or(Time::ZERO, Holding::trust)
    }

    /// When its caller's guard turns invalid, unless a renewal is confirmed first.
    pub fn valid_until(&self) -> Time {
        self.holding().map_or(Time::ZERO, Holding::valid_until)
    }

    /// When its caller's longest hold ends.
    pub fn limit(&self) -> Time {
        self.holding().map_or(Time::ZERO, Holding::limit)
    }

    pub fn set_limit(&mut self, limit: Time) {
        if let Stage::Holding(holding) = &mut self.stage {
            holding.set_limit(limit);
        }
    }

    /// Whether a client that ends has to wait for it.
    pub fn awaits_release(&self, view: &View<'_>) -> bool {
        matches!(&self.stage, Stage::Leaving(leaving) if !leaving.is_finished(self.claim.slot, view))
    }

    pub fn progress(&self, view: &View<'_>) -> Progress {
        let slot = self.claim.slot;
        let unsent = |(copy, leg): (usize, &Leg)| leg.last_write().is_none() && view.works(copy, slot);
        let busy = matches!(&self.stage, Stage::Seeking(seeking) if seeking.is_busy(slot, view));
        let due = (0..self.legs.len()).all(|copy| self.plan(copy, view).is_some_and(|plan| plan.at <= view.now));
        Progress { busy, backlogged: due && self.legs.iter().enumerate().all(unsent) }
    }

    /// What keeps it from getting its answer.
    pub fn obstacle(&self, view: &View<'_>) -> Error {
        if let Stage::Seeking(seeking) = &self.stage {
            return seeking.obstacle(self.claim.slot, view);
        }
        self.trouble(view).unwrap_or_else(Error::silence)
    }

    /// What last went wrong on the way to its copies, unless they have worked since.
    pub fn trouble(&self, view: &View<'_>) -> Option<Error> {
        let troubles = Vec::from_iter((0..self.legs.len()).filter_map(|copy| view.trouble(copy, self.claim.slot)));
        (!troubles.is_empty()).then(|| Error::of_nodes(&troubles)).or_else(|| self.refusal.as_deref().cloned())
    }

    pub fn review(&mut self, view: &View<'_>) -> Review {
        match &mut self.stage {
            Stage::Seeking(seeking) => match seeking.usable_grant(&self.claim, view) {
                Some(holding) => {
                    let token = holding.token();
                    self.stage = Stage::Holding(holding);
                    self.legs.iter_mut().for_each(Leg::mark_current);
                    Review::Granted { token }
                }
                None => seeking.review(&self.claim, view),
            },
            Stage::Holding(holding) => holding.review(&self.claim, view),
            Stage::Leaving(leaving) => leaving.review(&self.claim, &self.legs, self.caller.is_some(), view),
        }
    }

    pub fn set_caller(&mut self, caller: Option<CallerId>) {
        self.caller = caller;
    }

    /// Gives the hold to the first of its line, if its turn lasts. Returns that caller, and its token.
    pub fn pass(&mut self, view: &View<'_>) -> Option<(CallerId, u64)> {
        let Stage::Holding(holding) = &mut self.stage else { return None };
        let first =
            holding.may_pass(self.claim.lease, view.now).then(|| view.callers.first_in_line(&self.claim.key))??;
        self.claim
            .passes_to(view.callers.claim(first))
            .then(|| (*self.caller.insert(first), holding.pass(&self.claim, view.now)))
    }

    /// Holds on other terms from now on.
    pub fn change_claim(&mut self, claim: Arc<Claim>) {
        self.claim = claim;
        self.legs.iter_mut().for_each(Leg::start_over);
    }

    pub fn lose(&mut self, loss: Loss) {
        if let Stage::Holding(holding) = &mut self.stage {
            holding.lose(loss);
        }
    }

    /// Goes on renewing for a guard that has ended, until a call has taken the place of its record.
    pub fn part(&mut self) {
        if let Stage::Holding(holding) = &mut self.stage {
            holding.part();
        }
    }

    /// Begins to leave. A hold stays in Redis for `linger` more.
    pub fn release(&mut self, awaited_by: Option<CallerId>, linger: Duration, view: &View<'_>) {
        let holding = self.holding();
        let release = |(copy, leg): (usize, &Leg)| match leg.last_write() {
            Some(_) => Release::Pending { held: holding.is_some_and(|it| matches!(it.hold(copy), Hold::Confirmed(_))) },
            None => Release::Needless,
        };
        let token = holding
            .and_then(|it| quorum::agree_for_successor(view.topology, self.claim.mode, it.token(), !linger.is_zero()));
        self.stage = Stage::Leaving(Leaving::new(self.legs.iter().enumerate().map(release).collect(), linger, token));
        self.caller = awaited_by;
        self.legs.iter_mut().for_each(Leg::start_over);
    }

    pub fn on_send(&mut self, copy: usize, request: SentRequest, verb: Verb) {
        self.legs[copy].on_send(request, verb);
    }

    /// Returns whether the reply is to the leg's latest request. Only then is it passed on, as an answer or a setback.
    pub fn on_reply(&mut self, copy: usize, request: u64) -> bool {
        self.legs[copy].on_reply(request)
    }

    pub fn on_answer(&mut self, answered: &Answered<'_>, view: &View<'_>) -> Option<Event> {
        self.refusal = None;
        let leg = &mut self.legs[answered.copy];
        match &mut self.stage {
            Stage::Seeking(seeking) => seeking.on_answer(leg, answered, view),
            Stage::Holding(holding) => holding.on_answer(leg, answered, view.now),
            Stage::Leaving(leaving) => {
                leaving.on_answer(answered.copy, leg, answered.answer);
                None
            }
        }
    }

    pub fn on_refusal(&mut self, error: &Error) {
        self.refusal = Some(error.clone().into());
    }

    pub fn on_setback(&mut self, copy: usize, setback: Setback, verb: Verb, now: Time) {
        self.legs[copy].on_setback(setback, verb, now);
    }

    /// A message from `node`. One that is not a hand-off that can be used only makes the leg ask again.
    pub fn on_push(&mut self, node: usize, news: News, view: &View<'_>) {
        let copy = view.witnesses.copy_on(node);
        let leg = &mut self.legs[copy];
        // Cluster delivers a message on every link.
        if leg.last_write().is_none_or(|request| request.primary.node != node) {
            return;
        }
        if let (Stage::Seeking(seeking), News::Granted { request, token, span, agreed, .. }) = (&mut self.stage, news)
            && !leg.is_in_flight()
        {
            let agreed = agreed || !quorum::makes_offers(view.topology);
            if seeking.on_hand_off(copy, request, Tokens { first: token, span }, agreed, view.now) {
                return leg.mark_current();
            }
        }
        self.ask_again(copy);
    }

    /// Has a leg ask again, unless it has a grant that no caller has seen, or is leaving.
    pub fn ask_again(&mut self, copy: usize) {
        match &self.stage {
            Stage::Seeking(seeking) if matches!(seeking.state(copy), AcquireState::Granted(_)) => {}
            Stage::Leaving(_) => {}
            _ => self.legs[copy].mark_outdated(),
        }
    }

    /// A leg's link broke, or its primary changed. A wake-up may have been lost with it.
    pub fn restart_leg(&mut self, copy: usize) {
        self.legs[copy].start_over();
        if let Stage::Seeking(seeking) = &mut self.stage {
            seeking.forget(copy);
        }
    }

    /// Returns whether the leg to `node` has started over.
    pub fn on_link_down(&mut self, node: usize, outage: &Outage, view: &View<'_>) -> bool {
        let copy = view.witnesses.copy_on(node);
        // A holder started over when the link broke, and need not again while it stays down.
        let is_news = outage.was_up || self.is_seeking();
        let restarts = (is_news && self.is_routed_to(node, view)) || self.legs[copy].redirected_to() == Some(node);
        if restarts {
            self.restart_leg(copy);
            outage.error.iter().for_each(|error| self.fail(copy, error));
        }
        restarts
    }

    fn is_routed_to(&self, node: usize, view: &View<'_>) -> bool {
        view.witnesses.route(view.witnesses.copy_on(node), self.claim.slot).is_some_and(|primary| primary.node == node)
    }

    /// A copy cannot be asked. That can only end a ticket that is seeking.
    pub fn fail(&mut self, copy: usize, error: &Error) {
        if let Stage::Seeking(seeking) = &mut self.stage {
            seeking.fail(copy, error);
        }
    }

    /// The round that it needed has failed. A waiter sits that out, and keeps a grant that only lacks the round.
    pub fn on_failed_round(&mut self, error: &Error) {
        if matches!(&self.stage, Stage::Seeking(seeking) if !seeking.waits() || error.is_lasting()) {
            self.fail(0, error);
        }
    }
}
