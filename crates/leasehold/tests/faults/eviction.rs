//! Row 21: the servers are a cache, and evict.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::redis::pipe;
use leasehold::{Client, Error};
use leasehold_testbed::{Cache, Topology, now};

use crate::crew::{Crew, KEY, NAME};
use crate::scene::{Scene, connect};
use crate::support::{soon, until, until_status};

on_topologies!(all, evicting:
    holders_survive_the_eviction_of_all_that_expires,
    holders_reclaim_after_their_table_is_evicted,
    cut_off_holders_stop_before_grants_after_their_table_is_evicted,
    operators_see_and_break_a_lock_whose_mirror_is_evicted,
    parked_names_and_fence_marks_survive_volatile_policies,
);
on_topologies!(all, evicting: free_names_are_granted_on_a_cache_that_evicts_without_end);

pub fn evicting(topology: Topology) -> Scene {
    let config = format!("{}\nmaxmemory-eviction-tenacity 100", Cache::CONFIG);
    Scene::new(Scene::builder(topology).config(config), Duration::from_secs(3))
}

/// Evicts all that `policy` allows, in one go.
pub fn evict(scene: &Scene, policy: &str) {
    for node in scene.keepers() {
        let before: u64 = node.info("evicted_keys").unwrap();
        let mut squeeze = pipe();
        squeeze.set_ex("{job}cache", "filler", 60);
        squeeze.cmd("CONFIG").arg(&["SET", "maxmemory-policy", policy, "maxmemory", "1"]).cmd("PING");
        squeeze.cmd("CONFIG").arg("SET").arg(Cache::CONFIG.split(' ').collect::<Vec<_>>());
        squeeze.exec(&mut node.connect().unwrap()).unwrap();
        assert!(node.info("evicted_keys") > Some(before));
    }
}

async fn holders_survive_the_eviction_of_all_that_expires(scene: Scene) {
    let client = scene.client("client").await;
    scene
        .holders_survive(async || {
            evict(&scene, "volatile-lru");
            assert!(client.mutex(NAME).try_lock().await.unwrap().is_none(), "a held name is busy");
            assert!(client.mutex("{job}free").try_lock().await.unwrap().is_some(), "there is no pause");
            until(async || scene.query(KEY, &["EXISTS", KEY])).await;
        })
        .await;
}

async fn holders_reclaim_after_their_table_is_evicted(scene: Scene) {
    scene.holders_survive(async || evict(&scene, "allkeys-lru")).await;
}

async fn cut_off_holders_stop_before_grants_after_their_table_is_evicted(scene: Scene) {
    scene.cut_off_holders_stop_first(async || evict(&scene, "allkeys-lru")).await;
}

/// The holders' lease is so long that no renewal restores anything.
async fn operators_see_and_break_a_lock_whose_mirror_is_evicted(scene: Scene) {
    let operator = scene.client("operator").await;
    let holder = connect(&scene.url_with("grace=off&lease=1h"), "holder").await;
    let _holders = Crew::holders(holder, &scene.history, "holder", scene.parts()).await;
    evict(&scene, "volatile-ttl");
    let listed = operator.list("*").await.unwrap();
    for part in scene.parts() {
        let status = listed.iter().find(|status| status.name == part.name).expect(part.name);
        assert_eq!(status.holders.len(), part.holders.len());
    }
    for part in scene.parts() {
        assert_eq!(soon(operator.force_release(part.name)).await.unwrap().len(), part.holders.len());
        assert!(operator.mutex(part.name).try_lock().await.unwrap().is_some());
    }
}

async fn parked_names_and_fence_marks_survive_volatile_policies(scene: Scene) {
    let client = scene.client("client").await;
    let guard = soon(client.mutex(NAME).lock()).await.unwrap();
    let (token, fences) = (guard.token(), !matches!(scene.topology(), Topology::Quorum(_)));
    let write = async |token| client.fenced::<()>("{job}data", token, pipe().set_ex("{job}data", 1, 60)).await;
    if fences {
        write(token).await.unwrap();
    }
    until_status(&client, NAME, |status| status.holders.len() == 1).await;
    guard.unlock_after(Duration::from_secs(600)).await.unwrap();
    for policy in ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"] {
        evict(&scene, policy);
    }
    scene.outlast_lease().await;
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_none());
    assert!(!fences || matches!(write((token.get() - 1).into()).await, Err(Error::Fenced { .. })));
}

/// How many attempts on new names were granted, and how many were made, in a little over a lease.
async fn attempt_free_names(scene: &Scene, client: &Client, policy: &str) -> (usize, usize) {
    let (mut granted, mut made, began) = (0, 0, now());
    while made < 1000 || now() < began + scene.lease * 11 / 10 {
        let attempt = async |number| client.mutex(format!("{{job}}{policy} {number}")).try_lock().await;
        for outcome in join_all((made..made + 10).map(attempt)).await {
            assert!(matches!(outcome, Ok(Some(_)) | Err(Error::Recovering { .. })), "under {policy}: {outcome:?}");
            (granted, made) = (granted + usize::from(outcome.is_ok()), made + 1);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    (granted, made)
}

/// `allkeys-random` takes a table as readily as any key, and is then a flush.
async fn free_names_are_granted_on_a_cache_that_evicts_without_end(scene: Scene) {
    #[rustfmt::skip]
    const POLICIES: [&str; 8] = [
        "volatile-lru", "noeviction", "volatile-lfu", "volatile-random", "volatile-ttl", "allkeys-lru", "allkeys-lfu",
        "allkeys-random",
    ];
    let client = scene.client("client").await;
    let evicted = || scene.primary(KEY).info::<u64>("evicted_keys").unwrap();
    scene
        .holders_survive(async || {
            let _cache = Cache::fill(&scene);
            for policy in POLICIES {
                scene.run_on_primaries(&["CONFIG", "SET", "maxmemory-policy", policy]);
                until(async || evicted() > 0).await;
                let before = evicted();
                let (granted, made) = attempt_free_names(&scene, &client, policy).await;
                let evicted = evicted() - before;
                println!("{} under {policy}: {granted} of {made} granted, {evicted} keys evicted", scene.topology());
                assert_eq!(evicted > 0, policy != "noeviction", "under {policy}");
                assert!(granted == made || policy == "allkeys-random", "under {policy}: {granted} of {made}");
            }
        })
        .await;
}
