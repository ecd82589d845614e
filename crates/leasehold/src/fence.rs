//! Fenced writes to Redis, for what no lock can prevent: a paused holder that writes late.

use redis::aio::ConnectionLike;
use redis::{Cmd, FromRedisValue, Pipeline, RedisFuture, ServerError, Value};

use crate::settings::Topology;
use crate::store::{FenceReply, is_rounded, slot_in};
use crate::topology::is_denial;
use crate::{Client, Error, Token};

impl Client {
    /// Runs `writes` in one step, unless a higher token than `token` has written to `resource`. Returns what the
    /// pipeline's own `query` would on a connection with the default protocol, RESP2.
    ///
    /// `resource` is a key, usually the one written. In Cluster, all that `writes` touch must be in its slot. Its
    /// highest token stays in Redis for good, beside the data, and so is as durable as the data is. An empty pipeline
    /// only records the token.
    ///
    /// As in any pipeline, a command that fails does not stop the others. An `atomic` one is not run at all if a command
    /// is unknown, denied or has the wrong number of arguments, provided that the user may run `COMMAND INFO`.
    ///
    /// ```
    /// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
    /// # tokio::runtime::Runtime::new().unwrap().block_on(async {
    /// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
    /// use leasehold::redis::pipe;
    ///
    /// let guard = client.mutex("stock:42").lock().await?;
    /// let (left,): (i64,) = client.fenced("stock:42", guard.token(), pipe().incr("stock:42", 10)).await?;
    /// assert_eq!(left, 10);
    /// # Ok::<(), leasehold::Error>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// | error | the writes |
    /// | --- | --- |
    /// | [`Error::WriteFailed`] | were applied in part, or not at all; it says which |
    /// | [`Error::ReplyUnreadable`] | were applied |
    /// | [`Error::OutcomeUnknown`] | may have been applied, or may yet be; they are never sent twice |
    /// | any other, such as [`Error::Fenced`] for a stale token, or [`Error::Unreachable`] | were not applied |
    ///
    /// A quorum holds no data, and gives [`Error::Unsupported`]: use a client of the server that does.
    ///
    /// # Cancel safety
    ///
    /// If this future is dropped, the writes may still be applied.
    pub async fn fenced<T: FromRedisValue>(&self, resource: &str, token: Token, writes: &Pipeline) -> Result<T, Error> {
        let topology = self.shared().settings.topology;
        if let Topology::Quorum(_) = topology {
            let message = "a quorum keeps only locks; make fenced writes with a client of the server that has the data";
            return Err(Error::Unsupported { message: message.into() });
        }
        let slot = slot_in(topology, resource);
        let command = self.shared().store.encode_fence(resource, slot, token, writes)?;
        let reply = self.shared().call(0, slot, command).await?;
        match FenceReply::decode(reply).ok_or_else(|| Error::outcome_unknown(&Error::odd_reply()))? {
            FenceReply::Stale { seen } => Err(Error::Fenced { resource: resource.to_owned(), token, seen }),
            FenceReply::Aborted { index, error } => Err(write_failed(index, &error, 0)),
            FenceReply::Ran(replies) => convert(writes, replies).await,
        }
    }
}

async fn convert<T: FromRedisValue>(writes: &Pipeline, replies: Vec<Value>) -> Result<T, Error> {
    let applied = replies.iter().filter(|reply| !matches!(reply, Value::ServerError(_))).count();
    let failure = replies.iter().enumerate().find_map(|(index, reply)| match reply {
        Value::ServerError(error) => Some(write_failed(index, error, applied)),
        _ => None,
    });
    let unreadable = |problem: String| Error::ReplyUnreadable {
        message: format!("{applied} of the {} writes were applied, but {problem}", writes.len()),
        source: None,
    };
    let kept: Value = match writes.query_async(&mut Replay(replies)).await {
        Ok(kept) => kept,
        Err(error) => return Err(failure.unwrap_or_else(|| unreadable(error.to_string()).caused_by(error))),
    };
    // A type with no size, such as `()`, cannot hold a wrong number.
    if size_of::<T>() > 0 && kept.as_sequence().is_some_and(|kept| kept.iter().any(is_rounded)) {
        let problem = "a reply has an integer of 2^53 or more, which a script cannot carry exactly; \
                       `ignore()` that reply, and read the value as text";
        return Err(unreadable(problem.into()));
    }
    redis::from_redis_value(kept)
        .map_err(|error| unreadable(format!("their replies are of another type: {error}")).caused_by(error))
}

fn write_failed(index: usize, error: &ServerError, applied: usize) -> Error {
    let (code, detail) = (error.code(), error.details().unwrap_or_default());
    let cause = format!("the fenced command at index {index} failed ({code} {detail})");
    let outcome = match applied {
        0 if is_denial(code, detail) => {
            let message = format!("{cause}, and nothing was applied; give the user that command and its keys");
            return Error::Denied { message };
        }
        0 => "nothing was applied".to_owned(),
        _ => format!("the {applied} that did not fail were applied, before it and after it"),
    };
    Error::WriteFailed { index, code: code.to_owned(), applied, message: format!("{cause}; {outcome}") }
}

/// Answers a pipeline with replies that are already there. Only a pipeline knows which replies and errors it ignores.
struct Replay(Vec<Value>);

impl ConnectionLike for Replay {
    fn req_packed_commands<'a>(&'a mut self, writes: &'a Pipeline, _: usize, _: usize) -> RedisFuture<'a, Vec<Value>> {
        let replies = std::mem::take(&mut self.0);
        // A transaction's replies come as the one reply of EXEC.
        Box::pin(async { Ok(if writes.is_transaction() { vec![Value::Array(replies)] } else { replies }) })
    }

    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async { Err((redis::ErrorKind::Client, "only a pipeline can be replayed").into()) })
    }

    fn get_db(&self) -> i64 {
        0
    }
}
