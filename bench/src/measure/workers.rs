//! Worker processes. They live from round to round, and none outlives the driver.

use crate::clock::Nanos;
use crate::paths;
use crate::plan::contenders::Language;
use crate::protocol::{Cycle, Job};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;
use std::process::Stdio;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

pub struct Worker {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Worker {
    fn spawn(language: Language, first: bool) -> Result<Self> {
        let mut command;
        match language {
            Language::Rust => {
                command = Command::new(std::env::current_exe()?);
                command.arg("worker");
            }
            Language::Go => command = Command::new(paths::bench(".cache/bin/go-worker")),
            Language::Java => {
                command = Command::new("java");
                command.current_dir(paths::bench("peers/java/target"));
                // The collector for throughput, and a heap that need not grow during a round.
                command.args(["-XX:+UseParallelGC", "-Xms512m", "-Xmx1g"]);
                // The others only ever wait on one name. They are faster without the optimising
                // compiler, which in eight JVMs at once would hog the cores for minutes.
                command.args((!first).then_some("-XX:TieredStopAtLevel=1"));
                command.args(["-cp", "classes:dependency/*:../../../../bindings/java/target/*", "Worker"]);
            }
            Language::Python => {
                command = Command::new(paths::bench(".cache/venv/bin/python"));
                command.arg(paths::bench("peers/python/worker.py"));
            }
        }
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child = spawned.with_context(|| format!("cannot start the {language:?} worker"))?;
        let input = child.stdin.take().context("no stdin")?;
        let output = BufReader::new(child.stdout.take().context("no stdout")?);
        Ok(Self { child, input, output })
    }

    pub async fn prepare(&mut self, job: Job) -> Result<()> {
        self.input.write_all(format!("{job}\n").as_bytes()).await?;
        let reply = self.line().await?;
        ensure!(reply == "ready", "its worker said {reply:?}");
        Ok(())
    }

    pub async fn start(&mut self, end: Nanos) -> Result<()> {
        Ok(self.input.write_all(format!("{end}\n").as_bytes()).await?)
    }

    pub async fn collect(&mut self) -> Result<Vec<Cycle>> {
        let mut bytes = vec![0; self.line().await?.parse()?];
        self.output.read_exact(&mut bytes).await?;
        Ok(Cycle::decode(&bytes))
    }

    async fn line(&mut self) -> Result<String> {
        match (&mut self.output).lines().next_line().await? {
            Some(line) => Ok(line),
            None => bail!("its worker ended with {}", self.child.wait().await?),
        }
    }
}

#[derive(Default)]
pub struct Workers(HashMap<Language, Vec<Worker>>);

impl Workers {
    pub fn get(&mut self, language: Language, count: usize) -> Result<&mut [Worker]> {
        let workers = self.0.entry(language).or_default();
        while workers.len() < count {
            workers.push(Worker::spawn(language, workers.is_empty())?);
        }
        Ok(&mut workers[..count])
    }

    pub fn is_running(&self, language: Language) -> bool {
        self.0.contains_key(&language)
    }

    /// Returns once they are gone, so that their end disturbs no later round.
    pub async fn stop(&mut self, language: Language) {
        for mut worker in self.0.remove(&language).unwrap_or_default() {
            // It fails only for a worker that has ended already.
            let _ = worker.child.kill().await;
        }
    }
}
