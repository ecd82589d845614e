//! Row 27: Redis forgets locks, and `INFO` shows little or nothing of it. A shortcut past the grace period needs
//! positive evidence, which an ordinary server has.
//!
//! The ignored tests need a particular server, and fail on any other. `.ci/run` runs each on its own.

use std::io::Write;
use std::time::Duration;

use leasehold::{Client, Error, Loss};
use leasehold_testbed::{Deployment, Node, Proxy, Topology};

use crate::crew::{Crew, KEY, NAME};
use crate::eviction::{evict, evicting};
use crate::scene::{Scene, connect};
use crate::support::{loss_of, run, soon, until};

on_topologies!([single, quorum], Scene::brief:
    ordinary_server_grants_its_first_lock_at_once,
    first_replica_causes_no_pause,
    user_that_cannot_count_epochs_leaves_no_shortcut,
    swapped_database_is_a_loss,
);
on_topologies!(all, Scene::brief: flush_is_seen_after_a_reset_of_statistics, deleted_keys_of_one_prefix_are_a_loss);
on_topologies!(all, evicting: eviction_is_harmless_after_each_reset_of_statistics);
on_topologies!([single], spare_servers:
    replica_promoted_before_its_first_sync_waits,
    demoted_primary_that_takes_writes_confirms_nothing,
);

on_topologies!([sentinel], Scene::roomy: flush_is_seen_by_a_client_that_addresses_the_primary_directly);

/// One attempt by a new client, which has not waited for a grace period to end.
async fn attempt(address: &str) -> Result<bool, Error> {
    let client = soon(Client::builder(address).wait_out_grace(false).connect()).await?;
    let Some(guard) = client.mutex("{job}first").try_lock().await? else { return Ok(false) };
    guard.unlock().await.map(|()| true)
}

/// The uptime is known only to a second.
async fn until_servers_are_old(scene: &Scene) {
    let is_old = |node: &Node| node.info("uptime_in_seconds") > Some(scene.lease.as_secs() + 1);
    until(async || scene.nodes().iter().all(is_old)).await;
}

async fn flush_is_seen_by_a_client_that_addresses_the_primary_directly(scene: Scene) {
    let holder = scene.client("holder").await;
    let _guard = soon(holder.mutex("{job}first").lock()).await.unwrap();
    until_servers_are_old(&scene).await;
    scene.host("holder").black_hole();
    scene.flush();
    let attempt = attempt(&format!("{}?{}", scene.primary(crate::crew::KEY).url(), scene.options())).await;
    assert!(matches!(attempt, Err(Error::Recovering { .. })), "{attempt:?}");
}

fn replicate(replica: &Node, primary: &Node) {
    let primary = primary.direct_address();
    replica.run(&["REPLICAOF", &primary.ip().to_string(), &primary.port().to_string()]);
}

async fn until_synced(replica: &Node) {
    until(async || replica.info::<String>("master_link_status").as_deref() == Some("up")).await;
}

/// Beside a blocked client, for each prefix, and again after a restart with its data.
async fn ordinary_server_grants_its_first_lock_at_once(scene: Scene) {
    for _ in 0..2 {
        let blocked = scene.nodes().iter().map(|node| {
            let mut connection = node.connect().unwrap();
            connection.send_packed_command(b"BRPOP jobs 0\r\n").unwrap();
            connection
        });
        let _blocked: Vec<_> = blocked.collect();
        until_servers_are_old(&scene).await;
        for prefix in ["one:", "another:"] {
            assert_eq!(attempt(&format!("{}&prefix={prefix}", scene.address("client"))).await, Ok(true));
        }
        scene.nodes().iter().for_each(|node| node.restart_from(&node.snapshot()));
    }
}

async fn first_replica_causes_no_pause(scene: Scene) {
    until_servers_are_old(&scene).await;
    assert_eq!(attempt(&scene.address("client")).await, Ok(true));
    let replicas = Deployment::start(Topology::Quorum(scene.nodes().len()));
    for (replica, primary) in replicas.nodes().iter().zip(scene.nodes()) {
        let before: Option<String> = primary.info("master_replid");
        replicate(replica, primary);
        until_synced(replica).await;
        assert_ne!(primary.info("master_replid"), before);
    }
    assert_eq!(attempt(&scene.address("client")).await, Ok(true));
}

/// It can lock, after the wait. Its locks then go with no flush, and a user with every permission comes.
async fn user_that_cannot_count_epochs_leaves_no_shortcut(scene: Scene) {
    let address = scene.url_with(&scene.options());
    until_servers_are_old(&scene).await;
    scene.run(KEY, &["ACL", "SETUSER", "default", "-hincrbyfloat"]);
    assert!(matches!(attempt(&address).await, Err(Error::Recovering { .. })));
    let _guard = soon(connect(&address, "holder").await.mutex(NAME).lock()).await.unwrap();
    scene.run(KEY, &["ACL", "SETUSER", "default", "+hincrbyfloat"]);
    delete_keys(&scene, "");
    assert!(matches!(attempt(&address).await, Err(Error::Recovering { .. })));
}

fn delete_keys(scene: &Scene, containing: &str) {
    const DELETE: &str = "#!lua flags=allow-cross-slot-keys
        for _, key in ipairs(redis.call('KEYS', '*' .. ARGV[1] .. '*')) do redis.call('DEL', key) end";
    scene.run(KEY, &["EVAL", DELETE, "0", containing]);
}

async fn deleted_keys_of_one_prefix_are_a_loss(scene: Scene) {
    scene.cut_off_holders_stop_first(async || delete_keys(&scene, "lock:")).await;
}

async fn swapped_database_is_a_loss(scene: Scene) {
    scene.cut_off_holders_stop_first(async || scene.run(KEY, &["SWAPDB", "0", "1"])).await;
}

/// Rivals that come only after `loss` are granted once the holders, which hear nothing, have stopped.
async fn newcomers_wait_after(scene: &Scene, loss: impl AsyncFnOnce()) {
    let holders = scene.holders("holder").await;
    let rival = scene.client("rival").await;
    scene.host("holder").black_hole();
    loss().await;
    let attempt = rival.mutex(NAME).try_lock().await;
    assert!(!matches!(attempt, Ok(Some(_))), "a held name was granted");
    drop(soon(rival.mutex(NAME).lock()).await.unwrap());
    until(async || holders.has_lost()).await;
    scene.heal();
}

async fn flush_is_seen_after_a_reset_of_statistics(scene: Scene) {
    newcomers_wait_after(&scene, async || {
        scene.flush();
        scene.run(KEY, &["CONFIG", "RESETSTAT"]);
    })
    .await;
}

async fn eviction_is_harmless_after_each_reset_of_statistics(scene: Scene) {
    for _ in 0..2 {
        newcomers_wait_after(&scene, async || {
            evict(&scene, "volatile-lru");
            scene.run(KEY, &["CONFIG", "RESETSTAT"]);
        })
        .await;
    }
}

/// The client hangs up while the memory is being freed, and Redis then never counts its command.
async fn flush_and_hang_up(scene: Scene) {
    scene.run(KEY, &["DEBUG", "POPULATE", "600000"]);
    newcomers_wait_after(&scene, async || {
        for node in scene.keepers() {
            let mut stream = std::net::TcpStream::connect(node.direct_address()).unwrap();
            stream.write_all(b"FLUSHALL\r\n").unwrap();
            until(async || node.query::<u64>(&["DBSIZE"]) < 100).await;
            drop(stream);
            until(async || node.info("blocked_clients") == Some(0)).await;
            assert_eq!(node.info::<String>("cmdstat_flushall"), None, "this server counted the flush");
        }
    })
    .await;
}

async fn flush_one_slot(scene: Scene) {
    let slot = scene.query::<u16>(KEY, &["CLUSTER", "KEYSLOT", KEY]).to_string();
    newcomers_wait_after(&scene, async || scene.run(KEY, &["CLUSTER", "FLUSHSLOT", &slot])).await;
}

#[test]
#[ignore = "needs Redis 8.8 or later"]
fn on_redis_8_a_flush_that_is_never_counted_is_a_loss() {
    for topology in Topology::ALL {
        run(flush_and_hang_up(Scene::roomy(topology)));
    }
}

#[test]
#[ignore = "needs Valkey 9 or later"]
fn on_valkey_a_flushed_slot_is_a_loss() {
    run(flush_one_slot(Scene::brief(Topology::Cluster)));
}

/// Plain servers, for a test to arrange behind one address.
fn spare_servers(_: Topology) -> Scene {
    Scene::new(Scene::builder(Topology::Quorum(3)).config("replica-read-only no"), Duration::from_secs(4))
}

/// Its own replica then clears `master_replid2`, the usual sign of a promotion.
async fn replica_promoted_before_its_first_sync_waits(scene: Scene) {
    let [old, new, third] = scene.nodes() else { unreachable!() };
    until_servers_are_old(&scene).await;
    let holder = connect(&format!("{}?{}", old.url(), scene.options()), "holder").await;
    let _guard = soon(holder.mutex(NAME).lock()).await.unwrap();
    old.kill();
    replicate(new, old);
    new.run(&["REPLICAOF", "NO", "ONE"]);
    replicate(third, new);
    until_synced(third).await;
    assert_eq!(new.info::<String>("master_replid2"), Some("0".repeat(40)));
    let outcome = attempt(&format!("{}?{}", new.url(), scene.options())).await;
    assert!(matches!(outcome, Err(Error::Recovering { .. })), "{outcome:?}");
}

/// `FAILOVER` closes no connection, so the holders' stay with the demoted server until it refuses them.
async fn demoted_primary_that_takes_writes_confirms_nothing(scene: Scene) {
    let (old, new) = (scene.node(0), scene.node(1));
    replicate(new, old);
    until_synced(new).await;
    let endpoint = Proxy::start(old.direct_address());
    let address = format!("{}?{}", endpoint.url(), scene.options());
    let holders = Crew::holders(connect(&address, "holder").await, &scene.history, "holder", scene.parts()).await;
    old.run(&["FAILOVER"]);
    until(async || new.is_primary() && !old.is_primary()).await;
    until(async || holders.has_lost()).await;
    let losses: Vec<Loss> = holders.unlock().await.into_iter().map(loss_of).collect();
    assert!(losses.iter().all(|&loss| loss == Loss::Expired), "the demoted server went on answering: {losses:?}");
    assert!(old.info::<String>("errorstat_READONLY").is_some());
}
