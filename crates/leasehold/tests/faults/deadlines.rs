//! Calls give up neither early nor late.

use std::time::{Duration, Instant};

use leasehold::{Client, Error};
use leasehold_testbed::{Deployment, Node, Topology};

use crate::crew::{KEY, NAME};
use crate::scene::Scene;
use crate::support::{soon, until_waiters};

on_topologies!(all, Scene::roomy: timed_wait_on_a_frozen_redis_ends_as_an_error_at_its_deadline);
on_topologies!(all, Scene::roomy: timed_wait_on_a_distant_redis_ends_as_busy);
on_topologies!([sentinel, cluster], Scene::patient: connect_waits_for_a_failover_in_progress);
on_topologies!([sentinel, cluster], quick_to_fail_over: connect_gives_up_when_no_failover_comes);

/// The simulation checks the deadline to the millisecond. This shows that no longer timeout is in the way.
async fn timed_wait_on_a_frozen_redis_ends_as_an_error_at_its_deadline(scene: Scene) {
    const WAIT: Duration = Duration::from_millis(200);
    let (holder, client) = (scene.client("holder").await, scene.client("client").await);
    let _guard = soon(holder.mutex(NAME).lock()).await.unwrap();
    let mutex = client.mutex(NAME);
    let waits_from_before = tokio::spawn(async move { mutex.try_lock_for(WAIT * 10).await });
    until_waiters(&holder, NAME, 1).await;
    scene.keepers().iter().for_each(Node::pause);

    let (began, free) = (Instant::now(), client.mutex("{job}free"));
    let multi = client.multi(["{job}a", "{job}b", "{job}c"]);
    let (first, second, all) = tokio::join!(free.try_lock_for(WAIT), free.try_lock_for(WAIT), multi.try_lock_for(WAIT));
    assert!((WAIT..WAIT * 5).contains(&began.elapsed()), "{:?}", began.elapsed());
    for outcome in [first.map(drop), second.map(drop), all.map(drop), waits_from_before.await.unwrap().map(drop)] {
        assert!(matches!(outcome, Err(Error::Unreachable { .. })), "{outcome:?}");
    }
}

/// No answer can come between the deadline and the return, so the one before has to count.
async fn timed_wait_on_a_distant_redis_ends_as_busy(scene: Scene) {
    let (holder, client) = (scene.client("holder").await, scene.client("client").await);
    let _guard = soon(holder.mutex(NAME).lock()).await.unwrap();
    scene.host("client").set_delay(Duration::from_millis(60));
    let (mutex, wait) = (client.mutex(NAME), Duration::from_millis(900));
    let (first, follower) = tokio::join!(mutex.try_lock_for(wait * 2), mutex.try_lock_for(wait));
    assert!(first.unwrap().is_none() && follower.unwrap().is_none());
}

async fn connect_waits_for_a_failover_in_progress(scene: Scene) {
    scene.primary(KEY).kill();
    let connecting = tokio::spawn(Client::connect(scene.address("patient")));
    let hasty = soon(Client::builder(scene.address("hasty")).wait_out_grace(false).connect()).await.unwrap();
    assert!(matches!(hasty.mutex(NAME).try_lock().await, Err(Error::Unreachable { .. })));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(!connecting.is_finished());

    scene.force_failover(KEY);
    soon(hasty.ready()).await.unwrap();
    let client = soon(connecting).await.unwrap().unwrap();
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_some());
}

fn quick_to_fail_over(topology: Topology) -> Deployment {
    Deployment::start(topology)
}

async fn connect_gives_up_when_no_failover_comes(deployment: Deployment) {
    let primary = deployment.primary(KEY);
    deployment.replicas(&primary).iter().chain([&primary]).for_each(Node::kill);
    let began = Instant::now();
    assert!(matches!(soon(Client::connect(deployment.url())).await, Err(Error::Unreachable { .. })));
    assert!(began.elapsed() > Duration::from_secs(10), "three times the timeout of half a second, plus nine");
}
