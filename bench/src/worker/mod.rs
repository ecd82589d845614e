//! The worker for everything written in Rust. All async contenders run the same loop, on
//! Tokio's default runtime.

mod commands;
mod ours;
mod peers;

use crate::clock::{self, Nanos, now};
use crate::protocol::{Cycle, Job, Primitive};
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Barrier};

/// The locks of one task.
trait Lock: Send + Sync + 'static {
    type Guard: Send;
    fn acquire(&self, shared: bool) -> impl Future<Output = Result<Self::Guard>> + Send;
    fn release(&self, guard: Self::Guard) -> impl Future<Output = Result<()>> + Send;
}

/// Clients, kept from round to round so that they stay warm.
struct Clients<T>(HashMap<String, Vec<T>>);

impl<T> Default for Clients<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Clients<T> {
    async fn get(&mut self, job: &Job, count: usize, connect: impl AsyncFn() -> Result<T>) -> Result<&[T]> {
        let key = format!("{} {:?} {} {count}", job.library, job.address, job.retry);
        let clients = self.0.entry(key).or_default();
        while clients.len() < count {
            clients.push(connect().await?);
        }
        Ok(clients)
    }
}

pub async fn serve() -> Result<()> {
    let (mut ours, mut peers) = (ours::Libraries::default(), peers::Libraries::default());
    while let Some(line) = read_line()? {
        let job: Arc<Job> = Arc::new(line.parse()?);
        let cycles = match job.library.as_str() {
            "leasehold" | "leasehold-primary" => ours.run_async(&job, 1, false).await,
            "leasehold-unlock" => ours.run_async(&job, 1, true).await,
            "leasehold-clients" => ours.run_async(&job, job.names.len(), false).await,
            "leasehold-blocking" => ours.run_blocking(&job, false).await,
            "leasehold-blocking-unlock" => ours.run_blocking(&job, true).await,
            "leasehold-run" => commands::leasehold_run(&job),
            "redis-cli" => commands::redis_cli(&job),
            "rslock" => peers.rslock(&job).await,
            "recipe" => peers.recipe(&job).await,
            "bare" => peers.bare(&job).await,
            "no-lock" => run_tasks(&job, |_, _| peers::NoLock).await,
            library => bail!("unknown library {library}"),
        }?;
        let bytes = Cycle::encode(&cycles);
        let mut output = io::stdout().lock();
        writeln!(output, "{}", bytes.len())?;
        output.write_all(&bytes)?;
        output.flush()?;
    }
    Ok(())
}

fn read_line() -> io::Result<Option<String>> {
    io::stdin().lines().next().transpose()
}

/// Says that the worker is ready, and returns the end of the round when it begins.
fn await_start() -> Result<Nanos> {
    println!("ready");
    Ok(read_line()?.context("the driver has gone")?.parse()?)
}

async fn run_tasks<L: Lock>(
    job: &Arc<Job>,
    open: impl Fn(usize, &str) -> L + Clone + Send + 'static,
) -> Result<Vec<Cycle>> {
    let locks: Vec<L> = job.names.iter().enumerate().map(|(task, name)| open(task, name)).collect();
    let end = await_start()?;
    let spawn = |(task, lock)| {
        let (job, open) = (job.clone(), open.clone());
        tokio::spawn(async move {
            let mut log = Vec::new();
            let turns = take_turns(&job, lock, open, task, end, &mut log);
            let outcome = tokio::time::timeout(clock::until(end), turns).await;
            outcome.unwrap_or(Ok(())).map(|()| log)
        })
    };
    let tasks: Vec<_> = locks.into_iter().enumerate().map(spawn).collect();
    let mut logs = Vec::new();
    for task in tasks {
        logs.push(task.await??);
    }
    Ok(logs.concat())
}

/// Fills in each cycle as it goes, so that the log is true wherever this future is dropped.
async fn take_turns<L: Lock>(
    job: &Job,
    mut lock: L,
    open: impl Fn(usize, &str) -> L,
    task: usize,
    end: Nanos,
    log: &mut Vec<Cycle>,
) -> Result<()> {
    loop {
        let (asked, done) = (now(), log.len());
        if asked >= end {
            return Ok(());
        }
        if job.primitive == Primitive::Fresh {
            lock = open(task, &format!("{}:{done}", job.names[task]));
        }
        let shared = job.reads(task + done);
        log.push(Cycle { asked, shared, ..Cycle::default() });
        let guard = lock.acquire(shared).await?;
        log[done].granted = now();
        clock::pause(job.hold).await?;
        log[done].released = now();
        lock.release(guard).await?;
        clock::pause(job.pause).await?;
    }
}

/// Runs a thread for each name. `open` returns a whole cycle, which is told whether to read, and calls its second
/// argument while it holds the lock.
fn run_threads<F>(job: &Job, open: impl Fn(&str) -> F) -> Result<Vec<Cycle>>
where
    F: FnMut(bool, &mut dyn FnMut()) -> Result<()> + Send,
{
    let (started, end) = (Barrier::new(job.names.len() + 1), std::sync::OnceLock::new());
    let repeat = &|thread: usize, mut turn: F| {
        started.wait();
        let mut log = Vec::new();
        while let Some(asked) = Some(now()).filter(|asked| end.get().is_some_and(|end| asked < end)) {
            let mut cycle = Cycle { asked, shared: job.reads(thread + log.len()), ..Cycle::default() };
            turn(cycle.shared, &mut || {
                cycle.granted = now();
                cycle.released = clock::spin_until(cycle.granted + job.hold);
            })?;
            log.push(cycle);
        }
        anyhow::Ok(log)
    };
    std::thread::scope(|scope| {
        let turns = job.names.iter().map(|name| open(name)).enumerate();
        let threads: Vec<_> = turns.map(|(thread, turn)| scope.spawn(move || repeat(thread, turn))).collect();
        let start = await_start().map(|time| end.get_or_init(|| time));
        started.wait();
        start?;
        let logs = threads.into_iter().map(|thread| thread.join().expect("no thread panics"));
        Ok(logs.collect::<Result<Vec<_>>>()?.concat())
    })
}
