//! Random faults, one at a time. Each starts from a healthy deployment and leaves one behind, and
//! none goes beyond what a lock may assume: witnesses keep their state, and no clock jumps.

use crate::deployment::{Deployment, Host, Topology};
use crate::history::History;
use crate::node::Node;
use crate::proxy::Member;
use std::fmt;
use std::time::Duration;

/// A kind of fault. "The primary" is that of a random [key](Nemesis::keys); in a quorum, faults
/// that lose data strike a random majority, and the others a random minority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The primary restarts at once, with no data.
    RestartEmpty,
    /// The primary restarts with the data of a moment ago.
    RestartFromSnapshot,
    /// The primary is flushed.
    Flush,
    /// The primary dies, and stays down until it has been replaced, if it can be.
    KillPrimary,
    /// Replication stops, and then the primary dies.
    KillAheadOfReplicas,
    /// The primary, some hosts and perhaps a sentinel are cut off from the rest, past a failover.
    Partition,
    /// The primary is frozen, past a failover, and then resumes.
    Pause,
    /// A replica is promoted without the primary's consent, and then the shard fails over again.
    FailOverAndBack,
    /// A failover as an operator orders it, perhaps twice in a row, and perhaps while one host is cut off.
    PlannedFailover,
    /// A sentinel, or a Cluster node that does not serve the key, restarts.
    RestartWitness,
    /// The key's slot moves, and lingers half moved.
    MigrateSlot,
    /// The key's slot moves just after its source was flushed.
    FlushAndMigrate,
    /// The key's primary imports some slots, perhaps while one host is cut off.
    Reshard,
    /// Every client's connections are closed.
    KillConnections,
    /// `SCRIPT FLUSH` on every primary.
    FlushScripts,
    /// `CLIENT PAUSE` on the primary, for writes or for everything.
    PauseClients,
    /// One host's links go silent. What they held then arrives late, or never.
    BlackHoleHost,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 17] = [
        Self::RestartEmpty,
        Self::RestartFromSnapshot,
        Self::Flush,
        Self::KillPrimary,
        Self::KillAheadOfReplicas,
        Self::Partition,
        Self::Pause,
        Self::FailOverAndBack,
        Self::PlannedFailover,
        Self::RestartWitness,
        Self::MigrateSlot,
        Self::FlushAndMigrate,
        Self::Reshard,
        Self::KillConnections,
        Self::FlushScripts,
        Self::PauseClients,
        Self::BlackHoleHost,
    ];
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RestartEmpty => "restart empty",
            Self::RestartFromSnapshot => "restart from snapshot",
            Self::Flush => "flush",
            Self::KillPrimary => "kill primary",
            Self::KillAheadOfReplicas => "kill ahead of replicas",
            Self::Partition => "partition",
            Self::Pause => "pause",
            Self::FailOverAndBack => "fail over and back",
            Self::PlannedFailover => "planned failover",
            Self::Reshard => "reshard",
            Self::RestartWitness => "restart witness",
            Self::MigrateSlot => "migrate slot",
            Self::FlushAndMigrate => "flush and migrate",
            Self::KillConnections => "kill connections",
            Self::FlushScripts => "flush scripts",
            Self::PauseClients => "pause clients",
            Self::BlackHoleHost => "black-hole host",
        })
    }
}

/// Strikes a deployment with seeded random faults, and logs them in a history.
///
/// The seed fixes the choices, but not the timing of real servers. The time between faults is the
/// caller's to choose: leave enough for the lock to grant again.
///
/// ```
/// use leasehold_testbed::{Deployment, History, Nemesis, Topology};
///
/// let deployment = Deployment::builder(Topology::Quorum(3)).proxied().start();
/// let (history, hosts) = (History::new(), [deployment.host("a"), deployment.host("b")]);
/// // Start workers here, each with the URL of a host.
/// let mut nemesis = Nemesis::new(&deployment, &history, 7).keys(["lock:job"]).hosts(&hosts);
/// nemesis.strike();
/// assert_eq!(history.check().faults, 1);
/// ```
#[derive(Debug)]
pub struct Nemesis<'a> {
    deployment: &'a Deployment,
    history: History,
    random: fastrand::Rng,
    keys: Vec<String>,
    hosts: Vec<Host>,
    faults: Vec<Fault>,
    /// What is left of the current round.
    deck: Vec<Fault>,
    outage: Duration,
}

impl<'a> Nemesis<'a> {
    /// A nemesis with every fault that applies. Network faults need a proxied deployment.
    pub fn new(deployment: &'a Deployment, history: &History, seed: u64) -> Self {
        Self {
            deployment,
            history: history.clone(),
            random: fastrand::Rng::with_seed(seed),
            keys: vec![String::new()],
            hosts: Vec::new(),
            faults: Fault::ALL.into(),
            deck: Vec::new(),
            outage: Duration::from_secs(1),
        }
    }

    /// The Redis keys that workers lock, so that faults in Cluster hit their shards and slots.
    #[must_use]
    #[track_caller]
    pub fn keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keys = keys.into_iter().map(Into::into).collect();
        assert!(!self.keys.is_empty(), "give the nemesis at least one key");
        self
    }

    /// The hosts that workers run on, for partitions and black holes.
    #[must_use]
    pub fn hosts(mut self, hosts: &[Host]) -> Self {
        self.hosts = hosts.to_vec();
        self
    }

    /// Uses only these faults.
    #[must_use]
    pub fn only(mut self, faults: &[Fault]) -> Self {
        self.faults = faults.to_vec();
        self.deck.clear();
        self
    }

    /// The longest that a fault lingers, after any failover that it waits for. The default is one
    /// second. Set it above the lease and the grace period for faults that outlast those.
    #[must_use]
    pub fn outage(mut self, longest: Duration) -> Self {
        self.outage = longest;
        self
    }

    /// The faults that [`strike`](Self::strike) picks from.
    pub fn faults(&self) -> Vec<Fault> {
        self.faults.iter().copied().filter(|fault| self.applies(*fault)).collect()
    }

    /// Applies a random fault, recovers from it, and returns which it was. Faults are dealt in
    /// shuffled rounds, so a short run meets every kind.
    #[track_caller]
    pub fn strike(&mut self) -> Fault {
        if self.deck.is_empty() {
            self.deck = self.faults();
            self.random.shuffle(&mut self.deck);
        }
        let fault = self.deck.pop().expect("none of the chosen faults applies to this deployment");
        self.strike_with(fault);
        fault
    }

    /// Applies one fault, and recovers from it. Panics if it does not apply to the deployment.
    #[track_caller]
    pub fn strike_with(&mut self, fault: Fault) {
        assert!(self.applies(fault), "\"{fault}\" does not apply to {:?}", self.deployment);
        self.deployment.wait_until_healthy();
        let key = self.keys[self.random.usize(..self.keys.len())].clone();
        self.history.clone().fault(&fault.to_string(), || {
            self.inject(fault, &key);
            self.deployment.recover();
        });
    }

    fn applies(&self, fault: Fault) -> bool {
        let (topology, proxied) = (self.deployment.topology(), self.deployment.is_proxied());
        match fault {
            Fault::KillAheadOfReplicas => topology.fails_over() && proxied,
            Fault::FailOverAndBack | Fault::PlannedFailover | Fault::RestartWitness => topology.fails_over(),
            Fault::MigrateSlot | Fault::FlushAndMigrate | Fault::Reshard => topology == Topology::Cluster,
            Fault::Partition => proxied,
            Fault::BlackHoleHost => !self.hosts.is_empty(),
            _ => true,
        }
    }

    fn inject(&mut self, fault: Fault, key: &str) {
        let deployment = self.deployment;
        let mut majority = deployment.primaries_of(key);
        self.random.shuffle(&mut majority);
        majority.truncate(majority.len() / 2 + 1);
        let minority = &majority[..(majority.len() - 1).max(1)];
        let primary = &majority[0];
        match fault {
            Fault::RestartEmpty => {
                majority.iter().for_each(Node::kill);
                majority.iter().for_each(Node::restart);
            }
            Fault::RestartFromSnapshot => {
                let snapshots: Vec<_> = majority.iter().map(Node::snapshot).collect();
                self.linger();
                majority.iter().for_each(Node::kill);
                majority.iter().zip(&snapshots).for_each(|(node, snapshot)| node.restart_from(snapshot));
            }
            Fault::Flush => majority.iter().for_each(|node| on_primary(node, &["FLUSHALL"])),
            Fault::KillPrimary => {
                minority.iter().for_each(Node::kill);
                self.outlast_failover(key, primary);
            }
            Fault::KillAheadOfReplicas => {
                deployment.cut_replication(primary);
                self.linger();
                primary.kill();
                deployment.wait_for_failover(key, primary);
            }
            Fault::Partition => {
                let mut side: Vec<Member> = minority.iter().map(Into::into).collect();
                side.extend(self.hosts.iter().filter(|_| self.random.bool()).map(Member::from));
                side.extend(deployment.sentinels().get(self.random.usize(..6)).map(Member::from));
                deployment.partition(&side);
                self.outlast_failover(key, primary);
            }
            Fault::Pause => {
                minority.iter().for_each(Node::pause);
                self.outlast_failover(key, primary);
                minority.iter().for_each(Node::resume);
                // Time for clients to meet the deposed primary before recovery demotes it.
                std::thread::sleep(self.outage / 4);
            }
            Fault::FailOverAndBack => {
                deployment.force_failover(key);
                self.linger();
                deployment.fail_over_to(key, primary);
            }
            Fault::PlannedFailover => {
                self.perhaps_cut_off_a_host();
                for _ in 0..self.random.usize(1..=2) {
                    deployment.planned_failover(key);
                    std::thread::sleep(self.random_outage() / 4);
                }
                self.linger();
            }
            Fault::RestartWitness => {
                let witnesses =
                    if deployment.sentinels().is_empty() { deployment.nodes() } else { deployment.sentinels() };
                let others: Vec<_> = witnesses.iter().filter(|node| *node != primary).collect();
                others[self.random.usize(..others.len())].kill();
                self.linger();
            }
            Fault::MigrateSlot | Fault::FlushAndMigrate => without_failover(deployment, || {
                if fault == Fault::FlushAndMigrate {
                    deployment.primary(key).flush();
                }
                let migration = deployment.begin_migration(key);
                migration.move_half();
                std::thread::sleep(self.random_outage() / 4);
                migration.finish();
            }),
            Fault::Reshard => without_failover(deployment, || {
                let target = deployment.primary(key);
                let elsewhere = std::iter::repeat_with(|| self.random.u32(..).to_string())
                    .find(|other| deployment.primary(other) != target);
                self.perhaps_cut_off_a_host();
                deployment.reshard(&elsewhere.unwrap_or_default(), 20, &target);
                self.linger();
            }),
            Fault::KillConnections => deployment.kill_connections(),
            Fault::FlushScripts => deployment.run_on_primaries(&["SCRIPT", "FLUSH"]),
            Fault::PauseClients => {
                let (length, what) = (self.random_outage(), ["WRITE", "ALL"][self.random.usize(..2)]);
                for node in minority {
                    node.run(&["CLIENT", "PAUSE", &length.as_millis().to_string(), what]);
                }
                std::thread::sleep(length);
            }
            Fault::BlackHoleHost => {
                let host = self.hosts[self.random.usize(..self.hosts.len())].clone();
                host.black_hole();
                self.linger();
                if self.random.bool() {
                    host.cut();
                }
            }
        }
    }

    fn perhaps_cut_off_a_host(&mut self) {
        if self.random.bool() {
            self.random.choice(&self.hosts).inspect(|host| host.black_hole());
        }
    }

    fn outlast_failover(&mut self, key: &str, primary: &Node) {
        if self.deployment.topology().fails_over() {
            self.deployment.wait_for_failover(key, primary);
        }
        self.linger();
    }

    fn random_outage(&mut self) -> Duration {
        self.outage.mul_f64(0.1 + 0.9 * self.random.f64())
    }

    fn linger(&mut self) {
        std::thread::sleep(self.random_outage());
    }
}

/// A stall on a busy machine must not start a failover, which would strand a migrating slot.
fn without_failover(deployment: &Deployment, migrate: impl FnOnce()) {
    let forbid_failover = |answer| {
        for node in deployment.nodes() {
            node.run(&["CONFIG", "SET", "cluster-replica-no-failover", answer]);
        }
    };
    forbid_failover("yes");
    deployment.wait_until_healthy();
    migrate();
    forbid_failover("no");
}

/// Runs a write, which a primary that was replaced in the meantime may refuse.
fn on_primary(node: &Node, command: &[&str]) {
    if let Err(error) = node.try_query::<()>(command) {
        assert!(!node.is_primary(), "{command:?} failed on {node}: {error}");
    }
}
