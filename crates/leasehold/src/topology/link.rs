//! A connection to a node that keeps locks. It is used only once the node has proved fit, the scripts are loaded and
//! the client's channel is subscribed, so no hand-off can be missed and no request is reordered.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, join3};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, PushInfo, PushKind, RedisError, Value};

use super::connector::pumping;
use super::errors::{checked, demoted, too_old};
use super::heartbeat::LastReply;
use super::opening::Opened;
use super::{Connector, Endpoint, Refusal, Role, refusal};
use crate::Error;
use crate::engine::LinkKind;
use crate::settings::Topology;
use crate::store::{BATCH_SCRIPT, INSPECT_SCRIPT, Push, Store};

/// Servers that speak Redis's protocol but cannot keep locks: the field of `INFO` that shows each, and what it lacks.
const LOOKALIKES: [(&str, &str); 3] = [
    ("kvrocks_version", "Kvrocks, which has no master_replid in INFO to show a loss of data"),
    ("dragonfly_version", "Dragonfly, which has no script flags"),
    ("garnet_version", "Garnet, which has no script flags"),
];

/// Moves a connection's bytes.
pub(crate) type Pump = BoxFuture<'static, ()>;

pub(crate) struct Link {
    connection: MultiplexedConnection,
    last_reply: LastReply,
    pub endpoint: Arc<Endpoint>,
    /// Tells whether two addresses are one server.
    pub run_id: Arc<str>,
}

/// The reply to `INFO`.
pub(crate) struct ServerInfo(pub String);

impl ServerInfo {
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    fn check_fit(&self, endpoint: &Endpoint, topology: Topology, was_primary: bool) -> Result<(), Error> {
        let unfit = |what: &str| Err(Error::unfit(format!("{endpoint} is {what}")));
        let unsupported = |what: &str| unfit(&format!("{what}; leasehold needs Redis 7.0 or later, or Valkey"));
        if let Some((_, what)) = LOOKALIKES.iter().find(|(field, _)| self.get(field).is_some()) {
            return unsupported(what);
        }
        let version = self.get("redis_version").unwrap_or("of an unknown version");
        if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) < Some(7) {
            return Err(too_old(endpoint, version));
        }
        match (self.get("redis_mode").or(self.get("server_mode")), self.get("role")) {
            (Some("sentinel"), _) => unfit("a sentinel; address it as redis+sentinel://host:port/service"),
            (Some("cluster"), _) if topology != Topology::Cluster => {
                unfit("a Cluster node; address it as redis+cluster://")
            }
            (_, role) if role.and(self.get("master_replid")).is_none() => {
                unsupported("a server whose INFO has no role and master_replid to show a failover")
            }
            (_, Some("master")) => Ok(()),
            _ if topology.fails_over() => {
                Err(Error::unreachable(format!("{endpoint} is not a primary yet, or any more")))
            }
            _ if was_primary => Err(demoted(endpoint)),
            _ => unfit("a replica; give the address of its primary, or of the sentinels with redis+sentinel://"),
        }
    }
}

impl Link {
    /// `on_push` runs on the pump, for each message on the client's channel. Without it, the link takes no locks.
    /// `last_run_id` is that of the server that this client last found there.
    pub async fn open(
        connector: &Connector,
        endpoint: &Endpoint,
        last_run_id: Option<&str>,
        store: &Store,
        timeout: Duration,
        kind: LinkKind,
        on_push: Option<impl Fn(Push) + Send + Sync + 'static>,
    ) -> Result<(Self, Pump), Error> {
        let takes_locks = on_push.is_some();
        let config = AsyncConnectionConfig::new().set_push_sender(move |info: PushInfo| {
            if let (PushKind::Message, [_, Value::BulkString(message)], Some(on_push)) =
                (info.kind, &info.data[..], &on_push)
            {
                Push::decode(message).into_iter().for_each(on_push);
            }
            Ok::<(), ()>(())
        });
        let mut setup = redis::pipe();
        setup.cmd("SCRIPT").arg("LOAD").arg(INSPECT_SCRIPT);
        if takes_locks {
            setup.cmd("SCRIPT").arg("LOAD").arg(BATCH_SCRIPT).add_command(store.encode_permission_check());
        }
        let setup = &setup;
        let set_up = |Opened { connection, mut pump, last_reply, at_old_address }| async move {
            let [mut first, mut second, mut third] = [(); 3].map(|()| connection.clone());
            let info = redis::cmd("INFO").arg("server").arg("replication").take();
            let requests = join3(
                info.query_async(&mut first),
                second.send_packed_commands(setup, 0, setup.len()),
                OptionFuture::from(takes_locks.then(|| third.subscribe(store.channel()))),
            );
            let (info, set_up, subscribed) = pumping(&mut pump, endpoint, requests).await?;
            let refused = |error: RedisError| refusal(endpoint, &error).into_error();
            let info = match info {
                // Only since 7.0 does INFO take several sections.
                Err(error) if error.detail().is_some_and(|detail| detail.contains("syntax error")) => {
                    return Err(too_old(endpoint, "before 7.0"));
                }
                info => ServerInfo(info.map_err(refused)?),
            };
            if kind != LinkKind::Former {
                info.check_fit(endpoint, connector.address.topology, last_run_id.is_some())?;
            }
            let run_id: Arc<str> = info.get("run_id").unwrap_or_default().into();
            // Locks that are taken on somebody else's Redis exclude nobody.
            if at_old_address && last_run_id != Some(&run_id) {
                return Err(Error::unreachable(format!("another server is where {endpoint} used to be")));
            }
            subscribed
                .transpose()
                .and(set_up)
                .and_then(|replies| Value::Array(replies).extract_error())
                .map_err(refused)?;
            Ok((Self { connection, last_reply, endpoint: Arc::new(endpoint.clone()), run_id }, pump))
        };
        connector.open(endpoint, Role::Data, config, timeout, set_up).await
    }

    /// `asking` lets the command into a slot that this node is importing.
    pub fn send(&self, command: Cmd, asking: bool) -> impl Future<Output = Result<Value, Refusal>> + use<> {
        let (mut connection, endpoint) = (self.connection.clone(), Arc::clone(&self.endpoint));
        let last_reply = self.last_reply.clone();
        async move {
            let reply = if asking {
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(command);
                connection.send_packed_commands(&both, 0, 2).await.map(|mut replies| replies.pop().unwrap_or_default())
            } else {
                connection.send_packed_command(&command).await
            };
            last_reply.note();
            checked(&endpoint, reply)
        }
    }
}
