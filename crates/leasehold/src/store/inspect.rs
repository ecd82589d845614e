//! Calls of the inspection script, and its replies. `lua/inspect.lua` reads and writes this format.

use std::time::Duration;

use redis::{Cmd, Script, Value};

use super::lazy::Lazy;
use super::reply::{duration, number, pause, text};
use super::{Change, Claim, Command, ID_LENGTH, INSPECT_SCRIPT, Receipt, Record, RunRecord, Store, millis};
use crate::grace::Pause;

pub(crate) static INSPECT_SHA: Lazy<String> = Lazy::new(|| Script::new(INSPECT_SCRIPT).get_hash().to_owned());

/// One call. None costs Redis more for a longer queue: what does not fit is left [unread](Snapshot::unread).
#[derive(Clone, Copy, Debug)]
pub(crate) enum Query<'a> {
    /// Reads the table's own fields alone, and no lock's key.
    Probe,
    Read(Depth),
    /// Reads, and asks to hear of changes for `lasting`.
    Watch {
        depth: Depth,
        watcher: u64,
        lasting: Duration,
    },
    /// Lists the ids of holders, and then of waiters if asked, from a [cursor](IdPage::cursor) on or from the start.
    Ids {
        cursor: &'a str,
        waiters: bool,
    },
    /// Reads the holders and waiters with these ids.
    Entries {
        ids: &'a [String],
    },
    /// Reads the holders with these ids, then revokes them, or removes them if `force`.
    Revoke {
        ids: &'a [String],
        force: bool,
    },
    /// Makes the change, and then reads a sole holder.
    Change(Change<'a>),
}

/// How much of a name is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// A sole or foreign holder, and nothing of the queue.
    Sole,
    /// The first few holders and waiters, and [`Counts`] with the place of the ticket that has this serial number.
    Glance {
        serial: Option<u64>,
    },
    /// The holders, the first few waiters, and [`Counts`].
    Holders,
    All,
}

/// One name on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Snapshot {
    pub now_ms: u64,
    pub pause: Option<Pause>,
    /// Of the clients that have used the table recently.
    pub longest_lease: Duration,
    pub shortest_grace: Option<Duration>,
    pub condition: Condition,
    /// A foreign holder, and its time to live if it has one.
    pub foreign: Option<Option<Duration>>,
    pub holders: Vec<Record>,
    pub waiters: Vec<Record>,
    /// How many of the given ids, from their end, were not reached. Without ids, 1 if the [`Depth`] may have more.
    pub unread: usize,
    pub counts: Option<Counts>,
    pub id_page: Option<IdPage>,
    pub receipt: Option<Receipt>,
    pub last_run: Option<RunRecord>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Fine,
    /// The node's tables have no epoch yet, and it falls to this client to [tend](super::Chore::Tend) them.
    Untended,
    /// The node does not serve the slot just now.
    Unserved,
    /// The server refuses writes.
    Unwritable,
    /// It does, and so a grace period that is needed cannot begin.
    Stuck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counts {
    pub holders: usize,
    pub waiters: usize,
    /// From 1.
    pub place: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct IdPage {
    pub ids: Vec<String>,
    /// Where the next page begins.
    pub cursor: String,
    /// How many ids come after these.
    pub remaining: usize,
}

/// A snapshot for each name asked about, or `None` where it must be asked about again.
pub(crate) struct Inspection(pub Vec<Option<Snapshot>>);

impl Store {
    pub fn encode_query(&self, query: Query<'_>, claims: &[&Claim]) -> Command {
        let (verb, argument) = match query {
            Query::Probe => ("probe", Vec::new()),
            Query::Read(depth) | Query::Watch { depth, .. } => match depth {
                Depth::Sole => ("sole", Vec::new()),
                Depth::Glance { serial } => ("glance", serial.map_or(Vec::new(), |serial| self.id(serial).into())),
                Depth::Holders => ("holders", Vec::new()),
                Depth::All => ("read", Vec::new()),
            },
            Query::Ids { cursor, waiters } => (if waiters { "ids" } else { "holder_ids" }, cursor.into()),
            Query::Entries { ids } => ("entries", ids.concat().into()),
            Query::Revoke { ids, force } => (if force { "force" } else { "revoke" }, ids.concat().into()),
            Query::Change(change) => self.encode_change(change),
        };
        let watcher = match query {
            Query::Watch { watcher, lasting, .. } => {
                [&self.id(watcher), format!(" {}", millis(lasting)).as_bytes()].concat()
            }
            _ => Vec::new(),
        };
        let mut command = Cmd::new();
        command.arg(verb).arg(argument).arg(watcher);
        for claim in claims {
            command.arg(claim.key.as_bytes()).arg(self.tag(claim.slot));
        }
        Command::Inspect(command)
    }
}

impl Inspection {
    /// Whether the reply is about one name, which must be asked about again.
    pub(super) fn is_refusal(value: &Value) -> bool {
        matches!(value.as_sequence(), Some([_, name]) if text(name).is_some())
    }

    pub fn decode(value: &Value) -> Option<Self> {
        let (now_ms, names) = value.as_sequence()?.split_first()?;
        let now_ms = number(now_ms)?;
        let snapshot = |name| if text(name).is_some() { Some(None) } else { Snapshot::decode(now_ms, name).map(Some) };
        names.iter().map(snapshot).collect::<Option<_>>().map(Self)
    }
}

impl Snapshot {
    fn decode(now_ms: u64, value: &Value) -> Option<Self> {
        let [table, foreign, time_left, holders, waiters, unread, extra, last_run] = value.as_sequence()? else {
            return None;
        };
        let [closed, lease, grace, condition] = table.as_sequence()? else { return None };
        let records = |list: &Value| -> Option<Vec<Record>> {
            Some(list.as_sequence()?.iter().filter_map(|entry| Record::decode(text(entry)?)).collect())
        };
        let extra = extra.as_sequence()?;
        Some(Self {
            now_ms,
            pause: pause(closed.as_sequence()?)?,
            longest_lease: duration(lease)?,
            shortest_grace: Some(duration(grace)?).filter(|grace| !grace.is_zero()),
            condition: match text(condition)? {
                "untended" => Condition::Untended,
                "unserved" => Condition::Unserved,
                "unwritable" => Condition::Unwritable,
                "stuck" => Condition::Stuck,
                _ => Condition::Fine,
            },
            foreign: (number::<u8>(foreign)? == 1).then(|| duration(time_left)),
            holders: records(holders)?,
            waiters: records(waiters)?,
            unread: number(unread)?,
            counts: Counts::decode(extra),
            id_page: IdPage::decode(extra),
            receipt: Receipt::decode(extra),
            last_run: text(last_run).and_then(RunRecord::decode),
        })
    }
}

impl Counts {
    fn decode(fields: &[Value]) -> Option<Self> {
        let [holders, waiters, place] = fields else { return None };
        let place = Some(number(place)?).filter(|&place| place > 0);
        Some(Self { holders: number(holders)?, waiters: number(waiters)?, place })
    }
}

impl IdPage {
    fn decode(fields: &[Value]) -> Option<Self> {
        let [ids, cursor, remaining] = fields else { return None };
        let ids = text(ids)?.as_bytes().chunks(ID_LENGTH).map(|id| String::from_utf8_lossy(id).into_owned());
        Some(Self { ids: ids.collect(), cursor: text(cursor)?.to_owned(), remaining: number(remaining)? })
    }
}
