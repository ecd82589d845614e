//! Scenes in which a loss leaves little or no trace in `INFO`, written like those of [`scenes`](super::scenes).

use super::checks::Breach;
use super::faults::Fault;
use super::steps::{AT_ONCE, GRACE, KEY, MOMENT};
use super::world::World;
use crate::store::tag_of;

fn serve_a_grace_period(world: &mut World) {
    let first = world.wait(2);
    world.expect_grant(first, GRACE + MOMENT, Breach::Stall);
    world.let_go(first);
}

pub fn uncounted_flush(world: &mut World) {
    world.forget_holder(|world| world.inject(Fault::UncountedFlush(0)));
}

/// The holder's user could not count its epoch, and the rival's can.
pub fn uncounted_flush_of_an_uncounted_epoch(world: &mut World) {
    world.servers[0].denies_counting = true;
    serve_a_grace_period(world);
    world.forget_holder(|world| {
        world.inject(Fault::UncountedFlush(0));
        world.servers[0].denies_counting = false;
    });
}

pub fn statistics_are_reset_after_a_flush(world: &mut World) {
    world.forget_holder(|world| {
        world.inject(Fault::Flush(0));
        world.inject(Fault::ResetStatistics(0));
    });
}

pub fn marker_is_deleted_with_the_lock(world: &mut World) {
    world.forget_holder(|world| world.servers[0].data.0.retain(|key, _| key.ends_with("ledger")));
}

/// As a managed service might do it, with a command of its own.
pub fn uncounted_promotion(world: &mut World) {
    world.inject(Fault::Replicate(0));
    world.forget_holder(|world| {
        world.inject(Fault::FailOver(0, AT_ONCE));
        world.servers[1].life.commands.clear();
    });
}

fn hide_an_eviction(world: &mut World) {
    world.inject(Fault::Evict(0, Some(KEY.into())));
    world.inject(Fault::ResetStatistics(0));
}

/// Other prefixes then make more calls than the server had seen before.
pub fn eviction_is_hidden_on_a_busy_server(world: &mut World) {
    world.forget_holder(|world| {
        hide_an_eviction(world);
        world.keep_busy(0);
    });
}

pub fn eviction_is_hidden_by_a_second_reset(world: &mut World) {
    world.inject(Fault::ResetStatistics(0));
    serve_a_grace_period(world);
    world.forget_holder(hide_an_eviction);
}

pub fn slot_is_flushed(world: &mut World) {
    world.forget_holder(|world| world.inject(Fault::FlushSlot(0, world.slot(0))));
}

/// The node's marker is in its lowest slot. Its successor has not seen the lock's slot begin.
pub fn slot_is_flushed_long_after_the_lowest(world: &mut World) {
    world.inject(Fault::FlushSlot(0, 0));
    let other = world.plan(MOMENT, super::calls::Plan::new(2, 3, crate::Mode::Exclusive));
    world.expect_grant(other, GRACE * 2, Breach::Stall);
    assert!(world.servers[0].data.0.contains_key(&format!("leasehold:{{{}}}:node:lock:", tag_of(0))));
    slot_is_flushed(world);
}

/// The holder's connection stays open, and leads to a replica now.
pub fn demoted_primary_takes_writes(world: &mut World) {
    world.servers[0].writable_as_replica = true;
    world.hold(0);
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.wait(1);
    world.run_for(GRACE * 2);
}
