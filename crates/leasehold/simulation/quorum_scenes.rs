//! Scenes on a quorum of three, written like those of [`scenes`](super::scenes).

use std::time::Duration;

use super::calls::{Cue, Phase, Plan};
use super::checks::Breach;
use super::faults::Fault;
use super::network::Ways;
use super::steps::{GRACE, KEY, MOMENT};
use super::world::{FOR_GOOD, World, ms};
use crate::Mode;
use crate::store::Record;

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

/// Needs the first node's clock to be ahead. The holder has not heard of its offer when it parks the name.
pub fn name_is_parked_on_a_slow_node(world: &mut World) {
    world.hold_briefly(0);
    world.inject(Fault::Cut(0, vec![0], Ways { out: Duration::ZERO, back: MOMENT * 4 }));
    let plan = Plan { hold: Some(Duration::ZERO), linger: Some(GRACE), ..Plan::new(0, 0, Mode::Exclusive) };
    world.plan(Duration::ZERO, plan);
    world.run_for(MOMENT);
    let token_on = |host| world.field(host, KEY).and_then(|text| Record::decode(text)).map(|record| record.token);
    let agree = token_on(0).is_some() && token_on(0) == token_on(1);
    world.require(agree, Breach::Token, "the nodes show a parked name with different tokens");
}

pub fn offers_expire_before_their_commit(world: &mut World) {
    world.hold_briefly(0);
    let slow = world.plan(Duration::ZERO, Plan::new(0, 0, Mode::Exclusive));
    world.run_until(MOMENT, |world| world.servers[0].data.0.contains_key(KEY));
    assert!(matches!(world.calls[slow].phase, Phase::Asking));
    world.inject(Fault::Pause(0, GRACE + ms(1000)));
    world.run_for(GRACE + MOMENT);
    world.hold_briefly(1);
    world.expect_grant(slow, GRACE, Breach::Stall);
}

/// Client 0 holds the first two nodes. The last is free, and the renewal that would take it is held up on its way.
fn hold_with_a_renewal_on_its_way(world: &mut World) -> usize {
    let earlier = world.hold(3);
    world.run_for(MOMENT);
    world.cut(3, &[2], MOMENT * 3);
    world.let_go(earlier);
    // One attempt, so that it is in no queue.
    let holder = world.plan(Duration::ZERO, Plan { wait: Duration::ZERO, ..Plan::new(0, 0, Mode::Exclusive) });
    world.expect_grant(holder, MOMENT, Breach::Stall);
    world.run_for(MOMENT);
    world.cut(0, &[2], FOR_GOOD);
    holder
}

/// Client 1 holds without the second node, and then client 2 asks without the first. Only the last node knows both.
fn hold_between(world: &mut World) {
    world.cut(1, &[1], FOR_GOOD);
    world.cut(2, &[0], FOR_GOOD);
    world.hold_briefly(1);
}

/// The first node's record expires. The holder has the other two when it wakes, and no request unanswered.
pub fn expired_holder_releases_a_majority(world: &mut World) {
    let holder = hold_with_a_renewal_on_its_way(world);
    world.cut(0, &[0], FOR_GOOD);
    world.run_for(GRACE / 5);
    world.inject(Fault::Pause(0, GRACE * 4 / 5 + ms(500)));
    world.run_for(GRACE * 4 / 5);
    hold_between(world);
    world.cut(0, &[2], Duration::ZERO);
    world.run_for(MOMENT);
    let last = world.wait(2);
    world.run_for(ms(500));
    world.let_go(holder);
    world.expect_grant(last, MOMENT, Breach::Stall);
}

pub fn renewal_and_release_arrive_after_the_next_holder(world: &mut World) {
    let holder = hold_with_a_renewal_on_its_way(world);
    world.run_for(GRACE / 5);
    world.cut(0, &[1], FOR_GOOD);
    world.let_go(holder);
    hold_between(world);
    // An offer, which the renewal displaces, makes the last caller queue.
    world.cut(3, &[0, 1], FOR_GOOD);
    world.wait(3);
    let last = world.wait(2);
    world.isolate(0, Duration::ZERO);
    world.expect_grant(last, MOMENT, Breach::Stall);
}

/// A late renewal would displace an offer, and its release would then free the node.
pub fn renewal_arrives_after_a_hand_off(world: &mut World) {
    let old = hold_with_a_renewal_on_its_way(world);
    world.run_for(GRACE / 5);
    world.let_go(old);
    world.cut(3, &[0], FOR_GOOD);
    let giver = world.hold(3);
    world.cut(1, &[0], FOR_GOOD);
    let taker = world.wait(1);
    world.cue(giver, Some(Duration::ZERO), Cue::LetGo);
    world.expect_grant(taker, MOMENT, Breach::Stall);
    world.isolate(1, FOR_GOOD);
    world.isolate(0, Duration::ZERO);
    let rival = world.wait(2);
    world.expect_grant(rival, GRACE * 2, Breach::Stall);
}

/// Every node forgets which requests it has seen, and client 1 holds once they have opened again.
fn flush_and_hold(world: &mut World) {
    (0..3).for_each(|host| world.inject(Fault::Flush(host)));
    let between = world.wait(1);
    world.expect_grant(between, GRACE + MOMENT, Breach::Stall);
    world.let_go(between);
}

/// The renewal was sent again and confirmed, so the holder has no request unanswered when it lets go.
pub fn renewal_and_release_arrive_after_a_flush(world: &mut World) {
    let holder = world.hold(0);
    world.run_for(MOMENT);
    let renewal_arrives = world.now + GRACE * 2;
    world.delay_requests(0, GRACE * 2);
    world.run_for(GRACE * 2 / 5 - ms(500));
    world.delay_requests(0, GRACE * 2);
    world.let_go(holder);
    world.inject(Fault::Pause(0, FOR_GOOD));
    flush_and_hold(world);
    world.run_for(renewal_arrives + MOMENT - world.now);
    let last = world.wait(2);
    world.expect_grant(last, GRACE / 2, Breach::Stall);
}

/// The first acquire makes new offers, which the commit of the second one's token then finds.
pub fn acquire_and_commit_arrive_after_a_flush(world: &mut World) {
    world.cut(0, &[2], FOR_GOOD);
    world.hold_briefly(0);
    world.delay_requests(0, GRACE * 2);
    let slow = world.wait(0);
    world.run_until(GRACE / 5, |world| world.servers[..2].iter().all(|server| server.data.0.contains_key(KEY)));
    world.delay_requests(0, GRACE * 2);
    world.run_for(MOMENT);
    world.inject(Fault::Pause(0, GRACE * 2));
    flush_and_hold(world);
    world.expect_grant(slow, GRACE * 2, Breach::Stall);
}

/// Client 0 holds two nodes, and still waits at the last. That one hands over to it after it has let go and client 1 has
/// held, and only then gets its release.
pub fn release_finds_a_later_hand_off(world: &mut World) {
    let first = world.hold(3);
    world.cut(1, &[0, 1], FOR_GOOD);
    world.cut(2, &[0], FOR_GOOD);
    let between = world.wait(1);
    let holder = world.wait(0);
    world.cut(1, &[0], Duration::ZERO);
    let last = world.wait(2);
    world.cue(first, Some(Duration::ZERO), Cue::LetGo);
    world.expect_grant(holder, MOMENT, Breach::Stall);
    world.cut(0, &[1, 2], FOR_GOOD);
    world.let_go(holder);
    world.expect_grant(between, MOMENT, Breach::Stall);
    world.let_go(between);
    world.isolate(0, Duration::ZERO);
    world.expect_grant(last, MOMENT, Breach::Stall);
}

/// Needs a grace period of 2 s, which a client goes on repeating a release for. The snapshots start on hosts whose
/// clocks are behind, so the released record outlasts that period.
pub fn release_is_repeated_on_a_snapshot(world: &mut World) {
    world.cut(2, &[2], FOR_GOOD);
    world.cut(0, &[2], FOR_GOOD);
    let holder = world.hold(0);
    world.run_for(MOMENT);
    (0..3).for_each(|host| world.inject(Fault::Save(host)));
    world.inject(Fault::Cut(0, vec![0, 1], Ways { out: Duration::ZERO, back: FOR_GOOD }));
    world.let_go(holder);
    world.hold_briefly(1);
    world.cut(0, &[0, 1], ms(2150));
    for host in 0..3 {
        world.servers[host].clock_offset -= ms(900);
        world.restart_now(host, true);
    }
    let last = world.wait(2);
    world.expect_grant(last, GRACE, Breach::Stall);
}

pub fn holder_is_left_with_a_minority(world: &mut World) {
    world.hold(0);
    world.run_for(MOMENT);
    world.cut(0, &[1, 2], FOR_GOOD);
    world.cut(1, &[0], FOR_GOOD);
    let rival = world.wait(1);
    world.expect_grant(rival, GRACE * 2, Breach::Stall);
}

/// Needs the first client's lease to be short. Its renewal takes the last node, if that is free or only offered.
pub fn renewal_arrives_after_the_next_hold(world: &mut World) {
    // Another kind of client has the last node at first, so that the holder never has a record there.
    let expires = (world.servers[2].clock_ms(world.now + MOMENT * 2)).to_string();
    world.command(2, &["SET", KEY, "theirs", "PXAT", &expires]);
    world.plan(Duration::ZERO, Plan { wait: Duration::ZERO, ..Plan::new(0, 0, Mode::Exclusive) });
    world.run_for(MOMENT);
    world.cut(0, &[2], FOR_GOOD);
    world.run_for(world.setup.leases[0] / 5);
    world.isolate(0, FOR_GOOD);
    world.run_for(GRACE / 4);
    world.cut(1, &[0], FOR_GOOD);
    world.hold(1);
    world.isolate(1, FOR_GOOD);
    world.cut(0, &[2], Duration::ZERO);
    let rival = world.wait(2);
    world.expect_grant(rival, GRACE, Breach::Stall);
}
