//! Calls of the inspection script, and its replies. `lua/inspect.lua` reads and writes this format.

use std::time::Duration;

use redis::{Cmd, Value};

use super::reply::{duration, number, text};
use super::{Claim, INSPECT_SCRIPT, Record, Site, Store, millis};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Look<'a> {
    /// Reads the epoch alone, and no lock's key.
    Probe,
    Read,
    /// Reads, and asks to hear of changes for `lasting`.
    Watch {
        watcher: u64,
        lasting: Duration,
    },
    /// Reads, then revokes the holders with these ids, or removes them if `force`.
    Revoke {
        ids: &'a [String],
        force: bool,
    },
}

/// One name on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sight {
    pub now_ms: u64,
    pub closed_for: Duration,
    pub marker_grace: Duration,
    pub evicting: bool,
    /// A foreign holder, and its time to live if it has one.
    pub foreign: Option<Option<Duration>>,
    pub holders: Vec<Record>,
    pub waiters: Vec<Record>,
}

/// A sight for each name asked about, or `None` where it must be asked about again.
pub(crate) struct Inspection(pub Vec<Option<Sight>>);

impl Store {
    pub fn encode_look(&self, site: &Site, look: Look<'_>, claims: &[&Claim]) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(INSPECT_SCRIPT).arg(0);
        self.write_header(&mut command, site, 0, false, false);
        match look {
            Look::Probe => command.arg("probe").arg(""),
            Look::Read => command.arg("read").arg(""),
            Look::Watch { watcher, lasting } => {
                command.arg("watch").arg([&self.id(watcher), format!(" {}", millis(lasting)).as_bytes()].concat())
            }
            Look::Revoke { ids, force } => command.arg(if force { "force" } else { "revoke" }).arg(ids.concat()),
        };
        for claim in claims {
            command.arg(claim.key.as_bytes()).arg(self.tag(claim.slot)).arg(claim.slot);
        }
        command
    }
}

impl Inspection {
    pub fn decode(value: &Value) -> Option<Self> {
        let (now_ms, names) = value.as_sequence()?.split_first()?;
        let now_ms = number(now_ms)?;
        let sight = |name| if text(name).is_some() { Some(None) } else { Sight::decode(now_ms, name).map(Some) };
        names.iter().map(sight).collect::<Option<_>>().map(Self)
    }
}

impl Sight {
    fn decode(now_ms: u64, value: &Value) -> Option<Self> {
        let [closed, grace, strikes, foreign, time_left, holders, waiters] = value.as_sequence()? else {
            return None;
        };
        let records = |list: &Value| -> Option<Vec<Record>> {
            Some(list.as_sequence()?.iter().filter_map(|entry| Record::decode_entry(text(entry)?)).collect())
        };
        let closed_for = duration(closed)?;
        Some(Self {
            now_ms,
            closed_for,
            marker_grace: duration(grace)?,
            evicting: number::<u64>(strikes)? > 1 && !closed_for.is_zero(),
            foreign: (number::<u8>(foreign)? == 1).then(|| duration(time_left)),
            holders: records(holders)?,
            waiters: records(waiters)?,
        })
    }
}
