//! Changes that outlast their process, and what Redis says of them. `lua/lasting.lua` reads and writes this format.

use std::time::Duration;

use redis::Value;

use super::reply::text;
use super::{Record, Store, millis};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change<'a> {
    /// Turns a hold into a reservation.
    Reserve {
        hold: Hold,
        time: Duration,
    },
    /// Releases a hold and records its run, which began `age` ago. The name stays busy for `linger` more.
    Finish {
        hold: Hold,
        keep: Duration,
        linger: Duration,
        age: Duration,
        duration: Duration,
        exit_status: i32,
    },
    /// It shortens only a reservation whose end is among `seen_ends_ms`, so a late one undoes no later one.
    Extend {
        token: u64,
        time: Duration,
        seen_ends_ms: &'a [u64],
    },
    Unreserve {
        token: u64,
    },
    /// Gives one of a quorum's servers a reservation that a majority has.
    Spread {
        record: &'a Record,
        time: Duration,
    },
}

/// A guard's ticket and token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub serial: u64,
    pub token: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Done,
    /// The hold or the reservation is not there.
    Lost,
    /// Only a later answer can tell, as after a grace period.
    Unsure,
}

/// What one server says to a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub verdict: Verdict,
    /// The reply to `INFO replication` as the change was made.
    pub replication: String,
}

/// The note of a name's last run. Times are the server's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RunRecord {
    /// When the last run that succeeded began, which may be an earlier one than this.
    pub success_ms: Option<u64>,
    pub began_ms: u64,
    pub duration: Duration,
    pub exit_status: i32,
    pub token: u64,
    pub host: String,
}

impl Store {
    /// The verb and its argument.
    pub(super) fn encode_change(&self, change: Change<'_>) -> (&'static str, Vec<u8>) {
        let held = |hold: Hold| format!("{} {}", self.id_text(hold.serial), hold.token);
        let (verb, argument) = match change {
            Change::Reserve { hold, time } => ("reserve", format!("{} {}", held(hold), millis(time))),
            Change::Finish { hold, keep, linger, age, duration, exit_status } => {
                let times = [keep, linger, age, duration].map(|time| millis(time).to_string());
                ("finish", format!("{} {} {exit_status}", held(hold), times.join(" ")))
            }
            Change::Extend { token, time, seen_ends_ms } => {
                let ends = String::from_iter(seen_ends_ms.iter().map(|end| format!(" {end}")));
                ("extend", format!("{token} {}{ends}", millis(time)))
            }
            Change::Unreserve { token } => ("unreserve", token.to_string()),
            Change::Spread { record: Record { id, token, since_ms, pid, host, label, .. }, time } => {
                ("spread", format!("{} {id} p x 0 {token} {since_ms} 0 {pid} {host} {label}", millis(time)))
            }
        };
        (verb, argument.into())
    }
}

impl Receipt {
    pub(super) fn decode(fields: &[Value]) -> Option<Self> {
        let [verdict, replication] = fields else { return None };
        let verdict = match text(verdict)? {
            "done" => Verdict::Done,
            "lost" => Verdict::Lost,
            "unsure" => Verdict::Unsure,
            _ => return None,
        };
        Some(Self { verdict, replication: text(replication)?.to_owned() })
    }
}

impl RunRecord {
    pub(super) fn decode(text: &str) -> Option<Self> {
        let [success_ms, began_ms, duration_ms, exit_status, token, host, ..] = Vec::from_iter(text.split(' '))[..]
        else {
            return None;
        };
        Some(Self {
            success_ms: Some(success_ms.parse().ok()?).filter(|&began| began > 0),
            began_ms: began_ms.parse().ok()?,
            duration: Duration::from_millis(duration_ms.parse().ok()?),
            exit_status: exit_status.parse().ok()?,
            token: token.parse().ok()?,
            host: host.to_owned(),
        })
    }
}
