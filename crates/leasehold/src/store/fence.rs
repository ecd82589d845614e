//! Calls of the fencing script, and its replies. `lua/fence.lua` reads and writes this format.

use redis::{Pipeline, ServerError, Value};

use super::reply::{number, text};
use super::{Command, FENCE_SCRIPT, RESERVED_PREFIX, Store};
use crate::{Error, Token};

/// Lua's limit on the arguments of one call.
const MOST_WORDS: usize = 7_999;

pub(crate) enum FenceReply {
    Stale {
        seen: Token,
    },
    /// An atomic pipeline has a command that cannot run, so none did.
    Aborted {
        index: usize,
        error: ServerError,
    },
    /// A reply for each command. Those that [`is_rounded`] finds have lost their value.
    Ran(Vec<Value>),
}

/// Whether a command's reply had an integer that Lua could not carry.
pub(crate) fn is_rounded(reply: &Value) -> bool {
    matches!(reply, Value::Map(_))
}

impl Store {
    pub fn encode_fence(&self, resource: &str, slot: u16, token: Token, writes: &Pipeline) -> Result<Command, Error> {
        let mark = format!("{RESERVED_PREFIX}{}}}:fence:{resource}", self.tag(slot));
        let mut command = redis::cmd("EVAL");
        command.arg(FENCE_SCRIPT).arg(1).arg(resource).arg(mark).arg(token.get()).arg(writes.is_transaction());
        for write in writes.cmd_iter() {
            // Only the packed form shows the value of a cursor.
            let words = redis::parse_redis_value(&write.get_packed_command()).unwrap_or_default();
            let words: Vec<Vec<u8>> = redis::from_redis_value(words).unwrap_or_default();
            if !(1..=MOST_WORDS).contains(&words.len()) {
                return Err(Error::invalid(format!(
                    "a fenced command takes 1 to {MOST_WORDS} words; split a longer one"
                )));
            }
            command.arg(words.len()).arg(words);
        }
        Ok(Command::Write(command))
    }
}

impl FenceReply {
    pub fn decode(value: Value) -> Option<Self> {
        let mut fields = value.into_sequence().ok()?;
        let last = fields.pop()?;
        Some(match (text(fields.first()?)?, last) {
            ("stale", seen) => Self::Stale { seen: text(&seen)?.parse::<u64>().ok()?.into() },
            ("aborted", Value::ServerError(error)) => Self::Aborted { index: number(fields.get(1)?)?, error },
            ("ran", Value::Array(replies)) => Self::Ran(replies.into_iter().map(restore_integer).collect()),
            _ => return None,
        })
    }
}

fn restore_integer(reply: Value) -> Value {
    let digits = reply.as_map_iter().filter(|_| is_rounded(&reply)).and_then(|mut fields| text(fields.next()?.1));
    digits.and_then(|digits| digits.parse().ok()).map_or(reply, Value::Int)
}
