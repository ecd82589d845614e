//! Proxies and firewalls forget a quiet connection, often without a reset. So none stays quiet for long, and one that
//! is dead is dropped before a caller needs it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select;
use redis::aio::MultiplexedConnection;
use tokio::time::{Instant, sleep_until, timeout};

use super::Pump;

/// How long a connection may be quiet, and then how long it may be silent.
pub(super) const INTERVAL: Duration = Duration::from_secs(5);

/// When a connection last had a reply.
#[derive(Clone)]
pub(super) struct LastReply(Arc<Mutex<Instant>>);

impl LastReply {
    pub fn note(&self) {
        *self.time() = Instant::now();
    }

    pub fn age(&self) -> Duration {
        self.time().elapsed()
    }

    fn time(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes a pump that also ends when its connection is dead. Replies that are noted put off the next heartbeat.
pub(super) fn add_to(pump: Pump, mut connection: MultiplexedConnection) -> (Pump, LastReply) {
    let last_reply = LastReply(Arc::new(Mutex::new(Instant::now())));
    let noted = last_reply.clone();
    let heartbeat = async move {
        let due = || *noted.time() + INTERVAL;
        // Unlike PING it needs no permission. Even an error is a sign of life.
        let hello = redis::cmd("HELLO");
        loop {
            while due() > Instant::now() {
                sleep_until(due()).await;
            }
            match timeout(INTERVAL, connection.send_packed_command(&hello)).await {
                Ok(Ok(_)) => noted.note(),
                // It waits behind requests that are being answered.
                Err(_) if due() > Instant::now() => {}
                _ => return,
            }
        }
    };
    let fork = forkguard::new();
    let pump = async move {
        let heartbeat = pin!(heartbeat);
        let mut both = select(pump, heartbeat).map(drop);
        // A forked child may run the runtime that it inherited, but must leave the parent's sockets alone.
        poll_fn(|context| if fork.clone().detected_fork() { Poll::Pending } else { both.poll_unpin(context) }).await;
    };
    (pump.boxed(), last_reply)
}
