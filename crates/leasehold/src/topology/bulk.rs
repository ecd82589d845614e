//! A node's second connection, for fenced writes and long listings. It is opened when one first needs it.
//!
//! Redis closes a subscribed connection whose replies pass 32 MB, and a renewal waits behind all that is sent before
//! it. So whatever may be large keeps off the connection that the locks use.

use std::sync::Arc;
use std::time::Duration;

use redis::AsyncConnectionConfig;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connector::within;
use super::lane::{Cause, Lane};
use super::{Connector, Endpoint, Role};
use crate::Error;

/// A firewall may have dropped a connection that was idle for longer, and a write sent on it would be in doubt.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

pub(super) struct Bulk {
    endpoint: Arc<Endpoint>,
    /// The client's runtime, as a caller's may stop being polled.
    runtime: Handle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: Option<Open>,
    /// When an attempt last failed, and why. All who waited for it fail with it.
    failure: Option<(Instant, Error)>,
}

struct Open {
    lane: Arc<Lane>,
    pump: JoinHandle<()>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.lane.end(Cause::Broken);
        self.pump.abort();
    }
}

impl Bulk {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, runtime: Handle::current(), state: Mutex::default() }
    }

    pub async fn lane(&self, connector: &Arc<Connector>, timeout: Duration) -> Result<Arc<Lane>, Error> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(open) = state.open.as_ref().filter(|open| open.is_usable()) {
            return Ok(Arc::clone(&open.lane));
        } else if let Some((_, error)) = state.failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(error.clone());
        }
        state.open = None;
        match self.open(Arc::clone(connector), timeout).await {
            Ok(open) => Ok(Arc::clone(&state.open.insert(open).lane)),
            Err(error) => Err(state.failure.insert((Instant::now(), error)).1.clone()),
        }
    }

    async fn open(&self, connector: Arc<Connector>, timeout: Duration) -> Result<Open, Error> {
        let (endpoint, (opened, connection)) = (Arc::clone(&self.endpoint), oneshot::channel());
        let pump = self.runtime.spawn(async move {
            let attempt = connector.open(&endpoint, Role::Data, AsyncConnectionConfig::new());
            match within(timeout, &endpoint, attempt).await {
                Ok((connection, pump)) => {
                    if opened.send(Ok(connection)).is_ok() {
                        pump.await;
                    }
                }
                Err(error) => drop(opened.send(Err(error))),
            }
        });
        // The task's own timeout does not fire while the client's runtime is blocked.
        let connection = within(timeout, &self.endpoint, async { connection.await.unwrap_or(Err(Error::Closed)) });
        Ok(Open { lane: Lane::new(connection.await?, Arc::clone(&self.endpoint)), pump })
    }
}

impl Open {
    fn is_usable(&self) -> bool {
        let stale = self.lane.is_idle() && self.lane.last_heard().elapsed() > LONGEST_IDLE;
        !(stale || self.lane.has_ended() || self.pump.is_finished())
    }
}
