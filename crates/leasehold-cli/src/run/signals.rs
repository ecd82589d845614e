//! Signals as readable events. One that the caller ignores, as under `nohup`, stays ignored.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use nix::sys::signal::{SigSet, Signal};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::WithRawSiginfo};

use super::platform;

/// These end a wait, and are forwarded to a running command.
pub const FATAL: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
/// These have their usual effect during a wait, and are forwarded to a running command.
pub const JOB_CONTROL: [i32; 2] = [SIGTSTP, SIGWINCH];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Caught {
    pub signal: i32,
    /// The terminal sent it, and so to the whole foreground process group.
    pub from_terminal: bool,
}

pub struct Signals(SignalDelivery<UnixStream, WithRawSiginfo>);

impl Signals {
    /// Catches [`FATAL`] and SIGCONT, and turns readable as well when a child changes state.
    pub fn new() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let signals = Self(SignalDelivery::with_pipe(read, write, WithRawSiginfo, [SIGCHLD, SIGCONT])?);
        // Supervision depends on these two, whatever the caller has ignored or blocked.
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGCONT]).thread_unblock()?;
        signals.catch(&FATAL)?;
        Ok(signals)
    }

    pub fn catch(&self, signals: &[i32]) -> io::Result<()> {
        let mut heeded = signals.iter().filter(|signal| !is_ignored(**signal));
        heeded.try_for_each(|signal| self.0.handle().add_signal(*signal))
    }

    /// Everything that has arrived, but for SIGCHLD.
    pub fn receive(&mut self) -> Vec<Caught> {
        let pending = self.0.pending().filter(|info| info.si_signo != SIGCHLD);
        Vec::from_iter(pending.map(|info| Caught {
            signal: info.si_signo,
            // Not SIGHUP: a terminal that hangs up tells only the leader of the session.
            from_terminal: matches!(info.si_signo, SIGINT | SIGQUIT | SIGTSTP | SIGWINCH)
                && platform::sent_by_kernel(&info),
        }))
    }
}

#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}
