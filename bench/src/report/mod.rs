//! Turns raw results into tables and a chart. The plan supplies order, limits and goals.

mod chart;
mod tables;

use crate::clock::seconds;
use crate::plan::contenders::Role;
use crate::plan::{Limit, Workload, workloads};
use crate::results::{Metric, Results, Row, Spread};
use anyhow::Result;
use std::fs;
use std::path::Path;

/// A workload that was measured, with its limits as rows.
struct Section {
    workload: Workload,
    rows: Vec<Row>,
    round_trip_ms: Option<f64>,
}

/// Prints the tables, and writes them and the chart to `stem` with `.md` and `.svg`.
pub fn publish(results: &Results, stem: &Path) -> Result<()> {
    let sections: Vec<Section> =
        workloads::all().into_iter().filter_map(|workload| section(workload, results)).collect();
    let markdown = tables::render(results, &sections)?;
    println!("{markdown}");
    for (extension, text) in [("md", markdown), ("svg", chart::render(&sections)?)] {
        let path = stem.with_extension(extension);
        fs::write(&path, text)?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}

fn section(workload: Workload, results: &Results) -> Option<Section> {
    let measured = results.workloads.get(&workload.name)?;
    let find = |label: &String| measured.iter().find(|row| row.label == *label).cloned();
    let mut rows: Vec<Row> = workload.entries.iter().filter_map(|entry| find(&entry.label)).collect();
    let round_trip_ms =
        Spread::of(rows.iter().filter_map(|row| row.median(Metric::RoundTrip))).map(|spread| spread.median);
    if let Some(round_trip_ms) = round_trip_ms {
        let run = rows.first()?.run.clone();
        rows.extend(workload.limits.iter().map(|limit| limit_row(limit, round_trip_ms, &run)));
    }
    Some(Section { workload, rows, round_trip_ms })
}

fn limit_row(limit: &Limit, round_trip_ms: f64, run: &str) -> Row {
    let rate = (seconds(limit.hold) + limit.round_trips * round_trip_ms / 1e3).recip();
    Row {
        label: format!("limit: {}", limit.label),
        role: Role::Limit,
        run: run.into(),
        rounds: vec![[(Metric::Rate, rate)].into()],
        failure: None,
    }
}
