//! Host names. Each connection asks the resolver anew, and makes do with its last answer while it is slow or down.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use super::errors::cannot_resolve;
use super::heartbeat::LastReply;
use crate::Error;
use crate::time::Time;

/// How long the resolver has before its last answer is tried.
const HEAD_START: Duration = Duration::from_millis(200);
/// For this long an answer is as good as a new one, which a DNS cache may have kept for longer.
const SHELF_LIFE: Duration = Duration::from_secs(10);
/// An address at which Redis has answered within this time is not somebody else's yet.
const LONGEST_ABSENCE: Duration = Duration::from_secs(20);
/// A resolver usually gives each of its servers 5 s, twice.
const LONGEST_FIRST_LOOKUP: Duration = Duration::from_secs(20);

/// Where a name leads.
pub(super) struct Found {
    pub addresses: Vec<SocketAddr>,
    /// The resolver has not confirmed them lately, so they may have been given to another server.
    pub is_old: bool,
    /// Nor has Redis answered there lately.
    pub is_abandoned: bool,
}

#[derive(Default)]
struct Name {
    /// The resolver's last answer, and when it came.
    answer: Option<(Vec<SocketAddr>, Time)>,
    /// Why the last lookup failed, if it did.
    failure: Option<Error>,
    is_being_looked_up: bool,
    /// A connection has waited for the first answer, and may have given up.
    was_missed: bool,
    connections: Vec<LastReply>,
}

/// A name's watchers are told only of the end of a lookup.
#[derive(Default)]
pub(crate) struct Names(Mutex<BTreeMap<String, watch::Sender<Name>>>);

impl Names {
    /// Runs `attempt` on the addresses of `host`. If it fails on an earlier answer, it gets the new one too.
    pub(super) async fn reach<T, F>(&self, host: &str, port: u16, attempt: impl Fn(Found) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        if let Ok(ip) = host.parse::<IpAddr>() {
            return attempt(Found { addresses: vec![(ip, port).into()], is_old: false, is_abandoned: false }).await;
        }
        let name = self.all().entry(host.to_owned()).or_default().clone();
        let mut lookup = name.subscribe();
        look_up(host, &name)?;
        let is_late = timeout(HEAD_START, lookup.changed()).await.is_err();
        if is_late || name.borrow().failure.is_some() {
            change_quietly(&name, |name| name.was_missed |= is_late && name.answer.is_none());
            let earlier = name.borrow().found(port);
            if let Some(earlier) = earlier
                && let Ok(reached) = attempt(earlier).await
            {
                return Ok(reached);
            }
        }
        if is_late {
            let _ = lookup.changed().await;
        }
        let found = name.borrow().outcome(port);
        attempt(found?).await
    }

    /// Waits for the first answers that came too late for a connection. Returns whether there is one to try now.
    pub async fn catch_up(&self) -> bool {
        let was_missed = |name: &&watch::Sender<Name>| change_quietly(name, |it| std::mem::take(&mut it.was_missed));
        let missed: Vec<_> = self.all().values().filter(was_missed).map(watch::Sender::subscribe).collect();
        let answers = missed.into_iter().map(|mut name| async move {
            let ended = name.wait_for(|name| name.answer.is_some() || !name.is_being_looked_up);
            matches!(timeout(LONGEST_FIRST_LOOKUP, ended).await, Ok(Ok(name)) if name.answer.is_some())
        });
        join_all(answers).await.contains(&true)
    }

    pub(super) fn note_connection(&self, host: &str, last_reply: &LastReply) {
        if let Some(name) = self.all().get(host) {
            change_quietly(name, |name| {
                name.connections.retain(|last_reply| last_reply.age() < LONGEST_ABSENCE);
                name.connections.push(last_reply.clone());
            });
        }
    }

    /// Whether the resolver has never answered for `host`.
    pub(super) fn is_unknown(&self, host: &str) -> bool {
        self.all().get(host).is_some_and(|name| name.borrow().answer.is_none())
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, watch::Sender<Name>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Name {
    fn found(&self, port: u16) -> Option<Found> {
        let (mut addresses, came) = self.answer.clone()?;
        addresses.iter_mut().for_each(|address| address.set_port(port));
        let is_old = Time::now().since(came) > SHELF_LIFE;
        let is_abandoned = is_old && self.connections.iter().all(|last_reply| last_reply.age() >= LONGEST_ABSENCE);
        Some(Found { addresses, is_old, is_abandoned })
    }

    /// What the last lookup gave.
    fn outcome(&self, port: u16) -> Result<Found, Error> {
        self.failure.clone().map_or_else(|| self.found(port).ok_or_else(Error::silence), Err)
    }
}

/// Begins a lookup, unless one is running. It has a thread of its own, so that it outlasts the connection's timeout,
/// and keeps no runtime from ending.
fn look_up(host: &str, name: &watch::Sender<Name>) -> Result<(), Error> {
    if change_quietly(name, |name| std::mem::replace(&mut name.is_being_looked_up, true)) {
        return Ok(());
    }
    let (owned_host, shared_name) = (host.to_owned(), name.clone());
    let lookup = move || {
        let found = (&*owned_host, 0).to_socket_addrs().map_err(|error| cannot_resolve(&owned_host, error));
        shared_name.send_modify(|name| {
            name.is_being_looked_up = false;
            name.failure = found.map(|found| name.answer = Some((found.collect(), Time::now()))).err();
        });
    };
    std::thread::Builder::new().name("leasehold-lookup".into()).spawn(lookup).map(drop).map_err(|error| {
        change_quietly(name, |name| name.is_being_looked_up = false);
        Error::exhausted(&format!("look up {host}"), error)
    })
}

fn change_quietly<T: Default>(name: &watch::Sender<Name>, change: impl FnOnce(&mut Name) -> T) -> T {
    let mut result = T::default();
    name.send_if_modified(|name| {
        result = change(name);
        false
    });
    result
}
