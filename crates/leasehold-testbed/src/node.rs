//! One server process. It keeps its ports and its configuration files through every restart.
//!
//! The testbed talks to it over a Unix socket as a user of its own, so that no partition, password
//! or certificate stands between a test and its servers.

use crate::process::{self, Port};
use crate::proxy::{Link, Listener, Member, Network, Scope};
use crate::wait::{PATIENCE, eventually_ok};
use parking_lot::Mutex;
use redis::{ErrorKind, FromRedisValue, InfoDict, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{env, fmt, fs};

/// The ACL user of the testbed itself and of traffic between nodes. It takes any password.
pub(crate) const ADMIN_USER: &str = "testbed";
const SERVER_VARIABLE: &str = "LEASEHOLD_TEST_SERVER";
const SNAPSHOT_FILE: &str = "dump.rdb";
/// Sentinel's fixed timers, shortened as far as its other, hard-coded ones allow. They have no
/// place in its configuration file.
#[rustfmt::skip]
const SENTINEL_TIMERS: &[&str] = &[
    "SENTINEL", "DEBUG", "ping-period", "300", "info-period", "500", "ask-period", "200",
    "publish-period", "500", "tilt-period", "500",
];

/// A port, and the proxy in front of it if there is one.
pub(crate) struct Endpoint {
    port: Port,
    proxy: Option<Listener>,
}

impl Endpoint {
    fn new(ip: IpAddr, network: Option<&Arc<Network>>, node: usize, bus: bool) -> Self {
        let port = Port::reserve(ip);
        let proxy = network.map(|network| Listener::start(network, (ip, 0).into(), port.address, node, bus));
        Self { port, proxy }
    }

    pub(crate) fn direct(&self) -> SocketAddr {
        self.port.address
    }

    pub(crate) fn announced(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.direct(), |proxy| proxy.address)
    }
}

/// What a node is started as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Data,
    Cluster,
    Sentinel,
}

struct Process {
    child: Child,
    paused: bool,
}

struct Inner {
    index: usize,
    kind: Kind,
    directory: PathBuf,
    data: Endpoint,
    bus: Option<Endpoint>,
    peers: Option<Link>,
    process: Mutex<Option<Process>>,
    environment: Mutex<Vec<(String, String)>>,
}

/// A handle to one Redis server or sentinel of a [`Deployment`](crate::Deployment).
#[derive(Clone)]
pub struct Node(Arc<Inner>);

/// A node's data at one moment, from [`Node::snapshot`].
#[derive(Clone, Debug)]
pub struct Snapshot(Vec<u8>);

impl Node {
    pub(crate) fn new(
        index: usize,
        kind: Kind,
        directory: PathBuf,
        ip: IpAddr,
        network: Option<&Arc<Network>>,
    ) -> Self {
        fs::create_dir(&directory).expect("a writable temporary directory");
        Self(Arc::new(Inner {
            index,
            kind,
            directory,
            data: Endpoint::new(ip, network, index, false),
            bus: (kind == Kind::Cluster).then(|| Endpoint::new(ip, network, index, true)),
            peers: network.map(|network| Link::new(network, Scope::Peers(index))),
            process: Mutex::new(None),
            environment: Mutex::default(),
        }))
    }

    /// Its place in the deployment: data nodes first, then sentinels.
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// Its id as a Cluster node or as a sentinel.
    pub fn id(&self) -> String {
        format!("{:040x}", self.index() + 1)
    }

    /// Where clients and other nodes reach it: its proxy, if the deployment is proxied.
    pub fn address(&self) -> SocketAddr {
        self.0.data.announced()
    }

    /// Where the server itself listens.
    pub fn direct_address(&self) -> SocketAddr {
        self.0.data.direct()
    }

    /// Its [`address`](Self::address) as a plain `redis://` URL, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The Unix socket on which every node also listens.
    pub fn socket_path(&self) -> PathBuf {
        self.file("sock")
    }

    /// The server's process id, unless it is down.
    pub fn pid(&self) -> Option<u32> {
        self.0.process.lock().as_ref().map(|process| process.child.id())
    }

    /// Whether it is neither killed nor paused.
    pub fn is_up(&self) -> bool {
        self.0.process.lock().as_ref().is_some_and(|process| !process.paused)
    }

    /// What the server has logged, over all its lives.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()).into_owned()
    }

    /// Opens a connection with every permission, which no network fault touches.
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        if !self.is_up() {
            return Err((ErrorKind::Io, "killed or paused", self.to_string()).into());
        }
        let login =
            redis::RedisConnectionInfo::default().set_username(ADMIN_USER).set_password("any").set_skip_set_lib_name();
        let address = redis::ConnectionAddr::Unix(self.socket_path());
        let info = redis::IntoConnectionInfo::into_connection_info(address)?.set_redis_settings(login);
        let connection = redis::Client::open(info)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Runs a command on a connection of its own.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connect()?)
    }

    /// Runs a command and returns its reply. Panics on an error.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{} failed on {self}: {error}", command.first().unwrap_or(&"")),
        }
    }

    /// Runs a command for its effect. Panics on an error.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<redis::Value>(command);
    }

    /// One field of `INFO`, unless the node is down or has no such field.
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.try_query::<InfoDict>(&["INFO", "all"]).ok()?.get(field)
    }

    /// Whether it is up and takes itself for a primary.
    pub fn is_primary(&self) -> bool {
        self.info::<String>("role").is_some_and(|role| role == "master")
    }

    /// Whether it has a working replication link to `primary`.
    pub fn replicates(&self, primary: &Node) -> bool {
        self.follows(primary) && self.info::<String>("master_link_status").is_some_and(|link| link == "up")
    }

    pub(crate) fn follows(&self, primary: &Node) -> bool {
        self.info("master_port") == Some(primary.address().port())
    }

    /// Deletes all its data with `FLUSHALL`.
    #[track_caller]
    pub fn flush(&self) {
        self.run(&["FLUSHALL"]);
    }

    /// Closes the connections of all clients, subscribers included. Replication goes on.
    #[track_caller]
    pub fn kill_connections(&self) {
        for kind in ["normal", "pubsub"] {
            // Another call may be killing connections too, ours among them.
            eventually_ok(PATIENCE, || self.try_query::<u64>(&["CLIENT", "KILL", "TYPE", kind]));
        }
    }

    /// Ends the process with `SIGKILL`. What a proxy still held for other nodes is lost with it.
    pub fn kill(&self) {
        if let Some(mut process) = self.0.process.lock().take() {
            let _ = process.child.kill();
            let _ = process.child.wait();
        }
        if let Some(peers) = &self.0.peers {
            peers.cut();
        }
    }

    /// Freezes the process with `SIGSTOP`. Its connections stay open.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Lets a paused process go on.
    pub fn resume(&self) {
        self.set_paused(false);
    }

    fn set_paused(&self, paused: bool) {
        if let Some(process) = &mut *self.0.process.lock() {
            let signal = if paused { Signal::STOP } else { Signal::CONT };
            kill_process(Pid::from_child(&process.child), signal).expect("our own child");
            process.paused = paused;
        }
    }

    /// Sets an environment variable for its later lives, as to preload a library that skews its clock.
    pub fn set_env(&self, name: &str, value: &str) {
        self.0.environment.lock().push((name.into(), value.into()));
    }

    /// Saves its data, for [`restart_from`](Self::restart_from).
    #[track_caller]
    pub fn snapshot(&self) -> Snapshot {
        // Refused while a replica is being synchronised.
        eventually_ok(PATIENCE, || self.try_query::<()>(&["SAVE"]));
        Snapshot(fs::read(self.file(SNAPSHOT_FILE)).expect("the file that SAVE wrote"))
    }

    /// Kills it if need be, starts it with no data, and waits until it answers.
    /// An append-only file, if one was configured, is kept and loaded.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        let _ = fs::remove_file(self.file(SNAPSHOT_FILE));
        self.spawn();
        self.wait_until_listening();
    }

    /// Kills it if need be, starts it with old data, and waits until it answers, which may still
    /// be with `LOADING`.
    #[track_caller]
    pub fn restart_from(&self, snapshot: &Snapshot) {
        self.kill();
        self.write(SNAPSHOT_FILE, &snapshot.0);
        self.spawn();
        self.wait_until_listening();
    }

    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    pub(crate) fn bus(&self) -> &Endpoint {
        self.0.bus.as_ref().expect("a Cluster node")
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.directory.join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.file(name), contents).expect("a writable temporary directory");
    }

    #[track_caller]
    pub(crate) fn spawn(&self) {
        let binary = env::var_os(SERVER_VARIABLE).filter(|name| !name.is_empty()).unwrap_or("redis-server".into());
        let log = fs::File::options().create(true).append(true).open(self.file("log")).expect("a log file");
        let mut command = Command::new(&binary);
        command.arg(self.file("redis.conf")).envs(self.0.environment.lock().clone());
        command.args((self.kind() == Kind::Sentinel).then_some("--sentinel"));
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("a log file")).stderr(log);
        let child = process::spawn(command).unwrap_or_else(|error| {
            panic!(
                "cannot run {binary:?}: {error}; install Redis 7.0 or later (`apt install redis-server`, \
                 `brew install redis`), or set {SERVER_VARIABLE} to a Redis or Valkey server binary"
            )
        });
        *self.0.process.lock() = Some(Process { child, paused: false });
    }

    #[track_caller]
    pub(crate) fn wait_until_listening(&self) {
        eventually_ok(PATIENCE, || {
            let exit = self.0.process.lock().as_mut().and_then(|process| process.child.try_wait().ok()?);
            if let Some(status) = exit {
                panic!("{self} ended at start-up with {status}:\n{}", self.log());
            }
            self.connect()
        });
        if self.kind() == Kind::Sentinel {
            self.run(SENTINEL_TIMERS);
        }
    }
}

impl From<&Node> for Member {
    fn from(node: &Node) -> Self {
        Self::Node(node.index())
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Node {}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind() == Kind::Sentinel { "sentinel" } else { "node" };
        write!(f, "{kind} {}", self.index())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {}", self.address())
    }
}
