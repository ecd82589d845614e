//! Redis forgets locks that are held.

use std::time::Duration;

use leasehold::redis::pipe;
use leasehold::{Client, Error};
use leasehold_testbed::{Node, Snapshot, Topology};

use crate::crew::{KEY, NAME};
use crate::scene::Scene;
use crate::support::{soon, until};

on_topologies!(all, Scene::patient: holders_reclaim_after_an_empty_restart, holders_reclaim_after_an_old_snapshot);
on_topologies!(all, Scene::brief: holders_reclaim_after_a_flush, cut_off_holders_stop_before_grants_after_a_flush);
// The lease must outlast the restart, or the holders would have stopped anyway.
on_topologies!(all, Scene::roomy:
    cut_off_holders_stop_before_grants_after_an_empty_restart,
    cut_off_holders_stop_before_grants_after_an_old_snapshot,
);
on_topologies!([single], Scene::brief: flush_that_is_still_freeing_memory_starts_a_grace_period);
on_topologies!(all, evicting:
    holders_reclaim_after_an_eviction,
    cut_off_holders_stop_before_grants_after_an_eviction,
    server_that_keeps_evicting_grants_nothing_and_names_the_fix,
);

fn restart_empty(scene: &Scene) {
    let keepers = scene.keepers();
    keepers.iter().for_each(Node::kill);
    keepers.iter().for_each(Node::restart);
}

fn snapshots(scene: &Scene) -> Vec<(Snapshot, Node)> {
    scene.keepers().into_iter().map(|node| (node.snapshot(), node)).collect()
}

fn restart_from(snapshots: &[(Snapshot, Node)]) {
    snapshots.iter().for_each(|(_, node)| node.kill());
    snapshots.iter().for_each(|(snapshot, node)| node.restart_from(snapshot));
}

/// Row 12.
async fn holders_reclaim_after_an_empty_restart(scene: Scene) {
    scene.holders_survive(async || restart_empty(&scene)).await;
}

/// Row 12.
async fn cut_off_holders_stop_before_grants_after_an_empty_restart(scene: Scene) {
    scene.cut_off_holders_stop_first(async || restart_empty(&scene)).await;
}

/// Row 12. The snapshot brings back holders that have long released.
async fn holders_reclaim_after_an_old_snapshot(scene: Scene) {
    let earlier = scene.holders("earlier").await;
    let old = snapshots(&scene);
    earlier.leave().await;
    scene.holders_survive(async || restart_from(&old)).await;
}

/// Row 12. The snapshot brings back an open epoch in which the names are free.
async fn cut_off_holders_stop_before_grants_after_an_old_snapshot(scene: Scene) {
    scene.holders("earlier").await.leave().await;
    let old = snapshots(&scene);
    scene.cut_off_holders_stop_first(async || restart_from(&old)).await;
}

/// Row 12.
async fn holders_reclaim_after_a_flush(scene: Scene) {
    scene.holders_survive(async || scene.flush()).await;
}

/// Row 12.
async fn cut_off_holders_stop_before_grants_after_a_flush(scene: Scene) {
    scene.cut_off_holders_stop_first(async || scene.flush()).await;
}

/// Row 12. Redis 8 serves the empty database while it frees the old one, and counts the flush only afterwards.
async fn flush_that_is_still_freeing_memory_starts_a_grace_period(scene: Scene) {
    scene.run(KEY, &["DEBUG", "POPULATE", "300000"]);
    let (holder, rival) = (scene.client("holder").await, scene.client("rival").await);
    let _guard = soon(holder.mutex(NAME).lock()).await.unwrap();
    scene.host("holder").black_hole();
    let server = scene.primary(KEY);
    let flushing = tokio::task::spawn_blocking(move || server.flush());
    until(async || scene.query::<u64>(KEY, &["DBSIZE"]) == 0).await;
    let attempt = rival.mutex(NAME).try_lock().await;
    assert!(matches!(attempt, Err(Error::Recovering { .. })), "{attempt:?}");
    soon(flushing).await.unwrap();
}

/// The policy that managed services have by default.
pub fn evicting(topology: Topology) -> Scene {
    let policy = "maxmemory 100mb\nmaxmemory-policy volatile-lru\nmaxmemory-eviction-tenacity 100";
    Scene::new(Scene::builder(topology).config(policy), Duration::from_secs(2))
}

/// Evicts every key that has a time to live, in one go.
pub fn evict(scene: &Scene) {
    for node in scene.keepers() {
        let before: u64 = node.info("evicted_keys").unwrap();
        let mut squeeze = pipe();
        squeeze.set_ex("{job}cache", "filler", 60);
        squeeze.cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).cmd("PING");
        squeeze.cmd("CONFIG").arg(&["SET", "maxmemory", "100mb"]);
        squeeze.exec(&mut node.connect().unwrap()).unwrap();
        assert!(node.info("evicted_keys") > Some(before));
    }
}

/// Row 21.
async fn holders_reclaim_after_an_eviction(scene: Scene) {
    scene.holders_survive(async || evict(&scene)).await;
}

/// Row 21.
async fn cut_off_holders_stop_before_grants_after_an_eviction(scene: Scene) {
    scene.cut_off_holders_stop_first(async || evict(&scene)).await;
}

/// Row 21.
async fn server_that_keeps_evicting_grants_nothing_and_names_the_fix(scene: Scene) {
    let mutex = scene.client("client").await.mutex(NAME);
    let keep_evicting = async {
        loop {
            tokio::time::sleep(scene.lease / 20).await;
            evict(&scene);
        }
    };
    let refusals = async {
        let error = soon(mutex.lock()).await.unwrap_err();
        assert!(error == Error::Evicting && error.to_string().contains("maxmemory-policy noeviction"), "{error}");
        for _ in 0..12 {
            tokio::time::sleep(scene.lease / 10).await;
            assert_eq!(mutex.try_lock().await.unwrap_err(), Error::Evicting);
        }
        assert_eq!(soon(Client::connect(scene.address("late"))).await.unwrap_err(), Error::Evicting);
    };
    evict(&scene);
    tokio::select! { () = keep_evicting => {}, () = refusals => {} }
    until(async || matches!(mutex.try_lock().await, Ok(Some(_)))).await;
}
