//! `doctor`. It fails exactly when a finding is serious, and a failure to connect is one.

use anstyle::{AnsiColor, Style};
use leasehold::{Error, Finding, Severity};
use serde_json::json;

use crate::{
    args::{Format, Global},
    connect,
    exit::{Exit, Failure},
    json,
    output::print,
    table::Table,
};

/// A finding of the library's, or the error that kept it from making any.
struct Row {
    check: &'static str,
    severity: Severity,
    summary: String,
    fix: Option<String>,
}

impl From<Finding> for Row {
    fn from(finding: Finding) -> Self {
        Self { check: finding.check, severity: finding.severity, summary: finding.summary, fix: finding.fix }
    }
}

pub async fn doctor(global: &Global, format: Format) -> Result<Exit, Failure> {
    let builder = connect::builder(global)?;
    let diagnosis = async { builder.connect().await?.diagnose().await };
    let (rows, exit) = match diagnosis.await {
        Ok(findings) => {
            let rows: Vec<Row> = findings.into_iter().map(Row::from).collect();
            let serious = rows.iter().any(|row| row.severity == Severity::Serious);
            (rows, serious.then_some(Exit::Unavailable))
        }
        Err(error @ Error::Invalid { .. }) => return Err(error.into()),
        Err(error) => {
            let row = Row { check: "connection", severity: Severity::Serious, summary: error.to_string(), fix: None };
            (vec![row], Some(Failure::from(error).exit))
        }
    };
    let printed = print(&if format.json { as_json(&rows) } else { as_table(&rows) });
    // A reader that leaves early must not turn a serious finding into success.
    exit.map_or(printed.map(|()| Exit::Success), Ok)
}

fn appearance(severity: &Severity) -> (&'static str, Style) {
    match severity {
        Severity::Fine => ("fine", Style::new()),
        Severity::Warning => ("warning", AnsiColor::Yellow.on_default()),
        Severity::Serious => ("serious", AnsiColor::Red.on_default()),
    }
}

fn as_json(rows: &[Row]) -> String {
    let objects = rows.iter().map(|row| {
        let (severity, _) = appearance(&row.severity);
        json!({ "check": row.check, "severity": severity, "summary": row.summary, "fix": row.fix })
    });
    json::line(&objects.collect()) + "\n"
}

fn as_table(rows: &[Row]) -> String {
    let mut table = Table::new(["CHECK", "RESULT", "FINDING"]);
    for row in rows {
        let (severity, style) = appearance(&row.severity);
        table.push_styled(style, [row.check, severity, &row.summary]);
        if let Some(fix) = &row.fix {
            table.push(["", "", &format!("fix: {fix}")]);
        }
    }
    table.render()
}
