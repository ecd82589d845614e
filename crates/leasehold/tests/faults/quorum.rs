//! A quorum's servers die, fall silent or forget.

use leasehold_testbed::Node;

use crate::scene::Scene;

on_topologies!([quorum, quorum_of_five], Scene::roomy:
    dead_minority_costs_no_lock_and_no_pause,
    silent_minority_costs_no_lock_and_no_pause,
    holders_reclaim_a_majority_that_restarts_empty,
    cut_off_holders_stop_before_an_emptied_majority_grants,
);

async fn costs_no_lock_and_no_pause(scene: &Scene, fault: fn(&Node)) {
    scene.until_all_grant().await;
    let holders = scene.holders("holder").await;
    let rivals = scene.rivals("rival").await;
    scene.nodes()[..scene.nodes().len() / 2].iter().for_each(fault);

    assert!(rivals.client.mutex("other").try_lock().await.unwrap().is_some());
    scene.outlast_lease().await;
    rivals.assert_waiting();
    holders.leave().await;
    scene.promptly(rivals.until_holding()).await;
    scene.finish_with(rivals).await;
}

/// Row 18.
async fn dead_minority_costs_no_lock_and_no_pause(scene: Scene) {
    costs_no_lock_and_no_pause(&scene, Node::kill).await;
}

/// Row 18.
async fn silent_minority_costs_no_lock_and_no_pause(scene: Scene) {
    costs_no_lock_and_no_pause(&scene, Node::pause).await;
}

fn restart_majority(scene: &Scene) {
    let majority = &scene.nodes()[scene.nodes().len() / 2..];
    majority.iter().for_each(Node::kill);
    majority.iter().for_each(Node::restart);
}

/// Row 18.
async fn holders_reclaim_a_majority_that_restarts_empty(scene: Scene) {
    scene.holders_survive(async || restart_majority(&scene)).await;
}

/// Row 18.
async fn cut_off_holders_stop_before_an_emptied_majority_grants(scene: Scene) {
    scene.cut_off_holders_stop_first(async || restart_majority(&scene)).await;
}
