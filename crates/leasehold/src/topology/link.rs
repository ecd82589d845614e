//! The one connection to a node that keeps locks. It is used only once the node has proved fit, the script is
//! loaded and the client's channel is subscribed, so no hand-off can be missed and no request is reordered.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join4};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, PushInfo, PushKind, RedisError, Value};
use tokio::sync::Semaphore;

use super::connector::{pumping, within};
use super::errors::too_old;
use super::{Connector, Endpoint, Refusal, Role, refusal};
use crate::Error;
use crate::settings::Shape;
use crate::store::{BATCH_SCRIPT, Push, Store};

/// How many calls from outside the engine may await their replies.
const MOST_CALLS: usize = 64;

/// Moves a connection's bytes.
pub(crate) type Pump = BoxFuture<'static, ()>;

#[derive(Clone)]
pub(crate) struct Link {
    connection: MultiplexedConnection,
    pub endpoint: Arc<Endpoint>,
    pub script_sha: Arc<str>,
    /// Tells whether two addresses are one server.
    pub run_id: Arc<str>,
    calls: Arc<Semaphore>,
}

/// The reply to `INFO`.
pub(crate) struct ServerInfo(pub String);

impl ServerInfo {
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    fn check_fit(&self, endpoint: &Endpoint, shape: Shape) -> Result<(), Error> {
        let version = self.get("redis_version").unwrap_or("of an unknown version");
        if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) < Some(7) {
            return Err(too_old(endpoint, version));
        }
        let unfit = |what: &str| Err(Error::unfit(format!("{endpoint} is {what}")));
        match (self.get("redis_mode").or(self.get("server_mode")), self.get("role")) {
            (Some("sentinel"), _) => unfit("a sentinel; address it as redis+sentinel://host:port/service"),
            (Some("cluster"), _) if shape != Shape::Cluster => unfit("a Cluster node; address it as redis+cluster://"),
            (_, Some("master")) => Ok(()),
            _ if shape.fails_over() => Err(Error::unreachable(format!("{endpoint} is not a primary yet, or any more"))),
            _ => unfit("a replica; give the address of its primary, or of the sentinels with redis+sentinel://"),
        }
    }
}

impl Link {
    /// `on_push` runs on the pump, for each message on the client's channel.
    pub async fn open(
        connector: &Connector,
        endpoint: &Endpoint,
        store: &Store,
        timeout: Duration,
        on_push: impl Fn(Push) + Send + Sync + 'static,
    ) -> Result<(Self, Pump), Error> {
        let config = AsyncConnectionConfig::new().set_push_sender(move |info: PushInfo| {
            if let (PushKind::Message, [_, Value::BulkString(message)]) = (info.kind, &info.data[..]) {
                Push::decode(message).into_iter().for_each(&on_push);
            }
            Ok::<(), ()>(())
        });
        within(timeout, endpoint, async {
            let (connection, mut pump) = connector.open(endpoint, Role::Data, config).await?;
            let [mut first, mut second, mut third, mut fourth] = [(); 4].map(|()| connection.clone());
            let (mut info, mut load) = (redis::cmd("INFO"), redis::cmd("SCRIPT"));
            info.arg("server").arg("replication");
            load.arg("LOAD").arg(BATCH_SCRIPT);
            let check = store.encode_permission_check();
            let requests = join4(
                info.query_async(&mut first),
                load.query_async(&mut second),
                third.subscribe(store.channel()),
                check.exec_async(&mut fourth),
            );
            let (info, sha, subscribed, permitted) = pumping(&mut pump, endpoint, requests).await?;
            let refused = |error: RedisError| refusal(endpoint, &error).into_error();
            let info = match info {
                // Only since 7.0 does INFO take several sections.
                Err(error) if error.detail().is_some_and(|detail| detail.contains("syntax error")) => {
                    return Err(too_old(endpoint, "before 7.0"));
                }
                info => ServerInfo(info.map_err(refused)?),
            };
            info.check_fit(endpoint, connector.address.shape)?;
            let script_sha: String = sha.map_err(refused)?;
            subscribed.and(permitted).map_err(refused)?;
            let run_id = info.get("run_id").unwrap_or_default().into();
            let (endpoint, calls) = (Arc::new(endpoint.clone()), Arc::new(Semaphore::new(MOST_CALLS)));
            Ok((Self { connection, endpoint, script_sha: script_sha.into(), run_id, calls }, pump))
        })
        .await
    }

    /// Sends a command that the engine does not count. It keeps its place until it is answered, even if its caller
    /// gives up, so that a silent node cannot make commands pile up.
    pub async fn call(&self, command: impl FnOnce() -> Cmd) -> Result<Value, Refusal> {
        let place = Arc::clone(&self.calls).acquire_owned().await;
        let (mut link, command) = (self.clone(), command());
        let reply = tokio::spawn(async move {
            let _place = place;
            link.send(command, false).await
        });
        reply.await.unwrap_or(Err(Refusal::Request(Error::Closed)))
    }

    /// `asking` lets the command into a slot that this node is importing.
    pub async fn send(&mut self, command: Cmd, asking: bool) -> Result<Value, Refusal> {
        let reply = if asking {
            let mut both = redis::pipe();
            both.cmd("ASKING").add_command(command);
            let replies = self.connection.send_packed_commands(&both, 0, 2).await;
            replies.map(|mut replies| replies.pop().unwrap_or_default())
        } else {
            self.connection.send_packed_command(&command).await
        };
        match reply {
            Ok(Value::ServerError(error)) => Err(refusal(&self.endpoint, &error.into())),
            reply => reply.map_err(|error| refusal(&self.endpoint, &error)),
        }
    }
}
