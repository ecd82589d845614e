//! How long a confirmation keeps others out, by the holder's own clock.

use std::time::Duration;

use super::witnesses::{Primary, Witnesses};
use crate::store::Claim;
use crate::time::Time;

/// A request that was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SentRequest {
    pub number: u64,
    pub sent: Time,
    pub primary: Primary,
}

/// Redis has said that a ticket's record lasts a lease from when it ran `request`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Confirmation {
    pub request: SentRequest,
    pub arrived: Time,
}

impl Confirmation {
    /// Until when the record is surely there. Redis may have run the request as soon as it was sent.
    pub fn lasts_until(&self, lease: Duration) -> Time {
        self.request.sent + less_drift(lease)
    }

    /// Whether a round has begun within `freshness` of its arrival. If that round names another node, `trust` is zero.
    pub fn has_fresh_round(&self, lease: Duration, witnesses: &Witnesses) -> bool {
        witnesses.is_fresh_for(lease, self.arrived)
    }

    /// Until when nobody else is granted, on this primary or on one that replaces it.
    pub fn trust(&self, claim: &Claim, witnesses: &Witnesses) -> Time {
        self.lasts_until(claim.lease).min(witnesses.back_until(claim.slot, claim.lease, self.request.primary))
    }
}

impl SentRequest {
    /// When the hold or the wait that it confirmed is renewed. Nearby times are rounded together, to share a batch.
    pub fn renewal_time(&self, lease: Duration) -> Time {
        (self.sent + lease / 5).floor(lease / 128)
    }
}

/// The part of `duration` that can be counted on, as another machine's clock may run 1% faster.
pub(crate) fn less_drift(duration: Duration) -> Duration {
    duration.saturating_sub(duration / 100 + Duration::from_millis(2))
}

/// Whether a caller may be given a lock with this much trust. With less, it could lose it before the first renewal.
pub(super) fn is_enough(trust: Time, lease: Duration, now: Time) -> bool {
    trust.since(now) >= lease / 2
}
