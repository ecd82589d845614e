//! Which faults a seeded schedule meets: a storm of any kind, or one outage that holders are promised to survive.

use std::time::Duration;

use super::calls::{Phase, Plan};
use super::deployment::{HOSTS, Lags, Migration};
use super::faults::Fault;
use super::network::Ways;
use super::random::pick;
use super::world::{CLIENTS, FOR_GOOD, World, ms};
use crate::Mode;
use crate::settings::Topology;

impl World {
    fn lags_up_to(&mut self, longest: Duration) -> Lags {
        [(); HOSTS].map(|()| self.up_to(longest))
    }

    fn some_lags(&mut self) -> Lags {
        let longest = self.some_time();
        self.lags_up_to(longest).map(|lag| if self.one_in(5) { FOR_GOOD } else { lag })
    }

    /// A client that holds or waits, if there is one, and the name.
    fn some_target(&mut self) -> (usize, usize) {
        let waiters_too = self.one_in(3);
        let active = self.calls.iter().filter(|call| match call.phase {
            Phase::Holding => !call.lost,
            phase => waiters_too && matches!(phase, Phase::Asking),
        });
        let target = self.random.choice(active.map(|call| (call.plan.client, call.plan.name)).collect::<Vec<_>>());
        target.unwrap_or((self.random.usize(..CLIENTS), 0))
    }

    fn some_flush(&mut self, host: usize, slot: u16) -> Fault {
        match self.random.u8(..4) {
            0 => Fault::UncountedFlush(host),
            1 | 2 if self.setup.topology == Topology::Cluster => {
                Fault::FlushSlot(host, pick(&mut self.random, &[0, slot, slot]))
            }
            _ => Fault::Flush(host),
        }
    }

    /// Faults that do harm only together: a client is left behind while Redis forgets or moves on.
    fn some_plot(&mut self) -> Vec<Fault> {
        let (client, name) = self.some_target();
        let (topology, slot, grace) = (self.setup.topology, self.slot(name), self.setup.grace);
        let (shard, host) = (self.config.shard_of(slot), self.config.primary_of(slot));
        let ways = Ways::both(grace / 2 + self.up_to(grace * 2));
        if topology.fails_over() && self.random.bool() {
            let mut lags = self.lags_up_to(grace / 20);
            lags[host] = FOR_GOOD;
            let others = (0..HOSTS).filter(|&other| other != host).collect();
            return vec![Fault::Cut(client, others, ways), Fault::FailOver(shard, lags)];
        }
        let mut plot = vec![Fault::Cut(client, (0..HOSTS).collect(), ways)];
        let hosts = if topology.copies() == 1 { host..host + 1 } else { 0..self.random.usize(1..=topology.copies()) };
        for host in hosts {
            plot.extend(match self.random.u8(..5) {
                0 => Some(self.some_flush(host, slot)),
                1 => Some(Fault::Evict(host, Some(self.clients[0].shared().store.table_key(slot)))),
                2 => Some(Fault::Restart { host, down: ms(0), from_snapshot: self.random.bool() }),
                3 if topology.copies() == 1 => Some(Fault::FailOver(shard, self.some_lags())),
                _ => None,
            });
        }
        // Before the loss, after it, or both.
        for place in [plot.len(), 1] {
            if topology == Topology::Cluster && self.random.bool() {
                plot.insert(place, Fault::Migrate(Migration { slot, pace: ms(0), lags: self.some_lags() }));
            }
        }
        plot
    }

    /// Changes of primary in quick succession, each of which invites a client to vouch, while one is left behind.
    fn some_maintenance(&mut self) -> Vec<Fault> {
        let (client, name) = self.some_target();
        let (slot, grace) = (self.slot(name), self.setup.grace);
        let (shard, host) = (self.config.shard_of(slot), self.config.primary_of(slot));
        let hosts = Vec::from_iter((0..HOSTS).filter(|_| !self.one_in(4)));
        let mut plot = vec![Fault::Cut(client, hosts, Ways::both(self.up_to(grace * 2)))];
        for turn in 0..self.random.usize(1..=3) {
            let mut lags = self.lags_up_to(self.setup.latency * 20);
            let (one, other) = (self.slot(2), self.slot(name));
            let other_slot = pick(&mut self.random, &[one, other]);
            plot.extend(match self.random.u8(..4) {
                0 if self.setup.topology == Topology::Cluster => {
                    vec![Fault::Migrate(Migration { slot: other_slot, pace: ms(0), lags })]
                }
                0 | 1 if self.setup.topology.fails_over() => {
                    lags[host ^ (turn % 2)] = self.some_time();
                    vec![Fault::Replicate(shard), Fault::FailOver(shard, lags)]
                }
                _ => vec![Fault::SwitchOver(shard, lags)],
            });
        }
        plot
    }

    /// Most faults aim at a client that holds or waits, or at the primary of its lock.
    fn some_fault(&mut self) -> Fault {
        let (client, name) = self.some_target();
        let (topology, slot) = (self.setup.topology, self.slot(name));
        let shard = match topology {
            Topology::Quorum(nodes) => self.random.usize(..nodes),
            Topology::Cluster => self.config.shard_of(slot) ^ usize::from(self.one_in(4)),
            _ => 0,
        };
        let host = self.config.primaries[shard];
        let lasting = if self.one_in(4) { FOR_GOOD } else { self.some_time() };
        let (out, back) = (Ways { out: lasting, back: ms(0) }, Ways { out: ms(0), back: lasting });
        let ways = pick(&mut self.random, &[Ways::both(lasting), Ways::both(lasting), out, back]);
        match self.random.u8(..if topology == Topology::Cluster { 30 } else { 24 }) {
            0 | 1 => Fault::Cut(client, (0..HOSTS).collect(), ways),
            2 | 3 => Fault::Cut(client, (0..HOSTS).filter(|&other| other != host).collect(), ways),
            4 => Fault::Cut(client, (0..HOSTS).filter(|_| self.random.bool()).collect(), ways),
            5 => Fault::Cut(client, vec![host], ways),
            6 => Fault::Stall(client, ways),
            7 if self.one_in(4) => Fault::Close(client),
            7 => Fault::KillConnections(client),
            8 => Fault::HoldPushes(client, lasting),
            9 => Fault::Pause(client, lasting),
            10 if self.random.bool() => Fault::Crash(client),
            10 => Fault::Revoke(name),
            11 => Fault::Freeze(if self.one_in(3) { self.random.usize(..HOSTS) } else { host }, lasting),
            12 => Fault::Save(host),
            13 if self.one_in(3) => Fault::ResetStatistics(host),
            13 => self.some_flush(host, slot),
            14 => Fault::Evict(host, None),
            15 => Fault::NewReplid(host),
            24.. => {
                let slot = if self.one_in(5) { 0 } else { slot };
                Fault::Migrate(Migration { slot, pace: self.some_time() / 20, lags: self.some_lags() })
            }
            18 | 19 if topology.copies() == 1 => Fault::Replicate(shard),
            20 | 21 if topology.copies() == 1 => Fault::SwitchOver(shard, self.some_lags()),
            20.. if topology.copies() == 1 => Fault::FailOver(shard, self.some_lags()),
            _ => Fault::Restart { host, down: self.some_time() / 4, from_snapshot: self.random.bool() },
        }
    }

    pub fn storm(&mut self, lasting: Duration, modes: &[Mode]) {
        let writable = self.one_in(4);
        self.servers.iter_mut().for_each(|server| server.writable_as_replica = writable && !server.cluster);
        self.setup.noise = pick(&mut self.random, &[0.0, 0.0, 0.02, 0.1]);
        let end = self.now + lasting;
        while self.now < end && self.violation.is_none() {
            // Half of the bursts come in the middle of a call's first exchange, or of a hand-off.
            let gap = self.up_to(self.setup.grace * 3 / 2).min(end - self.now);
            let phases = |world: &Self| Vec::from_iter(world.calls.iter().map(|call| call.phase));
            let before = self.random.bool().then(|| phases(self));
            let changed = |world: &Self, before: &Vec<Phase>| !world.calls.iter().map(|call| &call.phase).eq(before);
            self.run_until(gap, |world| before.as_ref().is_some_and(|before| changed(world, before)));
            let plot = match self.random.u8(..6) {
                0 | 1 => self.some_plot(),
                2 | 3 if self.setup.topology.copies() == 1 => self.some_maintenance(),
                _ => Vec::new(),
            };
            // Long enough for a client to get part of the way through vouching.
            let longest_gap = pick(&mut self.random, &[3, 3, 30, 300]) * self.setup.latency;
            let faults = plot.len() + self.random.usize(usize::from(plot.is_empty())..4);
            let mut plot = plot.into_iter();
            for _ in 0..faults {
                let gap = self.up_to(longest_gap);
                self.run_for(gap);
                let fault = plot.next().unwrap_or_else(|| self.some_fault());
                self.inject(fault);
            }
            // A holder that was wrongly forgotten does no harm until a rival comes.
            if self.now < end && !self.one_in(4) {
                let (client, name, delay) = (self.random.usize(..CLIENTS), self.some_target().1, self.some_time());
                let (mode, hold) = (pick(&mut self.random, modes), self.sometimes(2));
                self.plan(delay.min(end - self.now), Plan { hold, ..Plan::new(client, name, mode) });
            }
            let gap = self.some_time() / 2;
            self.run_for(gap);
        }
    }

    pub fn outage(&mut self) {
        let (topology, slot) = (self.setup.topology, self.slot(0));
        let host = self.config.primary_of(slot);
        let longest = self.setup.grace * 3 / 4 - ms(500);
        let down = if self.random.bool() { longest } else { self.up_to(longest) };
        for copy in 0..topology.copies() {
            self.inject(if topology.copies() == 1 { Fault::Replicate(0) } else { Fault::Save(copy) });
        }
        self.inject(Fault::Save(host));
        let gap = self.up_to(self.setup.grace / 2);
        self.run_for(gap);
        let from_snapshot = self.random.bool();
        match (self.random.u8(..6), topology) {
            (0, _) => self.inject(Fault::Flush(host)),
            (1, _) => {
                (0..topology.majority()).for_each(|host| self.inject(Fault::Restart { host, down, from_snapshot }))
            }
            (2, Topology::Cluster) => {
                let (pace, lags) = (self.up_to(ms(100)), self.lags_up_to(ms(1000)));
                self.inject(Fault::Migrate(Migration { slot, pace, lags }));
            }
            (_, Topology::Quorum(_)) => {
                (0..topology.spare()).for_each(|host| self.inject(Fault::Freeze(host, FOR_GOOD)))
            }
            (5, _) => {
                let lags = self.lags_up_to(ms(1000));
                self.inject(Fault::SwitchOver(0, lags));
            }
            (kind, _) => {
                let dead = Fault::Restart { host, down: FOR_GOOD, from_snapshot };
                self.inject(if kind == 3 { Fault::Freeze(host, FOR_GOOD) } else { dead });
                let spread = self.up_to(down.min(ms(1000)));
                self.run_for(down - spread);
                let lags = self.lags_up_to(spread);
                self.inject(Fault::FailOver(0, lags));
            }
        }
        self.run_for(self.setup.grace * 5 / 4);
    }
}
