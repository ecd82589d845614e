//! A running program, whose output can be waited for. It is killed on drop.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use leasehold_testbed::{Deployment, eventually, eventually_ok};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

pub const DEADLINE: Duration = Duration::from_secs(30);

/// An example's command line, with a lease that is soon over.
pub fn command(example: &str, redis: &Deployment) -> Command {
    let mut command = Command::new(example);
    command.env("LEASEHOLD_URL", redis.url_with("grace=2s"));
    command
}

pub struct Program {
    child: Child,
    output: NamedTempFile,
}

impl Program {
    pub fn start(mut command: Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        Self { child: command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    /// Waits for a line with `words`, and returns what follows them in it.
    pub fn wait_for(&self, words: &str) -> String {
        eventually_ok(DEADLINE, || {
            let output = self.output();
            let rest = output.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            rest.map(|(rest, _)| rest.to_owned()).ok_or(format!("no {words:?} in {output:?}"))
        })
    }

    pub fn answer(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for its end.
    pub fn succeeds(&mut self) -> bool {
        eventually(DEADLINE, || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().success()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
