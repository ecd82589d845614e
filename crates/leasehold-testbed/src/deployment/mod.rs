//! Real servers in one of four topologies. They live in a temporary directory, listen only on
//! loopback, and are gone when the deployment is.

mod builder;
mod cluster;
mod failover;
mod links;
mod migration;
mod sentinel;
#[cfg(feature = "tls")]
mod tls;
mod url;

pub use builder::Builder;
pub use links::Host;
pub use migration::Migration;
pub use sentinel::SERVICE;

use crate::node::{Kind, Node};
use crate::proxy::{Link, Network, Scope};
use crate::wait::{PATIENCE, Pending, eventually_ok};
use redis::FromRedisValue;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use tempfile::TempDir;

/// The shape of a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topology {
    /// One server.
    Single,
    /// A primary (node 0 at first), two replicas and three sentinels.
    Sentinel,
    /// Three primaries (nodes 0 to 2 at first), each with a replica.
    Cluster,
    /// This many independent servers, usually 3 or 5.
    Quorum(usize),
}

impl Topology {
    /// One of each, with a quorum of three.
    pub const ALL: [Self; 4] = [Self::Single, Self::Sentinel, Self::Cluster, Self::Quorum(3)];

    /// Whether replicas take over from a dead primary.
    pub fn fails_over(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }

    fn kinds(self) -> Vec<Kind> {
        match self {
            Self::Single => vec![Kind::Data],
            Self::Sentinel => [[Kind::Data; 3], [Kind::Sentinel; 3]].concat(),
            Self::Cluster => vec![Kind::Cluster; 6],
            Self::Quorum(servers) => vec![Kind::Data; servers],
        }
    }
}

/// `single`, `sentinel`, `cluster`, `quorum3` and so on.
impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single => f.pad("single"),
            Self::Sentinel => f.pad("sentinel"),
            Self::Cluster => f.pad("cluster"),
            Self::Quorum(servers) => f.pad(&format!("quorum{servers}")),
        }
    }
}

/// Reads `single`, `sentinel`, `cluster`, `quorum3` (or `quorum`) and `quorum5`.
impl FromStr for Topology {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let wanted = if name == "quorum" { "quorum3" } else { name };
        let mut known = Self::ALL.into_iter().chain([Self::Quorum(5)]);
        known
            .find(|topology| topology.to_string() == wanted)
            .ok_or_else(|| format!("unknown topology {name:?}; use single, sentinel, cluster, quorum3 or quorum5"))
    }
}

/// Running servers, stopped on drop. Methods that take a key want it as Redis sees it, prefix and
/// all; only Cluster looks at it.
///
/// If the thread is panicking when it drops, the end of each server's log goes to standard error.
pub struct Deployment {
    options: Builder,
    /// Data nodes, then sentinels.
    members: Vec<Node>,
    network: Option<Arc<Network>>,
    directory: TempDir,
}

impl Deployment {
    /// Starts a deployment with no options, and waits until it is healthy.
    #[track_caller]
    pub fn start(topology: Topology) -> Self {
        Self::builder(topology).start()
    }

    /// Begins a deployment with options.
    pub fn builder(topology: Topology) -> Builder {
        Builder::new(topology)
    }

    #[track_caller]
    fn launch(options: Builder) -> Self {
        let directory = TempDir::with_prefix("testbed-").expect("a temporary directory");
        #[cfg(feature = "tls")]
        if options.tls.is_some() {
            tls::write_certificates(directory.path()).expect("certificates");
        }
        let network = options.proxied.then(Arc::default);
        let node = |(index, kind): (usize, Kind)| {
            Node::new(index, kind, directory.path().join(index.to_string()), options.ip, network.as_ref())
        };
        let members = options.topology.kinds().into_iter().enumerate().map(node).collect();
        let deployment = Self { options, members, network, directory };

        for node in &deployment.members {
            let role = match deployment.topology() {
                Topology::Sentinel => sentinel::configure(&deployment, node),
                Topology::Cluster => cluster::configure(&deployment, node),
                Topology::Single | Topology::Quorum(_) => String::new(),
            };
            node.write("redis.conf", deployment.options.render(node, deployment.directory(), &role));
        }
        // Whoever finds its primary missing tries again only a second later.
        let nodes = deployment.nodes();
        let first = if deployment.topology() == Topology::Sentinel { 1 } else { nodes.len() };
        for wave in [&nodes[..first], &nodes[first..], deployment.sentinels()] {
            wave.iter().for_each(Node::spawn);
            wave.iter().for_each(Node::wait_until_listening);
        }
        if deployment.topology() == Topology::Cluster {
            cluster::open(&deployment);
        }
        deployment.wait_until_healthy();
        deployment
    }

    /// Its shape.
    pub fn topology(&self) -> Topology {
        self.options.topology
    }

    /// A temporary directory that lasts as long as it does. Under TLS this holds `ca.crt`,
    /// `client.crt` and `client.key`.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The data nodes, up or not.
    pub fn nodes(&self) -> &[Node] {
        &self.members[..self.members.partition_point(|node| node.kind() != Kind::Sentinel)]
    }

    /// The sentinels, if there are any.
    pub fn sentinels(&self) -> &[Node] {
        &self.members[self.nodes().len()..]
    }

    /// The node with this [index](Node::index).
    #[track_caller]
    pub fn node(&self, index: usize) -> &Node {
        &self.members[index]
    }

    /// The primary for a key as the witnesses name it, alive or not. In a quorum, the first node.
    #[track_caller]
    pub fn primary(&self, key: &str) -> Node {
        eventually_ok(PATIENCE, || self.find_primary(key))
    }

    /// Every node that is primary for a key: one, or all nodes of a quorum.
    #[track_caller]
    pub fn primaries_of(&self, key: &str) -> Vec<Node> {
        match self.topology() {
            Topology::Quorum(_) => self.nodes().to_vec(),
            _ => vec![self.primary(key)],
        }
    }

    /// Every node that is up and takes itself for a primary.
    pub fn primaries(&self) -> Vec<Node> {
        self.nodes().iter().filter(|node| node.is_primary()).cloned().collect()
    }

    /// Every node that is up and set to replicate `primary`.
    pub fn replicas(&self, primary: &Node) -> Vec<Node> {
        self.nodes().iter().filter(|node| node.follows(primary)).cloned().collect()
    }

    /// Runs a command on a key's primary and returns the reply. In a quorum it runs on every node
    /// that is up, and the reply is the first one's.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, key: &str, command: &[&str]) -> T {
        let mut first = None;
        for node in self.primaries_of(key).iter().filter(|node| node.is_up()) {
            first.get_or_insert(node.query(command));
        }
        first.expect("the key's primary is down")
    }

    /// Like [`query`](Self::query), for the effect alone.
    #[track_caller]
    pub fn run(&self, key: &str, command: &[&str]) {
        self.query::<redis::Value>(key, command);
    }

    /// Runs a command on all [`primaries`](Self::primaries).
    #[track_caller]
    pub fn run_on_primaries(&self, command: &[&str]) {
        for node in self.primaries() {
            node.run(command);
        }
    }

    /// The keys in database 0 of all primaries, sorted, each once.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let keys = self.primaries().into_iter().flat_map(|node| node.query::<Vec<Vec<u8>>>(&["KEYS", "*"]));
        let keys: std::collections::BTreeSet<_> = keys.map(|key| String::from_utf8_lossy(&key).into_owned()).collect();
        keys.into_iter().collect()
    }

    /// Deletes all data with `FLUSHALL`.
    #[track_caller]
    pub fn flush(&self) {
        self.run_on_primaries(&["FLUSHALL"]);
    }

    /// Closes every client's connections to every data node that is up.
    #[track_caller]
    pub fn kill_connections(&self) {
        self.nodes().iter().filter(|node| node.is_up()).for_each(Node::kill_connections);
    }

    fn find_primary(&self, key: &str) -> Pending<Node> {
        match self.topology() {
            Topology::Sentinel => sentinel::primary(self),
            Topology::Cluster => cluster::owner(self, cluster::slot(self, key)?),
            Topology::Single | Topology::Quorum(_) => Ok(self.node(0).clone()),
        }
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        for node in &self.members {
            node.kill();
            if std::thread::panicking() {
                let log = node.log();
                let lines: Vec<_> = log.lines().collect();
                eprintln!("--- {node:?}\n{}", lines[lines.len().saturating_sub(12)..].join("\n"));
            }
        }
        // The threads of a held connection would otherwise wait for ever.
        if let Some(network) = &self.network {
            Link::new(network, Scope::Everything).cut();
        }
    }
}

impl fmt::Debug for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Deployment").field(&self.topology()).field(&self.members).finish()
    }
}
