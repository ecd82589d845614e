//! The one connection to a node that keeps locks. It is used only once the node has proved fit, the script is
//! loaded and the client's channel is subscribed, so no hand-off can be missed and no request is reordered.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join4};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, PushInfo, PushKind, RedisError, Value};

use super::bulk::Bulk;
use super::connector::{pumping, within};
use super::errors::{checked, too_old};
use super::lane::{Failure, Lane, Place};
use super::{Connector, Endpoint, Refusal, Role, refusal};
use crate::Error;
use crate::settings::Shape;
use crate::store::{BATCH_SCRIPT, Push, Store};

/// What a call from outside the engine may carry, which decides its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Load {
    /// One bounded reply. It shares the locks' connection.
    Light,
    /// Any amount, or one of many pages. It goes on a connection of its own.
    Bulk,
}

/// Moves a connection's bytes.
pub(crate) type Pump = BoxFuture<'static, ()>;

#[derive(Clone)]
pub(crate) struct Link {
    connection: MultiplexedConnection,
    pub endpoint: Arc<Endpoint>,
    pub script_sha: Arc<str>,
    /// Tells whether two addresses are one server.
    pub run_id: Arc<str>,
    lane: Arc<Lane>,
    bulk: Arc<Bulk>,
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
            let endpoint = Arc::new(endpoint.clone());
            let (lane, bulk) = (Lane::new(connection.clone(), Arc::clone(&endpoint)), Bulk::new(Arc::clone(&endpoint)));
            Ok((Self { connection, endpoint, script_sha: script_sha.into(), run_id, lane, bulk: bulk.into() }, pump))
        })
        .await
    }

    /// Waits for the turn of a call that the engine does not count. `timeout` is for opening a connection.
    pub async fn place(&self, load: Load, connector: &Arc<Connector>, timeout: Duration) -> Result<Place, Failure> {
        let lane = match load {
            Load::Light => Arc::clone(&self.lane),
            Load::Bulk => {
                self.bulk.lane(connector, timeout).await.map_err(|error| Failure::Refused(Refusal::Request(error)))?
            }
        };
        lane.place().await
    }

    /// Whether both are one connection.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.lane, &other.lane)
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
        checked(&self.endpoint, reply)
    }
}
