//! Moving one slot, in the steps that `redis-cli --cluster reshard` takes.

use super::{Deployment, Topology, cluster};
use crate::node::{ADMIN_USER, Node};
use crate::wait::{PATIENCE, eventually, eventually_ok};

/// A slot on its way between two primaries. It stays half migrated until [`finish`](Self::finish).
#[derive(Debug)]
#[must_use]
pub struct Migration<'a> {
    deployment: &'a Deployment,
    slot: u16,
    source: Node,
    target: Node,
}

/// Slots. These panic unless the topology is Cluster.
impl Deployment {
    /// The slot of a key.
    #[track_caller]
    pub fn slot(&self, key: &str) -> u16 {
        assert_eq!(self.topology(), Topology::Cluster, "only a Cluster has slots");
        eventually_ok(PATIENCE, || cluster::slot(self, key))
    }

    /// Moves a key's slot to another primary, and returns that one.
    #[track_caller]
    pub fn migrate(&self, key: &str) -> Node {
        self.begin_migration(key).finish()
    }

    /// Marks a key's slot as moving to the next primary. No key has moved yet.
    #[track_caller]
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let source = self.primary(key);
        let others = self.primaries().into_iter().filter(|node| *node != source);
        let next = others.min_by_key(|node| (node.index() < source.index(), node.index()));
        self.begin_migration_to(key, &next.expect("another primary that is up"))
    }

    /// Marks a key's slot as moving to `target`. No key has moved yet.
    #[track_caller]
    pub fn begin_migration_to(&self, key: &str, target: &Node) -> Migration<'_> {
        self.begin_migration_of(self.slot(key), self.primary(key), target)
    }

    /// Moves `count` slots to `target`, one after another: the key's, and the nearest others of its primary.
    #[track_caller]
    pub fn reshard(&self, key: &str, count: usize, target: &Node) {
        let (slot, source) = (self.slot(key), self.primary(key));
        let mut slots = eventually_ok(PATIENCE, || cluster::slots_of(&source));
        slots.sort_by_key(|other| other.abs_diff(slot));
        for slot in slots.into_iter().take(count) {
            self.begin_migration_of(slot, source.clone(), target).finish();
        }
    }

    #[track_caller]
    fn begin_migration_of(&self, slot: u16, source: Node, target: &Node) -> Migration<'_> {
        let migration = Migration { deployment: self, slot, source, target: target.clone() };
        migration.set_slot(target, "IMPORTING", &migration.source);
        migration.set_slot(&migration.source, "MIGRATING", target);
        migration
    }
}

impl Migration<'_> {
    /// The primary that the slot leaves.
    pub fn source(&self) -> &Node {
        &self.source
    }

    /// The primary that the slot goes to.
    pub fn target(&self) -> &Node {
        &self.target
    }

    /// The slot's keys that are still on the source, for display: bytes outside UTF-8 are replaced.
    #[track_caller]
    pub fn remaining_keys(&self) -> Vec<String> {
        self.raw_keys().iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect()
    }

    /// Moves one key, if it exists.
    #[track_caller]
    pub fn move_key(&self, key: &str) {
        self.move_keys(&[key.into()]);
    }

    /// Moves half of the remaining keys, rounded up.
    #[track_caller]
    pub fn move_half(&self) {
        let keys = self.raw_keys();
        self.move_keys(&keys[keys.len() / 2..]);
    }

    /// Moves every key, but leaves the slot with the source.
    #[track_caller]
    pub fn move_all_keys(&self) {
        eventually(PATIENCE, || {
            let keys = self.raw_keys();
            self.move_keys(&keys);
            keys.is_empty()
        });
    }

    /// Moves the remaining keys, gives the slot to the target, tells every primary that is up, and
    /// returns the target.
    #[track_caller]
    pub fn finish(self) -> Node {
        self.move_all_keys();
        self.set_slot(&self.target, "NODE", &self.target);
        for node in self.deployment.primaries().iter().filter(|node| **node != self.target) {
            self.set_slot(node, "NODE", &self.target);
        }
        self.target
    }

    #[track_caller]
    fn raw_keys(&self) -> Vec<Vec<u8>> {
        self.source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot.to_string(), "1000000"])
    }

    #[track_caller]
    fn move_keys(&self, keys: &[Vec<u8>]) {
        let address = self.target.direct_address();
        for batch in keys.chunks(1000) {
            let mut command = redis::cmd("MIGRATE");
            command.arg(address.ip().to_string()).arg(address.port());
            command.arg(&["", "0", "10000", "REPLACE", "AUTH2", ADMIN_USER, "any", "KEYS"]).arg(batch);
            // Refused while either side takes the Cluster for down.
            eventually_ok(PATIENCE, || command.exec(&mut self.source.connect()?));
        }
    }

    #[track_caller]
    fn set_slot(&self, on: &Node, state: &str, peer: &Node) {
        // Refused until `on` has heard that `peer` is a primary, if it has only just become one.
        let command = ["CLUSTER", "SETSLOT", &self.slot.to_string(), state, &peer.id()];
        eventually_ok(PATIENCE, || on.try_query::<()>(&command));
    }
}
