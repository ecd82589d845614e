//! Locking from the command line. No shell stands between the worker and either contender. A hold cannot be seen
//! from here, so these rows use a name each.

use super::run_threads;
use crate::paths;
use crate::protocol::{Cycle, Job, Primitive};
use anyhow::{Result, ensure};
use std::process::{Command, Stdio};

pub fn leasehold_run(job: &Job) -> Result<Vec<Cycle>> {
    run_threads(job, |name| {
        let mut command = Command::new(paths::leasehold_command());
        command.args(["--url", &job.address.leasehold_url(), "run"]);
        if job.primitive == Primitive::Semaphore {
            command.args(["--permits", &job.permits.to_string()]);
        }
        command.args(job.reads(1).then_some("--shared")).args([name, "true"]);
        move |_, done: &mut dyn FnMut()| succeed(&mut command).map(|()| done())
    })
}

pub fn redis_cli(job: &Job) -> Result<Vec<Cycle>> {
    let redis_cli = |words: &[&str]| {
        let mut command = Command::new("redis-cli");
        command.args(["-e", "-u", &job.address.plain_urls()[0]]).args(words);
        command
    };
    run_threads(job, |name| {
        let set = redis_cli(&["SET", name, "1", "NX", "PX", "30000"]);
        let mut commands = [set, Command::new("true"), redis_cli(&["DEL", name])];
        move |_, done: &mut dyn FnMut()| commands.iter_mut().try_for_each(succeed).map(|()| done())
    })
}

fn succeed(command: &mut Command) -> Result<()> {
    // The worker's own streams carry the protocol.
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
