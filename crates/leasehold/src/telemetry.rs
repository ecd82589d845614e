//! The events that operators care about, as logs and, with the `metrics` feature, as metrics.
//!
//! No metric has a lock's name as a label, since names are unbounded.

use std::time::Duration;

use crate::store::{Claim, Record};
use crate::{Loss, Mode};

#[cfg(feature = "metrics")]
fn observe(metric: &'static str, mode: Mode, time: Duration) {
    let mode = match mode {
        Mode::Exclusive => "exclusive",
        Mode::Shared => "shared",
        Mode::Permits { .. } => "permits",
    };
    metrics::histogram!(metric, "mode" => mode).record(time);
}

#[cfg(feature = "metrics")]
fn count(metric: &'static str, reason: Option<&'static str>) {
    let labels: Vec<_> = reason.map(|reason| ("reason", reason)).into_iter().collect();
    metrics::counter!(metric, &labels).increment(1);
}

#[cfg(not(feature = "metrics"))]
fn observe(_: &'static str, _: Mode, _: Duration) {}

#[cfg(not(feature = "metrics"))]
fn count(_: &'static str, _: Option<&'static str>) {}

pub(crate) fn granted(claim: &Claim, token: u64, waited: Duration) {
    tracing::trace!(name = ?claim.name(), token, ?waited, "granted");
    observe("leasehold_wait_seconds", claim.mode, waited);
}

pub(crate) fn released(claim: &Claim, held: Duration) {
    tracing::trace!(name = ?claim.name(), ?held, "released");
    observe("leasehold_hold_seconds", claim.mode, held);
}

pub(crate) fn waiting(claim: &Claim, foreign: bool, holder: &str) {
    tracing::debug!(
        name = ?claim.name(),
        holder = ?match Record::decode(holder) {
            Some(Record { host, pid, label, token, .. }) => format!("host {host}, pid {pid}, token {token} {label}"),
            None if foreign => "another kind of client".to_owned(),
            None => "shared holders or earlier waiters".to_owned(),
        },
        "waiting for the lock"
    );
}

pub(crate) fn lost(claim: &Claim, loss: Loss) {
    let reason = match loss {
        Loss::Expired => "expired",
        Loss::Taken => "taken",
        Loss::Revoked => "revoked",
        Loss::Closed => return,
    };
    tracing::warn!(name = ?claim.name(), reason, "lost the lock: {loss}");
    count("leasehold_losses_total", Some(reason));
}

pub(crate) fn reclaimed(claim: &Claim) {
    tracing::info!(name = ?claim.name(), "kept the lock through a restart, failover or loss of data");
    count("leasehold_reclaims_total", None);
}

pub(crate) fn grace_began(opens_in: Duration) {
    tracing::info!(
        ?opens_in,
        "Redis restarted, failed over, lost data or is in first use; new grants wait for earlier holders to come back"
    );
    count("leasehold_grace_periods_total", None);
}

pub(crate) fn grace_differs(ours: Duration, theirs: Duration) {
    tracing::warn!(?ours, ?theirs, "another client of this prefix uses another `grace`; give all clients the same");
}
