//! The promises that each language builds on. The packages' own suites cover the topologies and the faults.

use std::time::Duration;

use leasehold_bindings::{Client, Error, Hold, Kind, Lock, Loss, Operation, Options, Outcome, Queue, logs};
use leasehold_testbed::{Deployment, Topology, eventually};

const DEADLINE: Duration = Duration::from_secs(30);

fn client(server: &Deployment) -> Client {
    Client::new(&server.url(), Options::from_json(r#"{"grace_off": true, "label": null}"#).unwrap()).unwrap()
}

fn mutex(name: &str) -> Lock {
    Lock::new(Kind::Mutex(name.into()))
}

fn finish(mut operation: Operation) -> Result<Outcome, Error> {
    operation.wait_for(DEADLINE).expect("it should have ended by now")
}

fn hold(client: &Client, lock: Lock) -> Hold {
    match finish(client.acquire(lock, Duration::MAX)) {
        Ok(Outcome::Held(hold)) => hold,
        other => panic!("expected a grant, got {other:?}"),
    }
}

fn json(operation: Operation) -> serde_json::Value {
    match finish(operation) {
        Ok(Outcome::Json(json)) => serde_json::from_str(&json).unwrap(),
        other => panic!("expected JSON, got {other:?}"),
    }
}

#[test]
fn every_kind_keeps_a_writer_out_until_it_is_released() {
    let server = Deployment::start(Topology::Single);
    let (client, name) = (client(&server), || "a".to_owned());
    let permits = Kind::Permits { name: name(), taken: 1, of: 2, changing_from: None };
    for kind in [Kind::Mutex(name()), Kind::Read(name()), permits, Kind::Multi(vec![name()]), Kind::Lead(name())] {
        let hold = hold(&client, Lock::new(kind));
        assert!(matches!(finish(client.acquire(mutex("a"), Duration::ZERO)), Ok(Outcome::Busy)));
        assert_eq!(json(client.status(name()))["holders"][0]["token"], hold.token());
        assert!(matches!(finish(hold.release()), Ok(Outcome::Done)));
        for ended in [hold.lost(), hold.release()] {
            assert!(matches!(finish(ended), Err(Error::Lost { reason: Loss::Released, .. })));
        }
    }
}

#[test]
fn a_cancel_releases_the_grant_that_raced_it() {
    let server = Deployment::start(Topology::Single);
    let (client, queue) = (client(&server), Queue::new().unwrap());
    finish(client.connect(true)).unwrap();
    assert!(queue.start(1, client.acquire(mutex("a"), Duration::MAX)).is_none());
    queue.wait();
    assert!(queue.cancel(1));
    assert!(queue.drain().is_empty() && !queue.cancel(1));
    hold(&client, mutex("a"));
}

#[test]
fn a_queue_gives_a_loss_and_its_log_record() {
    let server = Deployment::start(Topology::Single);
    let (client, queue) = (client(&server), Queue::new().unwrap());
    logs::set_verbosity(2);
    let hold = hold(&client, mutex("revoked"));
    assert!(queue.start(7, hold.lost()).is_none());
    assert!(queue.start(8, client.revoke("revoked".into())).is_none());
    let mut ended = Vec::new();
    while ended.is_empty() {
        queue.wait();
        ended = queue.drain();
    }
    assert!(matches!(ended[0], (7, Err(Error::Lost { reason: Loss::Revoked, .. }))));
    eventually(DEADLINE, || json(logs::next()).to_string().contains("revoked"));
}

#[test]
fn a_finished_run_is_not_due_again() {
    let server = Deployment::start(Topology::Single);
    let (client, job) = (client(&server), Lock::new(Kind::Once { name: "a".into(), period: DEADLINE * 100 }));
    for exit_status in [1, 0] {
        finish(hold(&client, job.clone()).finish(exit_status)).unwrap();
    }
    assert!(matches!(finish(client.acquire(job, Duration::MAX)), Ok(Outcome::Done)));
}

#[test]
fn a_reservation_outlasts_the_release_of_its_hold_until_it_is_resumed() {
    let server = Deployment::start(Topology::Single);
    let client = client(&server);
    let first = hold(&client, mutex("a"));
    finish(first.reserve(DEADLINE)).unwrap();
    finish(first.release()).unwrap();
    finish(client.extend_reservation("a".into(), first.token(), DEADLINE)).unwrap();
    let _resumed = hold(&client, Lock::new(Kind::Reserved { name: "a".into(), token: first.token() }));
    assert!(matches!(finish(client.release_reservation("a".into(), first.token())), Err(Error::NotReserved { .. })));
}

#[test]
fn the_end_of_a_longest_hold_moves_until_it_has_come() {
    let server = Deployment::start(Topology::Single);
    let (client, both) = (client(&server), Lock::new(Kind::Multi(vec!["a".into(), "b".into()])));
    assert_eq!(hold(&client, mutex("c")).hold_left(), Ok(None));
    let hold = hold(&client, Lock { longest_hold: Some(DEADLINE * 2), ..both });
    hold.set_hold_left(DEADLINE * 4).unwrap();
    assert!(hold.hold_left().unwrap() > Some(DEADLINE * 2));
    hold.set_hold_left(Duration::from_millis(10)).unwrap();
    assert!(matches!(finish(hold.lost()), Err(Error::Lost { reason: Loss::Overtime, .. })));
    assert!(hold.set_hold_left(DEADLINE).is_err() && hold.check().is_err());
}

#[test]
fn an_observer_follows_the_lead() {
    let server = Deployment::start(Topology::Single);
    let client = client(&server);
    let observer = client.observe("e".into()).unwrap();
    assert!(json(observer.next()).is_null());
    let _lead = hold(&client, Lock { label: Some("me".into()), ..Lock::new(Kind::Lead("e".into())) });
    assert_eq!(json(observer.next())["value"], "me");
}

#[test]
fn a_failed_connection_is_tried_again_and_a_closed_one_is_not() {
    let server = Deployment::start(Topology::Single);
    let (client, other) = (client(&server), client(&server));
    server.node(0).kill();
    assert!(matches!(finish(client.connect(true)), Err(Error::Unreachable { .. })));
    server.recover();
    let held = hold(&client, mutex("a"));
    finish(client.close()).unwrap();
    assert!(matches!(held.check(), Err(Error::Lost { reason: Loss::Closed, .. })));
    assert!(matches!(finish(client.status("a".into())), Err(Error::Closed)));
    assert!(matches!(finish(other.acquire(mutex("a"), Duration::ZERO)), Ok(Outcome::Held(_))));
}
