//! Calls that go over a node's tables, a few at a time. `lua/tend.lua` reads and writes this format.

use redis::{Cmd, Value};

use super::reply::{number, text};
use super::{Command, Store};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Chore<'a> {
    /// Begins an epoch where one is needed, and removes what has run out.
    Tend,
    /// Finds the lock keys that match `pattern`, from `cursor` in the first table on.
    FindKeys { pattern: &'a str, cursor: u64 },
}

/// How far one call came.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// How many of the given tables it has finished.
    pub tables: usize,
    /// Where to go on in the next.
    pub cursor: u64,
    pub keys: Vec<Vec<u8>>,
    /// The user may not run `HSCAN`, so nothing was done.
    pub denied: bool,
}

impl Store {
    pub fn encode_chore(&self, chore: Chore<'_>, slots: &[u16]) -> Command {
        let mut command = Cmd::new();
        match chore {
            Chore::Tend => command.arg("tend").arg(""),
            Chore::FindKeys { pattern, cursor } => command.arg("names").arg(format!("{cursor} {pattern}")),
        };
        command.arg(""); // nobody watches
        for &slot in slots {
            command.arg(self.tag(slot));
        }
        Command::Inspect(command)
    }
}

impl Progress {
    pub fn decode(value: &Value) -> Option<Self> {
        if text(value) == Some("denied") {
            return Some(Self { denied: true, ..Self::default() });
        }
        let key = |key: &Value| match key {
            Value::BulkString(key) => Some(key.clone()),
            _ => None,
        };
        Some(match value.as_sequence()? {
            [tables] => Self { tables: number(tables)?, ..Self::default() },
            [tables, cursor, keys] => Self {
                tables: number(tables)?,
                cursor: text(cursor)?.parse().ok()?,
                keys: keys.as_sequence()?.iter().map(key).collect::<Option<_>>()?,
                denied: false,
            },
            _ => return None,
        })
    }
}
