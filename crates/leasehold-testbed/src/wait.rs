//! Waiting is always for a condition, and always has a deadline.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long the testbed waits for its own servers. Generous, as only a failure uses it up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);

/// Polls `condition` until it holds. This blocks the calling thread.
///
/// # Panics
///
/// If it does not hold within `deadline`.
#[track_caller]
pub fn eventually(deadline: Duration, mut condition: impl FnMut() -> bool) {
    eventually_ok(deadline, || condition().then_some(()).ok_or("still false"));
}

/// Polls `attempt` until it succeeds, and returns its value. This blocks the calling thread.
///
/// # Panics
///
/// With the last error, if it does not succeed within `deadline`.
#[track_caller]
pub fn eventually_ok<T, E: Display>(deadline: Duration, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        let waited = began.elapsed();
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(waited < deadline, "gave up after {deadline:?}: {why}"),
        }
        std::thread::sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
}

/// A value, or the reason that it is not there yet.
pub(crate) type Pending<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub(crate) fn require(holds: bool, why_not: impl FnOnce() -> String) -> Pending {
    if holds { Ok(()) } else { Err(why_not().into()) }
}
