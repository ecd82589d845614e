//! How long a server may be silent, and how soon it is tried again. Both follow the client's lease, so that a holder has time for several tries.

use std::cell::RefCell;
use std::time::Duration;

/// How long an attempt, an awaited release or a call waits for a Redis that does not answer.
pub(crate) const PATIENCE: Duration = Duration::from_millis(2500);
pub(crate) const SHORTEST_TIMEOUT: Duration = Duration::from_millis(500);
/// How often a request is tried while its slot migrates, or the witnesses catch up.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Pace {
    lease: Duration,
    seed: u64,
    random: RefCell<fastrand::Rng>,
}

impl Pace {
    pub fn new(lease: Duration, seed: u64) -> Self {
        Self { lease, seed, random: fastrand::Rng::with_seed(seed).into() }
    }

    /// How long a server may be silent. A slow network gets more after several `timeouts` in a row.
    pub fn timeout(&self, timeouts: u32) -> Duration {
        (self.lease / 10).clamp(SHORTEST_TIMEOUT, Duration::from_secs(1)) * (1 << (timeouts / 2).min(3))
    }

    /// The pause after `failures` in a row. It stays short beside the lease, so that an outage is hardly prolonged.
    pub fn backoff(&self, failures: u32) -> Duration {
        self.jitter((Duration::from_millis(1) * (1 << failures.min(8))).min(self.longest_backoff()))
    }

    pub fn longest_backoff(&self) -> Duration {
        (self.lease / 50).clamp(Duration::from_millis(10), Duration::from_millis(250))
    }

    /// Somewhere between half of `duration` and all of it.
    pub fn jitter(&self, duration: Duration) -> Duration {
        self.jitter_for(self.random.borrow_mut().u64(..), duration)
    }

    /// The same, but always alike for one `request`.
    pub fn jitter_for(&self, request: u64, duration: Duration) -> Duration {
        duration.mul_f64(0.5 + fastrand::Rng::with_seed(self.seed ^ request).f64() / 2.0)
    }
}
