//! The clock that trust is measured on. It never jumps, and it keeps counting while the machine is suspended.

use std::ops::Add;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(any(target_os = "linux", target_os = "android"))]
const CLOCK: ClockId = ClockId::Boottime;
// Unlike `std::time::Instant`, this one counts through sleep on macOS.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const CLOCK: ClockId = ClockId::Monotonic;

/// Reads the time. The simulation gives each client a clock of its own.
pub(crate) type Clock = Box<dyn Fn() -> Time + Send + Sync>;

/// An instant, in nanoseconds. Arithmetic on it saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        let time = clock_gettime(CLOCK);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// Rounds down to a multiple of `step`, so that nearby timers fire together.
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0.checked_rem(step.as_nanos() as u64).unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}
