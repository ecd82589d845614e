//! `run`. The command and all that it starts run only while the lock is held.
//!
//! ```text
//! wrapper      holds and renews the lock; the process that the caller started
//! └─ keeper    in a session of its own; stops the tree by the last deadline that it heard
//!    └─ command    in the caller's process group, so the terminal treats it as if unwrapped
//! ```
//!
//! Wrapper and keeper both adopt orphans, and each kills the tree if the other fails.

mod acquire;
mod channel;
mod keeper;
mod launch;
mod nesting;
mod platform;
mod progress;
mod schedule;
mod signals;
mod terminal;
mod tree;
mod wrapper;

use std::{io, time::Duration};

use leasehold::{Client, Error, Guard};
use tokio::time::timeout;

use self::{
    channel::{Cause, Ending},
    terminal::Terminal,
    wrapper::{Keeper, Wrapper},
};
use crate::{
    args::{Global, Run},
    connect,
    exit::{Exit, Failure},
    output::{aside, say},
};

/// How long an exit waits for Redis. What is not released by then expires.
const FAREWELL: Duration = Duration::from_secs(2);

pub fn run(global: &Global, options: &Run) -> Result<Exit, Failure> {
    let mut builder = connect::builder(global)?.label(launch::label(options));
    if let Some(lease) = options.lease {
        builder = builder.lease(lease);
    }
    // Forks, so it comes before the runtime and any thread.
    let keeper = Keeper::fork(options)?;
    crate::block_on(async {
        let mut wrapper = Wrapper::new(keeper)?;
        let client = wrapper.unless_signalled(builder.connect()).await??;
        let exit = run_locked(&mut wrapper, &client, options).await;
        let _ = timeout(FAREWELL, client.close()).await;
        exit
    })
}

async fn run_locked(wrapper: &mut Wrapper, client: &Client, options: &Run) -> Result<Exit, Failure> {
    let name = &options.name;
    let acquiring = acquire::acquire(client, options);
    let guard = wrapper.unless_signalled(acquiring).await??;
    if tracing::enabled!(tracing::Level::INFO) {
        let (name, token) = (name.clone(), guard.token().get());
        wrapper.unless_signalled(aside(move || tracing::info!(name, token, "running the command"))).await?;
    }

    let began = platform::now();
    let terminal = Terminal::save();
    let ending = wrapper.supervise(&guard, client.lease()).await;
    if let Some(terminal) = terminal.filter(|_| !matches!(ending, Some(Ending::Exited(_)))) {
        // It may have hung up.
        let _ = terminal.restore();
    }
    let exit = match ending {
        Some(Ending::Exited(code)) => Ok(Exit::Code(code)),
        Some(Ending::Signalled(signal)) => Ok(wrapper.exit_for(signal)),
        Some(Ending::NeverRan(code)) => return Ok(Exit::Code(code)),
        Some(Ending::Stopped(Cause::Lock)) => return Err(lost(name, &guard)),
        Some(Ending::Stopped(Cause::Overtime)) => Err(Failure::new(
            Exit::Overtime,
            format!("the command under \"{name}\" was stopped, as --max-runtime ran out"),
        )),
        None => Err(Failure::new(
            Exit::Signal(libc::SIGKILL),
            format!("the command under \"{name}\" was killed, as its keeper process died"),
        )),
    };
    let busy_until = began + options.min_interval.unwrap_or_default();
    release(name, guard, busy_until.saturating_sub(platform::now())).await;
    exit
}

fn lost(name: &str, guard: &Guard) -> Failure {
    let reason = match guard.check() {
        Err(Error::Lost { reason, .. }) => reason.to_string(),
        _ => "it was not renewed in time".into(),
    };
    let cause = guard.renewal_error().map(|error| format!(": {error}")).unwrap_or_default();
    let message = format!("lost the lock \"{name}\", and stopped the command: {reason}{cause}");
    Failure::new(Exit::Lost, message)
}

/// The command was not stopped for the lock's sake, so a failure here leaves its exit status alone.
async fn release(name: &str, guard: Guard, keep_busy: Duration) {
    match guard.unlock_after(keep_busy).await {
        Ok(()) => {}
        Err(error @ Error::Lost { .. }) => say(format!("the command has ended, but {error}")),
        Err(error) => {
            say(format!("the command has ended, but \"{name}\" may stay busy until its lease runs out: {error}"));
        }
    }
}

/// Runs `child` in a copy of this process, which exits with the status that it returns.
/// `parents` is what only the parent may keep open. The process must have no other thread.
#[allow(unsafe_code)]
fn fork<T>(parents: T, child: impl FnOnce() -> Exit) -> io::Result<(rustix::process::Pid, T)> {
    // SAFETY: both callers run before the first thread starts, so the child inherits no held lock.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(pid) = rustix::process::Pid::from_raw(pid) {
        return Ok((pid, parents));
    }
    drop(parents);
    std::process::exit(child().code().into())
}
