//! Opens authenticated RESP3 connections. Each resolves its host's name, and gets its credentials and certificates, anew.

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ProtocolVersion, RedisConnectionInfo, Value};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::errors::{cannot_reach, cannot_resolve, handshake_error, lacks_resp3, silent};
use super::heartbeat::{self, LastReply};
use super::names::{Found, Names};
use super::transport::{Stream, connect_tcp, first_to_answer, hangs_up_on_hello};
use super::{Address, Credentials, CredentialsCallback, Endpoint, Pump, refusal};
use crate::Error;
use crate::engine::SHORTEST_TIMEOUT;
use crate::settings::Topology;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    /// It has credentials of its own, and no databases.
    Sentinel,
}

pub(crate) struct Connector {
    pub address: Address,
    pub names: Names,
    callback: Option<CredentialsCallback>,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

/// The connection does nothing unless its pump is polled, and the pump ends when the connection breaks.
pub(super) struct Opened {
    pub connection: MultiplexedConnection,
    pub pump: Pump,
    pub last_reply: LastReply,
    /// The resolver has not lately confirmed that the name leads here.
    pub at_old_address: bool,
}

/// What the attempts to open one connection share.
struct Opening<'a> {
    connector: &'a Connector,
    endpoint: &'a Endpoint,
    role: Role,
    login: RedisConnectionInfo,
    config: AsyncConnectionConfig,
    /// How a server that was reached failed the handshake. That says more than the silence of its name's other addresses.
    failed_handshake: OnceLock<Error>,
}

impl Connector {
    pub fn new(address: Address, callback: Option<CredentialsCallback>) -> Result<Self, Error> {
        if !address.tls && address.options.certificates != Default::default() {
            return Err(Error::invalid(
                "certificate files or tls_server_name are given, but TLS is off; begin the address with rediss",
            ));
        }
        if address.topology != Topology::Sentinel && address.options.sentinel_credentials != Credentials::default() {
            return Err(Error::invalid(
                "sentinel_username and sentinel_password are for redis+sentinel://; a server's own credentials go \
                 before its host, as user:password@host",
            ));
        }
        if address.tls && cfg!(not(feature = "tls")) {
            return Err(Error::invalid("this build has no TLS; turn on the `tls` feature of the leasehold crate"));
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: address.tls.then(|| super::tls::Tls::new(&address.options.certificates)).transpose()?,
            names: Names::default(),
            address,
            callback,
        })
    }

    /// A copy for a forked child, in which the parent's lookups would never end.
    pub fn after_fork(&self) -> Self {
        Self {
            #[cfg(feature = "tls")]
            tls: self.tls.clone(),
            names: Names::default(),
            address: self.address.clone(),
            callback: self.callback.clone(),
        }
    }

    /// Opens a connection and runs `set_up` on it, all within `limit`. That may run again, on another connection, if it
    /// fails where the name used to lead.
    pub(super) async fn open<T, F: Future<Output = Result<T, Error>>>(
        &self,
        endpoint: &Endpoint,
        role: Role,
        config: AsyncConnectionConfig,
        limit: Duration,
        set_up: impl Fn(Opened) -> F,
    ) -> Result<T, Error> {
        let deadline = tokio::time::Instant::now() + limit;
        let login = within(limit, endpoint, self.login(role)).await?;
        // The engine has its own timeouts, and bounds what is in flight.
        let config = config.set_response_timeout(None).set_pipeline_buffer_size(1 << 16);
        let opening = Opening { connector: self, endpoint, role, login, config, failed_handshake: OnceLock::new() };
        match tokio::time::timeout_at(deadline, opening.keep_trying(set_up)).await {
            Ok(result) => result,
            Err(_) => Err(opening.why_not_in_time()),
        }
    }

    /// Runs one command on a connection of its own, and also returns the round trip.
    pub async fn query_once(
        &self,
        endpoint: &Endpoint,
        command: &Cmd,
        limit: Duration,
    ) -> Result<(Value, Duration), Error> {
        let query = |Opened { mut connection, mut pump, .. }| async move {
            let sent = std::time::Instant::now();
            let reply = pumping(&mut pump, endpoint, command.query_async(&mut connection)).await?;
            Ok((reply.map_err(|error| refusal(endpoint, &error).into_error())?, sent.elapsed()))
        };
        self.open(endpoint, Role::Data, AsyncConnectionConfig::new(), limit, query).await
    }

    async fn login(&self, role: Role) -> Result<RedisConnectionInfo, Error> {
        let Address { credentials, options, db, .. } = &self.address;
        let credentials = match (role, &self.callback, &options.password_file) {
            (Role::Sentinel, ..) => options.sentinel_credentials.clone(),
            (Role::Data, Some(callback), _) => callback()
                .await
                .map_err(|error| Error::unreachable(format!("the credentials callback failed: {error}")))?,
            (Role::Data, None, Some(file)) => {
                Credentials { password: Some(file.password().map_err(may_be_half_written)?), ..credentials.clone() }
            }
            (Role::Data, None, None) => credentials.clone(),
        };
        let mut login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        if role == Role::Data {
            login = login.set_db((*db).into());
        }
        // The crate ignores a user without a password, who would silently become `default`.
        if credentials != Credentials::default() {
            login = login.set_username(credentials.username.as_deref().unwrap_or("default"));
            login = login.set_password(credentials.password.as_deref().unwrap_or_default());
        }
        Ok(login)
    }

    /// What to do about credentials that were refused.
    fn login_fix(&self, role: Role) -> String {
        match (role, &self.address.options.password_file) {
            (Role::Sentinel, _) => {
                "a sentinel has its own, which go in the options sentinel_username and sentinel_password".into()
            }
            (Role::Data, Some(file)) => file.fix(),
            (Role::Data, None) => {
                "give them as redis://user:password@host, with special characters percent-encoded".into()
            }
        }
    }
}

impl Opening<'_> {
    /// An attempt that began in an outage may stay silent after it, and a slow one may yet succeed. So each goes on
    /// while the next begins, until one is being set up.
    async fn keep_trying<T, F>(&self, set_up: impl Fn(Opened) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let setting_up = Mutex::new(());
        let attempt_at = |found| async {
            let opened = self.greet_any(found).await?;
            let _turn = setting_up.lock().await;
            set_up(opened).await
        };
        let attempt = || async {
            match self.endpoint {
                Endpoint::Tcp { host, .. } => self.connector.names.reach(host, |found| attempt_at(Some(found))).await,
                Endpoint::Unix(_) => attempt_at(None).await,
            }
        };
        let mut attempts = FuturesUnordered::new();
        loop {
            if setting_up.try_lock().is_ok() {
                attempts.push(attempt());
            }
            if let Ok(Some(result)) = timeout(SHORTEST_TIMEOUT, attempts.next()).await {
                return result;
            }
        }
    }

    /// A Unix socket has no addresses.
    async fn greet_any(&self, found: Option<Found>) -> Result<Opened, Error> {
        let Some(Found { addresses, is_old }) = found else { return self.greet(None).await };
        match first_to_answer(addresses.into_iter().map(Some).map(|address| self.greet(address))).await {
            Ok(opened) => Ok(Opened { at_old_address: is_old, ..opened }),
            Err(error @ Error::Unreachable { .. }) => Err(self.failed_handshake.get().cloned().unwrap_or(error)),
            Err(error) => Err(error),
        }
    }

    async fn greet(&self, address: Option<SocketAddr>) -> Result<Opened, Error> {
        let Self { connector, endpoint, .. } = self;
        let stream = self.stream(address).await?;
        match MultiplexedConnection::new_with_config(&self.login, stream, self.config.clone()).await {
            Ok((connection, pump)) => {
                let (pump, last_reply) = heartbeat::add_to(pump.boxed(), connection.clone());
                Ok(Opened { connection, pump, last_reply, at_old_address: false })
            }
            Err(error) if error.is_io_error() && self.is_a_proxy_without_resp3(address).await => {
                Err(lacks_resp3(endpoint))
            }
            Err(error) => {
                let fix = connector.login_fix(self.role);
                Err(self.note(handshake_error(endpoint, connector.address.tls, &fix, &error)))
            }
        }
    }

    async fn is_a_proxy_without_resp3(&self, address: Option<SocketAddr>) -> bool {
        let test = async { Some(hangs_up_on_hello(self.stream(address).await.ok()?).await) };
        timeout(SHORTEST_TIMEOUT, test).await == Ok(Some(true))
    }

    async fn stream(&self, address: Option<SocketAddr>) -> Result<Box<dyn Stream>, Error> {
        let unreached = |error| cannot_reach(self.endpoint, error);
        let (host, port) = match self.endpoint {
            Endpoint::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await.map_err(unreached)?)),
            Endpoint::Tcp { host, port } => (host, *port),
        };
        let mut address = address.ok_or_else(|| cannot_resolve(host, io::ErrorKind::NotFound.into()))?;
        address.set_port(port);
        let stream = connect_tcp(address).await.map_err(unreached)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.connector.tls {
            let handshake = tls.secure(host, stream).map_err(may_be_half_written)?;
            let secured = handshake.await.map_err(|error| self.note(super::tls::failure(self.endpoint, error)))?;
            return Ok(Box::new(secured));
        }
        Ok(Box::new(stream))
    }

    fn note(&self, failed_handshake: Error) -> Error {
        let _ = self.failed_handshake.set(failed_handshake.clone());
        failed_handshake
    }

    fn why_not_in_time(&self) -> Error {
        self.failed_handshake.get().cloned().unwrap_or_else(|| match self.endpoint {
            Endpoint::Tcp { host, .. } if self.connector.names.is_unknown(host) => {
                cannot_resolve(host, io::Error::new(io::ErrorKind::TimedOut, "the resolver did not answer in time"))
            }
            _ => silent(self.endpoint),
        })
    }
}

/// A file that was usable at first is probably being replaced, so this counts as an outage and ends no wait.
fn may_be_half_written(error: Error) -> Error {
    Error::unreachable(error.to_string()).caused_by(error)
}

/// Awaits requests on a connection that nothing else pumps.
pub(super) async fn pumping<T>(
    pump: &mut Pump,
    endpoint: &Endpoint,
    requests: impl Future<Output = T>,
) -> Result<T, Error> {
    match select(std::pin::pin!(requests), pump).await {
        Either::Left((replies, _)) => Ok(replies),
        Either::Right(_) => Err(cannot_reach(endpoint, io::ErrorKind::ConnectionReset.into())),
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    endpoint: &Endpoint,
    attempt: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, attempt).await.unwrap_or_else(|_| Err(silent(endpoint)))
}
