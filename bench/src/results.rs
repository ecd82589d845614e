//! Raw figures, as they are saved. A row that failed has no figures, so it never reads as zero.

use crate::plan::contenders::Role;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Redis logs a call only if it takes this long, which keeps the log from costing anything.
pub const SLOW_CALL_MS: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Rate,
    RoundTrip,
    WaitP99,
    /// 1 if the wait at the 99th percentile was still going on when the round ended, else 0.
    WaitP99CutShort,
    WaitMost,
    Hold,
    Idle,
    PeakHolders,
    CommandRate,
    CommandsPerGrant,
    ScriptPerGrant,
    ScriptsPerTask,
    RedisCpu,
    RedisCpuPerGrant,
    LongestScript,
    ScriptsOver1Ms,
    Locks,
    Lease,
    Lost,
    LatestRenewal,
    BytesPerLock,
    WrapperMemory,
    WrapperResident,
}

impl Metric {
    /// Its name, with its unit.
    pub fn title(self) -> &'static str {
        match self {
            Self::Rate => "grants/s",
            Self::RoundTrip => "round trip, ms",
            Self::WaitP99 => "p99 wait, ms",
            Self::WaitP99CutShort => "p99 wait cut short",
            Self::WaitMost => "longest wait, ms",
            Self::Hold => "held, µs",
            Self::Idle => "idle between holders, round trips",
            Self::PeakHolders => "most holders at once",
            Self::CommandRate => "Redis commands/s",
            Self::CommandsPerGrant => "Redis commands a grant",
            Self::ScriptPerGrant => "script µs a grant",
            Self::ScriptsPerTask => "script calls/s a client",
            Self::RedisCpu => "Redis CPU, % of a core",
            Self::RedisCpuPerGrant => "Redis CPU µs a grant",
            Self::LongestScript => "longest script, ms",
            Self::ScriptsOver1Ms => "scripts over 1 ms, %",
            Self::Locks => "locks",
            Self::Lease => "lease, s",
            Self::Lost => "locks lost",
            Self::LatestRenewal => "latest renewal, ms",
            Self::BytesPerLock => "client bytes a lock",
            Self::WrapperMemory => "wrapper's memory (PSS), MB",
            Self::WrapperResident => "wrapper's memory (RSS), MB",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self == Self::Rate { ours / theirs } else { theirs / ours }
    }

    pub fn show(self, figure: f64) -> String {
        if self == Self::LongestScript && figure < SLOW_CALL_MS {
            return format!("<{SLOW_CALL_MS}");
        }
        let decimals = match figure {
            _ if figure.fract() == 0.0 => 0,
            ..0.1 => 3,
            ..10.0 => 2,
            ..100.0 => 1,
            _ => 0,
        };
        let mut text = format!("{figure:.decimals$}");
        for comma in (1..text.find('.').unwrap_or(text.len())).rev().skip(2).step_by(3) {
            text.insert(comma, ',');
        }
        text
    }
}

/// The figures of one round.
pub type Sample = BTreeMap<Metric, f64>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (least, most, count) = (*sorted.first()?, *sorted.last()?, sorted.len());
        Some(Self { least, median: sorted[(count - 1) / 2].midpoint(sorted[count / 2]), most })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub label: String,
    pub role: Role,
    /// When its run began.
    pub run: String,
    pub rounds: Vec<Sample>,
    pub failure: Option<String>,
}

impl Row {
    pub fn spread(&self, metric: Metric) -> Option<Spread> {
        let figures = self.rounds.iter().filter_map(|round| round.get(&metric).copied());
        Spread::of(figures).filter(|_| self.failure.is_none())
    }

    pub fn median(&self, metric: Metric) -> Option<f64> {
        self.spread(metric).map(|spread| spread.median)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    /// The hardware, software and options of each run, by when it began.
    pub runs: BTreeMap<String, String>,
    pub workloads: BTreeMap<String, Vec<Row>>,
}

impl Results {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("cannot read results from {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(fs::write(path, serde_json::to_vec_pretty(self)?)?)
    }

    /// A row of `later` replaces the same row here. Rounds are never pooled, since the code
    /// may have changed between the runs.
    pub fn merge(mut self, later: Self) -> Self {
        self.runs.extend(later.runs);
        for (workload, new_rows) in later.workloads {
            let rows = self.workloads.entry(workload).or_default();
            rows.retain(|row| new_rows.iter().all(|new| new.label != row.label));
            rows.extend(new_rows);
        }
        self.runs.retain(|run, _| self.workloads.values().flatten().any(|row| row.run == *run));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_run_replaces_only_the_rows_that_it_measured() {
        let results = |run: &str, labels: &[&str]| {
            let row = |label: &&str| Row {
                label: label.to_string(),
                role: Role::Ours,
                run: run.into(),
                rounds: vec![],
                failure: None,
            };
            let workloads = [("solo".into(), labels.iter().map(row).collect())].into();
            Results { runs: [(run.into(), String::new())].into(), workloads }
        };
        let merged = results("0", &["a"]).merge(results("1", &["a", "b"])).merge(results("2", &["b"]));
        let rows: Vec<_> = merged.workloads["solo"].iter().map(|row| (&*row.label, &*row.run)).collect();
        assert_eq!(rows, [("a", "1"), ("b", "2")]);
        assert!(merged.runs.keys().eq(["1", "2"]));
    }

    #[test]
    fn figures_keep_three_digits_and_group_thousands() {
        let shown = [0.0, 1.234, 56.78, 999.7, 1_234_567.8].map(|figure| Metric::Rate.show(figure));
        assert_eq!(shown, ["0", "1.23", "56.8", "1,000", "1,234,568"]);
    }
}
