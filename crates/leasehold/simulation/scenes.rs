//! Schedules written out step by step. Each keeps every promise as long as all rules apply.
//!
//! Leases and the grace period are 10 s unless a scene's setup says otherwise, and all play on the first name.

use std::time::Duration;

use super::calls::{Cue, Plan};
use super::checks::Breach;
use super::deployment::{Lags, Migration};
use super::faults::Fault;
use super::network::Ways;
use super::steps::{AT_ONCE, GRACE, KEY, MOMENT};
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;
use crate::engine::LinkId;

const PERMIT: Mode = Mode::Permits { taken: 1, of: 2 };

pub fn holder_is_cut_off(world: &mut World) {
    world.forget_holder(|_| {});
}

pub fn restart_empty(world: &mut World) {
    world.forget_holder(|world| world.restart_now(0, false));
}

pub fn restart_as_the_second_turns(world: &mut World) {
    world.run_for(ms(980));
    world.forget_holder(|world| {
        world.restart_now(0, false);
        world.run_for(ms(20));
    });
}

pub fn failover_behind_one_address(world: &mut World) {
    world.forget_holder(|world| world.inject(Fault::FailOver(0, AT_ONCE)));
}

pub fn table_comes_back(world: &mut World) {
    world.hold_briefly(2);
    world.inject(Fault::Save(0));
    world.forget_holder(|world| world.restart_now(0, true));
}

pub fn released_holder_comes_back(world: &mut World) {
    let first = world.hold(0);
    world.inject(Fault::Save(0));
    world.let_go(first);
    world.hold(1);
    world.holders_must_survive = true;
    world.restart_now(0, true);
    world.run_for(GRACE * 2);
}

pub fn two_holders_reclaim(world: &mut World) {
    world.hold_as(0, PERMIT);
    world.hold_as(1, PERMIT);
    world.holders_must_survive = true;
    world.restart_now(0, false);
    world.run_for(GRACE * 2);
}

pub fn grant_arrives_slowly(world: &mut World) {
    world.hold_briefly(0);
    world.inject(Fault::Stall(0, Ways { out: Duration::ZERO, back: ms(400) }));
    let slow = world.wait(0);
    world.expect_grant(slow, ms(500), Breach::Stall);
    world.isolate(0, FOR_GOOD);
    let rival = world.wait(1);
    world.expect_grant(rival, GRACE, Breach::Stall);
}

/// Redis keeps the record, but the holder hears of that only after its trust has ended.
pub fn renewal_is_confirmed_too_late(world: &mut World) {
    world.hold(0);
    world.inject(Fault::Cut(0, vec![0], Ways { out: Duration::ZERO, back: GRACE + ms(200) }));
    world.run_for(GRACE + ms(2000));
}

pub fn hand_off_arrives_after_queueing_again(world: &mut World) {
    let first = world.hold(0);
    world.wait(1);
    world.inject(Fault::HoldPushes(1, GRACE + ms(2000)));
    world.isolate(1, GRACE + ms(1000));
    world.let_go(first);
    let third = world.wait(2);
    world.expect_grant(third, GRACE, Breach::Stall);
    world.run_for(GRACE / 2);
}

pub fn release_arrives_after_the_next_grant(world: &mut World) {
    let first = world.hold(0);
    world.isolate(0, GRACE + ms(500));
    world.let_go(first);
    world.run_for(GRACE);
    world.hold(1);
    world.run_for(ms(500));
    world.wait(2);
}

pub fn record_is_deleted_by_hand(world: &mut World) {
    let holder = world.hold(0);
    // The first node of a quorum keeps its copy.
    for host in world.setup.topology.spare()..world.setup.topology.copies() {
        world.run_for(MOMENT);
        world.table(host).remove(KEY);
    }
    let told = world.run_until(GRACE / 4, |world| world.calls[holder].lost);
    world.require(told, Breach::FalseTrust, "the holder is not told at its next renewal");
}

pub fn acquire_arrives_after_its_release(world: &mut World) {
    world.hold_briefly(0);
    world.inject(Fault::Stall(0, Ways::both(ms(3000))));
    world.plan(Duration::ZERO, Plan { hold: Some(MOMENT), ..Plan::new(0, 0, Mode::Exclusive) });
    world.run_for(ms(3100));
    world.require_no_names(Breach::Ghost);
}

pub fn reclaim_arrives_after_new_grants(world: &mut World) {
    world.hold_as(0, PERMIT);
    world.run_for(MOMENT);
    world.inject(Fault::Cut(0, vec![0], Ways { out: GRACE + ms(1000), back: Duration::ZERO }));
    world.inject(Fault::Flush(0));
    let first = world.ask_for(1, PERMIT);
    world.expect_grant(first, GRACE + MOMENT, Breach::Stall);
    world.run_for(ms(1500));
    let second = world.ask_for(2, PERMIT);
    world.expect_grant(second, MOMENT, Breach::Ghost);
    world.ask_for(3, PERMIT);
}

pub fn readers_are_granted_together(world: &mut World) {
    let writer = world.hold(0);
    world.ask_for(1, Mode::Shared);
    world.ask_for(2, Mode::Shared);
    world.let_go(writer);
}

/// The second slot of the batch has given out tokens ahead of the clock, as a busy one does.
pub fn two_slots_share_a_token(world: &mut World) {
    world.hold_briefly(0);
    world.plan(Duration::ZERO, Plan { hold: Some(Duration::ZERO), ..Plan::new(0, 3, Mode::Exclusive) });
    world.run_for(MOMENT);
    let mark = (world.servers[0].clock_ms(world.now) + 40) * 1000;
    world.table(0).insert("token".into(), mark.to_string());
    let first = world.hold(0);
    world.cue(first, Some(Duration::ZERO), Cue::LetGo);
    world.plan(Duration::ZERO, Plan::new(0, 3, Mode::Exclusive));
    world.hold(0);
}

pub fn promoted_replica_restarts_while_witnesses_lag(world: &mut World) {
    world.hold(0);
    world.inject(Fault::FailOver(0, [FOR_GOOD, ms(0), GRACE * 2, GRACE * 2, GRACE * 2]));
    world.restart_now(1, false);
    world.run_for(GRACE * 2 - MOMENT);
    world.isolate(0, FOR_GOOD);
    world.run_for(MOMENT * 2);
    let rival = world.wait(1);
    world.expect_grant(rival, GRACE * 2, Breach::Stall);
}

/// One sentinel is with them, and never hears of the failover.
pub fn holder_stays_with_the_deposed_primary(world: &mut World) {
    world.let_nobody_vouch();
    world.hold(0);
    world.cut(0, &[1, 3, 4], FOR_GOOD);
    world.cut(1, &[0, 2], FOR_GOOD);
    world.inject(Fault::FailOver(0, [FOR_GOOD, ms(0), FOR_GOOD, ms(0), ms(0)]));
    let rival = world.wait(1);
    world.expect_grant(rival, GRACE * 2, Breach::Stall);
}

/// Needs leases well below the grace period.
pub fn waiter_stays_with_the_deposed_primary(world: &mut World) {
    world.hold(0);
    world.wait(1);
    world.cut(1, &[1, 2, 3, 4], FOR_GOOD);
    world.depose();
    world.run_for(GRACE);
}

/// The waiter hears of it only once the holder, which moved on, is back on the old primary.
pub fn deposed_primary_hands_off_and_is_promoted_again(world: &mut World) {
    waiter_stays_with_the_deposed_primary(world);
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.run_for(GRACE / 10);
    world.cut(1, &[1, 2, 3, 4], Duration::ZERO);
    world.run_for(GRACE * 2);
}

/// The holder's release reaches the old primary alone, and a rival has the lock on the new one by the time that the
/// waiter meets it.
pub fn deposed_primary_hands_off_to_a_waiter_who_moves(world: &mut World) {
    let first = world.hold(0);
    world.wait(1);
    for client in [0, 1] {
        world.cut(client, &[1, 2, 3, 4], GRACE * 3 / 2);
    }
    world.run_for(ms(600));
    world.depose();
    let rival = world.wait(2);
    world.let_go(first);
    world.expect_grant(rival, GRACE + MOMENT, Breach::Stall);
    world.run_for(GRACE);
}

/// The waiter's round is still fresh when the holder's key expires on the old primary.
pub fn holder_moves_at_the_last_moment(world: &mut World) {
    world.hold(0);
    world.cut(0, &[0], FOR_GOOD);
    world.inject(Fault::Pause(0, world.setup.leases[0] - ms(250)));
    world.run_for(world.setup.leases[0] - ms(350));
    world.wait(1);
    world.cut(1, &[1, 2, 3, 4], FOR_GOOD);
    world.depose();
    world.run_for(ms(1000));
}

/// The replica's clock is behind, so it still has a grant that its caller never saw.
pub fn unseen_grant_comes_back(world: &mut World) {
    world.hold_briefly(0);
    world.inject(Fault::Cut(0, vec![0], Ways { out: Duration::ZERO, back: FOR_GOOD }));
    world.wait(0);
    world.inject(Fault::Replicate(0));
    world.inject(Fault::Pause(0, GRACE + ms(1000)));
    world.run_for(GRACE);
    world.hold(1);
    world.isolate(1, FOR_GOOD);
    world.depose();
    world.run_for(GRACE);
}

/// The longest outage that a holder is promised to survive, of a primary that refuses nothing and answers nothing.
pub fn primary_falls_silent(world: &mut World) {
    world.hold(0);
    world.holders_must_survive = true;
    let lease = world.setup.leases[0];
    world.run_for(lease / 5 - lease / 100);
    world.inject(Fault::Freeze(0, FOR_GOOD));
    world.run_for(lease * 3 / 4 - ms(500));
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.run_for(GRACE);
}

/// Failing over and back raises the node's term, which a client without witnesses never hears of.
pub fn client_with_an_old_term_keeps_asking(world: &mut World) {
    let first = world.hold(0);
    world.wait(1);
    world.cut(1, &[1, 2, 3, 4], FOR_GOOD);
    world.depose();
    world.depose();
    world.run_for(ms(1000));
    let rival = world.wait(2);
    world.let_go(first);
    world.expect_grant(rival, GRACE + ms(1000), Breach::Stall);
}

/// Needs the first clock to be ahead, so that the replica keeps the entry for longer than the grace period.
pub fn cancelled_waiter_comes_back(world: &mut World) {
    let holder = world.hold(0);
    let cancelled = world.wait(1);
    world.inject(Fault::Replicate(0));
    world.cue(cancelled, Some(Duration::ZERO), Cue::Cancel);
    world.run_for(MOMENT);
    world.inject(Fault::FailOver(0, AT_ONCE));
    let waiter = world.wait(1);
    world.run_for(GRACE + ms(1000));
    world.let_go(holder);
    world.expect_grant(waiter, MOMENT, Breach::Ghost);
}

/// Needs the first clock to be ahead too. Breaking a lock by force waives exclusion, but not fencing.
pub fn unseen_grant_is_broken_and_comes_back(world: &mut World) {
    world.hold_briefly(0);
    world.inject(Fault::Cut(0, vec![0], Ways { out: Duration::ZERO, back: FOR_GOOD }));
    let slow = world.wait(0);
    world.inject(Fault::Replicate(0));
    world.revoke(0, true);
    world.hold_briefly(1);
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.expect_grant(slow, GRACE * 2, Breach::Stall);
}

/// In Cluster, where a new table does not learn which of the holder's requests are late.
pub fn renewal_arrives_after_a_downgrade(world: &mut World) {
    let holder = world.hold(0);
    world.delay_requests(0, FOR_GOOD);
    world.run_for(GRACE * 2 / 5);
    world.cue(holder, Some(Duration::ZERO), Cue::Downgrade);
    world.run_for(MOMENT);
    world.inject(Fault::Flush(0));
    world.run_for(GRACE * 13 / 10);
    world.heal();
    world.run_for(MOMENT);
    world.hold_as(1, Mode::Shared);
}

/// A renewal that followed an `ASK` reaches the target after both holders have reclaimed there.
pub fn visit_arrives_after_the_migration(world: &mut World) {
    // This opens a connection to the target.
    world.plan(Duration::ZERO, Plan { hold: Some(Duration::ZERO), ..Plan::new(0, 2, Mode::Exclusive) });
    world.hold_as(0, PERMIT);
    world.hold_as(1, PERMIT);
    world.holders_must_survive = true;
    world.run_for(MOMENT);
    let to_target = world.clients[0].links[&LinkId::locks(2)];
    world.connections[to_target].stalled_until.out = FOR_GOOD;
    world.inject(Fault::Migrate(Migration { slot: world.slot(0), pace: FOR_GOOD, lags: AT_ONCE }));
    while world.servers[0].data.0.keys().any(|key| *key == world.table_key()) {
        world.migrate();
    }
    world.run_for(GRACE / 5 + MOMENT);
    while world.migration.is_some() {
        world.migrate();
    }
    world.run_for(GRACE / 2);
    world.heal();
    world.run_for(GRACE);
}

/// It has renewed on the deposed primary all along, and cannot reach the one that the witnesses then name.
pub fn holder_hears_of_a_primary_out_of_reach(world: &mut World) {
    world.hold(0);
    world.cut(0, &[1], FOR_GOOD);
    world.cut(0, &[2, 3, 4], GRACE * 7 / 10);
    world.depose();
    let rival = world.wait(1);
    world.expect_grant(rival, GRACE * 2, Breach::Stall);
}

/// The first primary never hears that it was deposed, and so keeps its replication id.
pub fn failover_there_and_back(world: &mut World) {
    let history = world.servers[0].life.history;
    world.depose();
    let holder = world.wait(0);
    world.expect_grant(holder, GRACE * 2, Breach::Stall);
    world.isolate(0, FOR_GOOD);
    world.inject(Fault::FailOver(0, AT_ONCE));
    world.servers[0].life.history = history;
    world.wait(1);
}

/// Most witnesses never hear that it was away.
pub fn slot_returns_unnoticed_with_an_old_table(world: &mut World) {
    slot_returns(world, [ms(0), FOR_GOOD, ms(0), FOR_GOOD, FOR_GOOD]);
}

pub fn slot_returns_with_an_old_table(world: &mut World) {
    slot_returns(world, AT_ONCE);
}

/// The table comes back without the renewals that followed it to the target.
fn slot_returns(world: &mut World, lags: Lags) {
    world.hold(0);
    world.inject(Fault::Migrate(Migration { slot: world.slot(0), pace: FOR_GOOD, lags }));
    while world.servers[0].data.0.contains_key(&world.table_key()) {
        world.migrate();
    }
    world.inject(Fault::Save(2));
    world.run_for(GRACE / 2);
    world.isolate(0, FOR_GOOD);
    world.restart_now(2, true);
    while world.migration.is_some() {
        world.migrate();
    }
    world.inject(Fault::Migrate(Migration { slot: world.slot(0), pace: ms(1), lags }));
    world.run_for(MOMENT);
    world.wait(1);
    world.run_for(GRACE);
}

pub fn two_attempts_share_a_batch(world: &mut World) {
    world.hold_briefly(0);
    for _ in 0..2 {
        world.plan(Duration::ZERO, Plan { wait: Duration::ZERO, ..Plan::new(0, 0, Mode::Exclusive) });
    }
}

/// Needs the first client's lease to be short.
pub fn renewal_arrives_after_the_next_grant(world: &mut World) {
    world.hold(0);
    world.isolate(0, FOR_GOOD);
    world.run_for(GRACE / 4);
    world.hold(1);
    world.isolate(1, FOR_GOOD);
    world.isolate(0, Duration::ZERO);
    let rival = world.wait(2);
    world.expect_grant(rival, GRACE, Breach::Stall);
}

/// The waiter's round is not fresh when the holder's record expires on the old primary, but would last half a lease.
pub fn holder_moves_and_its_waiter_stays(world: &mut World) {
    world.let_nobody_vouch();
    world.hold(0);
    world.cut(0, &[0], FOR_GOOD);
    world.run_for(GRACE * 7 / 10);
    world.wait(1);
    world.cut(1, &[1, 2, 3, 4], FOR_GOOD);
    world.depose();
    world.run_for(GRACE / 2);
}
