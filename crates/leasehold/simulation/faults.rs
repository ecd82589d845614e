//! All that can go wrong, within the assumptions that the guarantees state.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use super::calls::{NAMES, Phase, Plan};
use super::checks::Breach;
use super::deployment::{Lags, Migration};
use super::network::Ways;
use super::replication::History;
use super::world::{World, note};
use crate::Mode;
use crate::engine::Failure;
use crate::store::{Chore, Depth, Inspection, PrimaryInfo, Query, Store, slot_of};

#[derive(Clone, Debug)]
pub enum Fault {
    /// Nothing passes between a client and these hosts, for so long in each direction.
    Cut(usize, Vec<usize>, Ways),
    /// The same, for a client's present connections only.
    Stall(usize, Ways),
    KillConnections(usize),
    HoldPushes(usize, Duration),
    Pause(usize, Duration),
    Crash(usize),
    /// A client is closed, with whatever it holds and waits for.
    Close(usize),
    /// A host stops, and then carries on as if no time had passed.
    Freeze(usize, Duration),
    Restart {
        host: usize,
        down: Duration,
        from_snapshot: bool,
    },
    Save(usize),
    Flush(usize),
    /// Redis 8 does not count a flush whose client hangs up.
    UncountedFlush(usize),
    /// Valkey's `CLUSTER FLUSHSLOT`.
    FlushSlot(usize, u16),
    ResetStatistics(usize),
    /// A host evicts this key, or any if `None`.
    Evict(usize, Option<String>),
    /// A host's first replica attaches, which changes its replication id and loses nothing.
    NewReplid(usize),
    Replicate(usize),
    FailOver(usize, Lags),
    /// A planned failover, which loses nothing.
    SwitchOver(usize, Lags),
    Migrate(Migration),
    /// An operator revokes the holders of a name.
    Revoke(usize),
}

impl Ways {
    pub fn both(lasting: Duration) -> Self {
        Self { out: lasting, back: lasting }
    }
}

impl World {
    pub fn inject(&mut self, fault: Fault) {
        note!(self, "FAULT {fault:?}");
        if let Fault::Flush(host) | Fault::UncountedFlush(host) | Fault::FlushSlot(host, _) | Fault::Evict(host, _) =
            fault
        {
            self.servers[host].count_write();
        }
        match fault {
            Fault::Cut(client, hosts, ways) => {
                let until = self.thaw_each(ways);
                hosts.into_iter().for_each(|host| self.clients[client].cut_until[host] = until);
                self.thaw();
            }
            Fault::Stall(client, ways) => {
                let until = self.thaw_each(ways);
                for connection in self.clients[client].links.clone().into_values() {
                    self.connections[connection].stalled_until = until;
                }
                self.thaw();
            }
            Fault::KillConnections(client) => self.close_connections(|connection| connection.client == client),
            Fault::HoldPushes(client, lasting) => self.clients[client].pushes_held_until = self.thaw_after(lasting),
            Fault::Pause(client, _) if self.clients[client].crashed => {}
            Fault::Pause(client, lasting) => self.clients[client].paused_until = self.thaw_after(lasting),
            Fault::Crash(client) => {
                (self.clients[client].crashed, self.clients[client].paused_until) = (true, Duration::MAX);
                let own = self.calls.iter_mut().filter(|call| call.plan.client == client);
                own.for_each(|call| call.phase = Phase::Over);
                // When its whole machine dies, the servers are not told.
                if self.random.bool() {
                    self.close_connections(|connection| connection.client == client);
                }
            }
            Fault::Close(client) => {
                self.clients[client].closed = true;
                self.clients[client].real.close().now_or_never();
                self.run_woken(client);
            }
            Fault::Freeze(host, lasting) => self.servers[host].frozen_until = self.thaw_after(lasting),
            Fault::Restart { host, down, from_snapshot } => self.restart(host, down, from_snapshot),
            Fault::Save(host) => {
                self.servers[host].snapshot = (self.servers[host].data.clone(), self.servers[host].life.history)
            }
            Fault::Flush(host) => {
                self.servers[host].data.0.clear();
                self.servers[host].life.count("flushall");
            }
            Fault::UncountedFlush(host) => self.servers[host].data.0.clear(),
            Fault::FlushSlot(host, slot) => self.servers[host].data.0.retain(|key, _| slot_of(key.as_bytes()) != slot),
            Fault::ResetStatistics(host) => self.servers[host].life.reset_statistics(),
            Fault::Evict(host, key) => {
                let server = &mut self.servers[host];
                let key = key.or_else(|| self.random.choice(server.data.0.keys()).cloned()).unwrap_or_default();
                server.data.0.remove(&key);
                server.life.evicted_keys += 1;
                note!(self, "host {host} evicts {key:?}");
            }
            Fault::NewReplid(host) => self.servers[host].life.history = History::new(self.random.u64(1..)),
            Fault::Replicate(shard) => self.replicate(shard),
            Fault::FailOver(shard, lags) => self.fail_over(shard, lags),
            Fault::SwitchOver(shard, lags) => self.switch_over(shard, lags),
            Fault::Migrate(_) if self.migration.is_some() => {}
            Fault::Migrate(migration) => {
                self.migration = Some(migration);
                self.migrate();
            }
            Fault::Revoke(name) => self.revoke(name, false),
        }
    }

    fn thaw_each(&mut self, ways: Ways) -> Ways {
        Ways { out: self.thaw_after(ways.out), back: self.thaw_after(ways.back) }
    }

    pub fn slot(&self, name: usize) -> u16 {
        self.claim(&Plan::new(0, name, Mode::Exclusive)).slot
    }

    /// One pass of `Client::revoke` or `force_release` over each primary, with no round of its own.
    pub fn revoke(&mut self, name: usize, force: bool) {
        let claim = self.claim(&Plan::new(0, name, Mode::Exclusive));
        let store = Store::new(&self.setup.settings(0), u64::MAX, 1, "operator");
        for host in self.config.primaries.clone() {
            let primary = self.info_on(host);
            if !self.is_up(host) {
                continue;
            }
            let encode = |query: Query<'_>| store.encode_call(&store.encode_query(query, &[&claim]), &primary);
            let seen = self.run_script(host, &encode(Query::Read(Depth::All)), false);
            let Inspection(snapshots) = seen.ok().as_ref().and_then(Inspection::decode).expect("the inspection works");
            let ids: Vec<String> =
                snapshots.into_iter().flatten().flat_map(|snapshot| snapshot.holders).map(|h| h.id).collect();
            note!(self, "host {host} revokes {ids:?} of {}", NAMES[name]);
            let revoke = encode(Query::Revoke { ids: &ids, force });
            self.run_script(host, &revoke, false).expect("the revocation works");
            self.publish(host);
        }
    }

    /// What a server that is short of memory may do before any script.
    pub fn evict_by_chance(&mut self, host: usize) {
        let (chance, any_key) = self.setup.evictions;
        while chance > 0.0 && self.random.f64() < chance {
            let evictable = self.servers[host].data.0.iter().filter(|(_, entry)| any_key || entry.expires_ms.is_some());
            match self.random.choice(evictable.map(|(key, _)| key.clone()).collect::<Vec<_>>()) {
                Some(key) => self.inject(Fault::Evict(host, Some(key))),
                None => break,
            }
        }
    }

    /// What `operator::tables` does at a script's request, for the slots that schedules use.
    pub fn tend(&mut self, client: usize, slot: u16) {
        for copy in 0..self.setup.topology.copies() {
            let Some((node, primary)) = self.with_engine(client, |engine, now| engine.primary_of(copy, slot, now))
            else {
                continue;
            };
            let (host, cut) = (self.host_of(node), self.clients[client].cut_until[self.host_of(node)]);
            if self.is_up(host) && cut.out.max(self.servers[host].frozen_until) <= self.now {
                note!(self, "client {client} tends host {host}");
                self.tend_host(client, host, &primary);
            }
        }
    }

    pub fn tend_host(&mut self, client: usize, host: usize, primary: &PrimaryInfo) {
        let slots = (0..NAMES.len()).map(|name| self.slot(name)).chain(primary.slots.first().map(|range| range.0));
        let store = &self.clients[client].shared().store;
        let command = store.encode_call(&store.encode_chore(Chore::Tend, &Vec::from_iter(slots), 0), primary);
        let reply = self.run_script(host, &command, false);
        self.require(
            !matches!(reply, Err(Failure::Refused(_))),
            Breach::Error,
            format_args!("tending failed: {reply:?}"),
        );
        self.publish(host);
    }

    /// What an operator's witnesses would say of `host`, if not just now.
    pub fn info_on(&self, host: usize) -> PrimaryInfo {
        let ranges = || self.config.primaries_by_slot.iter().filter(|range| range.node == host);
        let term = ranges().next().map(|range| range.term).filter(|_| self.setup.topology.fails_over());
        PrimaryInfo {
            term,
            fresh: false,
            saw_change: false,
            slots: ranges().map(|range| (range.first, range.last)).collect(),
        }
    }

    /// Ends every fault but the crashes of clients.
    pub fn heal(&mut self) {
        note!(self, "all faults end");
        (self.setup.noise, self.setup.evictions) = (0.0, (0.0, false));
        for client in self.clients.iter_mut() {
            (client.cut_until, client.pushes_held_until) = Default::default();
            if !client.crashed {
                client.paused_until = Duration::ZERO;
            }
        }
        self.connections.iter_mut().for_each(|connection| connection.stalled_until = Ways::default());
        for server in &mut self.servers {
            (server.down_until, server.frozen_until) = Default::default();
            server.life.started = server.life.started.min(server.clock_offset + self.now);
        }
        self.thaw();
        if let Some(migration) = &mut self.migration {
            migration.pace = Duration::ZERO;
        }
        while self.migration.is_some() {
            self.migrate();
        }
        for host in 0..self.servers.len() {
            self.learn(host, Rc::clone(&self.config));
        }
    }
}
