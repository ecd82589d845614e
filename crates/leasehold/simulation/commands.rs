//! Calls that hold no lock, on a bare engine whose links and rounds are answered by hand.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use redis::Value;

use super::steps::GRACE;
use super::world::{Setup, ms};
use crate::Error;
use crate::engine::{Action, Call, CallId, Engine, Failure, LinkId, LinkKind, SentCall, SlotRange, Target, WaitMode};
use crate::settings::Topology;
use crate::store::{Claim, Command};
use crate::time::Time;

const START: Duration = Duration::from_secs(1000);

fn engine(topology: Topology) -> Engine {
    Engine::new(&Setup::new(topology, GRACE).settings(0), 0)
}

fn call(engine: &mut Engine, link: LinkKind, command: Command, now: Time) -> CallId {
    engine
        .call(Call { target: Target::Slot { copy: 0, slot: 0, link }, command: Some(Arc::new(command)) }, now)
        .unwrap()
}

/// Opens every link at once, and returns the other actions.
fn poll(engine: &mut Engine, now: Time) -> Vec<Action> {
    let mut actions = Vec::new();
    for _ in 0..2 {
        engine.poll(now, &mut actions);
        for action in actions.extract_if(.., |action| matches!(action, Action::Connect(..))) {
            let Action::Connect(link, _) = action else { continue };
            engine.on_link_up(link, now);
        }
    }
    actions
}

fn sent_calls(engine: &mut Engine, now: Time) -> Vec<SentCall> {
    poll(engine, now)
        .into_iter()
        .filter_map(|action| if let Action::Call(sent) = action { Some(sent) } else { None })
        .collect()
}

#[test]
fn a_forgotten_script_leaves_no_write_in_doubt() {
    let (mut engine, now) = (engine(Topology::Single), Time::ZERO + START);
    let read = call(&mut engine, LinkKind::Bulk, Command::Read(redis::cmd("EVALSHA")), now);
    let write = call(&mut engine, LinkKind::Bulk, Command::Write(redis::cmd("EVAL")), now);
    let sent = sent_calls(&mut engine, now);
    engine.on_call_reply(&sent[0], Err(Failure::NoScript), now);
    assert!(poll(&mut engine, now).is_empty(), "the link stays until the write is answered");
    engine.on_call_reply(&sent[1], Ok(Value::Okay), now);
    assert_eq!(engine.call_outcome(write, Waker::noop()), Poll::Ready(Ok((0, Value::Okay))));
    assert_eq!(Vec::from_iter(sent_calls(&mut engine, now).iter().map(|sent| sent.id)), [read]);
}

#[test]
fn a_call_ends_if_every_round_is_too_slow_to_be_fresh() {
    let (mut engine, mut now) = (engine(Topology::Sentinel), Time::ZERO + START);
    let claim = Claim::new(&Setup::new(Topology::Sentinel, GRACE).settings(0), "job", crate::Mode::Exclusive).unwrap();
    engine.request(Arc::new(claim), WaitMode::of(Duration::MAX, now), now).unwrap();
    let id = call(&mut engine, LinkKind::Locks, Command::Read(redis::cmd("PING")), now);
    for _ in 0..12 {
        // The lock's requests keep the link from ever being silent.
        for action in poll(&mut engine, now) {
            if let Action::Send(batch) = action {
                engine.on_reply(&batch, Err(Failure::Misplaced), now);
            }
        }
        now = now + ms(600);
        engine.on_round(Ok(vec![SlotRange { first: 0, last: 0, node: 0, term: 1 }]), now);
    }
    assert!(matches!(engine.call_outcome(id, Waker::noop()), Poll::Ready(Err(Error::Unreachable { .. }))));
}

#[test]
fn an_idle_clients_call_outlasts_its_dead_primary_whether_the_round_ends_first_or_not() {
    let primary = |node| Ok(vec![SlotRange { first: 0, last: 0, node, term: 1 + node as u64 }]);
    for round_ends_first in [true, false] {
        let (mut engine, mut now) = (engine(Topology::Sentinel), Time::ZERO + START);
        engine
            .call(Call { target: Target::Slot { copy: 0, slot: 0, link: LinkKind::Locks }, command: None }, now)
            .unwrap();
        poll(&mut engine, now);
        engine.on_round(primary(0), now);
        poll(&mut engine, now);

        now = now + START;
        let id = call(&mut engine, LinkKind::Locks, Command::Read(redis::cmd("PING")), now);
        engine.poll(now, &mut Vec::new());
        for is_round in [round_ends_first, !round_ends_first] {
            match is_round {
                true => engine.on_round(primary(1), now),
                false => engine.on_link_down(LinkId::locks(0), Some(Error::unreachable("refused")), now),
            }
        }
        let sent = Vec::from_iter(sent_calls(&mut engine, now).iter().map(|sent| (sent.id, sent.link.node)));
        assert_eq!(sent, [(id, 1)], "round_ends_first: {round_ends_first}");
    }
}
