//! What a leg sends next, and when. It is worked out here from what is known, and stored nowhere.

use std::time::Duration;

use super::holding::{Hold, Holding};
use super::leaving::{Leaving, Release};
use super::leg::{Leg, Setback};
use super::seeking::{AcquireState, Rival, Seeking};
use super::{MOST_GRANTS_IN_A_TURN, Stage, Ticket};
use crate::engine::pace::RETRY_PAUSE;
use crate::engine::quorum::{self, Tokens};
use crate::engine::trust;
use crate::engine::view::View;
use crate::engine::witnesses::Primary;
use crate::store::Verb;
use crate::time::Time;

const AT_ONCE: Time = Time::ZERO;
/// How often a name is asked for while a foreign client, which sends no message, holds it.
const FOREIGN_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(in crate::engine) struct Plan {
    pub at: Time,
    pub verb: Verb,
}

impl Ticket {
    /// `None` while a request is in flight, or there is nothing to send.
    pub fn plan(&self, copy: usize, view: &View<'_>) -> Option<Plan> {
        let leg = &self.legs[copy];
        if leg.is_in_flight() {
            return None;
        }
        let (usual, verb) = match &self.stage {
            Stage::Seeking(seeking) => self.plan_seeking(seeking, copy, view)?,
            Stage::Holding(holding) => self.plan_holding(holding, copy, leg, view)?,
            Stage::Leaving(leaving) => plan_leaving(leaving, copy, leg)?,
        };
        let at = match leg.setback() {
            _ if leg.is_outdated() => AT_ONCE,
            Some((setback, when)) => when + self.pause_after(setback, view),
            None => usual,
        };
        Some(Plan { at, verb })
    }

    /// What it has to send to `node` now, and the primary of its slot.
    pub fn due_at(&self, node: usize, view: &View<'_>) -> Option<(Verb, Primary)> {
        let copy = view.witnesses.copy_on(node);
        let plan = self.plan(copy, view).filter(|plan| plan.at <= view.now)?;
        let primary = view.witnesses.route(copy, self.claim.slot)?;
        (self.legs[copy].redirected_to().unwrap_or(primary.node) == node).then_some((plan.verb, primary))
    }

    /// An operation that failed in company is sent again at once, in a batch of its own.
    fn pause_after(&self, setback: Setback, view: &View<'_>) -> Duration {
        match setback {
            Setback::Stale => RETRY_PAUSE / 4,
            Setback::Misplaced { alone: true } => RETRY_PAUSE,
            Setback::Refused { alone: true } if self.is_seeking() => view.pace.longest_backoff(),
            Setback::Refused { alone: true } => self.claim.lease / 20,
            _ => Duration::ZERO,
        }
    }

    fn plan_seeking(&self, seeking: &Seeking, copy: usize, view: &View<'_>) -> Option<(Time, Verb)> {
        let lease = self.claim.lease;
        let acquire = || {
            let followed = self.caller.and_then(|caller| view.callers.follower(caller)).is_some();
            Verb::Acquire { wait: seeking.waits(), span: if followed { MOST_GRANTS_IN_A_TURN } else { 1 } }
        };
        let age_at = |when: Time| self.caller.map_or(Duration::ZERO, |caller| when.since(view.callers.asked(caller)));
        Some(match seeking.state(copy) {
            AcquireState::Unknown => match seeking.gave_back().filter(|_| !seeking.waits()) {
                Some(when) => (when + quorum::pause_after_giving_back(age_at(when), view), acquire()),
                None => (AT_ONCE, acquire()),
            },
            AcquireState::Displaced(when) => (*when + Duration::from_millis(1), acquire()),
            &AcquireState::Busy { request, arrived, ends_in, rival } => {
                let poll = match rival {
                    Rival::Holder => ends_in,
                    Rival::Foreign => view.pace.jitter_for(request.number, FOREIGN_POLL),
                    Rival::Offer => quorum::offer_poll(age_at(arrived)),
                };
                (request.renewal_time(lease).min(arrived + poll.min(ends_in)), acquire())
            }
            AcquireState::Closed { request, opens, .. } => (request.renewal_time(lease).min(*opens), acquire()),
            AcquireState::Failed { request, .. } => {
                (request.map_or(AT_ONCE, |request| request.renewal_time(lease)), acquire())
            }
            // Not renewed meanwhile, or a client that is cut off from the witnesses would block all others.
            AcquireState::Granted(grant) if !grant.confirmation.has_fresh_round(lease, view.witnesses) => return None,
            AcquireState::Granted(grant) => {
                let write_back = seeking.write_back(grant);
                let lasts = trust::is_enough(grant.confirmation.trust(&self.claim, view.witnesses), lease, view.now);
                let urgent = if grant.agreed { !lasts } else { write_back.is_some() };
                let at = if urgent { AT_ONCE } else { grant.confirmation.request.renewal_time(lease) };
                (at, write_back.map_or_else(acquire, commit))
            }
        })
    }

    fn plan_holding(&self, holding: &Holding, copy: usize, leg: &Leg, view: &View<'_>) -> Option<(Time, Verb)> {
        let (lease, tokens) = (self.claim.lease, holding.tokens());
        let renew = |record_lasts| {
            let epoch = quorum::epoch_to_renew_in(view.topology, leg.epoch(), record_lasts);
            Verb::Renew { token: tokens.first, span: tokens.span, epoch }
        };
        Some(match holding.hold(copy) {
            _ if holding.is_lost() => return None,
            Hold::Confirmed(last) => (last.request.renewal_time(lease), renew(view.now < last.lasts_until(lease))),
            Hold::Missing(request) => (request.renewal_time(lease), renew(false)),
            // A quorum's other servers are taken too, so that losing a minority costs nothing.
            Hold::Unconfirmed => (AT_ONCE, renew(false)),
            // Its grant is probably on its way, and a brief hold is over before this is due. A renewal would do too, but
            // the server could then not be sent the successor's token.
            Hold::Awaited { since } => (*since + view.links.longest_round_trip(), commit(tokens)),
        })
    }
}

fn plan_leaving(leaving: &Leaving, copy: usize, leg: &Leg) -> Option<(Time, Verb)> {
    let agreed_token = quorum::agreed_token_for(leaving.successors_token(), leg.was_renewed());
    let release = Verb::Release { linger: leaving.linger(), agreed_token };
    matches!(leaving.release(copy), Release::Pending { .. }).then_some((AT_ONCE, release))
}

fn commit(tokens: Tokens) -> Verb {
    Verb::Commit { token: tokens.first, span: tokens.span }
}
