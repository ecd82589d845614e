//! The requests of vouching, and their replies. `lua/vouch.lua` reads this format.

use std::collections::BTreeMap;

use redis::{Cmd, FromRedisValue, Value, from_redis_value_ref};

use super::{Command, ID_LENGTH, RESERVED_PREFIX, Store};
use crate::topology::ServerInfo;

/// Fields in one page of a table. Redis takes about 0.1 ms for them.
const PAGE: usize = 256;
/// As `lua/notes.lua` names their fields.
const NOTES: [&str; 2] = ["run}", "counts}"];

/// What a process that was the primary says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProcessState {
    pub role: Role,
    pub clock_ms: u64,
    pub run_id: String,
    pub replid: String,
    pub previous_replid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Primary,
    /// A replica that has yet to catch up with its primary.
    Syncing,
    Replica,
}

/// One call of `lua/vouch.lua`. A `term` is the new primary's, and a cutoff is on the old one's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step<'a> {
    Claim {
        term: Option<u64>,
        cutoff_ms: u64,
    },
    /// With the cutoff, if this client has done all that can be done with it.
    Unclaim {
        term: Option<u64>,
        cutoff_ms: Option<u64>,
    },
    Seal {
        heir: u64,
        cutoff_ms: u64,
    },
    Mend {
        epoch: u64,
        holders: &'a [Mend<'a>],
    },
    Open {
        epoch: u64,
        token: u64,
    },
}

/// The evidence with which tables are opened that the old primary has passed on whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inheritance<'a> {
    pub term: Option<u64>,
    pub former_term: Option<u64>,
    pub former: &'a ProcessState,
    pub cutoff_ms: u64,
}

/// The text of each holder's record in a table, by its lock's key and its id. A note has its field, and no id.
pub(crate) type Records = BTreeMap<(String, String), String>;

/// A lock's key and an id, and the record that it should have, if any.
pub(crate) type Mend<'a> = (&'a (String, String), Option<&'a str>);

impl ProcessState {
    pub fn decode(value: &Value) -> Option<Self> {
        let info = ServerInfo(from_redis_value_ref(value).ok()?);
        let role = match (info.get("role")?, info.get("master_link_status")) {
            ("master", _) => Role::Primary,
            (_, Some("up")) => Role::Replica,
            _ => Role::Syncing,
        };
        Some(Self {
            role,
            clock_ms: info.get("server_time_usec")?.parse::<u64>().ok()? / 1000,
            run_id: info.get("run_id")?.to_owned(),
            replid: info.get("master_replid")?.to_owned(),
            previous_replid: info.get("master_replid2")?.to_owned(),
        })
    }
}

fn term_text(term: Option<u64>) -> String {
    term.map_or("-".to_owned(), |term| term.to_string())
}

impl Inheritance<'_> {
    pub(super) fn argument(&self) -> String {
        let ProcessState { run_id, replid, previous_replid, .. } = self.former;
        let (term, former_term) = (term_text(self.term), term_text(self.former_term));
        format!("{term} {former_term} {run_id} {replid} {previous_replid} {}", self.cutoff_ms)
    }
}

impl Step<'_> {
    pub fn encode(self) -> Command {
        let (verb, argument) = match self {
            Self::Claim { term, cutoff_ms } => ("claim", format!("{} {cutoff_ms}", term_text(term))),
            Self::Unclaim { term, cutoff_ms } => ("unclaim", format!("{} {}", term_text(term), cutoff_ms.unwrap_or(0))),
            Self::Seal { heir, cutoff_ms } => ("seal", format!("{heir} {cutoff_ms}")),
            Self::Mend { epoch, .. } => ("mend", epoch.to_string()),
            Self::Open { epoch, token } => ("open", format!("{epoch} {token}")),
        };
        let mut command = Cmd::new();
        command.arg(verb).arg(argument).arg(""); // nobody watches
        if let Self::Mend { holders, .. } = self {
            for ((key, id), record) in holders {
                command.arg(key).arg(id).arg(record.unwrap_or_default());
            }
        }
        Command::Inspect(command)
    }

    /// The numbers that a step replies with, or `None` if it was refused.
    pub fn decode<T: FromRedisValue>(value: &Value) -> Option<T> {
        from_redis_value_ref(value).ok()
    }
}

impl Store {
    pub fn encode_table_page(&self, cursor: u64) -> Command {
        Command::Read(redis::cmd("HSCAN").arg(self.table_key(0)).arg(cursor).arg("COUNT").arg(PAGE).take())
    }

    /// Adds the records of a page. Returns the next cursor, which is zero at the end.
    pub fn decode_table_page(&self, page: &Value, records: &mut Records) -> Option<u64> {
        let (cursor, fields): (u64, Vec<(String, String)>) = from_redis_value_ref(page).ok()?;
        for (field, value) in fields {
            if NOTES.iter().any(|kind| field.strip_prefix(RESERVED_PREFIX).is_some_and(|rest| rest.starts_with(kind))) {
                records.insert((field, String::new()), value);
                continue;
            }
            // A seat's or a summary's numbers may come before a record, and a seat's own field has only an id.
            let Some(record) = value.find("lh2 ").map(|at| &value[at..]).filter(|text| text.len() > ID_LENGTH) else {
                continue;
            };
            let key = match field.strip_prefix(RESERVED_PREFIX) {
                Some(rest) => rest.split_once('}')?.1,
                None => field.strip_prefix(if self.prefix.contains(':') { "" } else { ":" })?,
            };
            records.insert((key.to_owned(), record.get(..ID_LENGTH)?.to_owned()), record.to_owned());
        }
        Some(cursor)
    }
}

/// What turns the holders of `copy` into those of `original`. Renewals make no difference, as an older epoch's record
/// ignores its expiry.
pub(crate) fn differences<'a>(original: &'a Records, copy: &'a Records) -> Vec<Mend<'a>> {
    let is_held = |record: &str| record.get(ID_LENGTH..).is_some_and(|rest| rest.starts_with(" h "));
    let is_alike = |one: &str, other: &str| one == other || (is_held(one) && is_held(other));
    let lacking = original.iter().filter(|(holder, record)| copy.get(*holder).is_none_or(|it| !is_alike(it, record)));
    let stale = copy.keys().filter(|holder| !holder.1.is_empty() && !original.contains_key(*holder));
    stale.map(|holder| (holder, None)).chain(lacking.map(|(holder, record)| (holder, Some(&record[..])))).collect()
}
