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
    let permits = Kind::Permits { name: name(), taken: 1, of: 2 };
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
