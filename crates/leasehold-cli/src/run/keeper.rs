//! The keeper, parent of the command. It stops the tree by the last deadline that it heard.
//!
//! It touches neither Redis nor the terminal, and has a session of its own, so that nothing which
//! blocks, stops or kills the wrapper or the job does the same to it.

use std::{io, os::fd::AsFd, time::Duration};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use rustix::process::{Pid, Signal, WaitStatus, setsid};

use super::{
    channel::{Cause, Channel, Ending, Order, Report},
    launch::Launch,
    platform,
    schedule::{Schedule, Step},
    signals::{self, Caught, Signals},
    tree::{Tree, send},
};
use crate::args::Run;

/// The time that leftover processes get to act on Ctrl-C before they are sent SIGTERM.
const CTRL_C_PATIENCE: Duration = Duration::from_secs(1);
/// The time that they get to end by themselves before they are named.
const LEFTOVER_PATIENCE: Duration = Duration::from_secs(1);

struct Keeper<'a> {
    options: &'a Run,
    wrapper: Pid,
    job_group: Option<i32>,
    command: Launch,
    tree: Tree,
    /// Present once the lock is held.
    schedule: Option<Schedule>,
    /// Present once the command's own process has ended.
    ending: Option<Ending>,
    /// When to name what it has left running, if that is still to come.
    name_leftovers_at: Option<Duration>,
    /// When to send SIGTERM to what an interrupted command leaves behind, and until when its end
    /// counts as the effect of that interruption.
    sweep: Option<(Duration, Duration)>,
    suspension: Suspension,
}

/// A shell sees only the wrapper, so the wrapper is stopped for as long as the command is.
#[derive(Default)]
struct Suspension {
    asked: bool,
    stopped_by: Option<i32>,
    mirrored: bool,
}

pub fn keep(options: &Run, wrapper: Pid, mut channel: Channel<Report, Order>) -> io::Result<()> {
    let mut keeper = Keeper {
        options,
        wrapper,
        job_group: group_of(wrapper),
        tree: Tree::new()?,
        command: Launch::fork(options, wrapper)?,
        schedule: None,
        ending: None,
        name_leftovers_at: None,
        sweep: None,
        suspension: Suspension::default(),
    };
    setsid()?;
    platform::rename_to_keeper();
    // Caught only to survive them, as when a service manager signals every process of a unit.
    let mut signals = Signals::new()?;
    signals.catch(&signals::JOB_CONTROL)?;
    let mut alarm = platform::Alarm::new()?;
    let pid = keeper.command.pid.as_raw_pid();
    channel.send(&Report::Forked { pid });

    loop {
        signals.receive();
        for (pid, status) in keeper.tree.reap() {
            keeper.child_changed(pid, status);
        }
        // Read after reaping and before the orders: a command that ended late is not taken for one
        // that ended in time, and a renewal that came in time is not missed.
        let now = platform::now();
        for order in channel.receive() {
            keeper.obey(order, now);
        }
        if channel.is_closed() {
            keeper.kill_all();
            return Ok(());
        }
        let wake_at = keeper.act(now);
        if keeper.schedule.is_some() && keeper.tree.is_gone() {
            if let Some(ending) = keeper.verdict() {
                channel.send(&Report::Ended(ending));
            }
            return Ok(());
        }
        if keeper.name_leftovers_at.take_if(|at| *at <= now).is_some() && keeper.is_undisturbed() {
            channel.send(&Report::Leftovers { processes: keeper.tree.describe() });
        }
        let wake_at = wake_at.into_iter().chain(keeper.name_leftovers_at).min();
        alarm.wait_for_input([channel.as_fd(), signals.as_fd()], wake_at)?;
    }
}

/// Zero for a group from outside our PID namespace, which `rustix` cannot express.
fn group_of(pid: Pid) -> Option<i32> {
    let pid = nix::unistd::Pid::from_raw(pid.as_raw_pid());
    nix::unistd::getpgid(Some(pid)).ok().map(Into::into)
}

impl Keeper<'_> {
    fn child_changed(&mut self, pid: Pid, status: WaitStatus) {
        let running = self.ending.is_none();
        if running && pid != self.command.pid {
            return;
        }
        self.suspension.stopped_by = status.stopping_signal();
        self.mirror_suspension();
        if !running {
            return;
        }
        if let Some(signal) = status.terminating_signal() {
            self.ending = Some(Ending::Signalled(signal));
        } else if let Some(code) = status.exit_status() {
            self.ending = Some(if self.command.exec_failed() {
                Ending::NeverRan(code as u8)
            } else {
                Ending::Exited(code as u8)
            });
        }
        self.name_leftovers_at = self.ending.map(|_| platform::now() + LEFTOVER_PATIENCE);
    }

    /// Whether the lock is held, and the tree is not being stopped.
    fn is_undisturbed(&self) -> bool {
        self.schedule.as_ref().is_some_and(|schedule| schedule.cause().is_none())
    }

    fn obey(&mut self, order: Order, now: Duration) {
        match (order, &mut self.schedule) {
            (Order::Start { token, lease, trust_ends }, _) => {
                let mut schedule = Schedule::new(lease, trust_ends, self.options.kill_after);
                if let Some(limit) = self.options.max_runtime {
                    schedule.stop_at(now + limit, Cause::Overtime);
                }
                match schedule.step(platform::now()) {
                    Step::WaitUntil(_) => self.command.start(token),
                    _ => self.tree.signal(Signal::KILL),
                }
                self.schedule = Some(schedule);
            }
            (Order::TrustEnds(at), Some(schedule)) => schedule.trust_ends = at,
            (Order::Stop, Some(schedule)) => schedule.stop_at(now, Cause::Lock),
            (Order::Forward(caught), _) => self.forward(caught, now),
            (_, None) => {}
        }
    }

    /// Passes a signal to the command, or once that has ended, to what it left running.
    fn forward(&mut self, caught: Caught, now: Duration) {
        let Caught { signal, from_terminal } = caught;
        let patience = if from_terminal { CTRL_C_PATIENCE } else { Duration::ZERO };
        match signal {
            SIGTSTP => {
                self.suspension.asked = true;
                self.mirror_suspension();
            }
            SIGTERM => self.sweep = Some((now, Duration::MAX)),
            // A command may take these as "cancel" or "reload", and go on.
            SIGINT | SIGQUIT | SIGHUP => {
                self.sweep = Some((now + patience, now + self.options.kill_after + patience));
            }
            _ => {}
        }
        let targets = match self.ending {
            None => vec![self.command.pid],
            Some(_) if signal == SIGTERM => return,
            Some(_) => self.tree.members(),
        };
        for pid in targets {
            let already_has_it = from_terminal && group_of(pid) == self.job_group;
            if let Some(signal) = Signal::from_named_raw(signal).filter(|_| !already_has_it) {
                send(pid, signal);
            }
        }
    }

    /// Sends the signals that are due, and returns when the next ones will be.
    fn act(&mut self, now: Duration) -> Option<Duration> {
        let next = match self.schedule.as_mut()?.step(now) {
            Step::WaitUntil(at) => at,
            Step::Terminate { wake } => {
                self.tree.signal(Signal::TERM);
                if wake {
                    self.tree.signal(Signal::CONT);
                }
                now
            }
            Step::Kill => now + self.tree.kill(None),
        };
        match self.sweep.filter(|_| self.ending.is_some()) {
            Some((at, _)) if now < at => return Some(next.min(at)),
            Some((_, until)) => {
                self.sweep = None;
                if now <= until {
                    self.tree.signal(Signal::TERM);
                }
            }
            None => {}
        }
        Some(next)
    }

    fn verdict(&self) -> Option<Ending> {
        let cause = self.schedule.as_ref().and_then(Schedule::cause);
        cause.map(Ending::Stopped).or(self.ending)
    }

    fn mirror_suspension(&mut self) {
        let Suspension { asked, stopped_by, mirrored } = self.suspension;
        // A bare SIGSTOP, as from a debugger, is not job control: the lock stays renewed.
        let suspended = stopped_by.is_some_and(|signal| signal != SIGSTOP || asked);
        if suspended && self.schedule.is_some() {
            self.suspension.mirrored = true;
            send(self.wrapper, Signal::STOP);
        } else if !suspended && mirrored {
            self.suspension = Suspension::default();
            send(self.wrapper, Signal::CONT);
        }
    }

    /// The wrapper is gone, and with it the renewals.
    fn kill_all(&mut self) {
        while !self.tree.is_gone() {
            std::thread::sleep(self.tree.kill(None));
            self.tree.reap();
        }
    }
}
