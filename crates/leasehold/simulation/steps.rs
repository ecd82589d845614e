//! The steps that scenes are written in.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::Value;

use super::calls::{Cue, Plan};
use super::checks::Breach;
use super::deployment::{HOSTS, Lags};
use super::faults::Fault;
use super::keyspace::Data;
use super::network::Ways;
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;

pub const GRACE: Duration = ms(10_000);
pub const MOMENT: Duration = ms(50);
/// That of the first name.
pub const KEY: &str = "lock:{b}1";
pub const AT_ONCE: Lags = [Duration::ZERO; HOSTS];

impl World {
    pub fn ask_for(&mut self, client: usize, mode: Mode) -> usize {
        let call = self.plan(Duration::ZERO, Plan::new(client, 0, mode));
        self.run_for(MOMENT);
        call
    }

    pub fn wait(&mut self, client: usize) -> usize {
        self.ask_for(client, Mode::Exclusive)
    }

    pub fn expect_grant(&mut self, call: usize, limit: Duration, otherwise: Breach) {
        let granted = self.run_until(limit, |world| world.calls[call].grant.is_some());
        self.require(granted, otherwise, format_args!("call {call} is not granted within {limit:?}"));
    }

    pub fn hold_as(&mut self, client: usize, mode: Mode) -> usize {
        let call = self.plan(Duration::ZERO, Plan::new(client, 0, mode));
        self.expect_grant(call, MOMENT, Breach::Stall);
        call
    }

    pub fn hold(&mut self, client: usize) -> usize {
        self.hold_as(client, Mode::Exclusive)
    }

    pub fn let_go(&mut self, call: usize) {
        self.cue(call, Some(Duration::ZERO), Cue::LetGo);
        self.run_for(MOMENT);
    }

    /// Leaves the client connected, with a fresh round.
    pub fn hold_briefly(&mut self, client: usize) {
        let call = self.hold(client);
        self.let_go(call);
    }

    pub fn cut(&mut self, client: usize, hosts: &[usize], lasting: Duration) {
        self.inject(Fault::Cut(client, hosts.to_vec(), Ways::both(lasting)));
    }

    /// Holds back what the client sends on its present connections, which it will give up on.
    pub fn delay_requests(&mut self, client: usize, lasting: Duration) {
        self.inject(Fault::Stall(client, Ways { out: lasting, back: Duration::ZERO }));
    }

    pub fn isolate(&mut self, client: usize, lasting: Duration) {
        self.cut(client, &[0, 1, 2, 3, 4], lasting);
    }

    pub fn restart_now(&mut self, host: usize, from_snapshot: bool) {
        self.inject(Fault::Restart { host, down: Duration::ZERO, from_snapshot });
    }

    /// The fields of the table that keeps the first name on `host`.
    pub fn table(&mut self, host: usize) -> &mut BTreeMap<String, String> {
        let key = self.table_key();
        match self.servers[host].data.0.get_mut(&key).map(|entry| &mut entry.data) {
            Some(Data::Hash(fields)) => fields,
            other => panic!("host {host} has {other:?} for a table"),
        }
    }

    pub fn field(&self, host: usize, field: &str) -> Option<&String> {
        match &self.servers[host].data.0.get(&self.table_key())?.data {
            Data::Hash(fields) => fields.get(field),
            _ => None,
        }
    }

    pub fn table_key(&self) -> String {
        self.clients[0].shared().store.table_key(self.slot(0))
    }

    /// Runs a command of some other client.
    pub fn command(&mut self, host: usize, words: &[&str]) -> Value {
        let now_ms = self.servers[host].clock_ms(self.now);
        self.servers[host].data.expire(now_ms);
        self.servers[host].data.run(words[0], &words[1..], now_ms).expect("the command works")
    }

    /// For scenes in which a seal would keep a deposed primary from doing harm.
    pub fn let_nobody_vouch(&mut self) {
        self.clients.iter_mut().for_each(|client| client.upkeep.is_off = true);
    }

    /// The old primary never hears of it.
    pub fn depose(&mut self) {
        let mut lags = AT_ONCE;
        lags[self.config.primaries[0]] = FOR_GOOD;
        self.inject(Fault::FailOver(0, lags));
    }

    /// Client 0 holds and is cut off, Redis forgets it, and client 1 asks.
    pub fn forget_holder(&mut self, forget: impl FnOnce(&mut Self)) {
        self.hold(0);
        self.isolate(0, FOR_GOOD);
        forget(self);
        let rival = self.wait(1);
        self.expect_grant(rival, GRACE * 2, Breach::Stall);
    }
}
