//! What differs between Linux and macOS. Both files have the same items.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "macos.rs")]
mod system;

use std::{io, os::fd::BorrowedFd, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub use system::*;

/// Reads a clock that all processes share, and that counts through suspend.
pub fn now() -> Duration {
    let reading = rustix::time::clock_gettime(CLOCK);
    reading.try_into().unwrap_or_default()
}

/// Being woken by a signal is as good as being woken by input.
fn poll_input(sources: [BorrowedFd; 2], timeout: Option<Duration>) -> io::Result<()> {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut sources, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
