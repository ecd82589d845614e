//! Scenes in which a loss leaves little or no trace in `INFO`, written like those of [`scenes`](super::scenes).

use super::checks::Breach;
use super::faults::Fault;
use super::steps::{AT_ONCE, GRACE, MOMENT};
use super::world::World;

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

/// As a managed service might do it, with a command of its own.
pub fn uncounted_promotion(world: &mut World) {
    world.inject(Fault::Replicate(0));
    world.forget_holder(|world| {
        world.inject(Fault::FailOver(0, AT_ONCE));
        world.servers[1].life.commands.clear();
    });
}

pub fn slot_is_flushed(world: &mut World) {
    world.forget_holder(|world| world.inject(Fault::FlushSlot(0, world.slot(0))));
}

/// The holder's connection stays open, and leads to a replica now.
pub fn demoted_primary_takes_writes(world: &mut World) {
    world.servers[0].writable_as_replica = true;
    world.hold(0);
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.wait(1);
    world.run_for(GRACE * 2);
}

pub fn first_replica_attaches(world: &mut World) {
    world.hold_briefly(0);
    world.inject(Fault::NewReplid(0));
    world.hold(1);
}

/// The first server is the same process, and still has the epoch that it began.
pub fn managed_failover_there_and_back(world: &mut World) {
    world.hold_briefly(2);
    world.inject(Fault::FailOver(0, AT_ONCE));
    serve_a_grace_period(world);
    world.forget_holder(|world| world.inject(Fault::FailOver(0, AT_ONCE)));
}
