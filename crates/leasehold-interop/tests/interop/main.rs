//! Other clients and leasehold exclude each other on one key. docs/migration.md tells users what these tests find.

mod peers;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use leasehold::Error;
use leasehold::blocking::Client;
use leasehold_testbed::{Deployment, History, Mode, Topology, ViolationKind, eventually};
use peers::{Kind, Peer};

const NAME: &str = "orders:42";
const KEY: &str = "lock:orders:42";
const DEADLINE: Duration = Duration::from_secs(60);
const WORK: Duration = Duration::from_millis(2);
/// How many grants each of the four contenders must get.
const GRANTS: usize = 40;

fn connect(redis: &Deployment) -> Client {
    Client::connect(redis.url_with("grace=3s")).unwrap()
}

/// Redisson's script reads the key as a hash, so it throws where the others report that the lock is busy.
fn try_lock(kind: Kind, peer: &mut dyn Peer) -> bool {
    match peer.try_lock() {
        Err(error) if kind == Kind::Redisson && error.contains("WRONGTYPE") => false,
        answer => answer.unwrap(),
    }
}

/// Two leasehold clients and two peers on `key` contend until each has had its grants.
fn contend(kind: Kind, redis: &Deployment, key: &str) -> History {
    let (history, hungry, began) = (History::new(), AtomicUsize::new(4), Instant::now());
    let contender = |turn: &mut dyn FnMut() -> bool| {
        let mut grants = 0;
        while hungry.load(Ordering::Relaxed) > 0 {
            assert!(began.elapsed() < DEADLINE, "a contender is starved; this one had {grants} grants");
            if turn() {
                grants += 1;
                hungry.fetch_sub(usize::from(grants == GRANTS), Ordering::Relaxed);
                // Peers do not queue, so they get a turn only when no leasehold client waits.
                sleep(WORK * 4);
            }
        }
    };
    let (history_ref, contender) = (&history, &contender);
    thread::scope(|scope| {
        for index in 0..2 {
            let (mutex, mut peer) = (connect(redis).mutex(NAME), kind.start(redis, key));
            scope.spawn(move || {
                contender(&mut || {
                    let attempt = history_ref.attempt(&format!("leasehold-{index}"), NAME, Mode::Exclusive);
                    let guard = mutex.try_lock_for(DEADLINE).unwrap().expect("a grant");
                    let stay = attempt.enter(Some(guard.token().get()), || guard.check().is_ok());
                    sleep(WORK);
                    assert!(stay.leave(|| guard.check().is_ok()));
                    guard.unlock().unwrap();
                    true
                });
            });
            scope.spawn(move || {
                contender(&mut || {
                    let attempt = history_ref.attempt(&format!("{kind:?}-{index}"), NAME, Mode::Exclusive);
                    let stay = try_lock(kind, &mut *peer).then(|| attempt.enter(None, || true));
                    sleep(WORK);
                    stay.is_some_and(|stay| {
                        stay.leave(|| true);
                        peer.unlock().unwrap();
                        true
                    })
                });
            });
        }
    });
    history
}

fn each_keeps_the_other_out(kind: Kind, redis: &Deployment) {
    let (client, mut peer) = (connect(redis), kind.start(redis, KEY));
    let (mutex, rwlock) = (client.mutex(NAME), client.rwlock(NAME));

    assert!(peer.try_lock().unwrap());
    assert!(mutex.try_lock().unwrap().is_none() && rwlock.try_read().unwrap().is_none());
    assert!(client.status(NAME).unwrap().foreign.is_some());
    assert!(matches!(client.force_release(NAME), Err(Error::Foreign { .. })));
    peer.unlock().unwrap();

    let mut kept_out = || match peer.try_lock() {
        Err(error) => assert!(kind == Kind::Redisson && error.contains("WRONGTYPE"), "{error}"),
        Ok(held) => assert!(!held && kind != Kind::Redisson),
    };
    let guard = mutex.lock().unwrap();
    kept_out();
    guard.unlock().unwrap();
    let readers = [rwlock.read().unwrap(), rwlock.read().unwrap()];
    kept_out();
    for reader in readers {
        reader.unlock().unwrap();
    }
}

/// The peer's lock expires under it, leasehold takes the name, and then the peer releases.
fn a_late_release_ends_no_hold(kind: Kind, redis: &Deployment) {
    let (client, mut peer) = (connect(redis), kind.start(redis, KEY));
    eventually(DEADLINE, || try_lock(kind, &mut *peer));
    redis.run(KEY, &["PEXPIRE", KEY, "1"]);
    let guard = client.mutex(NAME).lock().unwrap();
    let _ = peer.unlock();
    // A plain `DEL` takes the mirror, which the next renewal restores. Any other release leaves it alone.
    let is_mirrored = || redis.query::<bool>(KEY, &["EXISTS", KEY]);
    if kind == Kind::Jedis {
        eventually(DEADLINE, is_mirrored);
    }
    assert!(!try_lock(kind, &mut *peer));
    guard.unlock().unwrap();
}

fn shares_a_key(kind: Kind, topology: Topology) {
    let redis = Deployment::start(topology);
    each_keeps_the_other_out(kind, &redis);
    let report = contend(kind, &redis, KEY).check();
    println!("{kind:?} on {topology}: {} grants, {} violations", report.grants, report.violations.len());
    report.assert_ok();
    a_late_release_ends_no_hold(kind, &redis);
}

#[test]
fn a_peer_on_another_key_is_caught() {
    let history = contend(Kind::Rslock, &Deployment::start(Topology::Single), NAME);
    assert!(history.check().count(ViolationKind::Overlap) > 0);
}

#[test]
fn rslock() {
    shares_a_key(Kind::Rslock, Topology::Single);
}

#[test]
fn rslock_on_a_quorum() {
    shares_a_key(Kind::Rslock, Topology::Quorum(3));
}

#[test]
#[ignore = "needs Go; use crates/leasehold-interop/run"]
fn redsync() {
    shares_a_key(Kind::Redsync, Topology::Single);
}

#[test]
#[ignore = "needs Go; use crates/leasehold-interop/run"]
fn redsync_on_a_quorum() {
    shares_a_key(Kind::Redsync, Topology::Quorum(3));
}

#[test]
#[ignore = "needs Python; use crates/leasehold-interop/run"]
fn redis_py() {
    shares_a_key(Kind::RedisPy, Topology::Single);
}

#[test]
#[ignore = "needs Java; use crates/leasehold-interop/run"]
fn jedis() {
    shares_a_key(Kind::Jedis, Topology::Single);
}

#[test]
#[ignore = "needs Java; use crates/leasehold-interop/run"]
fn redisson() {
    shares_a_key(Kind::Redisson, Topology::Single);
}
