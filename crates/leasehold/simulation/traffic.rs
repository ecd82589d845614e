//! What is sent, and when: promises of speed, which no check of guards would miss.

use std::sync::Arc;
use std::time::Duration;

use super::calls::{Cue, Phase, Plan};
use super::checks::Breach;
use super::deployment::HOSTS;
use super::faults::Fault;
use super::scripts::Scripts;
use super::steps::{GRACE, MOMENT};
use super::world::{FOR_GOOD, Setup, World, ms};
use crate::Mode;
use crate::engine::{Action, WaitMode};
use crate::settings::Topology;
use crate::store::{Batch, Claim, Outcome, Reply, Verb};

/// How often a schedule has taken some of the paths that only certain workloads reach.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Calls that granted in several Cluster slots.
    pub grants_over_slots: usize,
    pub commits: usize,
    /// Requests that hold no lock, which are those of vouching.
    pub calls: usize,
    /// Hand-offs with a token that the last holder agreed on for them.
    pub agreed_tokens: usize,
}

impl Traffic {
    pub fn count(&mut self, batch: &Batch, reply: &Reply) {
        let answered = batch.ops.iter().zip(&reply.answers);
        let granted = answered.filter(|(_, answer)| matches!(answer.outcome, Outcome::Granted { .. }));
        let mut slots = granted.map(|(op, _)| op.claim.slot);
        self.grants_over_slots += usize::from(slots.next().is_some_and(|first| slots.any(|slot| slot != first)));
        self.commits += batch.ops.iter().filter(|op| matches!(op.verb, Verb::Commit { .. })).count();
    }
}

/// What the first client's engine would send now.
fn next_batches(world: &mut World) -> Vec<Batch> {
    let mut actions = Vec::new();
    world.with_engine(0, |engine, now| engine.poll(now, &mut actions));
    let batch = |action| if let Action::Send(batch) = action { batch } else { panic!("unexpected {action:?}") };
    actions.into_iter().map(batch).collect()
}

#[test]
fn a_flood_of_acquires_delays_no_renewal() {
    const FLOOD: usize = 40_000;
    let mut world = World::new(Setup::new(Topology::Single, GRACE), &Scripts::new(), 0, false);
    world.hold(0);
    world.run_for(GRACE / 5 - MOMENT * 4);
    let settings = world.setup.settings(0);
    for number in 0..FLOOD {
        let claim = Arc::new(Claim::new(&settings, &number.to_string(), Mode::Exclusive).unwrap());
        world.with_engine(0, |engine, now| engine.request(claim, WaitMode::of(Duration::MAX, now), now)).unwrap();
    }
    let in_flight = next_batches(&mut world);
    let sent = || in_flight.iter().flat_map(|batch| &batch.ops);
    assert!(sent().all(|op| matches!(op.verb, Verb::Acquire { .. })), "the renewal is not due yet");
    assert!(sent().count() < FLOOD / 4, "most of the flood is held back");

    // The renewal falls due, and one reply makes room for one batch.
    world.advance_to(world.now + MOMENT * 4);
    let command = world.clients[0].shared().store.encode(&in_flight[0]);
    let reply = Reply::decode(&in_flight[0], &world.run_script(0, &command, false).unwrap()).unwrap();
    world.with_engine(0, |engine, now| engine.on_reply(&in_flight[0], Ok(reply), now));
    let first = &next_batches(&mut world)[0].ops[0];
    assert!(matches!(first.verb, Verb::Renew { .. }), "{first:?}");
}

#[test]
fn a_timed_wait_ends_within_50_ms_of_its_deadline() {
    for topology in [Topology::Single, Topology::Sentinel, Topology::Cluster, Topology::Quorum(3)] {
        for (wait, frozen) in [1, 200, 3000].into_iter().flat_map(|wait| [(ms(wait), false), (ms(wait), true)]) {
            let mut world = World::new(Setup::new(topology, GRACE), &Scripts::new(), 0, true);
            world.warm_up();
            world.hold(0);
            (0..HOSTS).filter(|_| frozen).for_each(|host| world.inject(Fault::Freeze(host, FOR_GOOD)));
            let (began, call) =
                (world.now, world.plan(Duration::ZERO, Plan { wait, ..Plan::new(1, 0, Mode::Exclusive) }));
            let ended = world.run_until(wait + ms(50), |world| world.calls[call].phase == Phase::Over);
            assert!(ended && world.now >= began + wait, "{}", world.trace.unwrap_or_default());
        }
    }
}

/// A node that missed the first write-back joins in at the next.
#[test]
fn a_quorums_writers_hand_over_without_a_write_back() {
    for nodes in [3, 5] {
        let mut world = World::new(Setup::new(Topology::Quorum(nodes), GRACE), &Scripts::new(), 0, true);
        let (mut holder, mut write_backs) = (world.hold(0), 0);
        assert!(world.traffic.commits > 0, "the first token is written back");
        for turn in 1..=20 {
            let (waiter, commits) = (world.wait(turn % 4), world.traffic.commits);
            world.cue(std::mem::replace(&mut holder, waiter), Some(Duration::ZERO), Cue::LetGo);
            world.expect_grant(waiter, MOMENT, Breach::Stall);
            write_backs += usize::from(world.traffic.commits > commits);
        }
        assert!(world.violation.is_none() && write_backs <= nodes / 2, "{}", world.trace.unwrap_or_default());
    }
}

#[test]
fn a_client_that_closes_ends_once_every_server_has_its_releases() {
    for topology in [Topology::Single, Topology::Cluster, Topology::Quorum(3)] {
        let mut world = World::new(Setup::new(topology, GRACE), &Scripts::new(), 0, true);
        world.warm_up();
        world.hold(0);
        world.wait(0);
        world.cut(0, &[0], MOMENT * 2);
        world.inject(Fault::Close(0));
        assert!(!world.run_until(MOMENT, |world| world.clients[0].finished), "it waits for the slow server");
        assert!(world.run_until(MOMENT * 2, |world| world.clients[0].finished));
        world.require_no_names(Breach::Ghost);
        assert!(world.violation.is_none(), "{}", world.trace.unwrap_or_default());
    }
}

#[test]
fn a_free_name_is_not_busy_on_a_quorum_that_lacks_a_majority() {
    let mut world = World::new(Setup::new(Topology::Quorum(3), GRACE), &Scripts::new(), 0, true);
    world.hold_briefly(0);
    world.inject(Fault::Restart { host: 1, down: FOR_GOOD, from_snapshot: false });
    world.inject(Fault::Freeze(2, FOR_GOOD));
    let call = world.plan(Duration::ZERO, Plan { wait: ms(200), ..Plan::new(0, 0, Mode::Exclusive) });
    world.run_for(ms(300));
    let trace = world.trace.unwrap_or_default();
    assert!(trace.contains(&format!("call {call} ends with Err(Unreachable")), "{trace}");
}
