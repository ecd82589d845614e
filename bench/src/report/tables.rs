//! The Markdown report: the runs, every goal, then a table for each workload.

use super::Section;
use crate::plan::contenders::Role;
use crate::plan::goals::best_peer_rate;
use crate::results::{Metric, Results, Row};
use std::fmt::{self, Write};

const WITH_SPREAD: [Metric; 4] = [Metric::Rate, Metric::WaitP99, Metric::LongestScript, Metric::LatestRenewal];

pub fn render(results: &Results, sections: &[Section]) -> Result<String, fmt::Error> {
    let mut out = String::from("# Benchmark\n\n");
    for (run, description) in &results.runs {
        writeln!(out, "- {run}: {description}")?;
    }
    writeln!(out, "\nFigures are medians, with the lowest and highest round in brackets.")?;
    writeln!(out, "The best peer is the best at its defaults. A wait marked ≥ outlasted the round.\n")?;
    goals(&mut out, sections)?;
    for section in sections {
        figures(&mut out, section)?;
    }
    Ok(out)
}

fn goals(out: &mut String, sections: &[Section]) -> fmt::Result {
    writeln!(out, "## Goals\n\n| workload | row | goal | measured | |\n| --- | --- | --- | --- | --- |")?;
    for Section { workload, rows, .. } in sections {
        for goal in &workload.goals {
            let (figure, outcome) = match goal.judge(rows) {
                Some(verdict) => (verdict.figure, if verdict.met { "met" } else { "**missed**" }),
                None => (String::new(), "not measured"),
            };
            writeln!(out, "| {} | {} | {} | {figure} | {outcome} |", workload.name, goal.row, goal.describe())?;
        }
    }
    Ok(())
}

fn figures(out: &mut String, Section { workload, rows, round_trip_ms }: &Section) -> fmt::Result {
    write!(out, "\n## {}\n\n{}.", workload.name, workload.about)?;
    if let Some(round_trip) = round_trip_ms {
        write!(out, " Measured round trip: {} ms.", Metric::RoundTrip.show(*round_trip))?;
    }
    write!(out, " Rounds: {}.", rows.iter().map(|row| row.rounds.len()).max().unwrap_or(0))?;
    if rows.iter().any(|row| row.run != rows[0].run) {
        write!(out, " These rows come from more than one run.")?;
    }

    // A ratio follows the rate, which is the first column of a workload with peers.
    let best = best_peer_rate(rows);
    let mut titles: Vec<_> = workload.columns.iter().map(|metric| metric.title()).collect();
    titles.splice(1..1, best.map(|_| "to best peer"));
    writeln!(out, "\n\n| | {} |\n| --- |{}", titles.join(" | "), " ---: |".repeat(titles.len()))?;
    for row in rows {
        let mut cells: Vec<_> = workload.columns.iter().map(|metric| cell(row, *metric)).collect();
        let ratio = |best| row.median(Metric::Rate).map_or(String::new(), |rate| format!("{:.2}x", rate / best));
        cells.splice(1..1, best.map(ratio));
        if let Some(failure) = &row.failure {
            cells[0] = failure.replace(['|', '\n'], " ");
        }
        let bold = if row.role == Role::Ours { "**" } else { "" };
        writeln!(out, "| {bold}{}{bold} | {} |", row.label, cells.join(" | "))?;
    }
    Ok(())
}

fn cell(row: &Row, metric: Metric) -> String {
    let Some(spread) = row.spread(metric) else {
        return String::new();
    };
    let [least, median, most] = [spread.least, spread.median, spread.most].map(|figure| metric.show(figure));
    let cut_short =
        matches!(metric, Metric::WaitP99 | Metric::WaitMost) && row.median(Metric::WaitP99CutShort) == Some(1.0);
    let median = if cut_short { format!("≥{median}") } else { median };
    if WITH_SPREAD.contains(&metric) && least != most { format!("{median} ({least} to {most})") } else { median }
}
