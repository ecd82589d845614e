//! Calls from outside the engine, on one connection: how many may be in flight, and when Redis counts as silent.
//!
//! Silence is counted from when a call is sent, or from the last reply if that is later. Waiting for a place, or behind
//! other calls that are being answered, is not silence.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisResult, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::errors::checked;
use super::{Endpoint, Refusal};
use crate::Error;
use crate::store::INSPECT_SCRIPT;

/// An inspection's reply has at most about 50 KB. So many stay under the 8 MB that a subscribed connection may have
/// waiting.
const MOST_CALLS: usize = 64;

pub(crate) struct Lane {
    connection: MultiplexedConnection,
    endpoint: Arc<Endpoint>,
    places: Arc<Semaphore>,
    last_heard: Mutex<Instant>,
    /// Why it takes no more calls.
    ended: OnceLock<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Broken,
    Silent,
}

/// Why a call has no answer.
pub(crate) enum Failure {
    /// Redis did not run it, and said why.
    Refused(Refusal),
    /// Redis may have run it, or may yet. Of the calls that one fault ends, only one is the `first`.
    Unanswered { cause: Cause, first: bool },
    /// The connection failed before its turn came.
    Unsent(Cause),
}

/// The right to send one call.
pub(crate) struct Place {
    lane: Arc<Lane>,
    _permit: OwnedSemaphorePermit,
}

impl Cause {
    pub fn at(self, endpoint: &Endpoint) -> Error {
        Error::unreachable(match self {
            Self::Broken => format!("the connection to {endpoint} broke"),
            Self::Silent => format!("{endpoint} did not answer in time"),
        })
    }
}

impl Lane {
    pub(super) fn new(connection: MultiplexedConnection, endpoint: Arc<Endpoint>) -> Arc<Self> {
        let (places, last_heard) = (Arc::new(Semaphore::new(MOST_CALLS)), Mutex::new(Instant::now()));
        Arc::new(Self { connection, endpoint, places, last_heard, ended: OnceLock::new() })
    }

    /// Waits, in arrival order, for as long as Redis keeps answering the calls ahead.
    pub async fn place(self: Arc<Self>) -> Result<Place, Failure> {
        match Arc::clone(&self.places).acquire_owned().await {
            Ok(permit) => Ok(Place { lane: self, _permit: permit }),
            Err(_) => Err(Failure::Unsent(self.ended.get().copied().unwrap_or(Cause::Broken))),
        }
    }

    /// Turns away all calls that are not sent yet. Returns whether it was open until now.
    pub(super) fn end(&self, cause: Cause) -> bool {
        let first = self.ended.set(cause).is_ok();
        self.places.close();
        first
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.get().is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.places.available_permits() == MOST_CALLS
    }

    pub(super) fn last_heard(&self) -> Instant {
        *self.last_heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn call(&self, command: Cmd, patience: Duration) -> Result<Value, Failure> {
        if let Some(&cause) = self.ended.get() {
            return Err(Failure::Unsent(cause));
        }
        let (mut reply, mut quiet_since) = (std::pin::pin!(self.send(command)), Instant::now());
        let cause = loop {
            match timeout_at(quiet_since + patience, &mut reply).await.map(|reply| checked(&self.endpoint, reply)) {
                Ok(Err(Refusal::Broken(_))) => break Cause::Broken,
                Ok(reply) => {
                    *self.last_heard.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                    return reply.map_err(Failure::Refused);
                }
                Err(_) if self.last_heard() > quiet_since => quiet_since = self.last_heard(),
                Err(_) => break Cause::Silent,
            }
        };
        Err(Failure::Unanswered { cause, first: self.end(cause) })
    }

    /// Of these calls only inspections go by a script's hash, and their order does not matter.
    async fn send(&self, command: Cmd) -> RedisResult<Value> {
        let mut connection = self.connection.clone();
        match connection.send_packed_command(&command).await? {
            Value::ServerError(error) if error.code() == "NOSCRIPT" => {
                redis::cmd("SCRIPT").arg("LOAD").arg(INSPECT_SCRIPT).exec_async(&mut connection).await?;
                connection.send_packed_command(&command).await
            }
            reply => Ok(reply),
        }
    }
}

impl Place {
    /// The place is kept until the answer comes, even if the caller gives up, so that calls cannot pile up in Redis.
    pub async fn call(self, command: Cmd, patience: Duration) -> Result<Value, Failure> {
        let reply = tokio::spawn(async move {
            let place = self;
            place.lane.call(command, patience).await
        });
        reply.await.unwrap_or(Err(Failure::Unanswered { cause: Cause::Broken, first: false }))
    }
}
