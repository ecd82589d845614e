//! Runs a test in a process of its own, for what is global: the log subscriber, the metrics recorder and memory.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, io, thread};

use crate::support::{run, until};

const IN_CHILD: &str = "LEASEHOLD_TEST_ALONE";

/// Starts the calling test again in a child process, and runs `test` there.
pub fn alone(test: impl Future<Output = ()>) {
    if env::var_os(IN_CHILD).is_some() {
        return run(test);
    }
    let name = thread::current().name().expect("the test's name").to_owned();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", &name, "--nocapture"])
        .env(IN_CHILD, "1")
        // Each of glibc's arenas reserves 64 MiB of address space, which a memory cap would count.
        .env("MALLOC_ARENA_MAX", "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{}\n{stdout}", output.status);
}

/// All that this process logs, down to TRACE.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn capture() -> Self {
        let log = Self::default();
        let writer = log.clone();
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone()).init();
        log
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    /// Blocks whoever logs, as a full pipe does, until the result is dropped.
    pub fn stop_reading(&self) -> impl Sized {
        self.0.lock().unwrap()
    }

    /// Logs are written by a thread of their own, so they may lag.
    pub async fn until_line(&self, words: &[&str]) {
        until(async || self.has_line(words)).await;
    }

    pub fn has_line(&self, words: &[&str]) -> bool {
        self.text().lines().any(|line| words.iter().all(|word| line.contains(word)))
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
