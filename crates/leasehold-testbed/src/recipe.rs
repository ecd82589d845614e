//! The control: the usual recipe, written carefully. It is sound while Redis keeps its data, so a
//! fault test in which it yields no violation is not testing much.

use crate::deployment::{Deployment, Host, SERVICE, Topology};
use crate::node::Node;
use crate::proxy::HOST_USER;
use parking_lot::Mutex;
use redis::{Cmd, Connection, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisResult};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const RENEW: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end";
const RELEASE: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";
const TIMEOUT: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_millis(10);

/// A lock by `SET NX PX`, with renewal and an owner-checked release. It follows failovers under
/// Sentinel and Cluster, and needs a majority in a quorum. It gives no tokens.
///
/// It speaks no TLS and knows no password, except a [`Host`]'s.
#[derive(Clone)]
pub struct Recipe {
    /// One, or one for each server of a quorum.
    routes: Arc<Mutex<Vec<Route>>>,
    lease: Duration,
}

impl Recipe {
    /// A client whose locks last `lease`, and are renewed every third of it.
    pub fn new(deployment: &Deployment, lease: Duration) -> Self {
        Self::with_login(deployment, lease, RedisConnectionInfo::default())
    }

    /// A client on a named host.
    pub fn on_host(deployment: &Deployment, host: &Host, lease: Duration) -> Self {
        let login = RedisConnectionInfo::default().set_username(HOST_USER).set_password(host.name());
        Self::with_login(deployment, lease, login)
    }

    fn with_login(deployment: &Deployment, lease: Duration, login: RedisConnectionInfo) -> Self {
        let route = |seeds: &[Node]| Route {
            seeds: seeds.iter().map(Node::address).collect(),
            seeds_are_sentinels: deployment.topology() == Topology::Sentinel,
            login: login.clone(),
            connection: None,
        };
        let routes = match deployment.topology() {
            Topology::Sentinel => vec![route(deployment.sentinels())],
            Topology::Cluster => vec![route(deployment.nodes())],
            Topology::Single | Topology::Quorum(_) => deployment.nodes().chunks(1).map(route).collect(),
        };
        Self { routes: Arc::new(Mutex::new(routes)), lease }
    }

    /// Polls for the lock on `key`, through errors too, for up to `wait`.
    pub fn try_lock_for(&self, key: &str, wait: Duration) -> Option<RecipeGuard> {
        let began = Instant::now();
        loop {
            let claim = Claim { recipe: self.clone(), key: key.into(), owner: fastrand::u128(..).to_string() };
            let sent = Instant::now();
            let lease_ms = self.lease.as_millis().to_string();
            if self.vote(redis::cmd("SET").arg(&[key, &claim.owner, "NX", "PX", &lease_ms])) == Some(true) {
                return Some(RecipeGuard::keep(claim, sent));
            }
            claim.run(RELEASE);
            if began.elapsed() >= wait {
                return None;
            }
            std::thread::sleep(RETRY.mul_f64(fastrand::f64()));
        }
    }

    /// Whether a majority replied with a value or with nil. `None` if errors leave that open.
    fn vote(&self, command: &Cmd) -> Option<bool> {
        let mut routes = self.routes.lock();
        let replies: Vec<_> = routes.iter_mut().map(|route| route.send(command).ok()).collect();
        let has_majority =
            |vote: &bool| replies.iter().filter(|reply| **reply == Some(*vote)).count() * 2 > replies.len();
        [true, false].into_iter().find(has_majority)
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipe").field("lease", &self.lease).finish_non_exhaustive()
    }
}

struct Claim {
    recipe: Recipe,
    key: String,
    owner: String,
}

impl Claim {
    fn run(&self, script: &str) -> Option<bool> {
        let lease_ms = self.recipe.lease.as_millis().to_string();
        self.recipe.vote(redis::cmd("EVAL").arg(&[script, "1", &self.key, &self.owner, &lease_ms]))
    }
}

/// A lock held by a [`Recipe`]. Dropping it releases the lock.
#[derive(Debug)]
#[must_use]
pub struct RecipeGuard {
    valid_until: Arc<Mutex<Instant>>,
    renewer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl RecipeGuard {
    fn keep(claim: Claim, sent: Instant) -> Self {
        let lease = claim.recipe.lease;
        let trusted = lease.mul_f64(0.98);
        let valid_until = Arc::new(Mutex::new(sent + trusted));
        let (stop, stopped) = mpsc::channel();
        let until = valid_until.clone();
        let renewer = std::thread::spawn(move || {
            let mut pause = lease / 3;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let (sent, renewed) = (Instant::now(), claim.run(RENEW));
                let mut until = until.lock();
                match renewed {
                    _ if Instant::now() >= *until => break,
                    Some(true) => (*until, pause) = (sent + trusted, lease / 3),
                    Some(false) => *until = sent,
                    None => pause = RETRY,
                }
            }
            claim.run(RELEASE);
        });
        Self { valid_until, renewer: Some((stop, renewer)) }
    }

    /// Whether the last confirmed lease is still running, and no renewal was refused.
    pub fn is_valid(&self) -> bool {
        let until = self.valid_until.lock();
        Instant::now() < *until
    }
}

impl Drop for RecipeGuard {
    fn drop(&mut self) {
        if let Some((stop, renewer)) = self.renewer.take() {
            drop(stop);
            let _ = renewer.join();
        }
    }
}

/// The way to one primary. Like most clients, it stays with a server for as long as that answers.
struct Route {
    seeds: Vec<SocketAddr>,
    seeds_are_sentinels: bool,
    login: RedisConnectionInfo,
    connection: Option<Connection>,
}

impl Route {
    /// Whether the reply was other than nil.
    fn send(&mut self, command: &Cmd) -> RedisResult<bool> {
        let mut connection = self.connection.take().map_or_else(|| self.discover(), Ok)?;
        let mut reply = command.query::<redis::Value>(&mut connection);
        if let Err(error) = &reply
            && let Some((address, _slot)) = error.redirect_node()
        {
            let port = address.rsplit(':').next().and_then(|port| port.parse().ok());
            connection = self.open(port.ok_or((ErrorKind::Parse, "a redirection without a port"))?)?;
            redis::cmd("ASKING").exec(&mut connection)?;
            reply = command.query(&mut connection);
        }
        let reply = reply?;
        self.connection = Some(connection);
        Ok(reply != redis::Value::Nil)
    }

    fn discover(&mut self) -> RedisResult<Connection> {
        self.seeds.rotate_left(1);
        let mut seed = self.open(self.seeds[0].port())?;
        if !self.seeds_are_sentinels {
            return Ok(seed);
        }
        let (_host, port): (String, u16) =
            redis::cmd("SENTINEL").arg(&["GET-MASTER-ADDR-BY-NAME", SERVICE]).query(&mut seed)?;
        self.open(port)
    }

    /// All nodes of a deployment share one loopback address.
    fn open(&self, port: u16) -> RedisResult<Connection> {
        let info = (self.seeds[0].ip().to_string(), port).into_connection_info()?;
        let connection = redis::Client::open(info.set_redis_settings(self.login.clone().set_skip_set_lib_name()))?
            .get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }
}
