//! Linux: subreapers, `/proc`, and a timer that outlasts a suspend and ends a stop.

use std::{
    ffi::CStr,
    fs::{self, File},
    io,
    os::{fd::BorrowedFd, unix::fs::FileExt},
    str::FromStr,
    sync::LazyLock,
    time::Duration,
};

use nix::sys::{
    signal::{SigEvent, SigevNotify, Signal::SIGCONT},
    timer::{Expiration, Timer, TimerSetTimeFlags},
};
use rustix::{
    process::{self, Pid, Signal},
    time::ClockId,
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

/// So that `killall -9 leasehold` and `pkill -9 -f leasehold` leave the keeper to clean up.
pub fn rename_to_keeper() {
    const NAME: &CStr = c"lease-keeper";
    let _ = rustix::thread::set_name(NAME);
    let _ = overwrite_arguments(NAME.to_bytes());
}

fn overwrite_arguments(title: &[u8]) -> Option<()> {
    let (start, end): (u64, u64) = (stat_field("self", 48)?, stat_field("self", 49)?);
    let mut arguments = title.to_vec();
    arguments.resize(end.checked_sub(start)?.try_into().ok()?, 0);
    *arguments.last_mut()? = 0;
    File::options().write(true).open("/proc/self/mem").ok()?.write_all_at(&arguments, start).ok()
}

/// A field after the name, by its number in proc_pid_stat(5).
fn stat_field<T: FromStr>(process: &str, field: usize) -> Option<T> {
    // "number (name) state parent ...", where the name may hold any bytes.
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(field - 3)?.parse().ok()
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
        let process = entry.file_name().into_string().ok()?;
        Some((process.parse().ok()?, stat_field(&process, 4)?))
    }))
}

/// The name of a process's program. Its arguments may hold secrets.
pub fn program(number: i32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{number}/comm")).ok()?).trim_end().into())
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

/// Rings with SIGCONT, so it also wakes a process that has been stopped.
pub struct Alarm(Timer);

impl Alarm {
    /// For a process that is stopped again between the ring and its work.
    const REPEAT: Duration = Duration::from_millis(20);

    pub fn new() -> io::Result<Self> {
        let ring = SigEvent::new(SigevNotify::SigevSignal { signal: SIGCONT, si_value: 0 });
        Ok(Self(Timer::new(nix::time::ClockId::CLOCK_BOOTTIME, ring)?))
    }

    /// One of `sources` must turn readable on SIGCONT.
    pub fn wait_for_input(&mut self, sources: [BorrowedFd; 2], until: Option<Duration>) -> io::Result<()> {
        if let Some(until) = until {
            let rings = Expiration::IntervalDelayed(until.into(), Self::REPEAT.into());
            self.0.set(rings, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
        }
        super::poll_input(sources, None)
    }
}
