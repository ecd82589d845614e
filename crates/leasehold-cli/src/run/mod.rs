//! `run`. The command and all that it starts run only while the lock is held.
//!
//! ```text
//! wrapper      holds and renews the lock; the process that the caller started
//! └─ keeper    in a session of its own; stops the tree by the last deadline that it heard
//!    └─ command    in the caller's process group, so the terminal treats it as if unwrapped
//! ```
//!
//! Wrapper and keeper both adopt orphans, and each kills the tree if the other fails.

mod channel;
mod hold;
mod keeper;
mod launch;
mod platform;
mod schedule;
mod signals;
mod terminal;
mod tree;
mod wrapper;

use std::io;

use leasehold::{Client, Error, Guard, Turn};

use self::{
    channel::{Cause, Ending},
    hold::Hold,
    terminal::Terminal,
    wrapper::{Keeper, Wrapper},
};
use crate::{
    acquire::{Wait, close},
    args::{Global, Run},
    connect,
    exit::{Exit, Failure},
    output::aside,
    progress::someone_is_reading,
};

pub fn run(global: &Global, options: &Run) -> Result<Exit, Failure> {
    let mut builder = connect::builder(global)?.label(launch::label(options));
    if let Some(lease) = options.lease {
        builder = builder.lease(lease);
    }
    // Forks, so it comes before the runtime and any thread.
    let keeper = Keeper::fork(options)?;
    crate::block_on(async {
        let mut wrapper = Wrapper::new(keeper)?;
        let wait = Wait::new(global, &options.name, &options.waiting);
        let client = wrapper.unless_signalled(wait.answer(builder.connect())).await??;
        let exit = run_locked(&mut wrapper, &client, &wait, options).await;
        close(&client, &exit).await;
        exit
    })
}

async fn run_locked(wrapper: &mut Wrapper, client: &Client, wait: &Wait<'_>, options: &Run) -> Result<Exit, Failure> {
    let name = &options.name;
    let request = async |time, nested| Hold::request(client, options, time, nested).await;
    let Turn::Due(hold) = wrapper.unless_signalled(wait.acquire(client, options.shared, request)).await?? else {
        let message = format!("skipped, as \"{name}\" has succeeded within the period of --once");
        return Err(Failure { exit: Exit::Success, message: someone_is_reading().then_some(message) });
    };
    let guard = hold.guard();
    if tracing::enabled!(tracing::Level::INFO) {
        let (name, token) = (name.clone(), guard.token().get());
        wrapper.unless_signalled(aside(move || tracing::info!(name, token, "running the command"))).await?;
    }

    let terminal = Terminal::save();
    let ending = wrapper.supervise(guard, client.lease()).await;
    if let Some(terminal) = terminal.filter(|_| !matches!(ending, Some(Ending::Exited(_)))) {
        // It may have hung up.
        let _ = terminal.restore();
    }
    let exit = match ending {
        Some(Ending::Exited(code)) => Ok(Exit::Code(code)),
        Some(Ending::Signalled(signal)) => Ok(wrapper.exit_for(signal)),
        Some(Ending::NeverRan(code)) if options.once.is_none() => return Ok(Exit::Code(code)),
        Some(Ending::NeverRan(code)) => Ok(Exit::Code(code)),
        Some(Ending::Stopped(Cause::Lock)) => return Err(lost(name, guard)),
        Some(Ending::Stopped(Cause::Overtime)) => Err(Failure::new(
            Exit::Overtime,
            format!("the command under \"{name}\" was stopped, as --max-runtime ran out"),
        )),
        None => Err(Failure::new(
            Exit::Signal(libc::SIGKILL),
            format!("the command under \"{name}\" was killed, as its keeper process died"),
        )),
    };
    let status = match exit.as_ref().unwrap_or_else(|failure| &failure.exit).code() {
        // A command that stops cleanly when it is told to has not done its job.
        0 => wrapper.stopped_by().map_or(0, |signal| Exit::Signal(signal).code()),
        status => status,
    };
    hold.release(status).await;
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
