//! The usual recipe passes the checker without faults, and is caught where it is known to fail.

use crate::{DEADLINE, KEY, get, on};
use leasehold_testbed::{Deployment, History, Host, Mode, Node, Recipe, Topology, ViolationKind, eventually};
use std::time::Duration;

/// So long that no renewal tells the holder before the test is over.
const LONG_LEASE: Duration = Duration::from_secs(120);
/// Long enough to last through a failover.
const SHORT_LEASE: Duration = Duration::from_secs(6);

struct Scene {
    deployment: Deployment,
    holder: Host,
    waiter: Host,
}

impl Scene {
    fn new(topology: Topology, failover_timeout: Duration) -> Self {
        let deployment = Deployment::builder(topology).proxied().failover_timeout(failover_timeout).start();
        Self { holder: deployment.host("holder"), waiter: deployment.host("waiter"), deployment }
    }

    /// No failover happens unless it is ordered, and a cut-off Cluster primary keeps serving.
    fn patient(topology: Topology) -> Self {
        Self::new(topology, DEADLINE)
    }

    /// The holder locks, the waiter is refused, `fault` strikes, and the waiter gets in.
    fn assert_caught(&self, lease: Duration, fault: impl FnOnce()) {
        let history = History::new();
        let [holder, waiter] = [&self.holder, &self.waiter].map(|host| Recipe::on_host(&self.deployment, host, lease));
        let attempt = history.attempt("holder", KEY, Mode::Exclusive);
        let first = holder.try_lock_for(KEY, DEADLINE).expect("a free lock");
        let stay = attempt.enter(None, || first.is_valid());
        assert!(waiter.try_lock_for(KEY, Duration::from_millis(50)).is_none());

        let attempt = history.attempt("waiter", KEY, Mode::Exclusive);
        history.fault("fault", fault);
        let second = waiter.try_lock_for(KEY, DEADLINE).expect("a second grant");
        attempt.enter(None, || second.is_valid()).leave(|| second.is_valid());
        stay.leave(|| first.is_valid());
        assert_eq!(history.check().count(ViolationKind::Overlap), 1, "{}", history.check());
    }

    fn partition_primary_with(&self, host: &Host) {
        let primary = self.deployment.primary(KEY);
        for replica in self.deployment.replicas(&primary) {
            eventually(DEADLINE, || replica.query::<u64>(&["DBSIZE"]) == 1);
        }
        self.deployment.partition(&[(&primary).into(), host.into()]);
        self.deployment.force_failover(KEY);
    }
}

on!(passes_without_faults: all);
fn passes_without_faults(topology: Topology) {
    let (scene, history) = (Scene::patient(topology), History::new());
    std::thread::scope(|threads| {
        for worker in ["a", "b", "c"] {
            let (recipe, history) = (Recipe::new(&scene.deployment, SHORT_LEASE), &history);
            threads.spawn(move || {
                for _ in 0..20 {
                    let attempt = history.attempt(worker, KEY, Mode::Exclusive);
                    let guard = recipe.try_lock_for(KEY, DEADLINE).expect("a turn");
                    let stay = attempt.enter(None, || guard.is_valid());
                    std::thread::sleep(Duration::from_millis(1));
                    assert!(stay.leave(|| guard.is_valid()));
                }
            });
        }
    });
    history.check().assert_ok();
    assert_eq!(history.grants(), 60);
}

#[test]
fn renews_its_lease_and_notices_a_thief() {
    let deployment = Deployment::start(Topology::Single);
    let guard = Recipe::new(&deployment, Duration::from_secs(2)).try_lock_for(KEY, DEADLINE).unwrap();
    let expiry = || deployment.query::<i64>(KEY, &["PEXPIRETIME", KEY]);
    let first = expiry();
    eventually(DEADLINE, || expiry() > first);
    assert!(guard.is_valid());
    deployment.run(KEY, &["SET", KEY, "thief"]);
    eventually(DEADLINE, || !guard.is_valid());
    drop(guard);
    assert_eq!(get(deployment.node(0), KEY).as_deref(), Some("thief"));
}

on!(caught_when_redis_restarts_empty: all);
fn caught_when_redis_restarts_empty(topology: Topology) {
    let scene = Scene::patient(topology);
    scene.assert_caught(LONG_LEASE, || scene.deployment.primaries_of(KEY).iter().for_each(Node::restart));
}

on!(caught_when_redis_restarts_from_an_old_snapshot: all);
fn caught_when_redis_restarts_from_an_old_snapshot(topology: Topology) {
    let scene = Scene::patient(topology);
    let old: Vec<_> = scene.deployment.primaries_of(KEY).into_iter().map(|node| (node.snapshot(), node)).collect();
    scene.assert_caught(LONG_LEASE, || old.iter().for_each(|(snapshot, node)| node.restart_from(snapshot)));
}

on!(caught_when_redis_is_flushed: all);
fn caught_when_redis_is_flushed(topology: Topology) {
    let scene = Scene::patient(topology);
    scene.assert_caught(LONG_LEASE, || scene.deployment.flush());
}

on!(caught_when_the_primary_dies_ahead_of_its_replicas: replicated);
fn caught_when_the_primary_dies_ahead_of_its_replicas(topology: Topology) {
    let scene = Scene::new(topology, Duration::from_secs(1));
    let primary = scene.deployment.primary(KEY);
    scene.deployment.cut_replication(&primary);
    scene.assert_caught(LONG_LEASE, || primary.kill());
}

on!(caught_when_primary_and_holder_are_cut_off: replicated);
fn caught_when_primary_and_holder_are_cut_off(topology: Topology) {
    let scene = Scene::patient(topology);
    scene.assert_caught(SHORT_LEASE, || scene.partition_primary_with(&scene.holder));
}

on!(caught_when_primary_and_waiter_are_cut_off: replicated);
fn caught_when_primary_and_waiter_are_cut_off(topology: Topology) {
    let scene = Scene::patient(topology);
    scene.assert_caught(SHORT_LEASE, || scene.partition_primary_with(&scene.waiter));
}
