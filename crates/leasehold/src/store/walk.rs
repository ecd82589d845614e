//! Calls that go over a node's tables, a few at a time. `lua/tend.lua` reads and writes this format.

use redis::{Cmd, Value};

use super::reply::{number, text};
use super::{Command, Inheritance, Store};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Chore<'a> {
    /// Begins an epoch where one is needed, and removes what has run out.
    Tend,
    /// Begins an epoch where one is needed, and opens it if the evidence covers it.
    Inherit(Inheritance<'a>),
    /// Finds the lock keys that match this pattern.
    FindKeys(&'a str),
}

/// How far one call came.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// How many of the given tables, or holders, it has finished.
    pub done: usize,
    /// Where to go on in the next.
    pub cursor: u64,
    pub keys: Vec<Vec<u8>>,
    /// The user may not run `HSCAN`, so nothing was done.
    pub denied: bool,
}

impl Store {
    /// `cursor` is where to go on in the first table.
    pub fn encode_chore(&self, chore: Chore<'_>, slots: &[u16], cursor: u64) -> Command {
        let mut command = Cmd::new();
        match chore {
            Chore::Tend => command.arg("tend").arg(""),
            Chore::Inherit(inheritance) => command.arg("inherit").arg(inheritance.argument()),
            Chore::FindKeys(pattern) => command.arg("names").arg(format!("{cursor} {pattern}")),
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
            [done] => Self { done: number(done)?, ..Self::default() },
            [done, cursor, keys] => Self {
                done: number(done)?,
                cursor: text(cursor)?.parse().ok()?,
                keys: keys.as_sequence()?.iter().map(key).collect::<Option<_>>()?,
                denied: false,
            },
            _ => return None,
        })
    }
}
