//! The primary changes, and the old one may not know.

use std::time::Duration;

use leasehold::{Error, Loss};
use leasehold_testbed::{Member, Node, SERVICE, Topology};

use crate::crew::{Crew, KEY, NAME};
use crate::scene::{Scene, connect};
use crate::support::{soon, until_status};

on_topologies!([sentinel, cluster], Scene::patient:
    holders_reclaim_what_the_replica_never_got,
    paused_primary_grants_nothing_when_it_resumes,
    holders_survive_a_failover_there_and_back,
    cut_off_holders_stop_before_grants_after_a_failover_there_and_back,
    revoke_carries_on_through_a_failover,
);
on_topologies!([sentinel, cluster], self_healing: cut_off_holders_stop_before_the_replica_grants);
on_topologies!([sentinel, cluster, quorum], Scene::patient:
    holders_beside_a_deposed_primary_stop_before_the_new_one_grants,
    waiters_beside_a_deposed_primary_never_get_its_grant,
);
on_topologies!([sentinel, cluster], Scene::brief: error_names_the_witnesses_that_did_not_answer);
on_topologies!([sentinel], Scene::patient: sentinels_are_discovered_from_one_address);

/// Fails over by itself, well within the lease.
fn self_healing(topology: Topology) -> Scene {
    Scene::new(Scene::builder(topology).failover_timeout(Duration::from_millis(1500)), Duration::from_secs(6))
}

/// Stops replication once the replicas have an open epoch in which the names are free.
async fn stop_replication(scene: &Scene) -> Node {
    scene.holders("earlier").await.leave().await;
    scene.wait_until_healthy();
    let primary = scene.primary(KEY);
    scene.cut_replication(&primary);
    primary
}

/// Row 13.
async fn holders_reclaim_what_the_replica_never_got(scene: Scene) {
    let primary = stop_replication(&scene).await;
    scene
        .holders_survive(async || {
            primary.kill();
            scene.force_failover(KEY);
        })
        .await;
}

/// Row 13.
async fn cut_off_holders_stop_before_the_replica_grants(scene: Scene) {
    let primary = stop_replication(&scene).await;
    scene.cut_off_holders_stop_first(async || primary.kill()).await;
}

/// Parts a host and the primary, or a quorum's minority, from the rest, which moves on.
fn partition_with(scene: &Scene, host: &str) -> Node {
    let primary = scene.primary(KEY);
    scene.partition(&[Member::from(&primary), Member::from(&scene.host(host))]);
    if scene.topology().fails_over() {
        scene.force_failover(KEY);
    }
    primary
}

/// Row 14.
async fn holders_beside_a_deposed_primary_stop_before_the_new_one_grants(scene: Scene) {
    let mut deposed = None;
    scene.holders_stop_first(async || deposed = Some(partition_with(&scene, "holder"))).await;
    assert!(deposed.unwrap().is_primary(), "it should have gone on answering");
}

/// Row 15.
async fn waiters_beside_a_deposed_primary_never_get_its_grant(scene: Scene) {
    scene
        .holders_survive(async || {
            let deposed = partition_with(&scene, "rival");
            // The holders' keys expire there, and it hands the names to the rivals.
            scene.outlast_lease().await;
            assert!(deposed.is_primary(), "it should have gone on answering");
            scene.recover();
        })
        .await;
}

/// Row 16. One crew of rivals hears of the failover, and one reaches only the deposed primary.
async fn paused_primary_grants_nothing_when_it_resumes(scene: Scene) {
    let holders = scene.holders("holder").await;
    let (rivals, uninformed) = (scene.rivals("rival").await, scene.rivals("uninformed").await);
    let primary = scene.primary(KEY);
    scene.hide_witnesses_from("uninformed");
    primary.pause();
    scene.force_failover(KEY);
    scene.outlast_lease().await;
    primary.resume();
    scene.assert_survival(holders, rivals).await;
    uninformed.assert_waiting();
}

fn fail_over_and_back(scene: &Scene) {
    let first = scene.primary(KEY);
    scene.force_failover(KEY);
    scene.fail_over_to(KEY, &first);
}

/// Row 16.
async fn holders_survive_a_failover_there_and_back(scene: Scene) {
    scene.holders_survive(async || fail_over_and_back(&scene)).await;
}

/// Row 16. The first primary comes back with an epoch that it once served under.
async fn cut_off_holders_stop_before_grants_after_a_failover_there_and_back(scene: Scene) {
    scene.cut_off_holders_stop_first(async || fail_over_and_back(&scene)).await;
}

async fn error_names_the_witnesses_that_did_not_answer(scene: Scene) {
    let mutex = scene.client("client").await.mutex(NAME);
    let primary = scene.primary(KEY);
    let witnesses = if scene.sentinels().is_empty() { scene.nodes() } else { scene.sentinels() };
    let silent: Vec<_> = witnesses.iter().filter(|node| **node != primary).take(witnesses.len().div_ceil(2)).collect();
    silent[0].kill();
    silent[1..].iter().for_each(|node| scene.clients_of(node).black_hole());
    // By then the last round is too old to grant on.
    tokio::time::sleep(scene.lease / 4).await;

    let waited = mutex.try_lock_for(scene.lease * 2).await;
    for outcome in [waited, mutex.try_lock().await] {
        let Err(Error::Unreachable { message, .. }) = outcome else { panic!("{outcome:?}") };
        for node in witnesses {
            assert_eq!(message.contains(&node.address().to_string()), silent.contains(&node), "{node:?}: {message}");
        }
    }
    scene.recover();
    drop(soon(mutex.lock()).await.unwrap());
}

async fn sentinels_are_discovered_from_one_address(scene: Scene) {
    let seed = &scene.sentinels()[2];
    let address = format!("redis+sentinel://{}/{SERVICE}?{}", seed.address(), scene.options());
    let holders = Crew::holders(connect(&address, "holder").await, &scene.history, "holder", scene.parts()).await;
    let rivals = scene.rivals("rival").await;
    scene.clients_of(seed).black_hole();
    scene.force_failover(KEY);
    scene.assert_survival(holders, rivals).await;
}

/// The mark of the revocation dies with the primary, before the holder has heard of it.
async fn revoke_carries_on_through_a_failover(scene: Scene) {
    let (holder, operator) = (scene.client("holder").await, scene.client("operator").await);
    let primary = scene.primary(KEY);
    let guard = soon(holder.mutex(NAME).lock()).await.unwrap();
    scene.cut_replication(&primary);
    scene.host("holder").link_to(&primary).black_hole();
    let revoker = operator.clone();
    let revoking = tokio::spawn(async move { revoker.revoke(NAME).await });
    until_status(&operator, NAME, |status| status.holders.iter().any(|holder| holder.revoked)).await;
    primary.kill();
    scene.force_failover(KEY);

    assert_eq!(soon(guard.lost()).await, Loss::Revoked);
    assert!(!revoking.is_finished(), "the holder has not let go yet");
    let token = guard.token();
    drop(guard);
    let revoked = soon(revoking).await.unwrap().unwrap();
    assert_eq!(revoked.iter().map(|holder| holder.token).collect::<Vec<_>>(), [token]);
    assert!(operator.mutex(NAME).try_lock().await.unwrap().expect("a free name").token() > token);
}
