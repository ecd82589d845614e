//! Every worker, in every language, reads `CLOCK_MONOTONIC` and pauses the same way: an exact
//! kernel sleep, then a spin. So times compare across processes, and a hold is the same for all.

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_create,
    timerfd_settime,
};
use std::io;
use std::time::Duration;
use tokio::net::unix::pipe;

/// Nanoseconds, as a reading of the clock or a distance between two.
pub type Nanos = i64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// The last part of a pause is spun, because the kernel wakes a sleeper late.
const SPIN: Nanos = 200 * MICROSECOND;

pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * SECOND + time.tv_nsec
}

pub fn until(deadline: Nanos) -> Duration {
    Duration::from_nanos((deadline - now()).max(0).unsigned_abs())
}

pub fn seconds(span: Nanos) -> f64 {
    span as f64 / SECOND as f64
}

/// Tokio's own timer rounds up to a millisecond, and a blocking sleep would stall other tasks.
pub async fn pause(span: Nanos) -> io::Result<()> {
    if span == 0 {
        return Ok(());
    }
    let deadline = now() + span;
    if span > SPIN {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let timespec = |time: Nanos| Timespec { tv_sec: time / SECOND, tv_nsec: time % SECOND };
        let once = Itimerspec { it_interval: timespec(0), it_value: timespec(deadline - SPIN) };
        timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &once)?;
        // Not a pipe, but this is how Tokio safely waits for any descriptor to be readable.
        pipe::Receiver::from_owned_fd_unchecked(timer)?.readable().await?;
    }
    spin_until(deadline);
    Ok(())
}

/// Returns the time at which it stopped.
pub fn spin_until(deadline: Nanos) -> Nanos {
    std::iter::repeat_with(now).find(|time| *time >= deadline).unwrap_or(deadline)
}
