//! Of callers that try free names at once, exactly one wins.

use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Client, Error};
use leasehold_testbed::{Deployment, Topology};

use crate::support::*;

on_topologies! { all, World::steady:
    one_of_many_attempts_on_a_multi_lock_wins,
    one_of_the_attempts_on_overlapping_multi_locks_wins,
}
on_topologies!([quorum, quorum_of_five], with_proxies: one_attempt_wins_although_each_is_nearest_to_another_server);

fn with_proxies(topology: Topology) -> World {
    World::new(Deployment::builder(topology).proxied().start())
}

async fn count_winners<G: Send + 'static>(
    attempts: impl Iterator<Item = impl Future<Output = Result<Option<G>, Error>> + Send + 'static>,
) -> usize {
    let outcomes = soon(join_all(attempts.map(tokio::spawn))).await;
    outcomes.into_iter().filter_map(|outcome| outcome.unwrap().unwrap()).count()
}

/// Each caller tries the names that `names_of` gives it, afresh in each round.
async fn race_for(world: &World, callers: usize, names_of: fn(usize) -> Vec<String>) {
    let clients: Vec<Client> = join_all((0..callers).map(|_| world.client())).await;
    for round in 0..30 {
        let attempts = clients.iter().enumerate().map(|(caller, client)| {
            // In every other round, all callers are tasks of one client.
            let client = if round % 2 == 0 { client } else { &clients[0] };
            let multi = client.multi(names_of(caller).iter().map(|name| format!("{round}:{name}")));
            async move { multi.try_lock().await }
        });
        assert_eq!(count_winners(attempts).await, 1, "in round {round}");
    }
}

async fn one_of_many_attempts_on_a_multi_lock_wins(world: World) {
    race_for(&world, 10, |_| (0..12).map(|name| name.to_string()).collect()).await;
}

async fn one_of_the_attempts_on_overlapping_multi_locks_wins(world: World) {
    race_for(&world, 3, |caller| {
        (0..6).map(|name| format!("shared {name}")).chain([format!("own {caller}")]).collect()
    })
    .await;
}

async fn one_attempt_wins_although_each_is_nearest_to_another_server(world: World) {
    let mut clients = Vec::new();
    for nearest in world.nodes() {
        let host = format!("near {}", nearest.index());
        clients.push(world.client_on(&host).await);
        let others = world.nodes().iter().filter(|node| *node != nearest);
        others.for_each(|node| world.host(&host).link_to(node).set_delay(Duration::from_millis(6)));
    }
    for night in 0..30 {
        let mutexes = clients.iter().map(|client| client.mutex(format!("backup {night}")));
        assert_eq!(count_winners(mutexes.map(async |mutex| mutex.try_lock().await)).await, 1, "in night {night}");
    }
}
