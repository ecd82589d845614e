//! What has been sent to one copy of a lock on a ticket's behalf, and what became of it. These are only facts: what to
//! send next is worked out from them in `plan.rs`.

use crate::engine::Failure;
use crate::engine::trust::SentRequest;
use crate::store::{Batch, Outcome, Verb};
use crate::time::Time;

/// Why an operation has no answer, and must be sent again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Setback {
    /// The witnesses must be asked first.
    Stale,
    /// Redis had no time for all of it.
    Deferred,
    /// Its slot is migrating or elsewhere. Unless it was `alone` in its batch, that may have been another's.
    Misplaced { alone: bool },
    /// Redis raised an error, perhaps after some of its writes. Unless it was `alone`, likewise.
    Refused { alone: bool },
    /// `ASK`: its key is on this node already.
    Redirected(usize),
}

impl Setback {
    pub fn of_outcome(outcome: &Outcome, batch: &Batch) -> Option<Self> {
        match outcome {
            Outcome::Stale => Some(Self::Stale),
            Outcome::Deferred => Some(Self::Deferred),
            Outcome::Misplaced => Some(Self::Misplaced { alone: batch.alone }),
            _ => None,
        }
    }

    pub fn of_failure(failure: &Failure, batch: &Batch, verb: Verb) -> Self {
        match failure {
            // Nobody is granted in a migrating slot, so an acquire waits for its end.
            Failure::Ask(node) if !matches!(verb, Verb::Acquire { .. }) && !batch.asking => Self::Redirected(*node),
            Failure::Refused(_) => Self::Refused { alone: batch.ops.len() == 1 },
            _ => Self::Misplaced { alone: batch.alone },
        }
    }

    pub fn needs_round(self) -> bool {
        matches!(self, Self::Stale | Self::Misplaced { .. })
    }
}

#[derive(Clone, Default)]
pub(in crate::engine) struct Leg {
    in_flight: Option<u64>,
    /// The last request that may have left a record. Redis can have that for a lease after it.
    last_write: Option<SentRequest>,
    /// The epoch of the last answer; zero before the first.
    epoch: u64,
    /// A request went unanswered, and may have run or may yet.
    in_doubt: bool,
    renewed: bool,
    /// Something has changed since the last request was sent.
    outdated: bool,
    /// What became of the last request, and when, if it had no answer.
    setback: Option<(Setback, Time)>,
    alone: bool,
    redirected_to: Option<usize>,
    /// It has met others, so its operations cost Redis more.
    contended: bool,
}

impl Leg {
    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn last_write(&self) -> Option<SentRequest> {
        self.last_write
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    pub fn was_renewed(&self) -> bool {
        self.renewed
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated
    }

    pub fn setback(&self) -> Option<(Setback, Time)> {
        self.setback
    }

    /// Whether its next request needs a batch of its own.
    pub fn goes_alone(&self) -> bool {
        self.alone
    }

    pub fn redirected_to(&self) -> Option<usize> {
        self.redirected_to
    }

    pub fn is_contended(&self) -> bool {
        self.contended
    }

    pub(super) fn on_send(&mut self, request: SentRequest, verb: Verb) {
        (self.in_flight, self.outdated, self.setback) = (Some(request.number), false, None);
        self.renewed |= matches!(verb, Verb::Renew { .. });
        // Only the slot's owner can tell that the epoch lasts, so trust counts from the request that it redirected.
        let sent = self.redirected_to.and(self.last_write).map_or(request.sent, |redirected| redirected.sent);
        if !matches!(verb, Verb::Release { .. }) {
            self.last_write = Some(SentRequest { sent, ..request });
        }
    }

    /// Returns false for a reply to any but the latest request, which says nothing of the present.
    pub(super) fn on_reply(&mut self, request: u64) -> bool {
        let latest = self.in_flight.take_if(|in_flight| *in_flight == request).is_some();
        if latest {
            (self.alone, self.redirected_to) = (false, None);
        }
        latest
    }

    pub(super) fn on_setback(&mut self, setback: Setback, verb: Verb, now: Time) {
        self.setback = Some((setback, now));
        match setback {
            Setback::Stale => {}
            Setback::Deferred => {
                self.in_doubt |= matches!(verb, Verb::Release { .. });
                self.contended = true;
            }
            Setback::Misplaced { .. } => self.alone = true,
            Setback::Refused { .. } => (self.alone, self.in_doubt) = (true, true),
            Setback::Redirected(node) => (self.alone, self.redirected_to) = (true, Some(node)),
        }
    }

    pub(super) fn saw_epoch(&mut self, epoch: u64) {
        self.epoch = epoch;
    }

    pub(super) fn met_others(&mut self) {
        self.contended = true;
    }

    /// Redis refused an attempt, which then left nothing to release.
    pub(super) fn wrote_nothing(&mut self) {
        self.last_write = self.last_write.filter(|_| self.in_doubt);
    }

    /// A renewal was confirmed, so Redis refuses any request that was sent before it.
    pub(super) fn end_doubt(&mut self) {
        self.in_doubt = false;
    }

    pub(super) fn mark_outdated(&mut self) {
        self.outdated = true;
    }

    /// What the server last said is known to hold.
    pub(super) fn mark_current(&mut self) {
        (self.outdated, self.setback) = (false, None);
    }

    /// Stops waiting for the request in flight, as its answer will not come or is of no more use.
    pub(super) fn start_over(&mut self) {
        self.in_doubt |= self.in_flight.take().is_some();
        (self.outdated, self.redirected_to) = (true, None);
    }
}
