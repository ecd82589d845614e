//! Random faults against real servers under load. The verdict comes from the workers' history alone.

mod locker;
mod run;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use leasehold_testbed::Topology;

#[rustfmt::skip]
const POLICIES: [&str; 8] = [
    "noeviction", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl", "allkeys-lru", "allkeys-lfu",
    "allkeys-random",
];

/// Strikes real Redis servers with random faults while workers take locks, and checks exclusion and token order.
///
/// Exits with 1 if a promise was broken, and with 2 if the run could not be made.
#[derive(Debug, Parser)]
#[command(name = "scripts/chaos")]
struct Options {
    /// single, sentinel, cluster, quorum3 or quorum5; several run side by side
    #[arg(short, long, value_delimiter = ',', default_values_t = Topology::ALL)]
    topology: Vec<Topology>,

    /// How many faults to strike each topology with
    #[arg(short, long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    faults: u32,

    /// Go on for this long instead, such as 10m
    #[arg(short, long, conflicts_with = "faults", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    /// Fixes the faults and the workers' choices, though not the servers' timing [default: random]
    #[arg(short, long)]
    seed: Option<u64>,

    /// The lease and the grace period; faults last up to half as long again
    #[arg(short, long, default_value = "2s", value_parser = parse_lease)]
    lease: Duration,

    /// Lock with the usual SET NX PX recipe instead, to see it caught
    #[arg(long)]
    control: bool,

    /// Keep the servers full with a cache's values, under this maxmemory-policy, such as volatile-lru
    #[arg(long, value_name = "POLICY", value_parser = POLICIES)]
    cache: Option<String>,

    /// Where the drawings go, and the history of a failed run
    #[arg(short, long, default_value = "target/chaos")]
    out: PathBuf,

    /// Print each fault once it is over
    #[arg(short, long)]
    verbose: bool,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let range = Duration::from_millis(500)..=Duration::from_secs(20);
    if range.contains(&lease) { Ok(lease) } else { Err("use 500ms to 20s".into()) }
}

fn main() -> ExitCode {
    let options = &Options::parse();
    if let Err(error) = std::fs::create_dir_all(&options.out) {
        eprintln!("cannot create {}: {error}; choose another directory with --out", options.out.display());
        return ExitCode::from(2);
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    let worst = std::thread::scope(|threads| {
        let start = |&topology| threads.spawn(move || run::run(options, topology, seed));
        let runs: Vec<_> = options.topology.iter().map(start).collect();
        runs.into_iter().map(|run| run.join().unwrap_or(run::Verdict::Unfinished)).max()
    });
    ExitCode::from(match worst {
        None | Some(run::Verdict::Kept) => 0,
        Some(run::Verdict::Broken) => 1,
        Some(run::Verdict::Unfinished) => 2,
    })
}
