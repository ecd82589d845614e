//! The JSON that programs read. Fields may be added, and never renamed or removed.

use std::time::Duration;

use leasehold::{Holder, Mode, Status, Waiter};
use serde_json::{Value, json};

use crate::text::is_control;

pub fn status(status: &Status) -> Value {
    let foreign = status.foreign.as_ref();
    json!({
        "name": status.name,
        "holders": Value::from_iter(status.holders.iter().map(holder)),
        "waiters": Value::from_iter(status.waiters.iter().map(waiter)),
        "waiter_count": status.waiter_count,
        "foreign": foreign.map(|foreign| json!({ "time_left_ms": foreign.time_left.map(ms) })),
        "grace_left_ms": status.grace_left.map(ms),
    })
}

fn holder(holder: &Holder) -> Value {
    let mut object = process(&holder.mode, &holder.host, holder.pid, &holder.label);
    object["token"] = holder.token.get().into();
    object["age_ms"] = ms(holder.age).into();
    object["time_left_ms"] = ms(holder.time_left).into();
    object["revoked"] = holder.revoked.into();
    object
}

fn waiter(waiter: &Waiter) -> Value {
    process(&waiter.mode, &waiter.host, waiter.pid, &waiter.label)
}

fn process(mode: &Mode, host: &str, pid: u32, label: &str) -> Value {
    let (mode, permits) = match mode {
        Mode::Exclusive => ("exclusive", None),
        Mode::Shared => ("shared", None),
        Mode::Permits { taken, of } => ("permits", Some(json!({ "taken": taken, "of": of }))),
    };
    json!({ "mode": mode, "permits": permits, "host": host, "pid": pid, "label": label })
}

fn ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// JSON with no line end. The format allows some control characters that a terminal would obey.
pub fn line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if is_control(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line
}
