//! Runs workloads. Contenders take turns round by round, so a slow spell of the machine
//! falls on all of them.

pub mod held;
mod history;
mod priority;
mod probes;
mod readers;
mod round;
mod server_cost;
mod sites;
mod workers;

use crate::clock::{MILLISECOND, Nanos, SECOND, now};
use crate::plan::contenders::{Language, NO_LOCK, Role};
use crate::plan::{Entry, Method, Shape, Workload};
use crate::protocol::{Primitive, Topology};
use crate::results::{Metric, Row};
use anyhow::{Context, Result, bail, ensure};
use held::Held;
use history::Overlap;
use priority::Priority;
use sites::Sites;
use std::time::Duration;
use workers::Workers;

const GRACE_PATIENCE: Duration = Duration::from_secs(90);

pub struct Settings {
    pub rounds: usize,
    pub seconds: f64,
    pub jvm_warm_up_seconds: f64,
    /// Nothing is timed, so few locks are held, and briefly.
    pub quick: bool,
}

pub struct Bench {
    settings: Settings,
    /// Declared before the sites, so that workers stop before their servers do.
    workers: Workers,
    sites: Sites,
    /// When the run began, which is also its name.
    pub run: String,
    /// Whether leasehold failed, or anyone broke exclusion.
    pub went_wrong: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("no grant in a whole round")]
struct NoGrant;

fn nanos(seconds: f64) -> Nanos {
    (seconds * SECOND as f64) as Nanos
}

impl Bench {
    /// Starts every deployment that `plan` needs, and returns when all are past their grace.
    pub async fn start(plan: &[Workload], settings: Settings) -> Result<Self> {
        let run = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let entries: Vec<&Entry> = plan.iter().flat_map(|workload| &workload.entries).collect();
        eprintln!("starting Redis");
        let sites = Sites::start(entries.iter().map(|entry| entry.shape.site).chain([Shape::SOLO.site]));
        let ours = entries.iter().filter(|entry| entry.contender.role == Role::Ours);
        let graces = sites.begin_grace(ours.map(|entry| entry.shape.site));
        let mut bench = Self { settings, workers: Workers::default(), sites, run, went_wrong: false };
        bench.check_the_check().await?;
        eprintln!("waiting out the grace period");
        let graces = tokio::time::timeout(GRACE_PATIENCE, graces.join_all()).await;
        graces.context("leasehold granted no first lock")?.into_iter().collect::<Result<()>>()?;
        bench.warm_jvms(&entries).await?;
        Ok(bench)
    }

    pub fn describe(&self) -> Result<String> {
        Ok(format!("{}; {}", probes::hardware()?, self.sites.server_version()?))
    }

    async fn check_the_check(&mut self) -> Result<()> {
        let shape = Shape { hold: MILLISECOND, ..Shape::contended(2, 1) };
        let target = self.sites.target(shape.site);
        let outcome = round::run(&mut self.workers, target, &NO_LOCK, &shape, SECOND / 5).await;
        let caught = outcome.as_ref().is_err_and(|error| error.is::<Overlap>());
        ensure!(caught, "the exclusion check missed two processes without a lock: {outcome:?}");
        Ok(())
    }

    /// Gives the JIT every lock that `entries` use, contended and not. All JVMs run for a quarter of
    /// the time; the first, which alone runs the CPU-bound workloads, gets the rest to itself.
    async fn warm_jvms(&mut self, entries: &[&Entry]) -> Result<()> {
        let mut locks: Vec<_> = entries.iter().filter(|entry| entry.contender.language == Language::Java).collect();
        let Some(jvms) = locks.iter().map(|entry| entry.shape.processes).max() else {
            return Ok(());
        };
        eprintln!("warming {jvms} JVMs");
        locks.sort_by_key(|entry| &entry.label);
        locks.dedup_by_key(|entry| &entry.label);
        let target = self.sites.target(Shape::SOLO.site);
        for (processes, share) in [(jvms, 0.25), (1, 0.75)] {
            let end = now() + nanos(self.settings.jvm_warm_up_seconds * share);
            for (turn, entry) in locks.iter().cycle().enumerate().take_while(|_| now() < end) {
                let contended = turn / locks.len() % 3 == 1 && entry.shape.primitive != Primitive::Fresh;
                let (primitive, write_every) = (entry.shape.primitive, entry.shape.write_every);
                let shape = Shape { processes, tasks: 16, contended, primitive, write_every, ..Shape::SOLO };
                round::run(&mut self.workers, target, &entry.contender, &shape, SECOND / 2).await?;
            }
        }
        Ok(())
    }

    pub async fn measure(&mut self, workload: &Workload) -> Vec<Row> {
        let row = |entry: &Entry| Row {
            label: entry.label.clone(),
            role: entry.contender.role,
            run: self.run.clone(),
            rounds: Vec::new(),
            failure: None,
        };
        let mut rows: Vec<Row> = workload.entries.iter().map(row).collect();
        let passes = if matches!(workload.method, Method::Held(_)) { 0 } else { self.settings.rounds };
        for pass in 0..=passes {
            // Each pass begins further along, so that nobody always goes first.
            for turn in 0..rows.len() {
                let index = (turn + pass) % rows.len();
                let (entry, row) = (&workload.entries[index], &mut rows[index]);
                if row.failure.is_none()
                    && let Err(error) = self.take_turn(workload, entry, pass, row).await
                {
                    let overlap = error.is::<Overlap>();
                    let failure = format!("{}{error:#}", if overlap { "" } else { "did not finish: " });
                    eprintln!("{}, {}: {failure}", workload.name, row.label);
                    row.failure = Some(failure);
                    self.went_wrong |= overlap || row.role == Role::Ours;
                    if !overlap && !error.is::<NoGrant>() {
                        self.workers.stop(entry.contender.language).await;
                    }
                }
            }
        }
        // This ends old clients, and their load on Redis. A JVM is too slow to warm again.
        for language in [Language::Rust, Language::Go, Language::Python] {
            self.workers.stop(language).await;
        }
        rows
    }

    async fn take_turn(&mut self, workload: &Workload, entry: &Entry, pass: usize, row: &mut Row) -> Result<()> {
        let Settings { rounds, seconds, quick, .. } = self.settings;
        let (contender, shape) = (&entry.contender, &entry.shape);
        if contender.language == Language::Java && !self.workers.is_running(Language::Java) {
            // They were stopped after a failure, and new ones are cold.
            self.warm_jvms(&Vec::from_iter(&workload.entries)).await?;
        }
        let target = self.sites.target(shape.site);
        let _priority = (workload.columns.contains(&Metric::LongestScript) && !quick).then(|| {
            Priority::raise(target).inspect_err(|error| {
                eprintln!("{}: the longest script will be overstated; `chrt` needs root: {error}", entry.label)
            })
        });
        match workload.method {
            Method::Held(lease) => {
                let (lease, share) = if quick { (Some(Duration::from_secs(3)), 100) } else { (lease, 1) };
                let (url, lease) = (target.address.leasehold_url(), lease.map(Into::into));
                let held = Held { url, locks: shape.held / share, flood: shape.tasks / share, leases: rounds, lease };
                row.rounds = held.measure().await?;
            }
            // Not timed: it opens connections and loads scripts. Its holds are long enough for
            // an overlap to show, which a hold of no length would hide.
            Method::Cycles(_) if pass == 0 => {
                let hold = if shape.contended { shape.hold.max(MILLISECOND) } else { 0 };
                let share = match (contender.language, shape.site.topology) {
                    (Language::Java, Topology::Single) => 1.0,
                    // The JIT has not seen the code for this topology yet.
                    (Language::Java, _) => 5.0,
                    _ => 0.25,
                };
                round::run(&mut self.workers, target, contender, &Shape { hold, ..*shape }, nanos(seconds * share))
                    .await?;
            }
            Method::Cycles(multiple) => {
                // A contender that is slow to start gets a second, longer try.
                for stretch in [1.0, 5.0] {
                    let length = nanos(seconds * multiple * stretch);
                    let sample = round::run(&mut self.workers, target, contender, shape, length).await?;
                    if sample.contains_key(&Metric::Rate) || !workload.columns.contains(&Metric::Rate) {
                        row.rounds.push(sample);
                        return Ok(());
                    }
                }
                bail!(NoGrant);
            }
        }
        Ok(())
    }
}
