//! The steps that scenes about vouching are written in.

use std::time::Duration;

use super::calls::Plan;
use super::checks::Breach;
use super::faults::Fault;
use super::steps::{AT_ONCE, GRACE, MOMENT};
use super::world::{CLIENTS, FOR_GOOD, World, ms};
use crate::Mode;

pub const VOUCHER: usize = 2;
/// In the first name's table.
pub const OTHER_NAME: usize = 1;
/// For a few rounds and requests, and for a call that is repeated.
pub const BRIEFLY: Duration = ms(200);

impl World {
    /// The voucher has just used the primary, and the other clients will leave the vouching to it.
    pub fn prepare_voucher(&mut self) {
        (0..CLIENTS).for_each(|client| self.clients[client].upkeep.is_off = client != VOUCHER);
        self.run_for(GRACE / 10);
        let call = self.use_other_name(VOUCHER);
        self.expect_grant(call, MOMENT, Breach::Stall);
        self.run_for(MOMENT);
    }

    pub fn use_other_name(&mut self, client: usize) -> usize {
        self.plan(Duration::ZERO, Plan { hold: Some(Duration::ZERO), ..Plan::new(client, OTHER_NAME, Mode::Exclusive) })
    }

    /// Once its last round is no longer fresh, so that its next lock shows it the change.
    pub fn let_voucher_look(&mut self) -> usize {
        self.run_for(GRACE / 15);
        self.use_other_name(VOUCHER)
    }

    pub fn expect_no_pause(&mut self) {
        let call = self.let_voucher_look();
        self.expect_grant(call, BRIEFLY, Breach::Stall);
    }

    /// A rival asks for the first name, and gets it when the rules allow.
    pub fn let_rival_try(&mut self) {
        self.run_for(BRIEFLY);
        let rival = self.wait(1);
        self.expect_grant(rival, GRACE * 2, Breach::Stall);
    }

    pub fn hold_and_vanish(&mut self) {
        self.hold(0);
        self.isolate(0, FOR_GOOD);
    }

    /// Waits out a grace period for it.
    pub fn get_and_vanish(&mut self) {
        let holder = self.wait(0);
        self.expect_grant(holder, GRACE * 2, Breach::Stall);
        self.isolate(0, FOR_GOOD);
    }

    /// The first primary has not heard that it was deposed, and so keeps its replication id.
    pub fn fail_back(&mut self) {
        let history = self.servers[0].life.history;
        self.demotion_closes_connections = false;
        self.inject(Fault::FailOver(0, AT_ONCE));
        self.servers[0].life.history = history;
    }

    /// Runs until the voucher has had this many more of its requests run.
    pub fn run_calls(&mut self, calls: usize) {
        let until = self.traffic.calls + calls;
        self.run_until(BRIEFLY, |world| world.traffic.calls >= until);
    }

    pub fn is_sealed(&self) -> bool {
        self.field(0, "head").is_some_and(|head| head.starts_with("sealed"))
    }
}
