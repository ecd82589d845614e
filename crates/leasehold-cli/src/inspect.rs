//! `status`, `list` and `watch`. They only read, and never wait for a grace period.

use std::{pin::pin, slice, time::SystemTime};

use leasehold::{HolderState, Status};
use serde_json::json;

use crate::{
    args::{Format, Global},
    connect,
    exit::{Exit, Failure},
    json,
    output::{print, stdout_closed},
    table::Table,
    text,
};

pub async fn status(global: &Global, name: &str, format: Format) -> Result<Exit, Failure> {
    let status = connect::client(global).await?.status(name).await?;
    print(&if format.json {
        json::line(&json!(status)) + "\n"
    } else {
        holders(slice::from_ref(&status)) + &queue(&status) + &details(&status)
    })?;
    Ok(Exit::Success)
}

pub async fn list(global: &Global, glob: &str, format: Format) -> Result<Exit, Failure> {
    let client = connect::client(global).await?;
    let statuses = client.list(glob).await?;
    print(&if format.json {
        // One lock at a time: a tree of 100,000 objects would take many times the room of its text.
        let objects = statuses.iter().map(|lock| json::line(&json!(lock)));
        format!("[{}]\n", objects.collect::<Vec<_>>().join(","))
    } else if statuses.is_empty() {
        // Just after a loss of data, no rows does not mean no holders. Any name tells of that.
        holders(&[]) + &grace_notice(&[client.status("*").await?])
    } else {
        holders(&statuses)
    })?;
    Ok(Exit::Success)
}

pub async fn watch(global: &Global, name: &str, format: Format) -> Result<Exit, Failure> {
    let client = connect::client(global).await?;
    let mut changes = client.watch(name);
    let mut closed = pin!(stdout_closed());
    loop {
        let status = tokio::select! {
            status = changes.next() => status?,
            () = &mut closed => return Ok(Exit::Success),
        };
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        print(&if format.json {
            let mut object = json!(status);
            object["time"] = time.into();
            json::line(&object) + "\n"
        } else {
            let grace = text::grace_of(&status);
            let grace = grace.map_or_else(String::new, |grace| format!("; {grace}"));
            text::escape(&format!("{time}  {}{grace}", text::occupancy(&status, status.holders.len()))) + "\n"
        })?;
    }
}

/// A row for each holder, or one for a name that has none of ours.
fn holders(statuses: &[Status]) -> String {
    let mut table = Table::new(["NAME", "STATE", "TOKEN", "HOST", "PID", "AGE", "LEFT", "WAITERS", "LABEL"]);
    for status in statuses {
        let (name, waiters) = (&status.name, status.waiter_count.to_string());
        for holder in status.holders.iter().chain(&status.finished) {
            // Any other process is gone, and its number may be another's by now.
            let pid = if holder.state == HolderState::Running { holder.pid.to_string() } else { "-".into() };
            table.push([
                name,
                &text::state(holder),
                &holder.token.to_string(),
                &holder.host,
                &pid,
                &text::span(holder.age),
                &text::span(holder.time_left),
                &waiters,
                &holder.label,
            ]);
        }
        if let Some(foreign) = &status.foreign {
            let left = foreign.time_left.map_or("forever".into(), text::span);
            table.push([name, "foreign", "-", "-", "-", "-", &left, &waiters, ""]);
        } else if status.holders.is_empty() && status.finished.is_empty() {
            table.push([name, "free", "-", "-", "-", "-", "-", &waiters, ""]);
        }
    }
    table.render() + &grace_notice(statuses)
}

fn grace_notice(statuses: &[Status]) -> String {
    let longest = statuses.iter().max_by_key(|status| status.grace_left);
    longest.and_then(text::grace_of).map_or_else(String::new, |grace| format!("\n{grace}\n"))
}

fn queue(status: &Status) -> String {
    if status.waiters.is_empty() {
        return String::new();
    }
    let mut table = Table::new(["PLACE", "WANTS", "HOST", "PID", "WAITED", "LABEL"]);
    for (place, waiter) in (1_usize..).zip(&status.waiters) {
        table.push([
            &place.to_string(),
            &text::mode(&waiter.mode),
            &waiter.host,
            &waiter.pid.to_string(),
            &text::span(waiter.waited),
            &waiter.label,
        ]);
    }
    format!("\n{}\nWAITERS counts places: tasks of one process that wait for a mutex share one.\n", table.render())
}

fn details(status: &Status) -> String {
    let last_run = status.last_run.as_ref().map(|run| format!("last run: {}", text::last_run(run)));
    let lines = last_run.into_iter().chain([format!("prefix: \"{}\"", status.prefix)]);
    lines.fold("\n".into(), |details, line| details + &text::escape(&line) + "\n")
}
