//! What the batch script answers and publishes. Anything unexpected decodes to `None`.

use std::time::Duration;

use redis::Value;

use super::{Batch, Verb};
use crate::Token;
use crate::grace::{GraceCause, Pause};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Granted {
        token: u64,
        span: u32,
    },
    /// Renewed, committed or released.
    Done,
    /// `holder` is the record of a sole holder, or empty.
    Busy {
        look_again: Duration,
        foreign: bool,
        holder: String,
    },
    /// Only the grace period is in the way.
    Closed(Pause),
    Mismatch {
        permits: u32,
    },
    /// Refused, as this lease and this shorter grace period would both be in use.
    Unsafe {
        lease: Duration,
        grace: Duration,
    },
    /// The ticket's record is not there.
    Lost,
    Revoked,
    /// Not run, or not to its end: send it again at once.
    Deferred,
    /// Not run: the slot is migrating or elsewhere.
    Misplaced,
    /// Not run: the witnesses must be asked first.
    Stale,
}

/// One operation's outcome, and the epoch that it ran in (zero on a visit).
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub outcome: Outcome,
    pub epoch: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    /// One for each operation.
    pub answers: Vec<Answer>,
    /// The longest grace period in progress.
    pub pause: Option<Pause>,
}

impl Reply {
    pub fn decode(batch: &Batch, value: &Value) -> Option<Self> {
        let [closed, token, reserved, rest @ ..] = value.as_sequence()? else { return None };
        let (pause, token, reserved): (_, u64, u32) =
            (pause(closed.as_sequence()?)?, number(token)?, number(reserved)?);
        let (tables, exceptions) = rest.split_at(rest.partition_point(|part| !matches!(part, Value::Array(_))));
        let refusal_or_epoch = |table| {
            Some(match text(table)? {
                "late" | "deferred" => Err(Outcome::Deferred),
                "stale" => Err(Outcome::Stale),
                "moved" => Err(Outcome::Misplaced),
                epoch => Ok(epoch.parse::<u64>().ok()?),
            })
        };
        let tables: Vec<_> = tables.iter().map(refusal_or_epoch).collect::<Option<_>>()?;
        let mut answers = Vec::with_capacity(batch.ops.len());
        for (index, op) in batch.ops.iter().enumerate() {
            let usual = match op.verb {
                Verb::Acquire { span, .. } => Outcome::Granted { token, span: span.min(reserved) },
                _ => Outcome::Done,
            };
            answers.push(match if let [only] = &tables[..] { only } else { tables.get(index)? } {
                Ok(epoch) => Answer { outcome: usual, epoch: *epoch },
                Err(refusal) => Answer { outcome: refusal.clone(), epoch: 0 },
            });
        }
        for exception in exceptions {
            let (index, outcome) = exception.as_sequence()?.split_first()?;
            answers.get_mut(number::<usize>(index)?.checked_sub(1)?)?.outcome = Outcome::decode(outcome)?;
        }
        let sound = |answer: &Answer| match answer.outcome {
            Outcome::Granted { token, span } => is_grant(token, span),
            _ => true,
        };
        answers.iter().all(sound).then_some(Self { answers, pause })
    }
}

fn is_grant(token: u64, span: u32) -> bool {
    (1..Token::LIMIT).contains(&token) && span > 0
}

impl Outcome {
    fn decode(fields: &[Value]) -> Option<Self> {
        let (word, fields) = fields.split_first()?;
        Some(match (text(word)?, fields) {
            ("granted", [token, span]) => Self::Granted { token: number(token)?, span: number(span)? },
            (word @ ("busy" | "foreign"), [look_again, holder]) => Self::Busy {
                look_again: duration(look_again)?,
                foreign: word == "foreign",
                holder: text(holder).unwrap_or_default().to_owned(),
            },
            ("closed", fields) => Self::Closed(pause(fields)??),
            ("mismatch", [permits]) => Self::Mismatch { permits: number(permits)? },
            ("unsafe", [lease, grace]) => Self::Unsafe { lease: duration(lease)?, grace: duration(grace)? },
            ("lost", []) => Self::Lost,
            ("revoked", []) => Self::Revoked,
            ("deferred", []) => Self::Deferred,
            ("migrating", []) => Self::Misplaced,
            _ => return None,
        })
    }
}

/// A message on the client's channel, about one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Push {
    pub key: String,
    pub news: News,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// A hand-off. `request` is the last one that found the ticket queued. An `agreed` token needs no writing back.
    Granted { serial: u64, request: u64, token: u64, span: u32, agreed: bool },
    /// A waiter should ask Redis again.
    Nudge { serial: u64 },
    /// A holder should.
    Revoked { serial: u64 },
    /// The holders of a watched key changed. If the key is a table's, its node's tables need tending.
    Changed,
}

impl Push {
    pub fn decode(message: &[u8]) -> Option<Self> {
        let mut rest = str::from_utf8(message).ok()?;
        let mut field = || {
            let field;
            (field, rest) = rest.split_once(' ')?;
            Some(field)
        };
        let news = match field()? {
            "changed" => News::Changed,
            word => {
                let serial = u64::from_str_radix(field()?, 16).ok()?;
                match word {
                    "nudge" => News::Nudge { serial },
                    "revoked" => News::Revoked { serial },
                    "granted" => {
                        let (request, token) = (field()?.parse().ok()?, field()?);
                        let (agreed, token) = (token.starts_with('+'), token.parse().ok()?);
                        let span = field()?.parse().ok().filter(|&span| is_grant(token, span))?;
                        News::Granted { serial, request, token, span, agreed }
                    }
                    _ => return None,
                }
            }
        };
        Some(Self { key: rest.to_owned(), news })
    }
}

pub(super) fn number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    match value {
        Value::Int(number) => T::try_from(*number).ok(),
        _ => None,
    }
}

pub(super) fn duration(value: &Value) -> Option<Duration> {
    number(value).map(Duration::from_millis)
}

/// No fields mean that there is no pause.
pub(super) fn pause(fields: &[Value]) -> Option<Option<Pause>> {
    match fields {
        [] => Some(None),
        [left, cause] => Some(Some(Pause { left: duration(left)?, cause: GraceCause::from_code(text(cause)?) })),
        _ => None,
    }
}

pub(super) fn text(value: &Value) -> Option<&str> {
    match value {
        Value::BulkString(bytes) => str::from_utf8(bytes).ok(),
        _ => None,
    }
}
