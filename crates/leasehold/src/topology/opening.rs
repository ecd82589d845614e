//! The attempts to open one connection. They overlap, in time and over a name's addresses, and the first to finish counts.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::errors::{cannot_reach, cannot_resolve, handshake_error, lacks_resp3, silent};
use super::heartbeat::{self, LastReply};
use super::names::Found;
use super::transport::{Stream, connect_tcp, first_to_answer, hangs_up_on_hello};
use super::{Connector, Endpoint, Pump, Role};
use crate::Error;
use crate::engine::SHORTEST_TIMEOUT;

/// The connection does nothing unless its pump is polled, and the pump ends when the connection breaks.
pub(super) struct Opened {
    pub connection: MultiplexedConnection,
    pub pump: Pump,
    pub last_reply: LastReply,
    /// The resolver has not lately confirmed that the name leads here.
    pub at_old_address: bool,
}

/// One of the places to which an endpoint leads.
#[derive(Clone, Copy)]
enum Place<'a> {
    Unix(&'a Path),
    Tcp(SocketAddr),
}

pub(super) struct Opening<'a> {
    connector: &'a Connector,
    endpoint: &'a Endpoint,
    role: Role,
    login: RedisConnectionInfo,
    config: AsyncConnectionConfig,
    /// How a server that was reached failed the handshake. That says more than the silence of its name's other addresses.
    failed_handshake: OnceLock<Error>,
}

impl<'a> Opening<'a> {
    pub fn new(
        connector: &'a Connector,
        endpoint: &'a Endpoint,
        role: Role,
        login: RedisConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> Self {
        Self { connector, endpoint, role, login, config, failed_handshake: OnceLock::new() }
    }

    pub async fn run<T, F>(self, deadline: Instant, set_up: impl Fn(Opened) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        timeout_at(deadline, self.keep_trying(set_up)).await.unwrap_or_else(|_| Err(self.why_not_in_time()))
    }

    /// An attempt that began in an outage may stay silent after it, and a slow one may yet succeed. So each goes on
    /// while the next begins, until one is being set up.
    async fn keep_trying<T, F>(&self, set_up: impl Fn(Opened) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (setting_up, set_up) = (&Mutex::new(()), &set_up);
        let attempt_at = |places, at_old_address| async move {
            let opened = self.greet_any(places).await?;
            let _turn = setting_up.lock().await;
            set_up(Opened { at_old_address, ..opened }).await
        };
        let attempt = || async {
            match self.endpoint {
                Endpoint::Unix(path) => attempt_at(vec![Place::Unix(path)], false).await,
                Endpoint::Tcp { host, port } => {
                    let attempt_found = |Found { addresses, is_old, is_abandoned }| async move {
                        // Without TLS, whoever has the address now would be sent the password.
                        if is_abandoned && self.login.password().is_some() && !self.connector.address.tls {
                            return Err(Error::silence());
                        }
                        attempt_at(addresses.into_iter().map(Place::Tcp).collect(), is_old).await
                    };
                    self.connector.names.reach(host, *port, attempt_found).await
                }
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

    async fn greet_any(&self, places: Vec<Place<'a>>) -> Result<Opened, Error> {
        let greetings: Vec<_> = places.into_iter().map(|place| self.greet(place)).collect();
        match first_to_answer(greetings).await {
            Err(error @ Error::Unreachable { .. }) => Err(self.failed_handshake.get().cloned().unwrap_or(error)),
            answer => answer,
        }
    }

    async fn greet(&self, place: Place<'a>) -> Result<Opened, Error> {
        let Self { connector, endpoint, .. } = self;
        let stream = self.stream(place).await?;
        match MultiplexedConnection::new_with_config(&self.login, stream, self.config.clone()).await {
            Ok((connection, pump)) => {
                connector.has_connected.store(true, Relaxed);
                let (pump, last_reply) = heartbeat::add_to(pump.boxed(), connection.clone());
                if let Endpoint::Tcp { host, .. } = endpoint {
                    connector.names.note_connection(host, &last_reply);
                }
                Ok(Opened { connection, pump, last_reply, at_old_address: false })
            }
            Err(error) if error.is_io_error() && self.is_a_proxy_without_resp3(place).await => {
                Err(lacks_resp3(endpoint))
            }
            Err(error) => {
                let fix = connector.login_fix(self.role);
                Err(self.note(handshake_error(endpoint, connector.address.tls, &fix, &error)))
            }
        }
    }

    /// Once the address has worked, a hang-up is an outage, and not worth a second connection.
    async fn is_a_proxy_without_resp3(&self, place: Place<'a>) -> bool {
        let test = async { Some(hangs_up_on_hello(self.stream(place).await.ok()?).await) };
        !self.connector.has_connected.load(Relaxed) && timeout(SHORTEST_TIMEOUT, test).await == Ok(Some(true))
    }

    async fn stream(&self, place: Place<'a>) -> Result<Box<dyn Stream>, Error> {
        let unreached = |error| cannot_reach(self.endpoint, error);
        let stream = match place {
            Place::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await.map_err(unreached)?)),
            Place::Tcp(address) => connect_tcp(address).await.map_err(unreached)?,
        };
        #[cfg(feature = "tls")]
        if let (Some(tls), Endpoint::Tcp { host, .. }) = (&self.connector.tls, self.endpoint) {
            let handshake = tls.secure(host, stream).map_err(super::files::may_be_half_written)?;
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
