//! One round of one row. It uses names that no other round has, so Redis is never flushed.

use super::history::History;
use super::probes;
use super::readers::Readers;
use super::server_cost::Meter;
use super::sites::Target;
use super::workers::Workers;
use crate::clock::{self, MILLISECOND, Nanos, SECOND, now};
use crate::plan::Shape;
use crate::plan::contenders::{COMMAND, Contender, Language, UNWITNESSED};
use crate::protocol::Job;
use crate::results::{Metric, Sample};
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::time::{sleep, timeout};

/// How long workers get to connect, and to report once the round has ended.
const PATIENCE: Nanos = 60 * SECOND;

/// Returns no rate if nothing was granted in the timed part.
pub async fn run(
    workers: &mut Workers,
    target: &Target,
    contender: &Contender,
    shape: &Shape,
    length: Nanos,
) -> Result<Sample> {
    static ROUNDS: AtomicUsize = AtomicUsize::new(0);
    let round = ROUNDS.fetch_add(1, Ordering::Relaxed);
    let name = |process: usize, task: usize| {
        let owner = if shape.contended { 0 } else { process * shape.tasks + task };
        format!("{:x<1$}", format!("bench:{round}:{owner}"), shape.name_bytes)
    };
    let job = |process| Job {
        library: contender.library.into(),
        address: if contender.label == UNWITNESSED.label { target.primary_address() } else { target.address.clone() },
        primitive: shape.primitive,
        retry: contender.retry,
        hold: shape.hold,
        pause: shape.pause,
        write_every: shape.write_every,
        permits: shape.permits,
        names: (0..shape.tasks).map(|task| name(process, task)).collect(),
    };

    let workers = workers.get(contender.language, shape.processes)?;
    all(workers.iter_mut().enumerate().map(|(process, worker)| worker.prepare(job(process)))).await?;
    let readers = match shape.readers_holding {
        0 => None,
        count => Some(patiently(Readers::hold(target, name(0, 0), count)).await?),
    };
    let (round_trip, primaries) = (target.round_trip()?, target.connect_to_primaries()?);

    // The first stretch is not timed: tasks start one by one, and on one name they stampede.
    let per_task = if shape.contended { MILLISECOND / 2 } else { MILLISECOND / 20 };
    let ramp = 30 * MILLISECOND + 2 * round_trip + (shape.processes * shape.tasks) as Nanos * per_task;
    // Redisson's threads also have subscriptions to set up.
    let ramp = if contender.language == Language::Java { 3 * ramp } else { ramp };
    let began = now();
    let end = began + ramp + length;
    all(workers.iter_mut().map(|worker| worker.start(end))).await?;
    sleep(clock::until(began + ramp)).await;
    let meter = Meter::start(primaries)?;
    let metered = meter.started..end;
    sleep(clock::until(end)).await;
    let cost = meter.stop()?;
    let cycles = all(workers.iter_mut().map(|worker| worker.collect())).await?.concat();
    if let Some(readers) = readers {
        patiently(readers.release()).await?;
    }

    let on_our_clock = cycles.iter().all(|cycle| (began..=end + PATIENCE).contains(&cycle.asked));
    ensure!(on_our_clock, "its worker does not read CLOCK_MONOTONIC");

    let history = History::new(cycles, began + ramp..end);
    // A busy Redis is slow to answer the meter, which then starts later than the timed part.
    let mut sample = cost.sample(history.grants_in(&metered), shape.processes * shape.tasks);
    sample.insert(Metric::RoundTrip, round_trip as f64 / MILLISECOND as f64);
    sample.extend(history.rate().map(|rate| (Metric::Rate, rate)));
    if shape.contended {
        sample.insert(Metric::PeakHolders, history.check_exclusion(shape)? as f64);
        sample.extend(history.contention(round_trip));
    }
    if contender.label == COMMAND.label {
        sample.extend(patiently(probes::wrapper_memory(target, &name(0, shape.tasks))).await?);
    }
    Ok(sample)
}

/// Waits for a step of all workers.
async fn all<T>(steps: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    patiently(try_join_all(steps)).await
}

async fn patiently<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let done = timeout(clock::until(now() + PATIENCE), step).await;
    done.ok().with_context(|| format!("no answer in {} s", PATIENCE / SECOND))?
}
