//! What is kept in Redis, and the two scripts that read and change it. Nothing here does I/O.

mod batch;
mod command;
mod fence;
mod inspect;
mod keys;
mod lasting;
mod lazy;
mod permissions;
mod record;
mod reply;
mod vouch;
mod walk;

use std::time::Duration;

pub(crate) use batch::{Batch, Op, Verb};
pub(crate) use command::Command;
pub(crate) use fence::{FenceReply, is_rounded};
#[cfg(test)]
pub(crate) use inspect::INSPECT_SHA;
pub(crate) use inspect::{Condition, Depth, Inspection, Query, Snapshot};
#[cfg(test)]
pub(crate) use keys::slot_of;
pub(crate) use keys::{Claim, Privilege, RESERVED_PREFIX, SLOTS, slot_in, slot_of_table, tag_of};
pub(crate) use lasting::{Change, Hold, Receipt, RunRecord, Verdict};
pub(crate) use permissions::ACL_FIX;
pub(crate) use record::Record;
use redis::Cmd;
pub(crate) use reply::{Answer, News, Outcome, Push, Reply};
pub(crate) use vouch::{Inheritance, ProcessState, Records, Role, Step, differences};
pub(crate) use walk::{Chore, Progress};

use crate::settings::{Settings, Topology};

/// Joins Lua modules into a script, which runs the function that the module `main` returns.
macro_rules! script {
    ($first_line:literal, $main:literal, [$($module:literal),+]) => {
        concat!(
            $first_line,
            "\n",
            include_str!("lua/require.lua"),
            "sources = {\n",
            $($module, " = function(require)\n", include_str!(concat!("lua/", $module, ".lua")), "end,\n",)+
            "}\nreturn require('", $main, "')(ARGV)\n",
        )
    };
    ($first_line:literal, $main:literal and $($own:literal),+) => {
        script!($first_line, $main, [
            "call", "messages", "record", "tables", "epoch", "ledger", "settings", "mirror", "holders", "queue", "lock",
            "slot", "sweep", "chores", "notes", "origin", "process", "cause", $($own,)+ $main
        ])
    };
}

pub(crate) const BATCH_SCRIPT: &str =
    script!("#!lua flags=allow-oom,allow-cross-slot-keys", "batch" and "bulk", "operations");
pub(crate) const INSPECT_SCRIPT: &str = script!("-- no flags", "inspect" and "look", "tend", "lasting", "vouch");
const FENCE_SCRIPT: &str = include_str!("lua/fence.lua");

/// Of `lh2 <client><ticket>`.
const ID_LENGTH: usize = 36;

/// What the witnesses last said of the node that a call goes to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PrimaryInfo {
    /// The configuration epoch that they named it with.
    pub term: Option<u64>,
    pub fresh: bool,
    /// This client has had other primaries, or another connection to this one. Missing data is then not a first use.
    pub saw_change: bool,
    /// In Cluster, its slots.
    pub slots: std::sync::Arc<[(u16, u16)]>,
}

/// One client's view of the store: its identity and the rules that it passes to every script.
#[derive(Debug)]
pub(crate) struct Store {
    prefix: String,
    label: String,
    grace: Duration,
    topology: Topology,
    mirror: bool,
    client: String,
    process: String,
}

impl Store {
    pub fn new(settings: &Settings, client: u64, pid: u32, host: &str) -> Self {
        Self {
            prefix: settings.prefix.clone(),
            label: settings.label.clone(),
            grace: settings.grace.unwrap_or_default(),
            topology: settings.topology,
            mirror: settings.mirror,
            client: format!("{client:016x}"),
            process: format!("{pid} {}", host.replace(' ', "_")),
        }
    }

    /// Where this client hears of hand-offs.
    pub fn channel(&self) -> String {
        format!("leasehold:{}", self.client)
    }

    /// Appends the arguments that `lua/call.lua` names.
    fn write_header(&self, command: &mut Cmd, primary: &PrimaryInfo, request: u64, remember: bool, asking: bool) {
        let flags = [
            ('c', primary.saw_change),
            ('f', primary.fresh),
            ('q', matches!(self.topology, Topology::Quorum(_))),
            ('m', self.mirror),
            ('r', remember),
            ('v', asking),
        ];
        let flags: String = flags.iter().filter(|(_, set)| *set).map(|(letter, _)| letter).collect();
        let home_tag = match self.topology {
            Topology::Cluster => tag_of(primary.slots.first().map_or(0, |range| range.0)).to_string(),
            _ => String::new(),
        };
        command
            .arg(&self.prefix)
            .arg(&self.client)
            .arg(request)
            .arg(millis(self.grace))
            .arg(flags)
            .arg(primary.term.map(|term| term.to_string()).unwrap_or_default())
            .arg(home_tag)
            .arg(&self.process);
    }

    /// The id under which the ticket with this serial number holds or waits. Its length is fixed, so scripts compare it without parsing.
    fn id(&self, serial: u64) -> [u8; ID_LENGTH] {
        let mut id = [b' '; ID_LENGTH];
        id[..3].copy_from_slice(b"lh2");
        id[4..20].copy_from_slice(self.client.as_bytes());
        for (place, digit) in id[20..].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(serial >> (4 * place)) as usize & 15];
        }
        id
    }

    pub fn id_text(&self, serial: u64) -> String {
        String::from_utf8_lossy(&self.id(serial)).into_owned()
    }

    /// The key of the table that keeps the locks of `slot`.
    pub fn table_key(&self, slot: u16) -> String {
        format!("{RESERVED_PREFIX}{}}}:epoch:{}", self.tag(slot), self.prefix)
    }

    pub fn tag(&self, slot: u16) -> u32 {
        if self.topology == Topology::Cluster { tag_of(slot) } else { 0 }
    }
}

/// Rounded up, so that Redis never keeps a record for less time than the client counts on.
fn millis(duration: Duration) -> u64 {
    // A century, which keeps every expiry far below what Lua counts exactly.
    const LONGEST: u128 = 100 * 365 * 24 * 3_600_000;
    duration.as_nanos().div_ceil(1_000_000).min(LONGEST) as u64
}
