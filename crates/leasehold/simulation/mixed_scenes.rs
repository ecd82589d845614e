//! Scenes in which clients differ in lease or grace period, written like those of [`scenes`](super::scenes).
//!
//! Client 1 has a lease and a grace period of 4 s. The others have 10 s of both.

use std::time::Duration;

use super::calls::{Phase, Plan};
use super::checks::Breach;
use super::faults::Fault;
use super::steps::{AT_ONCE, GRACE, MOMENT};
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;

/// Client 1 asks again each time that it is refused, as a scheduled job would.
fn keep_asking(world: &mut World) {
    for _ in 0..15 {
        world.plan(Duration::ZERO, Plan { wait: ms(900), hold: Some(MOMENT), ..Plan::new(1, 0, Mode::Exclusive) });
        world.run_for(ms(1000));
    }
}

pub fn short_grace_meets_a_long_lease(world: &mut World) {
    world.hold(0);
    world.inject(Fault::Replicate(0));
    world.run_for(GRACE * 4 / 5 + MOMENT);
    world.isolate(0, FOR_GOOD);
    world.inject(Fault::FailOver(0, AT_ONCE));
    keep_asking(world);
}

/// The flush takes the table's memory of both.
pub fn long_lease_meets_a_short_grace(world: &mut World) {
    world.hold_briefly(1);
    world.wait(0);
    world.isolate(0, FOR_GOOD);
    world.inject(Fault::Flush(0));
    keep_asking(world);
}

/// Client 2's renewal must be accepted, and is all that speaks for client 0.
pub fn short_grace_comes_first_after_a_flush(world: &mut World) {
    world.hold(0);
    let reachable = world.plan(Duration::ZERO, Plan::new(2, 1, Mode::Exclusive));
    world.run_for(MOMENT);
    world.isolate(0, FOR_GOOD);
    world.inject(Fault::Flush(0));
    keep_asking(world);
    world.require(!world.calls[reachable].lost, Breach::Loss, "a renewal was refused");
}

/// Their names are in different slots of one node.
pub fn unsafe_mix_shares_no_slot(world: &mut World) {
    world.hold(0);
    let other = world.plan(Duration::ZERO, Plan::new(1, 3, Mode::Exclusive));
    world.run_for(MOMENT);
    world.require(world.calls[other].phase == Phase::Over, Breach::Error, "the mix was not refused");
}

/// Needs client 0 to have a much longer grace period than the others.
pub fn long_grace_begins_the_epoch(world: &mut World) {
    world.hold_briefly(2);
    world.inject(Fault::Flush(0));
    let patient = world.wait(0);
    let other = world.plan(Duration::ZERO, Plan::new(2, 1, Mode::Exclusive));
    world.expect_grant(other, GRACE + MOMENT, Breach::Stall);
    world.expect_grant(patient, GRACE / 5 + MOMENT, Breach::Stall);
}
