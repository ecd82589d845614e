//! macOS has no subreapers, so a process whose parent ends before it was seen is out of reach.

use std::{
    io,
    os::fd::BorrowedFd,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::{
    process::{Pid, getpid},
    time::ClockId,
};

pub const ADOPTS_ORPHANS: bool = false;
/// Here this is the clock that counts through sleep.
pub const CLOCK: ClockId = ClockId::Monotonic;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub fn die_with_parent() {}

pub fn rename_to_keeper() {}

pub fn sent_by_kernel(info: &libc::siginfo_t) -> bool {
    info.si_pid == 0
}

pub fn own_number() -> io::Result<i32> {
    Ok(getpid().as_raw_pid())
}

/// The number of each process, and of its parent.
pub fn process_table() -> Vec<(i32, i32)> {
    let mut ps = Command::new("/bin/ps");
    ps.args(["-A", "-o", "pid=", "-o", "ppid="]);
    let Ok(ps) = ps.stdin(Stdio::null()).stdout(Stdio::piped()).spawn() else {
        return Vec::new();
    };
    let itself = ps.id().cast_signed();
    let listing = ps.wait_with_output().map(|output| output.stdout);
    let listing = String::from_utf8(listing.unwrap_or_default()).unwrap_or_default();
    let rows = listing.lines().filter_map(|line| {
        let (number, parent) = line.trim().split_once(' ')?;
        Some((number.parse().ok()?, parent.trim().parse().ok()?))
    });
    rows.filter(|(number, _)| *number != itself).collect()
}

/// The name of a process's program. Its arguments may hold secrets.
pub fn program(number: i32) -> Option<String> {
    let listing = Command::new("/bin/ps").args(["-o", "ucomm=", "-p", &number.to_string()]).output().ok()?;
    Some(String::from_utf8_lossy(&listing.stdout).trim_end().into())
}

pub fn pid(number: i32) -> Option<Pid> {
    Pid::from_raw(number)
}

pub struct Alarm;

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn wait_for_input(&mut self, sources: [BorrowedFd; 2], until: Option<Duration>) -> io::Result<()> {
        // The timeout of `poll` stands still during sleep, so it is kept short.
        const LONGEST: Duration = Duration::from_millis(250);
        super::poll_input(sources, until.map(|until| until.saturating_sub(super::now()).min(LONGEST)))
    }
}
