//! Words for people. Other people's text never reaches a terminal as a control sequence.

use std::time::Duration;

use leasehold::{GraceCause, Holder, HolderState, LastRun, Mode, Status};

/// Whether a terminal would act on this character, or reorder the line, instead of showing it.
pub fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_control(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// An argument in the wrong place may be an address, and hold a password.
pub fn without_address(argument: &str) -> String {
    let lower = argument.to_ascii_lowercase();
    let secret_begins = ["://", "password="].iter().filter_map(|mark| Some(lower.find(mark)? + mark.len())).min();
    secret_begins.map_or_else(|| argument.into(), |at| format!("{}...", &argument[..at]))
}

/// A duration, to the precision that a person wants at its size.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn mode(mode: &Mode) -> String {
    match mode {
        Mode::Exclusive => "exclusive".into(),
        Mode::Shared => "shared".into(),
        Mode::Permits { taken, of } => format!("{taken} of {of} permits"),
    }
}

/// How a holder holds, or why no process does.
pub fn state(holder: &Holder) -> String {
    match holder.state {
        HolderState::Reserved => "reserved".into(),
        HolderState::Finished => "finished".into(),
        _ if holder.revoked => mode(&holder.mode) + ", revoked",
        _ => mode(&holder.mode),
    }
}

pub fn holder(holder: &Holder) -> String {
    let Holder { host, pid, token, .. } = holder;
    let label = match holder.label.as_str() {
        "" => String::new(),
        label => format!("{label}, "),
    };
    let what = match holder.state {
        HolderState::Reserved => "a reservation from",
        HolderState::Finished => "a finished run on",
        _ => {
            let (mode, revoked) = (mode(&holder.mode), if holder.revoked { ", revoked" } else { "" });
            return format!("{host} pid {pid} ({label}{mode}, token {token}{revoked}) for {}", span(holder.age));
        }
    };
    format!("{what} {host} ({label}token {token}) with {} left", span(holder.time_left))
}

pub fn last_run(run: &LastRun) -> String {
    let LastRun { host, exit_status, token, .. } = run;
    let (began, took) = (humantime::format_rfc3339_seconds(run.began), span(run.duration));
    let result = if *exit_status == 0 { "succeeded".into() } else { format!("failed with status {exit_status}") };
    format!("{result} on {host}; began {began}, took {took}, token {token}")
}

/// Completes "the lock is ...", in one line however many share it.
pub fn occupancy(status: &Status, holder_count: usize) -> String {
    const NAMED: usize = 3;
    if status.foreign.is_some() {
        return "held by a foreign client".into();
    }
    if holder_count == 0 {
        return status.finished.first().map_or("free".into(), |run| format!("kept busy by {}", holder(run)));
    }
    let mut named: Vec<_> = status.holders.iter().take(NAMED).map(holder).collect();
    if holder_count > named.len() {
        let others = if named.is_empty() { "holders" } else { "more" };
        named.push(format!("{} {others}", holder_count - named.len()));
    }
    format!("held by {}", named.join(" and "))
}

pub fn grace_of(status: &Status) -> Option<String> {
    Some(grace(status.grace_left?, status.grace_cause?))
}

pub fn grace(left: Duration, cause: GraceCause) -> String {
    format!("Redis is in a grace period after {cause}: no new grants for {}", span(left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(escape("a\n\x1b[2J\u{9b}\u{202e}é 锁'\""), r#"a\n\u{1b}[2J\u{9b}\u{202e}é 锁'""#);
    }
}
