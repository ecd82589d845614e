//! Rows 22 to 26: a change that loses nothing makes no pause, and one that may have lost something keeps it.
//!
//! "No pause" is judged by what Redis says, and not by a stopwatch: a free name is granted while the new epoch's grace
//! period is still running.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::{Client, Error, GraceCause};
use leasehold_testbed::{Deployment, Node, Proxy, Topology};

use crate::crew::{Crew, KEY};
use crate::scene::{Scene, connect};
use crate::support::{soon, until, until_status};

/// In the slot of the crews' names.
const FREE: &str = "{job}free";

on_topologies!([sentinel, cluster], unhurried:
    planned_failovers_make_no_pause,
    holder_that_is_cut_off_keeps_its_name_through_a_planned_failover,
    idle_client_vouches,
    lost_writes_keep_the_grace_period,
    voucher_that_is_cut_off_midway_is_replaced,
);
on_topologies!([sentinel], unhurried: deposed_primarys_last_grants_and_releases_are_copied, parked_name_and_run_are_copied);
on_topologies!([cluster], Scene::patient: only_moved_slots_pause, manual_failover_makes_no_pause);
on_topologies!([single], Scene::patient: planned_failover_behind_a_plain_address_makes_no_pause);
on_topologies!(all, Scene::roomy: new_replication_id_makes_no_pause, pause_names_its_cause);
on_topologies!([single, sentinel, cluster], Scene::patient: pause_begins_when_an_idle_client_sees_the_change);

/// Sentinels leave a deposed primary alone for eight seconds, as they do by default.
fn unhurried(topology: Topology) -> Scene {
    let scene = Scene::patient(topology);
    scene.sentinels().iter().for_each(|sentinel| sentinel.run(&["SENTINEL", "DEBUG", "publish-period", "2000"]));
    scene
}

/// The table of the crews' slot. In Cluster, 27923 is the lowest number that hashes to it.
fn table(node: &Node) -> &'static str {
    if node.info("cluster_enabled") == Some(1) { "leasehold:{27923}:epoch:lock:" } else { "leasehold:{0}:epoch:lock:" }
}

/// The state of that table, if its epoch has begun on `node`. It is `vouched` while it grants within its grace period.
fn state(node: &Node) -> Option<String> {
    let head: String = node.try_query(&["HGET", table(node), "head"]).ok()?;
    head.contains(&node.info::<String>("master_replid")?).then(|| head.rsplit(' ').next().unwrap().to_owned())
}

/// A client whose last round began well after the first grace period, as any has that has been running for a while.
async fn voucher(scene: &Scene, host: &str) -> Client {
    let client = scene.client(host).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    client.status(FREE).await.unwrap();
    client
}

/// A client that has moved to `primary` is granted a free name there before the grace period is over.
async fn assert_no_pause(client: &Client, primary: &Node) {
    until(async || state(primary).is_some()).await;
    soon(client.mutex(FREE).lock()).await.unwrap().unlock().await.unwrap();
    assert_eq!(state(primary).unwrap(), "vouched");
}

async fn cause_of_refusal(client: &Client, name: &str) -> GraceCause {
    let mut cause = None;
    until(async || {
        match client.mutex(name).try_lock().await {
            Err(Error::Recovering { cause: found, .. }) => cause = Some(found),
            Ok(Some(guard)) => drop(guard.unlock().await),
            _ => {}
        }
        cause.is_some()
    })
    .await;
    assert_eq!(client.status(name).await.unwrap().grace_cause, cause);
    cause.unwrap()
}

/// Locks and unlocks until it is dropped, and returns how it was first refused.
async fn load(client: &Client, name: &str) -> Error {
    loop {
        match client.mutex(name).try_lock().await {
            Err(error @ Error::Recovering { .. }) => return error,
            Ok(Some(guard)) => drop(guard.unlock().await),
            _ => {}
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// One straight after another, and so at some point back to a node that was the primary.
async fn planned_failovers_make_no_pause(scene: Scene) {
    let (holders, rivals) = (scene.holders("holder").await, scene.rivals("rival").await);
    let client = voucher(&scene, "load").await;
    let busy = tokio::spawn(async move { load(&client, "{job}load").await });
    for _ in 0..scene.replicas(&scene.primary(KEY)).len() + 1 {
        let heir = scene.planned_failover(KEY);
        assert_no_pause(&rivals.client, &heir).await;
        rivals.assert_waiting();
    }
    busy.abort();
    holders.leave().await;
    scene.promptly(rivals.until_holding()).await;
    scene.finish_with(rivals).await;
}

async fn manual_failover_makes_no_pause(scene: Scene) {
    let (holders, rivals) = (scene.holders("holder").await, scene.rivals("rival").await);
    let (_voucher, old) = (voucher(&scene, "voucher").await, scene.primary(KEY));
    scene.replicas(&old)[0].run(&["CLUSTER", "FAILOVER"]);
    assert_no_pause(&rivals.client, &scene.wait_for_failover(KEY, &old)).await;
    scene.assert_survival(holders, rivals).await;
}

async fn holder_that_is_cut_off_keeps_its_name_through_a_planned_failover(scene: Scene) {
    let voucher = voucher(&scene, "voucher").await;
    scene
        .cut_off_holders_stop_first(async || {
            let heir = scene.planned_failover(KEY);
            assert_no_pause(&voucher, &heir).await;
        })
        .await;
}

async fn idle_client_vouches(scene: Scene) {
    let _idle = scene.client("idle").await;
    // Its first round is then too old to vouch with.
    scene.outlast_lease().await;
    let heir = scene.planned_failover(KEY);
    until(async || state(&heir).is_some_and(|state| state == "vouched")).await;
}

/// The old primary is back in time to be asked, but has had to load the new one's data.
async fn lost_writes_keep_the_grace_period(scene: Scene) {
    let (voucher, old) = (voucher(&scene, "voucher").await, scene.primary(KEY));
    scene.cut_replication(&old);
    scene
        .cut_off_holders_stop_first(async || {
            scene.host("voucher").black_hole();
            scene.host("rival").black_hole();
            let heir = scene.force_failover(KEY);
            scene.heal_replication(&old);
            if scene.topology() == Topology::Sentinel {
                let heir = heir.direct_address();
                old.run(&["REPLICAOF", &heir.ip().to_string(), &heir.port().to_string()]);
            }
            until(async || old.info::<String>("master_link_status").as_deref() == Some("up")).await;
            scene.host("voucher").heal();
            scene.host("rival").heal();
            assert_eq!(cause_of_refusal(&voucher, FREE).await, GraceCause::Failover);
        })
        .await;
}

/// Its replies are slow, so that it can be stopped between two steps.
async fn voucher_that_is_cut_off_midway_is_replaced(mut scene: Scene) {
    // The second must see both primaries within a lease, and is cut off for some seconds.
    scene.lease *= 2;
    let (_first, second) = tokio::join!(voucher(&scene, "first"), voucher(&scene, "second"));
    scene.host("first").set_delay(Duration::from_millis(50));
    scene.host("second").black_hole();
    let heir = scene.planned_failover(KEY);
    const IS_CLAIMED: &str = "
        for _, key in ipairs(redis.call('KEYS', 'leasehold:{*}:epoch:lock:')) do
          if redis.call('HEXISTS', key, 'vouching') == 1 then return 1 end
        end";
    until(async || heir.query(&["EVAL", IS_CLAIMED, "0"])).await;
    scene.host("first").black_hole();
    scene.host("second").heal();
    assert_no_pause(&second, &heir).await;
}

/// So many that they take several pages and several calls.
async fn deposed_primarys_last_grants_and_releases_are_copied(scene: Scene) {
    let (holder, voucher) = (scene.client("holder").await, voucher(&scene, "voucher").await);
    let locks = |kind: &str| Vec::from_iter((0..300).map(|number| holder.rwlock(format!("{kind} {}", number / 2))));
    let (early, late) = (locks("released"), locks("held"));
    let released = try_join_all(early.iter().map(|lock| lock.read())).await.unwrap();
    let old = scene.primary(KEY);
    until(async || scene.replicas(&old).iter().all(|replica| replica.query(&["EXISTS", "lock:released 149"]))).await;
    scene.cut_replication(&old);
    try_join_all(released.into_iter().map(|guard| guard.unlock())).await.unwrap();
    let _held = try_join_all(late.iter().map(|lock| lock.read())).await.unwrap();
    scene.host("holder").black_hole();

    let heir = scene.force_failover(KEY);
    assert_no_pause(&voucher, &heir).await;
    let listed = voucher.list("*").await.unwrap();
    assert!(listed.iter().all(|status| status.name.starts_with("held") && status.holders.len() == 2), "{listed:?}");
    assert_eq!(listed.len(), 150);
    assert!(voucher.mutex("held 7").try_lock().await.unwrap().is_none());
    assert!(voucher.mutex("released 7").try_lock().await.unwrap().is_some());
}

async fn only_moved_slots_pause(scene: Scene) {
    let (holders, rivals) = (scene.holders("holder").await, scene.rivals("rival").await);
    let (client, target) = (&voucher(&scene, "voucher").await, scene.primary(KEY));
    let elsewhere = |name: &String| scene.primary(&format!("lock:{name}")) != target;
    let moving = (0..).map(|number| format!("moving {number}")).find(elsewhere).unwrap();
    // A node raises its term for a slot only if another's is higher.
    scene.primary(&format!("lock:{moving}")).run(&["CLUSTER", "BUMPEPOCH"]);
    scene.wait_until_healthy();
    scene.reshard(&format!("lock:{moving}"), 20, &target);
    assert_eq!(cause_of_refusal(client, &moving).await, GraceCause::MovedSlot);
    assert_no_pause(client, &target).await;
    scene.assert_survival(holders, rivals).await;
}

async fn planned_failover_behind_a_plain_address_makes_no_pause(scene: Scene) {
    let (old, spare) = (scene.node(0), Deployment::start(Topology::Single));
    let (heir, primary) = (spare.node(0), old.direct_address());
    heir.run(&["REPLICAOF", &primary.ip().to_string(), &primary.port().to_string()]);
    until(async || heir.info::<String>("master_link_status").as_deref() == Some("up")).await;
    let (holders_way, rivals_way) = (Proxy::start(primary), Proxy::start(primary));
    let client = async |way: &Proxy, label| connect(&format!("{}?{}", way.url(), scene.options()), label).await;
    let holders = Crew::holders(client(&holders_way, "holder").await, &scene.history, "holder", scene.parts()).await;
    let rivals = Crew::rivals(client(&rivals_way, "rival").await, &scene.history, "rival", scene.parts()).await;

    // A voucher's last request must come after the first grace period.
    tokio::time::sleep(Duration::from_millis(100)).await;
    drop(rivals.client.mutex(FREE).try_lock().await.unwrap());
    holders_way.black_hole();
    old.run(&["FAILOVER"]);
    until(async || heir.is_primary()).await;
    rivals_way.retarget(heir.direct_address());
    assert_no_pause(&rivals.client, heir).await;
    rivals.until_holding().await;
    until(async || holders.has_lost()).await;
    scene.finish_with(rivals).await;
}

/// A backup takes a backlog, and with it a new id, as a first replica does. Freeing the backlog changes the id again.
async fn new_replication_id_makes_no_pause(scene: Scene) {
    let (holders, rivals) = (scene.holders("holder").await, scene.rivals("rival").await);
    scene.until_all_grant().await;
    for node in scene.keepers() {
        let mut blocked = node.connect().unwrap();
        blocked.send_packed_command(b"BRPOP {job}jobs 0\r\n").unwrap();
        let replid = || node.info::<String>("master_replid");
        let before = replid();
        if scene.topology().fails_over() {
            node.run(&["CONFIG", "SET", "repl-backlog-ttl", "1"]);
            scene.replicas(&node).iter().for_each(Node::kill);
        } else {
            node.connect().unwrap().send_packed_command(b"SYNC\r\n").unwrap();
        }
        until(async || replid() != before).await;
    }
    assert!(rivals.client.mutex(FREE).try_lock().await.unwrap().is_some());
    holders.leave().await;
    scene.finish_with(rivals).await;
}

async fn pause_names_its_cause(scene: Scene) {
    let client = soon(Client::builder(scene.address("client")).wait_out_grace(false).connect()).await.unwrap();
    let first = if scene.topology().fails_over() { GraceCause::FirstUse } else { GraceCause::Restart };
    assert_eq!(cause_of_refusal(&client, FREE).await, first);
    until_status(&client, FREE, |status| status.grace_left.is_none()).await;
    scene.flush();
    assert_eq!(cause_of_refusal(&client, FREE).await, GraceCause::Flush);
    let keepers = scene.keepers();
    keepers.iter().for_each(Node::kill);
    keepers.iter().for_each(Node::restart);
    assert_eq!(cause_of_refusal(&client, FREE).await, GraceCause::Restart);
    let error = client.mutex(FREE).try_lock().await.unwrap_err();
    assert!(error.to_string().starts_with("after a restart, Redis grants nothing for another "), "{error}");
}

async fn pause_begins_when_an_idle_client_sees_the_change(scene: Scene) {
    let (idle, primary) = (scene.client("idle").await, scene.primary(KEY));
    scene.host("idle").black_hole();
    primary.kill();
    primary.restart();
    if scene.topology() == Topology::Single {
        // It could otherwise count the grace period from its start.
        primary.run(&["CONFIG", "RESETSTAT"]);
    }
    scene.host("idle").cut();
    scene.host("idle").heal();
    until(async || state(&primary).is_some()).await;
    scene.outlast_lease().await;
    assert!(idle.mutex(FREE).try_lock().await.unwrap().is_some());
}

/// Both are made after the replica that is promoted has last heard from its primary.
async fn parked_name_and_run_are_copied(scene: Scene) {
    let (client, old) = (voucher(&scene, "client").await, scene.primary(KEY));
    scene.cut_replication(&old);
    let hour = Duration::from_secs(3600);
    soon(client.mutex("parked").lock()).await.unwrap().unlock_after(hour).await.unwrap();
    old.run(&["HSET", table(&old), "leasehold:{run}lock:job", "4102444800000 7 7 5 0 9 web-1"]);
    assert_no_pause(&client, &scene.force_failover(KEY)).await;
    scene.outlast_lease().await;
    assert!(client.mutex("parked").try_lock().await.unwrap().is_none());
    assert_eq!(client.status("job").await.unwrap().last_run.unwrap().host, "web-1");
}
