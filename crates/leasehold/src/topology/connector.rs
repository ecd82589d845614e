//! Opens authenticated RESP3 connections. Each gets its host's addresses, its credentials and its certificates anew.

use std::io;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::{Either, select};
use redis::{AsyncConnectionConfig, Cmd, ProtocolVersion, RedisConnectionInfo, Value};
use tokio::time::{Instant, timeout};

use super::errors::{cannot_reach, silent};
use super::files::may_be_half_written;
use super::names::Names;
use super::opening::{Opened, Opening};
use super::{Address, Credentials, CredentialsCallback, Endpoint, Pump, refusal};
use crate::Error;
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
    pub(super) has_connected: AtomicBool,
    callback: Option<CredentialsCallback>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<super::tls::Tls>,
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
            has_connected: AtomicBool::default(),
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
            has_connected: AtomicBool::default(),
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
        let deadline = Instant::now() + limit;
        let login = within(limit, endpoint, self.login(role)).await?;
        // The engine has its own timeouts, and bounds what is in flight.
        let config = config.set_response_timeout(None).set_pipeline_buffer_size(1 << 16);
        Opening::new(self, endpoint, role, login, config).run(deadline, set_up).await
    }

    /// Runs one command on a connection of its own, and also returns the round trip.
    pub async fn query_once(
        &self,
        endpoint: &Endpoint,
        command: &Cmd,
        limit: Duration,
    ) -> Result<(Value, Duration), Error> {
        let query = |Opened { mut connection, mut pump, .. }| async move {
            let sent = Instant::now();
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
    pub(super) fn login_fix(&self, role: Role) -> String {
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
