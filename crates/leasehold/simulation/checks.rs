//! The promises, judged from outside: by what guards tell their callers, and by what is left at the end.

use std::fmt::Display;
use std::time::Duration;

use super::calls::{Call, Cue, NAMES, Phase, Plan};
use super::keyspace::Data;
use super::world::{World, ms, note};
use crate::Mode;
use crate::engine::PATIENCE;
use crate::store::PrimaryInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// Conflicting guards are valid together.
    Overlap,
    /// A token did not rise.
    Token,
    /// A lost guard is valid again, or one stays valid whose key is gone.
    FalseTrust,
    /// A holder lost its lock to a fault that it should survive.
    Loss,
    /// A waiter is not served in time.
    Stall,
    /// A record that belongs to nobody blocks a name.
    Ghost,
    /// A key or some of the engine's memory outlasts all use.
    Leftover,
    /// A script or a call fails without cause.
    Error,
}

#[derive(Debug)]
pub struct Violation {
    pub breach: Breach,
    pub what: String,
}

impl World {
    pub fn require(&mut self, holds: bool, breach: Breach, otherwise: impl Display) {
        if !holds && self.violation.is_none() {
            note!(self, "VIOLATION {breach:?}: {otherwise}");
            self.violation = Some(Violation { breach, what: otherwise.to_string() });
        }
    }

    /// Asks every guard, also those of paused clients, what it would say at this instant.
    pub fn check_guards(&mut self) {
        let mut trusted = smallvec::SmallVec::<[usize; 8]>::new();
        for call in 0..self.calls.len() {
            let Call { phase: Phase::Holding, guard: Some(ref guard), plan, lost, .. } = self.calls[call] else {
                continue;
            };
            let loss = guard.check().err();
            // A revoked guard still promises that nobody else is granted while it has trust left.
            if loss.is_none() || !guard.trust_left().is_zero() {
                trusted.push(call);
            }
            match (loss, lost) {
                (None, true) => self.require(false, Breach::FalseTrust, format!("call {call} is valid again")),
                (Some(loss), false) => {
                    note!(self, "call {call} has lost its lock: {loss:?}");
                    self.calls[call].lost = true;
                    let excused = !self.holders_must_survive || self.clients[plan.client].closed;
                    self.require(excused, Breach::Loss, format!("call {call} is lost: {loss:?}"));
                }
                _ => {}
            }
        }
        if trusted.len() > 1 {
            for (name, text) in NAMES.iter().enumerate() {
                let holders =
                    trusted.iter().map(|&call| &self.calls[call]).filter(|call| call.plan.names().any(|it| it == name));
                let fit = compatible(holders.map(|call| call.mode));
                self.require(fit, Breach::Overlap, format_args!("{text} is over-held, of calls {trusted:?}"));
            }
        }
    }

    /// Guards that can be held together may reach their callers in any order, if their calls overlap.
    pub fn check_token(&mut self, call: usize, name: usize, token: u64) {
        let new = &self.calls[call];
        let offends = |old: &Call| {
            let Some((granted, ref tokens)) = old.grant else { return false };
            tokens.iter().filter(|(its_name, _)| *its_name == name).any(|&(_, its_token)| {
                let ordered = granted < new.began || !compatible([old.plan.mode, new.mode].into_iter());
                // Two readers of a quorum can be offered the same token by different nodes.
                if ordered { its_token >= token } else { its_token == token && self.setup.topology.copies() == 1 }
            })
        };
        let earlier = self.calls.iter().position(offends);
        self.require(earlier.is_none(), Breach::Token, format_args!("call {call} is not above call {earlier:?}"));
    }

    /// Ends all faults and drops every guard. Each waiter must then be served in time, and nothing may be left.
    pub fn finish(&mut self) {
        self.heal();
        self.draining = true;
        for call in 0..self.calls.len() {
            self.cue(call, Some(Duration::ZERO), Cue::LetGo);
        }
        if let Some(client) = self.clients.iter().position(|client| !client.crashed && !client.closed) {
            for name in 0..NAMES.len() {
                if self.calls.iter().any(|call| call.plan.names().any(|it| it == name)) {
                    self.plan(Duration::ZERO, Plan::new(client, name, Mode::Exclusive));
                }
            }
        }
        // A dead holder's lease and a grace period run side by side. A record that has come from another host is
        // off by their clocks' difference, and a restarted server's uptime by a second.
        let lease = self.setup.leases.into_iter().max().unwrap_or_default();
        let skew = self.setup.skews.into_iter().max().unwrap_or_default();
        let lingering: Duration = self.calls.iter().filter_map(|call| call.plan.linger).sum();
        let noticing = lease / 5 + ms(1000) + self.setup.latency * 200;
        let limit = (lease + skew).max(self.setup.graces.into_iter().max().unwrap_or_default() + ms(1000))
            + lingering
            + noticing;
        let unserved = |world: &Self| world.calls.iter().position(|call| call.phase != Phase::Over);
        let served = self.run_until(limit, |world| unserved(world).is_none());
        let call = unserved(self);
        self.require(served, Breach::Stall, format_args!("call {call:?} still waits, {limit:?} after the faults"));

        self.run_for(lease.max(PATIENCE) + skew + lingering + ms(1000));
        let busy = self.clients.iter().position(|client| {
            let idle = !client.upkeep.is_vouching() && client.shared().with_engine(|engine, _| engine.is_empty());
            !client.crashed && !client.finished && !idle
        });
        self.require(busy.is_none(), Breach::Leftover, format_args!("the engine of client {busy:?} is not empty"));
        self.sweep();
        self.require_no_names(Breach::Leftover);
    }

    /// No key but the tables and the ledger, and no name in a table.
    pub fn require_no_names(&mut self, breach: Breach) {
        for host in self.config.primaries.clone() {
            let now_ms = self.servers[host].clock_ms(self.now);
            self.servers[host].data.expire(now_ms);
            // A promoted replica may still have keys of a slot that had left, which no script can reach.
            let server = &self.servers[host];
            let mut keys = server.data.0.iter().filter(|(key, _)| server.redirect(&[key]).is_none());
            let left = keys.find(|(key, entry)| match &entry.data {
                Data::Hash(fields) if key.contains("}:epoch:") => fields.keys().any(|field| field.contains(':')),
                _ => !key.ends_with("}:ledger"),
            });
            if let Some(left) = left.map(|left| format!("host {host} still has {left:?}")) {
                self.require(false, breach, left);
            }
        }
    }

    /// The records of dead holders stay until some client sweeps them, once their table has an epoch past its grace.
    pub fn sweep(&mut self) {
        for _ in 0..2 {
            for host in self.config.primaries.clone() {
                let primary = PrimaryInfo { fresh: true, ..self.info_on(host) };
                (0..3).for_each(|_| self.tend_host(0, host, &primary));
            }
            self.run_for(self.setup.graces[0] + ms(1));
        }
    }
}

/// Whether one name may be held in all these modes at once.
fn compatible(mut modes: impl Iterator<Item = Mode>) -> bool {
    let Some(first) = modes.next() else { return true };
    let join = |sum, mode| match (sum, mode) {
        (Mode::Shared, Mode::Shared) => Some(Mode::Shared),
        (Mode::Permits { taken, of }, Mode::Permits { taken: more, .. }) if taken + more <= of => {
            Some(Mode::Permits { taken: taken + more, of })
        }
        _ => None,
    };
    modes.try_fold(first, join).is_some()
}
