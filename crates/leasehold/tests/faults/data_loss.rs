//! Redis forgets locks that are held.

use leasehold::Error;
use leasehold_testbed::{Node, Snapshot};

use crate::crew::{KEY, NAME};
use crate::scene::Scene;
use crate::support::{soon, until, until_status};

on_topologies!(all, Scene::patient: holders_reclaim_after_an_empty_restart, holders_reclaim_after_an_old_snapshot);
on_topologies!(all, Scene::brief: holders_reclaim_after_a_flush, cut_off_holders_stop_before_grants_after_a_flush);
// The lease must outlast the restart, or the holders would have stopped anyway.
on_topologies!(all, Scene::roomy:
    cut_off_holders_stop_before_grants_after_an_empty_restart,
    cut_off_holders_stop_before_grants_after_an_old_snapshot,
);
on_topologies!([single, quorum], Scene::brief: a_holders_age_survives_a_restart);
on_topologies!([single], Scene::brief: flush_that_is_still_freeing_memory_starts_a_grace_period);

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

async fn a_holders_age_survives_a_restart(scene: Scene) {
    let (client, age) = (scene.client("holder").await, scene.lease / 2);
    let _guard = soon(client.mutex(NAME).lock()).await.unwrap();
    until_status(&client, NAME, |status| status.holders[0].age > age + age / 10).await;
    restart_empty(&scene);
    until_status(&client, NAME, |status| !status.holders.is_empty()).await;
    let shown = client.status(NAME).await.unwrap().holders[0].age;
    assert!((age..age * 60).contains(&shown), "{shown:?}");
}
