//! A table has no time to live, so what dead holders leave in it must be swept away.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold::Client;
use leasehold_testbed::Deployment;

use crate::support::*;

on_topologies! { all, proxied: names_of_dead_holders_are_swept_away }

fn proxied(topology: leasehold_testbed::Topology) -> World {
    World::new(Deployment::builder(topology).proxied().failover_timeout(DEADLINE).start())
}

fn used_memory(world: &World) -> u64 {
    world.primaries().iter().map(|node| node.info::<u64>("used_memory_dataset").unwrap()).sum()
}

/// `LEASEHOLD_DEAD_NAMES` names, of which some have many holders. Nobody asks for any of them again.
async fn names_of_dead_holders_are_swept_away(world: World) {
    let names = std::env::var("LEASEHOLD_DEAD_NAMES").map_or(3000, |names| names.parse().unwrap());
    // In Cluster they share a slot, as a thin spread is swept only by calls on each slot.
    let name = |number: u32| format!("{{{}}}{number}", if names > 100_000 { number } else { 0 });
    let lease = Duration::from_secs(3) + Duration::from_micros(20) * names;
    let options = format!("grace=off&lease={}ms", lease.as_millis());
    let (doomed, before) =
        (Client::connect(world.host("doomed").url_with(&options)).await.unwrap(), used_memory(&world));
    let mut guards = Vec::new();
    for numbers in Vec::from_iter(0..names).chunks(1000) {
        let take =
            async |&number: &u32| doomed.rwlock(name(if number % 10 == 0 { number % 50 } else { number })).read().await;
        guards.extend(try_join_all(numbers.iter().map(take)).await.unwrap());
    }
    world.host("doomed").black_hole();
    let held = used_memory(&world);
    tokio::time::sleep(lease).await;
    std::mem::forget(guards);

    let (survivor, began) = (Client::connect(world.url_with(&options)).await.unwrap(), Instant::now());
    while !world.name_keys().is_empty() {
        for _ in 0..16 {
            survivor.mutex("{0}other").lock().await.unwrap().unlock().await.unwrap();
        }
        assert!(began.elapsed() < DEADLINE + lease * 3, "{} are left", world.name_keys().len());
        tokio::time::sleep(lease / 10).await;
    }
    let (after, took) = (used_memory(&world), began.elapsed());
    println!(
        "{}: {names} names took Redis from {before} to {held} bytes, and {took:.1?} later {after}",
        world.topology()
    );
}
