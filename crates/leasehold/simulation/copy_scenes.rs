//! Scenes in which a deposed primary's table is sealed and copied, written like [`vouch_scenes`](super::vouch_scenes).

use std::time::Duration;

use super::calls::Plan;
use super::checks::Breach;
use super::faults::Fault;
use super::network::Ways;
use super::steps::{GRACE, KEY, MOMENT};
use super::vouch_steps::{BRIEFLY, VOUCHER};
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;
use crate::engine::LinkId;

pub fn deposed_in_a_grace_period(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.inject(Fault::Flush(0));
    world.wait(1);
    world.depose();
    world.let_voucher_look();
    world.run_for(GRACE);
}

/// Needs a short grace period, within which a call does not time out. The voucher sleeps before its claim, while the new
/// primary opens, grants and is flushed.
pub fn claim_comes_late(world: &mut World) {
    world.prepare_voucher();
    world.depose();
    world.run_until(GRACE / 2, |world| world.clients[VOUCHER].upkeep.is_vouching());
    world.run_calls(1);
    world.run_until(MOMENT, |world| world.clients[VOUCHER].links.contains_key(&LinkId::bulk(1)));
    world.inject(Fault::Pause(VOUCHER, world.setup.grace + ms(300)));
    world.get_and_vanish();
    world.inject(Fault::Flush(1));
    world.run_for(ms(400));
    world.let_rival_try();
}

/// The holder parks the name on the new primary, before the copy comes.
pub fn name_is_parked_before_the_copy(world: &mut World) {
    world.prepare_voucher();
    let parked = world.plan(Duration::ZERO, Plan { linger: Some(GRACE * 3), ..Plan::new(0, 0, Mode::Exclusive) });
    world.expect_grant(parked, MOMENT, Breach::Stall);
    world.inject(Fault::Replicate(0));
    world.cut(0, &[0], FOR_GOOD);
    world.depose();
    world.run_for(GRACE / 15);
    world.let_go(parked);
    world.expect_no_pause();
    let rival = world.wait(1);
    world.run_for(GRACE * 2);
    world.require(world.calls[rival].grant.is_none(), Breach::Overlap, "a parked name was granted");
}

/// As in `SENTINEL FAILOVER`, the old primary grants after its replica has left.
pub fn deposed_primary_is_copied(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::Replicate(0));
    world.hold_and_vanish();
    world.depose();
    world.expect_no_pause();
    world.let_rival_try();
}

pub fn replica_has_a_released_holder(world: &mut World) {
    world.prepare_voucher();
    let holder = world.hold(0);
    world.inject(Fault::Replicate(0));
    world.let_go(holder);
    world.depose();
    world.expect_no_pause();
    world.hold(1);
}

/// The voucher is slow to hear from the old primary.
pub fn release_comes_with_the_change(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::Replicate(0));
    let holder = world.hold(VOUCHER);
    world.depose();
    world.run_for(GRACE / 15);
    world.inject(Fault::Cut(VOUCHER, vec![0], Ways::both(MOMENT)));
    world.use_other_name(VOUCHER);
    world.run_until(MOMENT, |world| world.clients[VOUCHER].upkeep.is_vouching());
    world.let_go(holder);
    world.run_for(BRIEFLY);
    world.hold(1);
}

/// Client 0's last round is still fresh, and it hears of no other.
pub fn deposed_primary_is_asked_after_the_copy(world: &mut World) {
    world.prepare_voucher();
    world.run_for(GRACE / 15);
    world.hold_briefly(0);
    world.cut(0, &[1, 2, 3, 4], FOR_GOOD);
    world.depose();
    world.use_other_name(VOUCHER);
    world.run_for(MOMENT);
    world.hold(VOUCHER);
    world.wait(0);
}

/// Client 0 keeps asking the old primary, with a round that is still fresh.
pub fn deposed_primary_is_asked_during_the_copy(world: &mut World) {
    world.prepare_voucher();
    world.run_for(GRACE / 15);
    world.hold_briefly(0);
    world.cut(0, &[1, 2, 3, 4], FOR_GOOD);
    world.depose();
    let call = world.use_other_name(VOUCHER);
    world.run_until(BRIEFLY, World::is_sealed);
    world.wait(0);
    world.expect_grant(call, BRIEFLY, Breach::Stall);
}

pub fn deposed_primary_has_restarted(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::Save(0));
    world.hold_and_vanish();
    world.restart_now(0, true);
    world.depose();
    world.let_voucher_look();
    world.let_rival_try();
}

pub fn sealed_table_is_flushed(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.depose();
    world.let_voucher_look();
    world.run_until(BRIEFLY, World::is_sealed);
    world.inject(Fault::Flush(0));
    world.let_rival_try();
}

pub fn copy_is_flushed_before_it_opens(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.depose();
    world.let_voucher_look();
    world.run_until(BRIEFLY, |world| world.field(1, KEY).is_some());
    world.inject(Fault::Flush(1));
    world.tend(VOUCHER, 0);
    world.let_rival_try();
}

/// Client 1 vouches for the first, and the voucher comes when that has granted and been flushed.
pub fn second_epoch_wants_the_sealed_table(world: &mut World) {
    world.prepare_voucher();
    world.clients[1].upkeep.is_off = false;
    world.hold_briefly(1);
    world.inject(Fault::Pause(VOUCHER, GRACE / 4));
    world.depose();
    world.run_for(GRACE / 15);
    world.use_other_name(1);
    world.run_for(BRIEFLY);
    world.hold_and_vanish();
    world.inject(Fault::Flush(1));
    world.let_voucher_look();
    world.let_rival_try();
}

/// Needs the first clock to be ahead.
pub fn copy_goes_to_a_slower_clock(world: &mut World) {
    world.prepare_voucher();
    world.hold_briefly(0);
    world.depose();
    world.expect_no_pause();
    world.hold(1);
}
