//! What Java is told, as `Reply.java` reads it.

use leasehold_bindings::{Error, Outcome};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::handles::HOLDS;

/// A value and a failure, of which one is `null`.
#[derive(Serialize)]
pub struct Reply(Value, Option<Failure>);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Value {
    Nothing,
    Flag(bool),
    Number(u64),
    /// A hold's handle, and each name with its token.
    Grant(u64, Vec<(String, u64)>),
    Json(Box<RawValue>),
    /// Operations that have ended, by their ids.
    Ended(Vec<(u64, Reply)>),
}

#[derive(Serialize)]
struct Failure {
    code: &'static str,
    message: String,
    loss: Option<&'static str>,
}

impl From<Outcome> for Value {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Flag(true),
            Outcome::Busy => Self::Nothing,
            Outcome::Held(hold) => {
                let tokens = hold.tokens().to_vec();
                Self::Grant(HOLDS.insert(hold), tokens)
            }
            Outcome::Json(json) => RawValue::from_string(json).map_or(Self::Nothing, Self::Json),
        }
    }
}

impl<T: Into<Value>> From<Result<T, Error>> for Reply {
    fn from(result: Result<T, Error>) -> Self {
        match result {
            Ok(value) => Self(value.into(), None),
            Err(error) => {
                let loss = if let Error::Lost { reason, .. } = &error { Some(reason.code()) } else { None };
                Self(Value::Nothing, Some(Failure { code: error.code(), message: error.to_string(), loss }))
            }
        }
    }
}
