//! What happens while a client does nothing must not fail its next call.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Client;
use leasehold_testbed::{Deployment, Node, SERVICE, Topology};

use crate::isolation::{Log, alone};
use crate::support::{World, soon, until};

async fn the_first_call_after_a_crash_and_a_failover_works(world: World) {
    let connect = async |options| soon(Client::connect(world.url_with(options))).await.unwrap();
    let (trying, looking, throwaway) = tokio::join!(connect("grace=1s"), connect("grace=1s"), connect("grace=off"));
    let old = world.primary("lock:job");
    old.kill();
    until(async || world.primary("lock:job") != old).await;
    // With `grace=off` any one witness is believed, so all must have heard.
    let port = world.primary("lock:job").address().port();
    let has_heard = |node: &Node| match world.topology() {
        Topology::Cluster => node
            .query::<String>(&["CLUSTER", "NODES"])
            .lines()
            .any(|line| line.contains(&format!(":{port}@")) && line.contains("master")),
        _ => node.query::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE]).1 == port,
    };
    let witnesses = if world.topology() == Topology::Cluster { world.nodes() } else { world.sentinels() };
    until(async || witnesses.iter().filter(|node| node.is_up()).all(has_heard)).await;
    // This client sits out the grace period for the others.
    soon(connect("grace=1s").await.mutex("job").lock()).await.unwrap().unlock().await.unwrap();

    assert_eq!(looking.status("job").await.unwrap().holders, []);
    assert_eq!(throwaway.status("job").await.unwrap().holders, []);
    assert!(trying.mutex("job").try_lock().await.unwrap().is_some());
}

fn failing_over(topology: Topology) -> World {
    World::new(Deployment::builder(topology).failover_timeout(Duration::from_secs(1)).start())
}

on_topologies!([sentinel, cluster], failing_over: the_first_call_after_a_crash_and_a_failover_works);

async fn calls_get_past_connections_that_a_proxy_has_forgotten(world: World) {
    let client = soon(Client::connect(world.host("idle").url_with("grace=off"))).await.unwrap();
    let job = client.rwlock("job");
    // So many are read in pages, on the second connection to their server.
    let _guards = try_join_all((0..200).map(|_| job.read())).await.unwrap();
    let holders = async || client.status("job").await.unwrap().holders.len();
    assert_eq!(holders().await, 200);
    world.host("idle").link_to(&world.primary("lock:job")).strand_newest();
    assert_eq!(holders().await, 200);
    world.host("idle").strand();
    assert_eq!(holders().await, 200);
}

on_topologies!([single, sentinel], World::proxied: calls_get_past_connections_that_a_proxy_has_forgotten);

#[test]
fn quiet_connections_are_kept_alive_and_dropped_once_they_are_dead() {
    alone(async {
        let world = World::proxied(Topology::Sentinel);
        let (client, log) = (world.client_on("idle").await, Log::capture());
        let before = world.subscribers();
        let had_heartbeat = |node: &Node, kind| {
            let clients: String = node.query(&["CLIENT", "LIST", "TYPE", kind]);
            clients.lines().any(|line| line.contains("cmd=hello"))
        };
        until(async || had_heartbeat(world.node(0), "pubsub")).await;
        until(async || world.sentinels().iter().all(|sentinel| had_heartbeat(sentinel, "normal"))).await;
        client.status("job").await.unwrap();
        assert_eq!(world.subscribers(), before, "a heartbeat leaves a live connection as it was");

        world.host("idle").strand();
        log.until_line(&["disconnected"]).await;
        assert!(client.mutex("job").try_lock().await.unwrap().is_some());
    });
}
