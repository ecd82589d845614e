//! Scenes on a quorum of three, written like those of [`scenes`](super::scenes).

use std::time::Duration;

use super::calls::{Phase, Plan};
use super::checks::Breach;
use super::faults::Fault;
use super::steps::{GRACE, KEY, MOMENT};
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;

pub fn offers_are_revoked(world: &mut World) {
    let call = world.plan(Duration::ZERO, Plan::new(0, 0, Mode::Exclusive));
    world.run_until(MOMENT, |world| world.servers[..3].iter().filter(|at| at.data.0.contains_key(KEY)).count() > 1);
    world.inject(Fault::Revoke(0));
    world.expect_grant(call, MOMENT, Breach::Stall);
}

/// Needs the first node's clock to be ahead.
pub fn majorities_differ(world: &mut World) {
    world.cut(0, &[2], FOR_GOOD);
    world.cut(1, &[0], FOR_GOOD);
    world.hold_briefly(0);
    world.hold(1);
}

pub fn offers_expire_before_their_commit(world: &mut World) {
    world.hold_briefly(0);
    let slow = world.plan(Duration::ZERO, Plan::new(0, 0, Mode::Exclusive));
    world.run_until(MOMENT, |world| world.servers[0].data.0.contains_key(KEY));
    assert!(matches!(world.calls[slow].phase, Phase::Asking(_)));
    world.inject(Fault::Pause(0, GRACE + ms(1000)));
    world.run_for(GRACE + MOMENT);
    world.hold_briefly(1);
    world.expect_grant(slow, GRACE, Breach::Stall);
}
