//! From the release until every server that may have heard of the ticket has forgotten it, so that no ghost is left.

use std::num::NonZeroU64;
use std::time::Duration;

use super::leg::Leg;
use super::{PerCopy, Review};
use crate::engine::callers::End;
use crate::engine::pace::PATIENCE;
use crate::engine::view::View;
use crate::store::{Answer, Claim, Outcome};
use crate::time::Time;
use crate::{Error, Loss};

/// How far the release has come on one server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Release {
    /// Nothing was written there.
    Needless,
    Pending {
        held: bool,
    },
    Done,
    /// The record that should have been there was not.
    Missing,
}

pub(super) struct Leaving {
    linger: Duration,
    successors_token: Option<NonZeroU64>,
    releases: PerCopy<Release>,
    /// A majority has answered, or there is no more to wait for.
    settled: bool,
}

impl Leaving {
    pub fn new(releases: PerCopy<Release>, linger: Duration, successors_token: Option<NonZeroU64>) -> Self {
        Self { linger, successors_token, releases, settled: false }
    }

    pub fn linger(&self) -> Duration {
        self.linger
    }

    pub fn successors_token(&self) -> Option<NonZeroU64> {
        self.successors_token
    }

    pub fn release(&self, copy: usize) -> Release {
        self.releases[copy]
    }

    pub fn on_answer(&mut self, copy: usize, leg: &Leg, answer: &Answer) {
        // After a loss of data, or a release that may have run before, a missing record means nothing.
        let expected = self.releases[copy] == Release::Pending { held: true } && answer.epoch == leg.epoch();
        let missing = answer.outcome == Outcome::Lost && expected && !leg.is_in_doubt();
        self.releases[copy] = if missing { Release::Missing } else { Release::Done };
    }

    /// Whether the client may end. It waits for every server that works: records that different clients leave on
    /// different minorities of a quorum would add up, and block the name.
    pub fn is_finished(&self, slot: u16, view: &View<'_>) -> bool {
        let awaited = |(copy, release): (usize, &Release)| {
            matches!(release, Release::Pending { .. }) && view.trouble(copy, slot).is_none()
        };
        self.settled && !self.releases.iter().enumerate().any(awaited)
    }

    /// It is `awaited` if a caller wants to hear the result.
    pub fn review(&mut self, claim: &Claim, legs: &[Leg], awaited: bool, view: &View<'_>) -> Review {
        let count = |wanted: Release| self.releases.iter().filter(|&&release| release == wanted).count();
        let (missing, done) = (count(Release::Missing), count(Release::Done));
        // By then its records have expired by themselves.
        let last_write = legs.iter().filter_map(Leg::last_write).map(|request| request.sent).max();
        let expiry = last_write.unwrap_or(Time::ZERO) + claim.lease.max(PATIENCE);
        let over = missing + done + count(Release::Needless) == legs.len() || (view.now >= expiry && !awaited);
        if !self.settled && (over || missing + done >= view.topology.majority()) {
            self.settled = true;
            let lost = || Error::Lost { name: claim.name().to_owned(), reason: Loss::Taken };
            if awaited {
                return Review::Released(if missing > view.topology.spare() {
                    End::Failed(lost())
                } else {
                    End::Unlocked
                });
            }
        }
        let until = if expiry > view.now { expiry } else { view.now + PATIENCE };
        if over { Review::Gone } else { Review::Pending { until, needs_round: false } }
    }
}
