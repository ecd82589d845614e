//! What differs between Linux and macOS. Both files have the same items.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "macos.rs")]
mod system;

use std::time::Duration;

pub use system::*;

/// Reads a clock that all processes share, and that counts through suspend.
pub fn now() -> Duration {
    let reading = rustix::time::clock_gettime(CLOCK);
    reading.try_into().unwrap_or_default()
}

/// Being woken by a signal is as good as being woken by input.
fn ignore_interruption(polled: rustix::io::Result<usize>) -> std::io::Result<()> {
    match polled {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
