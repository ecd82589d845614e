//! What happens while a client does nothing must not fail its next call.

use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold::Client;
use leasehold_testbed::{Deployment, Topology};

use crate::support::{World, run, soon, until};

async fn the_first_call_after_a_crash_and_a_failover_works(world: World) {
    let connect = async |options| soon(Client::connect(world.url_with(options))).await.unwrap();
    let (trying, looking, throwaway) = tokio::join!(connect("grace=1s"), connect("grace=1s"), connect("grace=off"));
    let old = world.primary("lock:job");
    old.kill();
    until(async || world.primary("lock:job") != old).await;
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
    run(async {
        let world = World::proxied(Topology::Sentinel);
        let client = world.client_on("idle").await;
        client.list("*").await.unwrap();
        let link = world.host("idle");
        link.strand();
        let sockets = || world.nodes().iter().chain(world.sentinels()).map(|node| link.link_to(node));
        let open: Vec<_> = sockets().filter(|link| link.connections() > 0).collect();
        assert!(open.len() >= 3, "the primary and a majority of the sentinels");
        until(async || open.iter().all(|link| link.held_requests() > 0)).await;
        // With no call to prompt it, the client asks the sentinels on new connections.
        let stranded = link.connections();
        until(async || link.connections() > stranded).await;
        assert!(client.mutex("job").try_lock().await.unwrap().is_some());
    });
}
