//! Cluster's slots move under locks that are held and awaited.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Client, Error};
use leasehold_testbed::eventually;

use crate::crew::{Crew, KEY, NAME};
use crate::scene::Scene;
use crate::support::DEADLINE;

on_topologies!([cluster], Scene::brief:
    holders_survive_a_migration,
    holders_survive_a_migration_just_after_a_flush,
    cut_off_holders_stop_before_grants_on_the_target,
    cut_off_holders_stop_before_grants_on_the_target_of_a_flushed_source,
    holders_survive_a_slot_that_stalls_before_any_key_moved,
    holders_survive_a_slot_that_stalls_with_only_mirrors_moved,
    holders_survive_a_slot_that_stalls_with_only_the_table_moved,
    holders_survive_a_slot_that_stalls_with_every_key_moved,
);
on_topologies!([cluster], Scene::patient:
    holders_survive_a_migration_just_after_a_failover,
    cut_off_holders_stop_before_grants_on_the_target_of_a_failed_over_source,
);
on_topologies!([cluster], Scene::roomy: resharding_under_load_loses_no_lock, one_shards_grace_does_not_pause_the_others);

fn flush_and_migrate(scene: &Scene) {
    scene.primary(KEY).flush();
    scene.migrate(KEY);
}

fn fail_over_and_migrate(scene: &Scene) {
    scene.primary(KEY).kill();
    scene.force_failover(KEY);
    scene.migrate(KEY);
}

/// Row 17.
async fn holders_survive_a_migration(scene: Scene) {
    scene.holders_survive(async || drop(scene.migrate(KEY))).await;
}

/// Row 17.
async fn cut_off_holders_stop_before_grants_on_the_target(scene: Scene) {
    scene.cut_off_holders_stop_first(async || drop(scene.migrate(KEY))).await;
}

/// Row 17.
async fn holders_survive_a_migration_just_after_a_flush(scene: Scene) {
    scene.holders_survive(async || flush_and_migrate(&scene)).await;
}

/// Row 17.
async fn cut_off_holders_stop_before_grants_on_the_target_of_a_flushed_source(scene: Scene) {
    scene.cut_off_holders_stop_first(async || flush_and_migrate(&scene)).await;
}

/// Row 17.
async fn holders_survive_a_migration_just_after_a_failover(scene: Scene) {
    scene.cut_replication(&scene.primary(KEY));
    scene.holders_survive(async || fail_over_and_migrate(&scene)).await;
}

/// Row 17.
async fn cut_off_holders_stop_before_grants_on_the_target_of_a_failed_over_source(scene: Scene) {
    scene.cut_replication(&scene.primary(KEY));
    scene.cut_off_holders_stop_first(async || fail_over_and_migrate(&scene)).await;
}

/// Leaves the slot half migrated for longer than a lease, with the keys that `moves` picks on the target.
async fn stall(scene: &Scene, moves: impl Fn(&str) -> bool) {
    let migration = scene.begin_migration(KEY);
    migration.remaining_keys().iter().filter(|key| moves(key)).for_each(|key| migration.move_key(key));
    tokio::time::sleep(scene.lease * 3 / 2).await;
    migration.finish();
}

/// Row 17.
async fn holders_survive_a_slot_that_stalls_before_any_key_moved(scene: Scene) {
    scene.holders_survive(async || stall(&scene, |_| false).await).await;
}

/// Row 17.
async fn holders_survive_a_slot_that_stalls_with_every_key_moved(scene: Scene) {
    scene.holders_survive(async || stall(&scene, |_| true).await).await;
}

/// Row 17.
async fn holders_survive_a_slot_that_stalls_with_only_mirrors_moved(scene: Scene) {
    scene.holders_survive(async || stall(&scene, |key| key.starts_with("lock:")).await).await;
}

/// Row 17.
async fn holders_survive_a_slot_that_stalls_with_only_the_table_moved(scene: Scene) {
    scene.holders_survive(async || stall(&scene, |key| key.contains("}:epoch:")).await).await;
}

/// Row 17. Crews take turns while the slot goes round every primary, one key at a time.
async fn resharding_under_load_loses_no_lock(scene: Scene) {
    let (scene, stop) = (Arc::new(scene), AtomicBool::new(false));
    let take_turns = async |client: Client, host, part| {
        while !stop.load(Relaxed) {
            let crew = Crew::holders(client.clone(), &scene.history, host, part).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
            crew.leave().await;
        }
    };
    let mut load = Vec::new();
    for host in ["a", "b", "c"] {
        let client = scene.client(host).await;
        // Crews that each held some of the names, or some of the permits, would wait for one another.
        let parts = scene.parts().chunks(1).filter(|part| host == "a" || part[0].name != "{job}permits");
        load.extend(parts.map(|part| take_turns(client.clone(), host, part)));
    }
    let shared = Arc::clone(&scene);
    let reshard = move || {
        let scene = shared;
        for _ in 0..3 {
            let migration = scene.begin_migration(KEY);
            migration.remaining_keys().iter().for_each(|key| migration.move_key(key));
            migration.finish();
            let grants = scene.history.grants();
            eventually(DEADLINE, || scene.history.grants() > grants + 30);
        }
    };
    let resharding = async {
        let resharded = tokio::task::spawn_blocking(reshard).await;
        stop.store(true, Relaxed);
        resharded.unwrap();
    };
    tokio::join!(join_all(load), resharding);
    scene.judge();
}

async fn one_shards_grace_does_not_pause_the_others(scene: Scene) {
    let client = scene.client("client").await;
    let flushed = scene.primary(KEY);
    let elsewhere = (0..).map(|number| format!("other {number}"));
    let elsewhere: Vec<_> =
        elsewhere.filter(|name| scene.primary(&format!("lock:{name}")) != flushed).take(8).collect();
    flushed.flush();

    let is_recovering = async || matches!(client.mutex(NAME).try_lock().await, Err(Error::Recovering { .. }));
    assert!(is_recovering().await);
    for name in elsewhere {
        assert!(client.mutex(name).try_lock().await.unwrap().is_some());
    }
    assert!(is_recovering().await);
}
