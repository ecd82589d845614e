//! A deployment, a working directory, and processes that end with the test.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Seek},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use leasehold_testbed::{Deployment, Topology, eventually, eventually_ok};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_leasehold");
/// Only a failure uses it up.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// A shell line that says that it has started, and runs until the test calls [`Site::let_go`].
pub const HOLD: &str = "echo $LEASEHOLD_TOKEN >> holding; until [ -e go ]; do sleep 0.02; done";

/// Turns each `fn(Topology)` into a module with one test for each topology.
macro_rules! on_every_topology {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use leasehold_testbed::Topology;
            #[test]
            fn single() { super::$test(Topology::Single) }
            #[test]
            fn sentinel() { super::$test(Topology::Sentinel) }
            #[test]
            fn cluster() { super::$test(Topology::Cluster) }
            #[test]
            fn quorum() { super::$test(Topology::Quorum(3)) }
        }
    )*};
}
pub(crate) use on_every_topology;

pub struct Site {
    pub redis: Deployment,
    pub url: String,
    directory: TempDir,
}

impl Site {
    /// One server that grants at once.
    pub fn new() -> Self {
        Self::with(Deployment::start(Topology::Single), "grace=off")
    }

    /// Every safety rule on, with a short grace period.
    pub fn on(topology: Topology) -> Self {
        let builder = Deployment::builder(topology).failover_timeout(Duration::from_secs(10));
        Self::with(builder.start(), "grace=2s")
    }

    pub fn with(redis: Deployment, options: &str) -> Self {
        let url = redis.url_with(options);
        let directory = TempDir::new().unwrap();
        Self { redis, url, directory }
    }

    /// A program in the working directory, with the address and `leasehold` in its environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", binary_directory(), std::env::var("PATH").unwrap());
        command
            .current_dir(&self.directory)
            .env_clear()
            .env("PATH", path)
            .env("LEASEHOLD_URL", &self.url)
            .stdin(Stdio::null());
        command
    }

    pub fn start(&self, args: &[impl AsRef<OsStr>]) -> Job {
        Job::start(self.command(BINARY).args(args))
    }

    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> Outcome {
        self.start(args).finish()
    }

    pub fn shell(&self, line: &str) -> Job {
        Job::start(self.command("bash").args(["-c", line]))
    }

    /// Starts `run ARGS -c HOLD`, and returns once its command is running.
    pub fn hold(&self, args: &[&str]) -> Job {
        let before = self.read("holding").lines().count();
        let job = self.start(&[&["run"], args, &["-c", HOLD]].concat());
        self.wait_for_lines("holding", before + 1);
        job
    }

    /// Starts `leasehold ARGS`, and returns once it is in the queue of `name`.
    pub fn queue(&self, name: &str, args: &[&str]) -> Job {
        let job = self.start(args);
        eventually(PATIENCE, || {
            let waiters = self.status(name)["waiters"].take();
            let mut waiters = waiters.as_array().unwrap().iter();
            waiters.any(|waiter| waiter["pid"] == job.pid())
        });
        job
    }

    pub fn let_go(&self) {
        self.write("go", "");
    }

    pub fn status(&self, name: &str) -> Value {
        self.run(&["status", name, "--json"]).json()
    }

    pub fn is_busy(&self, name: &str) -> bool {
        let outcome = self.run(&["run", "-n", name, "true"]);
        assert!(matches!(outcome.code, Some(0 | 75)), "{outcome:?}");
        outcome.code == Some(75)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    /// A file's text; empty if it is not there.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    #[track_caller]
    pub fn wait_for_lines(&self, file: &str, count: usize) -> Vec<String> {
        eventually(PATIENCE, || self.read(file).matches('\n').count() >= count);
        self.read(file).lines().map(String::from).collect()
    }
}

pub fn binary_directory() -> &'static str {
    BINARY.rsplit_once('/').unwrap().0
}

/// A process in a process group of its own, as a shell's job is.
pub struct Job {
    child: Child,
    stdout: tempfile::NamedTempFile,
    stderr: File,
}

impl Job {
    pub fn start(command: &mut Command) -> Self {
        let stdout = tempfile::NamedTempFile::new().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        let child = command
            .process_group(0)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .spawn()
            .unwrap();
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn stdout_so_far(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let ended = || self.child.try_wait().unwrap().ok_or("still running");
        let code = eventually_ok(PATIENCE, ended).code();
        self.stderr.rewind().unwrap();
        let stderr = io::read_to_string(&self.stderr).unwrap();
        let stdout = self.stdout_so_far();
        Outcome { code, stdout, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.is_running() {
            let group = Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

pub fn send(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:?}");
        self
    }

    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in {self:?}");
        self
    }

    #[track_caller]
    pub fn silently(self) {
        assert_eq!((&*self.stdout, &*self.stderr), ("", ""));
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}
