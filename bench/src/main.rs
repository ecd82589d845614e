//! leasehold beside other Redis locks. README.md says how to run it and how it measures.

mod clock;
mod measure;
mod paths;
mod plan;
mod prepare;
mod protocol;
mod report;
mod results;
mod worker;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use measure::{Bench, Settings};
use plan::contenders::Language;
use plan::{Workload, workloads};
use results::Results;
use rustix::process::{Resource, getrlimit, setrlimit};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;
use wildmatch::WildMatch;

/// Measures leasehold beside other Redis locks, on servers that it starts.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Action>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Action {
    /// Show each workload and its contenders
    List,
    /// Make one report from saved results; a later file's rows replace an earlier one's
    Report {
        #[arg(required = true, value_name = "JSON")]
        files: Vec<PathBuf>,
        /// Where to write, without the extension [default: bench/results/merged]
        #[arg(long, value_name = "STEM")]
        out: Option<PathBuf>,
    },
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    Held(measure::held::Held),
}

#[derive(Args)]
struct Options {
    /// Only these workloads; `*` matches anything, as in 'wide-*,solo'
    #[arg(short, long, value_delimiter = ',', default_value = "*")]
    workloads: Vec<String>,
    /// Only these contenders; `*` matches anything, as in 'leasehold*,rslock'
    #[arg(short, long, value_delimiter = ',', default_value = "*")]
    contenders: Vec<String>,
    /// Timed rounds for each row, and leases for `held`
    #[arg(short, long, default_value = "5", default_value_if("quick", "true", "1"))]
    rounds: NonZeroUsize,
    /// The length of a round; a few workloads take a multiple of it
    #[arg(short, long, default_value_t = 0.5, default_value_if("quick", "true", "0.3"))]
    seconds: f64,
    /// Seconds of load that the JVMs get before anything is timed
    #[arg(long, default_value_t = 40.0, value_name = "SECONDS")]
    jvm_warm_up: f64,
    /// Leave out the peers in Java, Go and Python
    #[arg(long)]
    rust_only: bool,
    /// A short pass of the Rust part, which fails if any row does; its timings mean nothing
    #[arg(long)]
    quick: bool,
    /// Where to write, without the extension [default: bench/results/ and the time]
    #[arg(long, value_name = "STEM")]
    out: Option<PathBuf>,
}

impl Options {
    fn plan(&self) -> Result<Vec<Workload>> {
        let mut plan = workloads::all();
        let chosen =
            |patterns: &[String], name: &str| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name));
        let names: Vec<_> = plan.iter().map(|workload| workload.name.clone()).collect();
        let ids: Vec<_> =
            plan.iter().flat_map(|workload| &workload.entries).map(|entry| entry.contender.id()).collect();
        for (patterns, known) in [(&self.workloads, names), (&self.contenders, ids)] {
            for pattern in patterns.chunks(1) {
                let found = known.iter().any(|name| chosen(pattern, name));
                ensure!(found, "nothing is called {}; `bench/run list` shows the names", pattern[0]);
            }
        }
        let every_language = !self.rust_only && !self.quick;
        plan.retain_mut(|workload| {
            workload.entries.retain(|entry| {
                chosen(&self.contenders, &entry.contender.id())
                    && (every_language || entry.contender.language == Language::Rust)
            });
            chosen(&self.workloads, &workload.name) && !workload.entries.is_empty()
        });
        ensure!(!plan.is_empty(), "those contenders are in none of those workloads; see `bench/run list`");
        Ok(plan)
    }

    fn settings(&self) -> Result<Settings> {
        ensure!((0.01..=3600.0).contains(&self.seconds), "--seconds must be from 0.01 to 3600");
        Ok(Settings {
            rounds: self.rounds.get(),
            seconds: self.seconds,
            jvm_warm_up_seconds: self.jvm_warm_up,
            quick: self.quick,
        })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    match cli.command {
        None => run(cli.options).await,
        Some(Action::List) => {
            for workload in workloads::all() {
                let mut ids: Vec<_> = workload.entries.iter().map(|entry| entry.contender.id()).collect();
                ids.dedup();
                println!("{}: {}\n    {}", workload.name, workload.about, ids.join(" "));
            }
            Ok(())
        }
        Some(Action::Report { files, out }) => {
            let loaded: Result<Vec<_>> = files.iter().map(|path| Results::load(path)).collect();
            let merged = loaded?.into_iter().fold(Results::default(), Results::merge);
            report::publish(&merged, &output_stem(out, "merged")?)
        }
        Some(Action::Worker) => worker::serve().await,
        Some(Action::Held(held)) => held.serve().await,
    }
}

fn output_stem(chosen: Option<PathBuf>, default: &str) -> Result<PathBuf> {
    let stem = chosen.unwrap_or_else(|| paths::bench("results").join(default));
    std::fs::create_dir_all(stem.parent().unwrap_or(Path::new(".")))?;
    Ok(stem)
}

async fn run(options: Options) -> Result<()> {
    let (plan, settings) = (options.plan()?, options.settings()?);
    prepare::contenders(&plan)?;
    // Servers and workers inherit this, and some rows open a thousand connections.
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    setrlimit(Resource::Nofile, open_files)?;

    let began = Instant::now();
    let mut bench = Bench::start(&plan, settings).await?;
    let stem = output_stem(options.out, &bench.run.replace(':', ""))?;
    let build = if cfg!(debug_assertions) { "; **debug build**" } else { "" };
    let description = format!("{}; rounds of {} s{build}", bench.describe()?, options.seconds);
    let mut results = Results { runs: [(bench.run.clone(), description)].into(), ..Results::default() };
    for workload in &plan {
        eprintln!("{:>4} s: {}", began.elapsed().as_secs(), workload.name);
        results.workloads.insert(workload.name.clone(), bench.measure(workload).await);
        // After each workload, so that an interrupted run keeps what it has.
        results.save(&stem.with_extension("json"))?;
    }
    report::publish(&results, &stem)?;
    eprintln!("wrote {} after {} s", stem.with_extension("json").display(), began.elapsed().as_secs());

    let any_failed = results.workloads.values().flatten().any(|row| row.failure.is_some());
    ensure!(!(bench.went_wrong || options.quick && any_failed), "a row failed; its table says why");
    Ok(())
}
