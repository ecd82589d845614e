//! One topology's run. Whatever ends it, what was logged until then is judged and drawn.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use leasehold_testbed::{Cache, Deployment, History, Host, Nemesis, Topology};

use crate::Options;
use crate::locker::{Locker, key_of};
use crate::workload::{Job, Worker, jobs};

/// Valkey's default would fill a cache that small by itself.
const BACKLOG: &str = "repl-backlog-size 1mb";
const HOSTS: [&str; 3] = ["a", "b", "c"];
/// A name that a healthy deployment does not grant for this many leases is stuck.
const STUCK_AFTER_LEASES: u32 = 15;

/// In rising order of importance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Kept,
    /// The testbed or the disk failed, and has said why.
    Unfinished,
    Broken,
}

pub fn run(options: &Options, topology: Topology, seed: u64) -> Verdict {
    let limit = options.cache.as_ref().map(|policy| format!("{}\nmaxmemory-policy {policy}\n{BACKLOG}", Cache::CONFIG));
    let builder = Deployment::builder(topology).proxied();
    let deployment = match limit {
        // A full server takes longer to sync, which must not look like its death.
        Some(limit) => builder.config(limit).failover_timeout(Duration::from_secs(1)).start(),
        None => builder.start(),
    };
    let cache = options.cache.as_ref().map(|_| Cache::fill(&deployment));
    let hosts = HOSTS.map(|name| deployment.host(name));
    let lockers = hosts.each_ref().map(|host| Locker::connect(&deployment, host, options.lease, options.control));
    let (jobs, history, stop) = (jobs(topology, options.control), &History::new(), &AtomicBool::new(false));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut problems = Vec::new();

    let finished = thread::scope(|threads| {
        let mut workers = Vec::new();
        for job in &jobs {
            for (host, locker) in HOSTS.iter().zip(&lockers) {
                for (&mode, number) in job.modes.iter().zip(1..) {
                    let (label, random) = (format!("{} {host}{number}", job.name), random.fork());
                    let worker = Worker { label, job, mode, locker, lease: options.lease, history, stop, random };
                    workers.push(threads.spawn(|| worker.work()));
                }
            }
        }
        let struck = catch_unwind(AssertUnwindSafe(|| strike(options, &deployment, &hosts, &jobs, history, random)));
        stop.store(true, Relaxed);
        for worker in workers {
            match worker.join() {
                Ok(Ok(())) => {}
                Ok(Err(error)) => problems.push(format!("a worker got an error: {error}")),
                Err(_) => problems.push("a worker panicked".to_owned()),
            }
        }
        struck.map(|outcome| problems.extend(outcome.err())).is_ok()
    });

    let report = history.check();
    let verdict = match (report.is_ok() && problems.is_empty(), finished) {
        (false, _) => Verdict::Broken,
        (true, false) => Verdict::Unfinished,
        (true, true) => Verdict::Kept,
    };
    let files = write_files(options, &deployment, history, seed, verdict);
    let mut lines = vec![format!("{topology}: {report}")];
    if cache.is_some() {
        let evicted: u64 = deployment.nodes().iter().filter_map(|node| node.info::<u64>("evicted_keys")).sum();
        lines.push(format!("{evicted} keys were evicted since the servers' last restarts"));
    }
    lines.extend(problems);
    lines.extend((!finished).then(|| "the run ended early, as the testbed failed".to_owned()));
    lines.push(files.as_ref().map_or_else(|error| format!("cannot write its files: {error}"), String::clone));
    println!("{}", lines.join("\n  "));
    if files.is_ok() { verdict } else { verdict.max(Verdict::Unfinished) }
}

/// Strikes until enough is done, or a name is stuck.
fn strike(
    options: &Options,
    deployment: &Deployment,
    hosts: &[Host],
    jobs: &[Job],
    history: &History,
    mut random: fastrand::Rng,
) -> Result<(), String> {
    let keys = jobs.iter().map(|job| key_of(job.name));
    let mut nemesis = Nemesis::new(deployment, history, random.u64(..)).keys(keys).hosts(hosts);
    nemesis = nemesis.outage(options.lease * 3 / 2);
    await_grants(jobs, options.lease)?;
    let began = Instant::now();
    for count in 1.. {
        let fault = nemesis.strike();
        if options.verbose {
            eprintln!("{:>6.1}s {}: fault {count}, {fault}", began.elapsed().as_secs_f64(), deployment.topology());
        }
        let done = options.duration.map_or(count >= options.faults, |duration| began.elapsed() >= duration);
        // One fault in four comes at once, and meets the grace period of the one before.
        if done || random.u8(..4) > 0 {
            await_grants(jobs, options.lease).map_err(|stuck| format!("after fault {count} ({fault}), {stuck}"))?;
        }
        if done {
            break;
        }
    }
    Ok(())
}

/// Waits until each name has been granted again.
fn await_grants(jobs: &[Job], lease: Duration) -> Result<(), String> {
    let (began, patience) = (Instant::now(), lease * STUCK_AFTER_LEASES);
    let before: Vec<u64> = jobs.iter().map(|job| job.grants.load(Relaxed)).collect();
    for (job, before) in jobs.iter().zip(before) {
        while job.grants.load(Relaxed) == before {
            if began.elapsed() > patience {
                return Err(format!("{:?} was not granted for {patience:?}", job.name));
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}

/// Returns where they are.
fn write_files(
    options: &Options,
    deployment: &Deployment,
    history: &History,
    seed: u64,
    verdict: Verdict,
) -> io::Result<String> {
    let control = if options.control { "-control" } else { "" };
    let stem = options.out.join(format!("{}{control}-{seed}", deployment.topology()));
    let [drawing, holds, logs] = ["svg", "history", "log"].map(|extension| stem.with_extension(extension));
    fs::write(&drawing, history.to_svg())?;
    if verdict == Verdict::Kept {
        return Ok(format!("drawn in {}", drawing.display()));
    }
    history.save(&holds)?;
    let servers = deployment.nodes().iter().chain(deployment.sentinels());
    fs::write(&logs, servers.map(|node| format!("--- {node:?}\n{}", node.log())).collect::<Vec<_>>().concat())?;
    Ok(format!("drawn in {}; history in {}; server logs in {}", drawing.display(), holds.display(), logs.display()))
}
