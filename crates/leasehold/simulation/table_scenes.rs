//! Scenes about tables, mirrors and eviction, written like those of [`scenes`](super::scenes).

use std::time::Duration;

use redis::Value;

use super::calls::{Cue, Plan};
use super::checks::Breach;
use super::faults::Fault;
use super::keyspace::bulk;
use super::steps::{AT_ONCE, GRACE, KEY, MOMENT};
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;

const PERMIT: Mode = Mode::Permits { taken: 1, of: 2 };

fn evict_all_that_expires(world: &mut World) {
    world.servers[0].data.0.retain(|_, entry| entry.expires_ms.is_none());
}

/// Another kind of client makes one attempt.
fn foreign_client_gets_it(world: &mut World) -> bool {
    let expires = (world.servers[0].clock_ms(world.now) + GRACE.as_millis() as i64).to_string();
    world.command(0, &["SET", KEY, "theirs", "NX", "GET", "PXAT", &expires]) == Value::Nil
}

pub fn mirror_is_evicted(world: &mut World) {
    world.hold(0);
    evict_all_that_expires(world);
    world.wait(1);
}

pub fn table_is_evicted(world: &mut World) {
    world.forget_holder(|world| world.inject(Fault::Evict(0, Some(world.table_key()))));
}

/// The mirror is left over. It belongs to nobody, as its holder lets go while it cannot reach Redis.
pub fn mirror_outlives_its_record(world: &mut World) {
    world.hold_briefly(0);
    let expires = (world.servers[0].clock_ms(world.now) + FOR_GOOD.as_millis() as i64).to_string();
    world.command(0, &["SET", KEY, "lh2 5", "PXAT", &expires]);
    world.hold(1);
}

pub fn foreign_client_comes_after_an_eviction(world: &mut World) {
    world.hold(0);
    evict_all_that_expires(world);
    world.run_for(GRACE / 5 + MOMENT);
    let overlap = foreign_client_gets_it(world);
    world.require(!overlap, Breach::Overlap, "a renewal has not restored the mirror");
}

/// It comes before the next renewal, so the holder must be told, and must leave the other's key alone.
pub fn foreign_client_takes_an_evicted_mirror(world: &mut World) {
    let holder = world.hold(0);
    evict_all_that_expires(world);
    assert!(foreign_client_gets_it(world));
    world.run_for(GRACE / 5 + MOMENT);
    world.require(world.calls[holder].lost, Breach::FalseTrust, "the holder is not told at its next renewal");
    world.let_go(holder);
    let rival = world.wait(1);
    let excluded = world.calls[rival].grant.is_none() && world.command(0, &["GET", KEY]) == bulk("theirs");
    world.require(excluded, Breach::Overlap, "the other client's lock was taken");
}

/// One of two permits is held throughout, so the name is never free. Only the table shows the dead holder.
pub fn holder_of_a_permit_dies_on_a_cache(world: &mut World) {
    world.setup.evictions = (0.9, false);
    world.hold_as(0, PERMIT);
    world.hold_as(1, PERMIT);
    world.inject(Fault::Crash(0));
    let next = world.ask_for(2, PERMIT);
    world.expect_grant(next, GRACE + MOMENT, Breach::Stall);
}

pub fn unused_slot_is_wanted_after_the_grace(world: &mut World) {
    world.inject(Fault::Flush(0));
    world.wait(0);
    world.run_for(GRACE + MOMENT);
    let other = world.plan(Duration::ZERO, Plan::new(1, 3, Mode::Exclusive));
    world.expect_grant(other, MOMENT, Breach::Stall);
}

pub fn parked_name_meets_a_new_epoch(world: &mut World) {
    let parked = world.plan(Duration::ZERO, Plan { linger: Some(GRACE * 3), ..Plan::new(0, 0, Mode::Exclusive) });
    world.expect_grant(parked, MOMENT, Breach::Stall);
    world.let_go(parked);
    world.inject(Fault::Save(0));
    world.restart_now(0, true);
    let rival = world.wait(1);
    world.run_for(GRACE * 2);
    world.require(world.calls[rival].grant.is_none(), Breach::Overlap, "a parked name was granted");
    world.expect_grant(rival, GRACE + MOMENT, Breach::Stall);
}

/// The replica's record has long expired, but only because it missed the renewals.
pub fn renewals_are_lost_with_the_primary(world: &mut World) {
    world.hold(0);
    world.inject(Fault::Replicate(0));
    world.run_for(GRACE * 2);
    world.isolate(0, FOR_GOOD);
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.tend_host(1, 1, &world.info_on(1));
    let kept = world.table(1).get(KEY).is_some_and(|value| value.contains(" h x "));
    world.require(kept, Breach::Loss, "a valid holder's record was dropped in the grace period");
}

/// A table must be able to show that it has dropped no holder since some time.
pub fn dead_holder_is_dropped(world: &mut World) {
    world.hold(0);
    world.inject(Fault::Crash(0));
    let next = world.wait(1);
    world.expect_grant(next, GRACE + MOMENT, Breach::Stall);
    let just_now = world.servers[0].clock_ms(world.now - MOMENT);
    let settled = world.table(0).get("settled").and_then(|text| text.parse().ok());
    world.require(settled > Some(just_now), Breach::FalseTrust, "the table claims to have dropped nobody");
}

/// Nobody asks for the dead holder's name again.
pub fn holder_dies_beside_other_work(world: &mut World) {
    world.hold(0);
    world.inject(Fault::Crash(0));
    world.run_for(GRACE + MOMENT);
    let other = world.plan(Duration::ZERO, Plan { repeats: 20, hold: Some(ms(5)), ..Plan::new(1, 1, Mode::Exclusive) });
    world.cue(other, Some(MOMENT), Cue::LetGo);
    world.run_for(MOMENT * 10);
    world.require_no_names(Breach::Leftover);
}
