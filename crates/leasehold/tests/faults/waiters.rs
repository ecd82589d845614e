//! A waiter that cannot use its grant must not keep others from theirs.

use std::time::Duration;

use leasehold::Error;
use leasehold_testbed::now;
use tokio::task::JoinSet;

use crate::crew::{KEY, NAME};
use crate::scene::Scene;
use crate::support::{soon, until, until_waiters};

on_topologies!([sentinel, cluster], Scene::roomy: waiter_that_hears_no_witnesses_costs_one_lease);
on_topologies!([quorum], Scene::brief: waiter_that_reaches_one_server_does_not_block_one_that_reaches_two);
on_topologies!(all, Scene::roomy: free_name_is_not_busy_behind_many_dead_waiters);
on_topologies!(all, Scene::brief: round_trip_too_long_for_the_lease_ends_the_wait);

async fn waiter_that_hears_no_witnesses_costs_one_lease(scene: Scene) {
    let holders = scene.holders("holder").await;
    let (deaf, last) = (scene.rivals("deaf").await, scene.rivals("rival").await);
    scene.hide_witnesses_from("deaf");
    // By then its last round is too old to grant on.
    tokio::time::sleep(scene.lease / 4).await;
    holders.leave().await;
    scene.assert_granted_within_a_lease(&last, now()).await;
    deaf.assert_waiting();
    scene.finish_with(last).await;
}

async fn waiter_that_reaches_one_server_does_not_block_one_that_reaches_two(scene: Scene) {
    let (lame, rival) = (scene.client("lame").await, scene.client("rival").await);
    scene.node(2).kill();
    scene.host("lame").link_to(scene.node(1)).black_hole();
    let waiter = tokio::spawn(async move { lame.mutex(NAME).lock().await });
    until(async || scene.node(0).query(&["EXISTS", KEY])).await;
    let _guard = soon(rival.mutex(NAME).lock()).await.unwrap();
    assert!(!waiter.is_finished());
}

/// Row 10. The holder dies with them, so no release clears the queue.
async fn free_name_is_not_busy_behind_many_dead_waiters(scene: Scene) {
    let (doomed, rival) = (scene.client("doomed").await, scene.client("rival").await);
    let _guard = soon(doomed.mutex(NAME).with_lease(scene.lease / 3).lock()).await.unwrap();
    let read = |lock: leasehold::RwLock| async move { lock.read().await };
    let _readers: JoinSet<_> = std::iter::repeat_n(doomed.rwlock(NAME), 100).map(read).collect();
    until_waiters(&rival, NAME, 100).await;
    scene.host("doomed").black_hole();
    scene.host("doomed").cut();
    until(async || scene.keepers().iter().all(|node| !node.query::<bool>(&["EXISTS", KEY]))).await;
    assert!(rival.mutex(NAME).try_lock().await.unwrap().is_some());
}

async fn round_trip_too_long_for_the_lease_ends_the_wait(scene: Scene) {
    let (distant, rival) = (scene.client("distant").await, scene.client("rival").await);
    scene.host("distant").set_delay(Duration::from_millis(150));
    let error = soon(distant.mutex(NAME).with_lease(Duration::from_millis(200)).lock()).await.unwrap_err();
    assert!(matches!(&error, Error::Invalid { message, .. } if message.contains("raise `lease`")), "{error}");
    drop(soon(rival.mutex(NAME).lock()).await.unwrap());
}
