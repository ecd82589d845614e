//! A deployment with a proxy on every link, its history, and the two stories that most faults are told in.

use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use leasehold::{Client, Token};
use leasehold_testbed::{Builder, Deployment, History, Link, Node, Topology, now};

use crate::crew::{Crew, KEY, Part, parts};
use crate::support::{DEADLINE, World, soon, until, until_status};

pub struct Scene {
    world: World,
    /// Also the grace period.
    pub lease: Duration,
    pub history: History,
}

impl Deref for Scene {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.world
    }
}

impl Scene {
    /// For faults that a lease is meant to run out in, or that cause no outage.
    pub fn brief(topology: Topology) -> Self {
        Self::new(Self::builder(topology), Duration::from_secs(2))
    }

    /// For outages that holders must survive, and for telling "at once" from "after a lease".
    pub fn roomy(topology: Topology) -> Self {
        Self::new(Self::builder(topology), Duration::from_secs(4))
    }

    /// For failovers, and for Cluster's restarts, after which a node refuses writes for two seconds.
    pub fn patient(topology: Topology) -> Self {
        if topology.fails_over() {
            Self::new(Self::builder(topology), Duration::from_secs(6))
        } else {
            Self::roomy(topology)
        }
    }

    /// No failover happens unless it is ordered, and a cut-off Cluster primary keeps serving.
    pub fn builder(topology: Topology) -> Builder {
        Deployment::builder(topology).proxied().failover_timeout(DEADLINE * 2)
    }

    pub fn new(builder: Builder, lease: Duration) -> Self {
        let world = World::new(builder.start());
        let history = History::append_to(world.directory().join("history")).unwrap();
        Self { world, lease, history }
    }

    pub fn history_file(&self) -> PathBuf {
        self.directory().join("history")
    }

    pub fn parts(&self) -> &'static [Part] {
        parts(self.world.is_quorum())
    }

    pub fn options(&self) -> String {
        format!("grace={}ms", self.lease.as_millis())
    }

    pub fn address(&self, host: &str) -> String {
        self.host(host).url_with(&self.options())
    }

    pub async fn client(&self, host: &str) -> Client {
        connect(&self.address(host), host).await
    }

    pub async fn holders(&self, host: &str) -> Crew {
        Crew::holders(self.client(host).await, &self.history, host, self.parts()).await
    }

    pub async fn rivals(&self, host: &str) -> Crew {
        Crew::rivals(self.client(host).await, &self.history, host, self.parts()).await
    }

    /// The links from a host to the servers that keep the locks, and not to other witnesses.
    pub fn lock_links(&self, host: &str) -> Vec<Link> {
        self.keepers().iter().map(|node| self.host(host).link_to(node)).collect()
    }

    /// Leaves a host with its link to the present primary alone.
    pub fn hide_witnesses_from(&self, host: &str) {
        let primary = self.primary(KEY);
        let others = self.nodes().iter().chain(self.sentinels()).filter(|node| **node != primary);
        others.for_each(|node| self.host(host).link_to(node).black_hole());
    }

    /// The servers that keep the locks: one primary, or all of a quorum.
    pub fn keepers(&self) -> Vec<Node> {
        self.primaries_of(KEY)
    }

    /// Waits out the first grace period of each of a quorum's servers. A client waits only for a majority.
    pub async fn until_all_grant(&self) {
        for node in self.nodes().iter().filter(|_| self.world.is_quorum()) {
            connect(&format!("{}?{}", node.url(), self.options()), "probe").await;
        }
    }

    /// Lets every lease and grace period that is running now run out.
    pub async fn outlast_lease(&self) {
        tokio::time::sleep(self.lease + self.lease / 10).await;
    }

    /// Awaits what must not take until a lease has run out, which is at least four fifths of one away.
    pub async fn promptly<T>(&self, future: impl Future<Output = T>) -> T {
        tokio::time::timeout(self.lease / 2, future).await.expect("it should not have waited for a lease to run out")
    }

    /// Awaits grants that may take one lease from `since`, but not two.
    pub async fn assert_granted_within_a_lease(&self, crew: &Crew, since: Duration) {
        crew.until_holding().await;
        let waited = now() - since;
        assert!(waited < self.lease * 3 / 2, "granted after {waited:?}, with a lease of {:?}", self.lease);
    }

    /// Holders on the host `holder` keep their locks and tokens through `fault`, while rivals on `rival` wait.
    pub async fn holders_survive(&self, fault: impl AsyncFnOnce()) {
        let holders = self.holders("holder").await;
        let rivals = self.rivals("rival").await;
        fault().await;
        self.assert_survival(holders, rivals).await;
    }

    /// The holders outlast what trust they had, Redis has their old tokens, and the rivals follow them.
    pub async fn assert_survival(&self, holders: Crew, rivals: Crew) {
        self.outlast_lease().await;
        let mut tokens = holders.tokens().into_iter();
        for part in self.parts() {
            let mut own: Vec<Token> = tokens.by_ref().take(part.holders.len()).collect();
            own.sort();
            let shown = |status: &leasehold::Status| status.holders.iter().map(|holder| holder.token).eq(own.clone());
            until_status(&holders.client, part.name, |status| status.grace_left.is_none() && shown(status)).await;
        }
        rivals.assert_waiting();
        holders.leave().await;
        self.finish_with(rivals).await;
    }

    /// Holders that hear nothing from just before `fault` have stopped by the time that any rival is granted.
    pub async fn cut_off_holders_stop_first(&self, fault: impl AsyncFnOnce()) {
        self.holders_stop_first(async || {
            self.host("holder").black_hole();
            fault().await;
        })
        .await;
    }

    /// Holders on the host `holder` lose their locks to `fault`, before any rival on `rival` is granted.
    pub async fn holders_stop_first(&self, fault: impl AsyncFnOnce()) {
        let holders = self.holders("holder").await;
        let rivals = self.rivals("rival").await;
        fault().await;
        rivals.until_holding().await;
        // Some permits may come back before the others do.
        until(async || holders.has_lost()).await;
        self.finish_with(rivals).await;
    }

    /// The last crew gets its turn, and the history is judged.
    pub async fn finish_with(&self, last: Crew) {
        last.until_holding().await;
        last.leave().await;
        self.judge();
    }

    /// Checks exclusion and token order over all that this process and its children logged.
    #[track_caller]
    pub fn judge(&self) {
        // Another worker may be half way through a line.
        let history = leasehold_testbed::eventually_ok(DEADLINE, || History::load(self.history_file()));
        history.check().assert_ok();
    }
}

pub async fn connect(address: &str, label: &str) -> Client {
    soon(Client::builder(address).label(label).connect()).await.unwrap()
}
