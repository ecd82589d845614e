//! Fenced writes to Redis, for what no lock can prevent: a paused holder that writes late.

use redis::{Arg, FromRedisValue, Pipeline, Value};

use crate::driver::Retry;
use crate::settings::Shape;
use crate::store::{FENCE_SCRIPT, RESERVED_PREFIX, slot_in};
use crate::topology::Load;
use crate::{Client, Error, Token};

/// Lua's limit on the arguments of one call.
const MOST_WORDS: usize = 7_999;

impl Client {
    /// Runs `writes` in one step, unless a higher token than `token` has written to `resource`. Returns all their
    /// replies, as a list or a tuple.
    ///
    /// `resource` is a key, usually the one written. In Cluster, all that `writes` touch must be in its slot. Its
    /// highest token stays in Redis for good, beside the data, and so is as durable as the data is. As in any script,
    /// the writes before a failing one stand.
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
    /// [`Error::Fenced`] if the token is stale. After [`Error::Unreachable`] the writes may have been applied, as they
    /// are never sent twice. A quorum holds no data, and gives [`Error::Unsupported`]: use a client of the server
    /// that does.
    pub async fn fenced<T: FromRedisValue>(&self, resource: &str, token: Token, writes: &Pipeline) -> Result<T, Error> {
        let shape = self.shared().settings.shape;
        if let Shape::Quorum(_) = shape {
            let message = "a quorum keeps only locks; make fenced writes with a client of the server that has the data";
            return Err(Error::Unsupported { message: message.into() });
        }
        let slot = slot_in(shape, resource);
        let tag = self.shared().store.tag(slot);
        let mut command = redis::cmd("EVAL");
        command.arg(FENCE_SCRIPT).arg(1).arg(resource);
        command.arg(format!("{RESERVED_PREFIX}{tag}}}:fence:{resource}")).arg(token.get());
        for write in writes.cmd_iter() {
            let words =
                write.args_iter().filter_map(|word| if let Arg::Simple(word) = word { Some(word) } else { None });
            let words: Vec<&[u8]> = words.collect();
            if !(1..=MOST_WORDS).contains(&words.len()) {
                return Err(Error::invalid(format!(
                    "a fenced command takes 1 to {MOST_WORDS} words; split a longer one"
                )));
            }
            command.arg(words.len()).arg(words);
        }
        let read = |value: Value| match value.as_sequence() {
            Some([Value::Int(0), replies]) => redis::from_redis_value_ref(replies).map(Some).map_err(|error| {
                Error::invalid(format!("the writes were applied, but their replies are of another type: {error}"))
            }),
            Some(&[Value::Int(seen)]) => {
                Err(Error::Fenced { resource: resource.to_owned(), token, seen: seen.unsigned_abs().into() })
            }
            _ => Err(Error::odd_reply()),
        };
        self.shared().call((0, slot), (Load::Bulk, Retry::OnlyIfRefused), |_| command.clone(), read).await
    }
}
