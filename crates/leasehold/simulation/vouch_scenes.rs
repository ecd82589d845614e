//! Scenes about vouching, written like those of [`scenes`](super::scenes). Client 2 is the voucher, unless they say
//! otherwise.

use std::time::Duration;

use super::calls::{Cue, Plan};
use super::checks::Breach;
use super::deployment::{HOSTS, Migration};
use super::faults::Fault;
use super::network::Ways;
use super::steps::{AT_ONCE, GRACE, KEY, MOMENT};
use super::world::{CLIENTS, FOR_GOOD, World, ms};
use crate::engine::LinkId;
use crate::{Error, Mode};

const VOUCHER: usize = 2;
/// In the first name's table.
const OTHER_NAME: usize = 1;
/// For a few rounds and requests, and for a call that is repeated.
const BRIEFLY: Duration = ms(200);

impl World {
    /// The voucher has just used the primary, and the other clients will leave the vouching to it.
    fn prepare_voucher(&mut self) {
        (0..CLIENTS).for_each(|client| self.clients[client].upkeep.is_off = client != VOUCHER);
        self.run_for(GRACE / 10);
        let call = self.use_other_name(VOUCHER);
        self.expect_grant(call, MOMENT, Breach::Stall);
        self.run_for(MOMENT);
    }

    fn use_other_name(&mut self, client: usize) -> usize {
        self.plan(Duration::ZERO, Plan { hold: Some(Duration::ZERO), ..Plan::new(client, OTHER_NAME, Mode::Exclusive) })
    }

    /// Once its last round is no longer fresh, so that its next lock shows it the change.
    fn let_voucher_look(&mut self) -> usize {
        self.run_for(GRACE / 15);
        self.use_other_name(VOUCHER)
    }

    fn expect_no_pause(&mut self) {
        let call = self.let_voucher_look();
        self.expect_grant(call, BRIEFLY, Breach::Stall);
    }

    /// A rival asks for the first name, and gets it when the rules allow.
    fn let_rival_try(&mut self) {
        self.run_for(BRIEFLY);
        let rival = self.wait(1);
        self.expect_grant(rival, GRACE * 2, Breach::Stall);
    }

    fn hold_and_vanish(&mut self) {
        self.hold(0);
        self.isolate(0, FOR_GOOD);
    }

    /// Waits out a grace period for it.
    fn get_and_vanish(&mut self) {
        let holder = self.wait(0);
        self.expect_grant(holder, GRACE * 2, Breach::Stall);
        self.isolate(0, FOR_GOOD);
    }

    /// The first primary has not heard that it was deposed, and so keeps its replication id.
    fn fail_back(&mut self) {
        let history = self.servers[0].life.history;
        self.demotion_closes_connections = false;
        self.inject(Fault::FailOver(0, AT_ONCE));
        self.servers[0].life.history = history;
    }

    /// Runs until the voucher has had this many more of its requests run.
    fn run_calls(&mut self, calls: usize) {
        let until = self.traffic.calls + calls;
        self.run_until(BRIEFLY, |world| world.traffic.calls >= until);
    }

    fn is_sealed(&self) -> bool {
        self.field(0, "head").is_some_and(|head| head.starts_with("sealed"))
    }
}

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

pub fn deposed_in_a_grace_period(world: &mut World) {
    world.prepare_voucher();
    world.hold_and_vanish();
    world.inject(Fault::Flush(0));
    world.wait(1);
    world.depose();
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
