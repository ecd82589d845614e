//! Opens authenticated RESP3 connections. Each resolves its host's name and asks for credentials anew.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ProtocolVersion, RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::errors::{cannot_reach, handshake_error, silent};
use super::{Address, Endpoint, Pump, refusal};
use crate::Error;
use crate::engine::SHORTEST_TIMEOUT;
use crate::settings::Topology;

/// A Redis user and password. `Debug` hides both, as a mistyped address can put one in the other's place.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
}

impl Credentials {
    /// The credentials of an ACL user. A server with only `requirepass` has the user `default`.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), password: Some(password.into()) }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(crate) type CredentialsCallback = Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    /// It has credentials of its own, and no databases.
    Sentinel,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(crate) struct Connector {
    pub address: Address,
    callback: Option<CredentialsCallback>,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Connector {
    pub fn new(address: Address, callback: Option<CredentialsCallback>) -> Result<Self, Error> {
        if !address.tls && address.options.certificates != Default::default() {
            return Err(Error::invalid("certificate files are given, but TLS is off; begin the address with rediss"));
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
            address,
            callback,
        })
    }

    /// The connection does nothing unless its pump is polled, and the pump ends when the connection breaks.
    pub async fn open(
        &self,
        endpoint: &Endpoint,
        role: Role,
        config: AsyncConnectionConfig,
    ) -> Result<(MultiplexedConnection, Pump), Error> {
        let credentials = match (role, &self.callback) {
            (Role::Sentinel, _) => self.address.options.sentinel_credentials.clone(),
            (Role::Data, None) => self.address.credentials.clone(),
            (Role::Data, Some(callback)) => callback()
                .await
                .map_err(|error| Error::unreachable(format!("the credentials callback failed: {error}")))?,
        };
        let mut info = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        if role == Role::Data {
            info = info.set_db(self.address.db.into());
        }
        // The crate ignores a user without a password, who would silently become `default`.
        if credentials != Credentials::default() {
            info = info.set_username(credentials.username.as_deref().unwrap_or("default"));
            info = info.set_password(credentials.password.as_deref().unwrap_or_default());
        }
        // The engine has its own timeouts, and bounds what is in flight.
        let config = config.set_response_timeout(None).set_pipeline_buffer_size(1 << 16);
        let attempt = || async {
            let stream = self.stream(endpoint).await.map_err(|error| cannot_reach(endpoint, error))?;
            let opened = MultiplexedConnection::new_with_config(&info, stream, config.clone()).await;
            let (connection, pump) =
                opened.map_err(|error| handshake_error(endpoint, role, self.address.tls, &error))?;
            Ok((connection, pump.boxed()))
        };
        // An attempt that began in an outage may stay silent after it, and a slow one may yet succeed. So each goes
        // on while the next begins, until the caller's timeout.
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.push(attempt());
            if let Ok(Some(opened)) = tokio::time::timeout(SHORTEST_TIMEOUT, attempts.next()).await {
                return opened;
            }
        }
    }

    async fn stream(&self, endpoint: &Endpoint) -> io::Result<Box<dyn Stream>> {
        let (host, port) = match endpoint {
            Endpoint::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
            Endpoint::Tcp { host, port } => (host.as_str(), *port),
        };
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.secure(host, stream).await;
        }
        Ok(Box::new(stream))
    }

    /// Runs one command on a connection of its own, and also returns the round trip.
    pub async fn query_once(
        &self,
        endpoint: &Endpoint,
        command: &Cmd,
        timeout: Duration,
    ) -> Result<(Value, Duration), Error> {
        within(timeout, endpoint, async {
            let (mut connection, mut pump) = self.open(endpoint, Role::Data, AsyncConnectionConfig::new()).await?;
            let sent = std::time::Instant::now();
            let reply = pumping(&mut pump, endpoint, command.query_async(&mut connection)).await?;
            Ok((reply.map_err(|error| refusal(endpoint, &error).into_error())?, sent.elapsed()))
        })
        .await
    }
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
    timeout: Duration,
    endpoint: &Endpoint,
    attempt: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(timeout, attempt).await.unwrap_or_else(|_| Err(silent(endpoint)))
}
