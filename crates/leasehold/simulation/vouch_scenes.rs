//! Scenes about vouching, written like those of [`scenes`](super::scenes). Client 2 is the voucher, unless they say
//! otherwise.

use std::time::Duration;

use super::calls::{Cue, Plan};
use super::checks::Breach;
use super::deployment::{HOSTS, Migration};
use super::faults::Fault;
use super::network::Ways;
use super::steps::{AT_ONCE, GRACE, MOMENT};
use super::vouch_steps::{BRIEFLY, VOUCHER};
use super::world::{CLIENTS, FOR_GOOD, World, ms};
use crate::engine::LinkId;
use crate::{Error, Mode};

pub fn planned_failover(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.inject(Fault::SwitchOver(0, AT_ONCE));
    world.expect_no_pause();
    world.let_rival_try();
}

pub fn planned_failovers_there_and_back(world: &mut World) {
    world.prepare_voucher();
    world.hold(0);
    world.holders_must_survive = true;
    for _ in 0..3 {
        world.inject(Fault::SwitchOver(0, AT_ONCE));
        world.expect_no_pause();
    }
    world.wait(1);
    world.run_for(GRACE * 2);
}

pub fn another_slot_arrives(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.inject(Fault::Migrate(Migration { slot: world.slot(2), pace: ms(1), lags: AT_ONCE }));
    world.expect_no_pause();
    let moved = world.plan(Duration::ZERO, Plan::new(1, 2, Mode::Exclusive));
    world.run_for(GRACE / 2);
    world.require(world.calls[moved].grant.is_none(), Breach::Overlap, "a slot that has moved was vouched for");
    world.let_rival_try();
}

pub fn backlog_is_freed(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::NewReplid(0));
    world.expect_no_pause();
}

pub fn replica_misses_the_grant(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::Replicate(0));
    world.hold_and_vanish();
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.run_for(MOMENT);
    world.inject(Fault::Replicate(0));
    world.let_voucher_look();
    world.let_rival_try();
}

/// It then has nothing that the new primary lacks, and catches up as if it had lost nothing.
pub fn old_primary_restarts_from_a_snapshot(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::Replicate(0));
    world.inject(Fault::Save(0));
    world.hold_and_vanish();
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.run_for(MOMENT);
    world.restart_now(0, true);
    world.inject(Fault::Replicate(0));
    world.let_voucher_look();
    world.let_rival_try();
}

/// The old primary's evidence is about the new one's first life, in which client 1 has vouched.
pub fn new_primary_restarts_from_a_snapshot(world: &mut World) {
    world.prepare_voucher();
    world.clients[1].upkeep.is_off = false;
    world.hold_briefly(1);
    world.inject(Fault::Pause(VOUCHER, GRACE / 4));
    world.inject(Fault::SwitchOver(0, AT_ONCE));
    world.inject(Fault::Save(1));
    world.run_for(GRACE / 15);
    world.use_other_name(1);
    world.run_for(BRIEFLY);
    world.hold_and_vanish();
    world.restart_now(1, true);
    world.let_voucher_look();
    world.let_rival_try();
}

pub fn planned_failover_in_a_grace_period(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.inject(Fault::Flush(0));
    world.wait(1);
    world.inject(Fault::SwitchOver(0, AT_ONCE));
    world.let_voucher_look();
    world.run_for(GRACE);
}

pub fn voucher_sleeps_through_another_primary(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::Pause(VOUCHER, GRACE + ms(1000)));
    world.depose();
    world.get_and_vanish();
    world.fail_back();
    world.let_voucher_look();
    world.let_rival_try();
}

/// Needs a short grace period, within which a call does not time out. The voucher sleeps once it has its claim, while
/// its next request waits for a round.
pub fn voucher_sleeps_through_two_more_primaries(world: &mut World) {
    world.prepare_voucher();
    world.depose();
    world.fail_back();
    // Only its own rounds show it the change, so that no lock begins an epoch.
    world.run_until(GRACE / 2, |world| world.clients[VOUCHER].upkeep.is_vouching());
    world.run_calls(2);
    world.inject(Fault::Cut(VOUCHER, vec![0], Ways { out: Duration::ZERO, back: ms(250) }));
    world.cut(VOUCHER, &[1, 2, 3, 4], world.setup.grace + ms(400));
    world.run_for(ms(260));
    world.inject(Fault::Pause(VOUCHER, world.setup.grace + ms(140)));
    world.depose();
    world.get_and_vanish();
    world.fail_back();
    world.run_for(ms(200));
    world.let_rival_try();
}

/// Needs a voucher with a long lease, which only looks, beside others with a short grace period.
pub fn onlooker_misses_a_primary(world: &mut World) {
    (0..CLIENTS).for_each(|client| world.clients[client].upkeep.is_off = client != VOUCHER);
    // This has it ask the witnesses, and go on doing so.
    world.with_engine(VOUCHER, |engine, now| engine.on_link_down(LinkId::locks(0), Some(Error::silence()), now));
    world.run_for(GRACE / 3 - ms(2500));
    world.depose();
    world.get_and_vanish();
    world.fail_back();
    world.run_for(ms(700));
    world.let_rival_try();
}

/// Behind a plain address, the demoted node stops while the voucher waits for it to catch up. The address then leads to
/// the first primary, whose table is as it left it.
pub fn kept_connection_breaks(world: &mut World) {
    world.prepare_voucher();
    world.inject(Fault::FailOver(0, AT_ONCE));
    let holder = world.wait(0);
    world.expect_grant(holder, GRACE * 2, Breach::Stall);
    world.prepare_voucher();
    world.isolate(0, FOR_GOOD);
    world.demotion_closes_connections = false;
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.use_other_name(VOUCHER);
    world.run_for(BRIEFLY);
    world.inject(Fault::Restart { host: 1, down: GRACE, from_snapshot: false });
    world.let_rival_try();
}

/// Nobody uses the first primary in its second term, so it still has the table of its first.
pub fn table_is_from_an_earlier_term(world: &mut World) {
    world.prepare_voucher();
    world.clients[VOUCHER].upkeep.is_off = true;
    world.depose();
    world.get_and_vanish();
    world.fail_back();
    world.run_for(GRACE / 3 + MOMENT);
    world.clients[VOUCHER].upkeep.is_off = false;
    world.inject(Fault::SwitchOver(0, AT_ONCE));
    world.let_voucher_look();
    world.let_rival_try();
}

/// Needs the first client's lease to be short. A waiter that stays with the first primary has its record dropped.
pub fn holder_renews_on_a_primary_in_between(world: &mut World) {
    world.prepare_voucher();
    world.hold(0);
    let waiter = world.wait(3);
    world.cut(3, &[1, 2, 3, 4], FOR_GOOD);
    world.inject(Fault::Pause(VOUCHER, GRACE / 3));
    world.depose();
    world.run_for(GRACE / 4);
    world.cue(waiter, Some(Duration::ZERO), Cue::Cancel);
    world.run_for(GRACE / 12 - MOMENT);
    world.isolate(0, FOR_GOOD);
    world.fail_back();
    world.use_other_name(VOUCHER);
    world.let_rival_try();
}

/// The waiter has not heard of its hand-off, and asks the new primary well after the epoch began.
pub fn hand_off_is_in_flight(world: &mut World) {
    world.prepare_voucher();
    let holder = world.hold(1);
    let waiter = world.wait(0);
    world.inject(Fault::HoldPushes(0, FOR_GOOD));
    world.inject(Fault::Pause(0, GRACE / 4));
    world.let_go(holder);
    world.inject(Fault::SwitchOver(0, AT_ONCE));
    world.expect_no_pause();
    world.expect_grant(waiter, GRACE / 4, Breach::Stall);
    world.isolate(0, FOR_GOOD);
    world.let_rival_try();
}

/// Needs the last client to have `grace=off`, and the first host's clock to be behind. The record then looks expired.
fn sweep_without_grace(world: &mut World, vouches_first: bool) {
    let first = world.use_other_name(VOUCHER);
    world.expect_grant(first, GRACE * 2, Breach::Stall);
    world.prepare_voucher();
    world.hold_and_vanish();
    world.run_for(GRACE * 6 / 10);
    world.use_other_name(VOUCHER);
    world.run_for(MOMENT);
    world.inject(Fault::SwitchOver(0, AT_ONCE));
    if vouches_first {
        world.expect_no_pause();
    } else {
        world.run_for(MOMENT);
        world.tend_host(1, 1, &crate::store::PrimaryInfo { fresh: true, ..world.info_on(1) });
    }
    world.tend_host(3, 1, &Default::default());
    world.let_voucher_look();
    world.let_rival_try();
}

pub fn client_without_grace_sweeps_first(world: &mut World) {
    sweep_without_grace(world, false);
}

pub fn client_without_grace_sweeps_later(world: &mut World) {
    sweep_without_grace(world, true);
}

/// What befalls a voucher, or the deployment, in the middle of vouching.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Dies,
    Sleeps,
    OldPrimaryIsFlushed,
    NewPrimaryIsFlushed,
    FailsBack,
}

/// Two clients vouch at once. Returns whether they were still at it after so many `calls`.
pub fn vouching_is_interrupted(world: &mut World, copies: bool, calls: usize, mishap: Mishap) -> bool {
    world.prepare_voucher();
    world.clients[1].upkeep.is_off = false;
    world.hold_briefly(1);
    world.hold_and_vanish();
    match copies {
        true => world.depose(),
        false => world.inject(Fault::SwitchOver(0, AT_ONCE)),
    }
    world.let_voucher_look();
    world.use_other_name(1);
    world.run_until(BRIEFLY, |world| world.clients[VOUCHER].upkeep.is_vouching());
    world.run_calls(calls);
    let was_vouching = world.clients[VOUCHER].upkeep.is_vouching();
    world.inject(match mishap {
        Mishap::Dies => Fault::Crash(VOUCHER),
        Mishap::Sleeps => Fault::Cut(VOUCHER, (0..HOSTS).collect(), Ways::both(GRACE / 4)),
        Mishap::OldPrimaryIsFlushed => Fault::Flush(0),
        Mishap::NewPrimaryIsFlushed => Fault::Flush(1),
        Mishap::FailsBack => Fault::FailOver(0, AT_ONCE),
    });
    if let Mishap::Dies | Mishap::Sleeps = mishap {
        let other = world.plan(Duration::ZERO, Plan::new(1, 3, Mode::Exclusive));
        world.expect_grant(other, ms(1000) + BRIEFLY, Breach::Stall);
    }
    world.let_rival_try();
    was_vouching
}
