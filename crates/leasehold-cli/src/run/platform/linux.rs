//! Linux: subreapers, `/proc`, and a timer that fires on waking from suspend.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd},
    sync::LazyLock,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, Pid, Signal},
    time::{self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};

pub const ADOPTS_ORPHANS: bool = true;
pub const CLOCK: ClockId = ClockId::Boottime;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// The last resort, for when wrapper and keeper are killed together.
pub fn die_with_parent() {
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
}

/// So that `killall -9 leasehold` leaves the keeper to clean up.
pub fn rename_to_keeper() {
    let _ = rustix::thread::set_name(c"lease-keeper");
}

pub fn sent_by_kernel(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

/// This process's number in the process table.
pub fn own_number() -> io::Result<i32> {
    let link = fs::read_link("/proc/self").ok();
    link.and_then(|link| link.to_str()?.parse().ok())
        .ok_or_else(|| io::Error::other("/proc is needed to watch the command; mount it"))
}

/// The number of each process, and of its parent.
pub fn process_table() -> Vec<(i32, i32)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    Vec::from_iter(entries.filter_map(|entry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        // "number (name) state parent ...", where the name may hold any bytes.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        Some((number, after_name.split_whitespace().nth(1)?.parse().ok()?))
    }))
}

/// The pid to signal. It differs from the number when `/proc` belongs to an outer PID namespace.
pub fn pid(number: i32) -> Option<Pid> {
    static DEPTH: LazyLock<usize> = LazyLock::new(|| pids_by_namespace("self").len());
    Pid::from_raw(match *DEPTH {
        0 | 1 => number,
        depth => *pids_by_namespace(&number.to_string()).get(depth - 1)?,
    })
}

fn pids_by_namespace(process: &str) -> Vec<i32> {
    let status = fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let pids = line.unwrap_or_default().split_whitespace();
    pids.filter_map(|pid| pid.parse().ok()).collect()
}

pub fn wait_for_input(sources: [BorrowedFd; 2], until: Option<Duration>) -> io::Result<()> {
    // The timeout of `poll` stands still during suspend.
    let timer = time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
    if let Some(until) = until {
        let setting =
            Itimerspec { it_interval: Timespec::default(), it_value: until.try_into().map_err(io::Error::other)? };
        time::timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &setting)?;
    }
    let sources = [sources[0], sources[1], timer.as_fd()];
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    super::ignore_interruption(poll(&mut sources, None))
}
