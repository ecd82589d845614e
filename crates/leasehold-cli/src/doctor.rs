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

pub async fn doctor(global: &Global, format: Format) -> Result<Exit, Failure> {
    let (findings, exit) = match connect::builder(global)?.diagnose().await {
        Ok(findings) => {
            let serious = findings.iter().any(|finding| finding.severity == Severity::Serious);
            (findings, serious.then_some(Exit::Unavailable))
        }
        Err(error @ Error::Invalid { .. }) => return Err(error.into()),
        Err(error) => (vec![Finding::from(&error)], Some(Failure::from(error).exit)),
    };
    let printed = print(&if format.json { json::line(&json!(findings)) + "\n" } else { as_table(&findings) });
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

fn as_table(findings: &[Finding]) -> String {
    let mut table = Table::new(["CHECK", "RESULT", "FINDING"]);
    for finding in findings {
        let (severity, style) = appearance(&finding.severity);
        table.push_styled(style, [finding.check, severity, &finding.summary]);
        if let Some(fix) = &finding.fix {
            table.push(["", "", &format!("fix: {fix}")]);
        }
    }
    table.render()
}
