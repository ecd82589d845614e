//! Changing the primary, and waiting until the deployment is whole again.

use super::{Deployment, Topology, cluster, sentinel};
use crate::node::Node;
use crate::wait::{PATIENCE, Pending, eventually_ok, require};
use std::time::{Duration, Instant};

/// An order to fail over that has had no effect by then is repeated.
const ORDER_AGAIN_AFTER: Duration = Duration::from_secs(6);

/// Failover and health. Those that change the primary panic unless the topology
/// [fails over](Topology::fails_over).
impl Deployment {
    /// Replaces a key's primary by a replica, waits until the deployment is healthy, and returns
    /// the new primary. Cluster loses no write in this; Sentinel may.
    #[track_caller]
    pub fn fail_over(&self, key: &str) -> Node {
        let promoted = self.planned_failover(key);
        self.wait_until_healthy();
        promoted
    }

    /// Like [`fail_over`](Self::fail_over), but returns as soon as most witnesses name the new primary. Under Sentinel
    /// the old one then still takes writes.
    #[track_caller]
    pub fn planned_failover(&self, key: &str) -> Node {
        self.wait_until_healthy();
        if self.topology() == Topology::Cluster {
            cluster::with_writes_drained(self, &self.primary(key), || self.force_failover(key))
        } else {
            self.force_failover(key)
        }
    }

    /// Like [`fail_over`](Self::fail_over), to a chosen replica. Does nothing if that is the primary.
    #[track_caller]
    pub fn fail_over_to(&self, key: &str, heir: &Node) {
        self.wait_until_healthy();
        // A sentinel cannot be told whom to promote. It goes by the priorities that it last saw.
        let set_priority = |priority| heir.run(&["CONFIG", "SET", "replica-priority", priority]);
        set_priority("1");
        eventually_ok(PATIENCE, || {
            if self.primary(key) != *heir {
                sentinel::knows_priority(self, heir, "1")?;
                self.fail_over(key);
            }
            require(self.primary(key) == *heir, || format!("{heir} was not promoted"))
        });
        set_priority("100");
    }

    /// Promotes a replica without the consent of the key's primary, which may be down, and returns
    /// it as soon as most witnesses name it. Under Sentinel the old primary takes writes for about
    /// two more seconds, and in Cluster until it hears of the new one.
    #[track_caller]
    pub fn force_failover(&self, key: &str) -> Node {
        self.assert_fails_over();
        let old = self.primary(key);
        let mut ordered: Option<Instant> = None;
        eventually_ok(PATIENCE, || {
            let successor = self.successor(key, &old);
            if successor.is_err() && ordered.is_none_or(|at| at.elapsed() > ORDER_AGAIN_AFTER) {
                if self.topology() == Topology::Sentinel {
                    sentinel::order_failover(self)?;
                } else {
                    self.replicas(&old)
                        .first()
                        .ok_or("no replica is up")?
                        .try_query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"])?;
                }
                ordered = Some(Instant::now());
            }
            successor
        })
    }

    /// Waits until most witnesses name another primary than `old` for a key, and that one serves.
    #[track_caller]
    pub fn wait_for_failover(&self, key: &str, old: &Node) -> Node {
        self.assert_fails_over();
        eventually_ok(PATIENCE, || self.successor(key, old))
    }

    /// Waits until every node is up, all agree on the primaries, and every replica has its link.
    /// Under Sentinel this demotes a deposed primary without waiting for the sentinels to.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        eventually_ok(PATIENCE, || {
            for node in &self.members {
                node.try_query::<()>(&["PING"])?;
            }
            match self.topology() {
                Topology::Sentinel => sentinel::settle(self),
                Topology::Cluster => cluster::settle(self),
                Topology::Single | Topology::Quorum(_) => Ok(()),
            }
        });
    }

    /// Heals the network, resumes paused nodes, restarts dead ones empty, and waits until healthy.
    #[track_caller]
    pub fn recover(&self) {
        self.heal();
        for node in &self.members {
            node.resume();
            if !node.is_up() {
                node.restart();
            }
        }
        self.wait_until_healthy();
    }

    #[track_caller]
    fn assert_fails_over(&self) {
        assert!(self.topology().fails_over(), "{} has no failover", self.topology());
    }

    fn successor(&self, key: &str, old: &Node) -> Pending<Node> {
        let new = self.find_primary(key)?;
        require(new != *old, || format!("{old} is still the primary"))?;
        require(new.is_primary(), || format!("{new} is not promoted yet"))?;
        if self.topology() == Topology::Cluster {
            let known = cluster::is_known_owner(self, cluster::slot(self, key)?, &new);
            require(known, || format!("few nodes have heard of {new}"))?;
            cluster::serves(&new)?;
        }
        Ok(new)
    }
}
