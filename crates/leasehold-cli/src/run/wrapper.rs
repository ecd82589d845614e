//! The wrapper's side of the supervision. It returns only once the whole tree has ended.
//!
//! It tells the keeper when trust ends, and kills the tree itself if the keeper dies or is late.

use std::{io, os::fd::AsFd, pin::pin, time::Duration};

use leasehold::Guard;
use rustix::process::{Pid, Signal, WaitOptions, getpid, waitpid};
use tokio::{io::Interest, net::UnixStream, time::sleep};

use super::{
    channel::{self, Channel, Ending, Order, Report},
    keeper, platform, schedule,
    signals::{self, Caught, Signals},
    tree::{Tree, send},
};
use crate::{
    args::Run,
    exit::{Exit, Failure},
    output::{aside, say},
};

/// A keeper that has been forked, and waits for the lock to be held.
pub struct Keeper {
    // Dropped before `pid`: the closing of the channel is what ends an idle keeper.
    channel: Channel<Order, Report>,
    pid: KeeperPid,
    tree: Tree,
}

impl Keeper {
    pub fn fork(options: &Run) -> io::Result<Self> {
        let tree = Tree::new()?;
        let wrapper = getpid();
        let (ours, theirs) = channel::pair()?;
        let (pid, channel) = super::fork(ours, move || {
            keeper::keep(options, wrapper, theirs)
                .map_or_else(|error| Failure::from(error).report(), |()| Exit::Success)
        })?;
        Ok(Self { pid: KeeperPid(pid), channel, tree })
    }
}

/// Waits for the keeper when dropped, so that no process is left to the caller.
struct KeeperPid(Pid);

impl Drop for KeeperPid {
    fn drop(&mut self) {
        let _ = waitpid(Some(self.0), WaitOptions::UNTRACED);
    }
}

pub struct Wrapper {
    // In this order, as in `Keeper`.
    channel: Channel<Order, Report>,
    channel_bell: Bell,
    keeper: KeeperPid,
    signals: Signals,
    signal_bell: Bell,
    tree: Tree,
    saw_ctrl_c: bool,
    stopped_by: Option<i32>,
}

impl Wrapper {
    pub fn new(keeper: Keeper) -> io::Result<Self> {
        let signals = Signals::new()?;
        // Nothing may fail once the keeper is taken apart, as its process would be waited for with its channel open.
        let (channel_bell, signal_bell) = (Bell::new(&keeper.channel)?, Bell::new(&signals)?);
        Ok(Self {
            channel_bell,
            channel: keeper.channel,
            keeper: keeper.pid,
            signal_bell,
            signals,
            tree: keeper.tree,
            saw_ctrl_c: false,
            stopped_by: None,
        })
    }

    /// Drops `work` at the first signal that would have killed the process.
    pub async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut work = pin!(work);
        loop {
            let done = tokio::select! {
                done = &mut work => Some(done),
                () = self.signal_bell.rung() => None,
            };
            if let Some(caught) = self.caught().iter().find(|caught| signals::FATAL.contains(&caught.signal)) {
                return Err(Failure::quiet(self.exit_for(caught.signal)));
            }
            if let Some(done) = done {
                return Ok(done);
            }
        }
    }

    /// Runs the command. `None` means that the keeper died, and the tree was killed for it.
    pub async fn supervise(&mut self, guard: &Guard, lease: Duration) -> Option<Ending> {
        // Without these handlers Ctrl-Z still stops the job, by the signal's default action.
        let _ = self.signals.catch(&signals::JOB_CONTROL);
        let margin = schedule::margin(lease);
        let mut trust_ends = platform::now() + guard.trust_left();
        let token = guard.token().get();
        self.channel.send(&Order::Start { token, lease, trust_ends });
        let mut lost = false;
        loop {
            let now = platform::now();
            let renewed_until = match guard.trust_left() {
                // The lock was taken away behind its holder's back. That news is late already, so
                // SIGTERM still gets its short moment.
                Duration::ZERO => trust_ends.min(now + 2 * margin),
                left => now + left,
            };
            if renewed_until.abs_diff(trust_ends) > Duration::from_millis(1) {
                trust_ends = renewed_until;
                self.channel.send(&Order::TrustEnds(trust_ends));
            }
            let kill_is_due = now + margin >= trust_ends;
            // A keeper that is late must not take our SIGKILL for the command's own end.
            if !lost && (kill_is_due || guard.check().is_err()) {
                lost = true;
                self.channel.send(&Order::Stop);
            }
            for caught in self.caught() {
                self.channel.send(&Order::Forward(caught));
            }
            if let Some(ending) = self.reported_ending(guard) {
                return Some(ending);
            }
            if self.channel.is_closed() {
                self.kill_without_keeper().await;
                return None;
            }
            self.reap();
            let pause = if kill_is_due {
                self.tree.kill(Some(self.keeper.0))
            } else {
                // Renewals are not announced. Look more often as SIGTERM nears, for a late one.
                let slack = trust_ends.saturating_sub(now + 2 * margin);
                (slack / 4).min(lease / 20).max(Duration::from_millis(2))
            };
            tokio::select! {
                () = self.channel_bell.rung() => {}
                () = self.signal_bell.rung() => {}
                _ = guard.lost(), if !lost => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// How to end after the command, or the wait, was ended by `signal`.
    pub fn exit_for(&mut self, signal: i32) -> Exit {
        self.caught();
        if signal == libc::SIGINT && self.saw_ctrl_c { Exit::Interrupt } else { Exit::Signal(signal) }
    }

    /// The last signal that asked the command to stop. SIGHUP may only ask it to reload.
    pub fn stopped_by(&self) -> Option<i32> {
        self.stopped_by
    }

    fn caught(&mut self) -> Vec<Caught> {
        let caught = self.signals.receive();
        let is_ctrl_c = |caught: &Caught| caught.signal == libc::SIGINT && caught.from_terminal;
        self.saw_ctrl_c |= caught.iter().any(is_ctrl_c);
        let stops = |signal: &i32| [libc::SIGTERM, libc::SIGINT, libc::SIGQUIT].contains(signal);
        self.stopped_by = caught.iter().map(|caught| caught.signal).find(stops).or(self.stopped_by);
        caught
    }

    fn reported_ending(&mut self, guard: &Guard) -> Option<Ending> {
        for report in self.channel.receive() {
            match report {
                Report::Forked { pid } => self.tree.follow(pid),
                Report::Leftovers { processes } => {
                    let name = guard.name();
                    let message = format!(
                        "the command has ended, but \"{name}\" stays held until what it left running has too: {processes}"
                    );
                    tokio::spawn(aside(|| say(message)));
                }
                Report::Ended(ending) => return Some(ending),
            }
        }
        None
    }

    /// As PID 1 this also collects the orphans of others.
    fn reap(&mut self) {
        for (pid, status) in self.tree.reap() {
            if pid == self.keeper.0 && status.stopped() {
                send(pid, Signal::CONT);
            }
        }
    }

    async fn kill_without_keeper(&mut self) {
        self.tree.reap();
        while !self.tree.is_gone() {
            sleep(self.tree.kill(None)).await;
            self.tree.reap();
        }
    }
}

/// Tells the runtime's tasks when a socket, which is read elsewhere, has new input.
struct Bell(UnixStream);

impl Bell {
    fn new(socket: &impl AsFd) -> io::Result<Self> {
        let copy = std::os::unix::net::UnixStream::from(socket.as_fd().try_clone_to_owned()?);
        copy.set_nonblocking(true)?;
        UnixStream::from_std(copy).map(Self)
    }

    /// The caller must then read all that there is.
    async fn rung(&self) {
        let _ = self.0.readable().await;
        let rearm = || Err::<(), _>(io::ErrorKind::WouldBlock.into());
        let _ = self.0.try_io(Interest::READABLE, rearm);
    }
}
