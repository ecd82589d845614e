//! Who is primary, and how that changes. Configurations form one sequence, which each host learns at its own pace,
//! so witnesses lag, and a deposed primary keeps answering until it hears.
//!
//! | topology | servers | witnesses |
//! | --- | --- | --- |
//! | single | 0, with replica 1 behind the same address | none |
//! | Sentinel | 0, with replica 1 | 2, 3, 4 |
//! | Cluster | 0 and 2, with replicas 1 and 3 | all five |
//! | quorum | the first three, or all five | none |

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::replication::History;
use super::server::{Life, Server};
use super::world::{Event, World, ms, note};
use crate::engine::SlotRange;
use crate::settings::Topology;
use crate::store::{SLOTS, slot_of};

pub const HOSTS: usize = 5;
/// How long each host takes to hear of a new configuration.
pub type Lags = [Duration; HOSTS];

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub version: usize,
    /// By shard, or by copy in a quorum.
    pub primaries: Vec<usize>,
    pub terms: Vec<u64>,
    /// The first slot of each range, and its shard.
    ranges: BTreeMap<u16, usize>,
    pub primaries_by_slot: Vec<SlotRange<usize>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Migration {
    pub slot: u16,
    /// The time from key to key.
    pub pace: Duration,
    pub lags: Lags,
}

impl Config {
    pub fn first(topology: Topology) -> Rc<Self> {
        let (primaries, ranges) = match topology {
            Topology::Cluster => (vec![0, 2], [(0, 0), (SLOTS / 2, 1)].into()),
            _ => ((0..topology.copies()).collect(), [(0, 0)].into()),
        };
        Self { terms: (1..).take(primaries.len()).collect(), primaries, ranges, ..Self::default() }.next(|_| {})
    }

    fn next(&self, change: impl FnOnce(&mut Self)) -> Rc<Self> {
        let mut next = Self { version: self.version + 1, ..self.clone() };
        change(&mut next);
        let lasts = next.ranges.keys().skip(1).chain([&SLOTS]).map(|first| first - 1);
        let range = |((&first, &shard), last): ((&u16, &usize), u16)| SlotRange {
            first,
            last,
            node: next.primaries[shard],
            term: next.terms[shard],
        };
        next.primaries_by_slot = next.ranges.iter().zip(lasts).map(range).collect();
        Rc::new(next)
    }

    pub fn shard_of(&self, slot: u16) -> usize {
        self.ranges.range(..=slot).next_back().map_or(0, |(_, &shard)| shard)
    }

    pub fn primary_of(&self, slot: u16) -> usize {
        self.primaries[self.shard_of(slot)]
    }

    fn highest_term(&self) -> u64 {
        self.terms.iter().copied().max().unwrap_or_default()
    }
}

pub fn witnesses(topology: Topology) -> Range<usize> {
    if topology == Topology::Sentinel { 2..HOSTS } else { 0..HOSTS }
}

impl World {
    /// The host behind one of an engine's nodes.
    pub fn host_of(&self, node: usize) -> usize {
        if self.setup.topology == Topology::Single { self.config.primaries[0] } else { node }
    }

    pub fn is_up(&self, host: usize) -> bool {
        self.servers[host].down_until <= self.now
    }

    pub fn restart(&mut self, host: usize, down: Duration, from_snapshot: bool) {
        self.close_connections(|connection| connection.host == host);
        let server = &mut self.servers[host];
        server.down_until = server.down_until.max(self.now + down);
        server.life = Life::new(server.clock_offset + server.down_until, &mut self.random);
        server.data = Default::default();
        if from_snapshot {
            // A replica goes on with the snapshot's replication id, and a primary has it as the one before.
            let (new_id, saved) = (server.life.history.replid, server.snapshot.1);
            (server.data, server.life.history) = (server.snapshot.0.clone(), History { previous: None, ..saved });
            if server.is_primary() {
                server.life.history.shift(new_id);
            }
        }
    }

    pub fn fail_over(&mut self, shard: usize, lags: Lags) {
        let (old, new) = (self.config.primaries[shard], self.config.primaries[shard] ^ 1);
        if !self.is_up(new) {
            return;
        }
        self.learn(new, Rc::clone(&self.config));
        let life = &mut self.servers[new].life;
        life.history.shift(self.random.u64(1..));
        life.count("replicaof");
        let config = self.config.next(|config| {
            (config.primaries[shard], config.terms[shard]) = (new, config.highest_term() + 1);
        });
        self.announce(config, new, lags);
        // Whatever fails over behind a plain address stops the old primary first.
        if self.setup.topology == Topology::Single {
            self.learn(old, Rc::clone(&self.config));
        }
    }

    /// `CLUSTER FAILOVER` or `FAILOVER`: the replica catches up first, and the old primary follows it a moment later.
    pub fn switch_over(&mut self, shard: usize, lags: Lags) {
        let old = self.config.primaries[shard];
        self.replicate(shard);
        // These close no connection.
        let closes = std::mem::replace(&mut self.demotion_closes_connections, false);
        self.fail_over(shard, lags);
        self.learn(old, Rc::clone(&self.config));
        self.demotion_closes_connections = closes;
        let moment = self.up_to(ms(10));
        self.after(moment, Event::Replicate(shard));
    }

    fn announce(&mut self, config: Rc<Config>, first_to_know: usize, lags: Lags) {
        note!(self, "configuration {}: {:?}", config.version, config.primaries_by_slot);
        self.learn(first_to_know, Rc::clone(&config));
        for (host, lag) in lags.into_iter().enumerate() {
            self.after(lag, Event::Learn(host, Rc::clone(&config)));
        }
        self.config = config;
    }

    pub fn learn(&mut self, host: usize, config: Rc<Config>) {
        let server = &mut self.servers[host];
        if config.version <= server.config.version {
            return;
        }
        let was_primary = server.is_primary();
        server.config = config;
        server.migrating = server.migrating.filter(|&(slot, _)| server.owns(slot));
        server.importing = server.importing.filter(|&slot| server.is_primary() && !server.owns(slot));
        server.life.is_linked &= !was_primary;
        if was_primary && !server.is_primary() && self.demotion_closes_connections && !server.writable_as_replica {
            self.close_connections(|connection| connection.host == host);
        }
        note!(self, "host {host} learns configuration {}", self.servers[host].config.version);
    }

    /// Does what `redis-cli --cluster reshard` would do next. After a failover it carries on with the new primary.
    pub fn migrate(&mut self) {
        let Some(Migration { slot, pace, lags }) = self.migration else { return };
        let from = self.config.shard_of(slot);
        let (source, target) = (self.config.primaries[from], self.config.primaries[from ^ 1]);
        let stopped = |server: &Server| server.down_until.max(server.frozen_until).saturating_sub(self.now);
        let wait = stopped(&self.servers[source]).max(stopped(&self.servers[target]));
        if !wait.is_zero() {
            return self.after(wait.min(self.setup.grace / 10), Event::Migrate);
        }
        self.learn(source, Rc::clone(&self.config));
        self.learn(target, Rc::clone(&self.config));
        let (source_ms, target_ms) = (self.servers[source].clock_ms(self.now), self.servers[target].clock_ms(self.now));
        self.servers[source].data.expire(source_ms);
        let in_slot = self.servers[source].data.0.keys().filter(|key| slot_of(key.as_bytes()) == slot);
        let key = self.random.choice(in_slot.cloned().collect::<Vec<_>>());
        if self.servers[target].importing != Some(slot) || self.servers[source].migrating != Some((slot, target)) {
            note!(self, "slot {slot} starts to migrate from host {source} to host {target}");
            (self.servers[target].importing, self.servers[source].migrating) = (Some(slot), Some((slot, target)));
        } else if let Some((key, mut entry)) = key.and_then(|key| self.servers[source].data.0.remove_entry(&key)) {
            note!(self, "{key} migrates");
            self.servers[source].count_write();
            self.servers[target].count_write();
            self.servers[target].life.count("restore-asking");
            // MIGRATE sends the time that is left, not the instant.
            entry.expires_ms = entry.expires_ms.map(|at| at - source_ms + target_ms);
            self.servers[target].data.0.insert(key, entry);
        } else {
            self.migration = None;
            let config = self.config.next(|config| {
                config.ranges.insert(slot + 1, config.shard_of(slot + 1));
                config.ranges.insert(slot, from ^ 1);
                // Redis raises the target's configuration epoch only if it is not the highest already.
                if config.terms[from ^ 1] != config.highest_term() {
                    config.terms[from ^ 1] = config.highest_term() + 1;
                }
            });
            return self.announce(config, target, lags);
        }
        self.after(pace, Event::Migrate);
    }
}
