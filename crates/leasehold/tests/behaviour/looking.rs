//! Looking at a name costs Redis a bounded amount a call, and disturbs no lock, however many hold, wait or look.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use leasehold::redis::pipe;
use leasehold::{Client, Guard, Holder, Mode, Token, Waiter};

use crate::support::*;
use crate::{joined, spawn, wait_for_mutex};

on_topologies! { all, World::steady:
    following_a_name_costs_the_same_for_any_queue,
    long_lists_are_read_and_broken_in_pages,
    a_watch_follows_more_holders_than_one_call_shows,
    looks_outlive_the_script_cache,
}
on_topologies! { [single, sentinel, cluster], World::steady: holders_that_renew_between_pages_are_all_listed_once }
on_topologies! { [single], World::steady:
    holders_are_all_listed_while_others_leave,
    an_observer_asks_less_often_than_a_waiter,
}
on_topologies! { all, World::proxied: calls_that_wait_for_their_turn_do_not_time_out }
on_topologies! { [single], World::proxied: calls_that_wait_behind_silence_fail_together }

/// It renews nothing during a test, so that all that Redis counts is the test's own.
async fn quiet_client(world: &World, label: &str) -> Client {
    Client::builder(world.url_with("grace=off&lease=1h")).label(label).connect().await.unwrap()
}

/// How often the servers of `name` have run these commands.
fn calls(world: &World, name: &str, commands: &[&str]) -> u64 {
    let of_node = |node: &leasehold_testbed::Node| -> u64 {
        let stats = commands.iter().filter_map(|command| node.info::<String>(&format!("cmdstat_{command}")));
        stats.map(|stats| stats.split(['=', ',']).nth(1).unwrap().parse::<u64>().unwrap()).sum()
    };
    world.primaries_of(&format!("lock:{name}")).iter().map(of_node).sum()
}

async fn readers(client: &Client, name: &str, count: usize) -> Vec<Guard> {
    let lock = client.rwlock(name);
    soon(try_join_all((0..count).map(|_| lock.read()))).await.unwrap()
}

fn tokens(holders: &[Holder]) -> Vec<Token> {
    holders.iter().map(|holder| holder.token).collect()
}

fn sorted_tokens(guards: &[Guard]) -> Vec<Token> {
    let mut tokens: Vec<_> = guards.iter().map(Guard::token).collect();
    tokens.sort();
    tokens
}

/// Queues candidates, and waits until every server has them.
async fn campaign(world: &World, client: &Client, name: &str, values: std::ops::Range<usize>) {
    let count = values.end;
    for value in values {
        let election = client.election(name);
        tokio::spawn(async move { election.campaign(value.to_string()).await });
    }
    until_waiters(client, name, count).await;
    // A round trip to every server, behind their requests.
    for _ in world.primaries_of(&format!("lock:{name}")) {
        client.status(name).await.unwrap();
    }
}

/// All but how long each has waited, which differs from one look to the next.
fn who(waiters: &[Waiter]) -> Vec<(Mode, &str, u32, &str)> {
    waiters.iter().map(|waiter| (waiter.mode, &*waiter.host, waiter.pid, &*waiter.label)).collect()
}

async fn following_a_name_costs_the_same_for_any_queue(world: World) {
    let (members, onlooker) = (quiet_client(&world, "").await, quiet_client(&world, "").await);
    let mut costs = Vec::new();
    for (name, length) in [("short", 10), ("long", 500)] {
        let leadership = members.election(name).campaign("leader").await.unwrap();
        campaign(&world, &members, name, 0..length).await;
        let _last = wait_for_mutex(&onlooker, name);
        until_waiters(&onlooker, name, length + 1).await;

        let (reads, queue_reads) = (|| calls(&world, name, &["hget", "zrange"]), || calls(&world, name, &["zrange"]));
        let (before, queue_before) = (reads(), queue_reads());
        let election = onlooker.election(name);
        assert_eq!(election.leader().await.unwrap().unwrap().term, leadership.term());
        assert_eq!(election.observe().next().await.unwrap().unwrap().unwrap().value, "leader");
        assert_eq!(queue_reads(), queue_before, "the leader is known without the queue");
        let watched = onlooker.watch(name).next().await.unwrap();
        let glance = onlooker.glance(name).await.unwrap();
        costs.push(reads() - before);

        assert_eq!((glance.holder_count, glance.place), (1, Some(length + 1)));
        for status in [watched, glance.status] {
            assert_eq!((tokens(&status.holders), status.waiter_count), (vec![leadership.term()], length + 1));
            assert_eq!(who(&status.waiters), who(&onlooker.status(name).await.unwrap().waiters[..8]));
        }
        assert_eq!(members.glance(name).await.unwrap().place, Some(1));
        std::mem::forget(leadership);
    }
    assert_eq!(costs[0], costs[1]);
}

async fn an_observer_asks_less_often_than_a_waiter(world: World) {
    let _leadership = quiet_client(&world, "").await.election("job").campaign("leader").await.unwrap();
    let mut observer = Client::connect(world.url_with("grace=off")).await.unwrap().election("job").observe();
    observer.next().await.unwrap().unwrap();
    let before = calls(&world, "job", &["eval", "evalsha"]);
    // A waiter renews its place after a fifth of the default lease.
    tokio::time::timeout(Duration::from_secs(3), observer.next()).await.unwrap_err();
    assert_eq!(calls(&world, "job", &["eval", "evalsha"]), before);
}

async fn long_lists_are_read_and_broken_in_pages(world: World) {
    let client = quiet_client(&world, &"x".repeat(4096)).await;
    let other = client.mutex("other").lock().await.unwrap();
    let guards = readers(&client, "job", 300).await;
    campaign(&world, &client, "job", 0..300).await;
    // Less than the holders' entries, and more than any page.
    world.run_on_primaries(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0 normal 1mb 0 0"]);
    let links = world.subscribers();

    let status = client.status("job").await.unwrap();
    assert_eq!((tokens(&status.holders), status.waiter_count), (sorted_tokens(&guards), 300));
    assert!(status.holders.iter().all(|holder| holder.label.len() == 4096 && holder.time_left.as_secs() <= 3600));
    assert_eq!(BTreeSet::from_iter(status.waiters.iter().map(|waiter| &waiter.label)).len(), 300);
    let [job, _] = &client.list("*").await.unwrap()[..] else { panic!("two names are held") };
    assert_eq!((tokens(&job.holders), job.waiters.len()), (sorted_tokens(&guards), 300));
    // Each of a quorum's servers has an order of its own.
    assert!(who(&job.waiters) == who(&status.waiters) || world.is_quorum());
    let glance = client.glance("job").await.unwrap();
    assert_eq!((glance.holder_count, glance.status.holders.len()), (300, 8));

    let revoking = spawn({
        let client = client.clone();
        async move { client.revoke("job").await }
    });
    soon(join_all(guards.iter().map(Guard::lost))).await;
    assert!(!revoking.is_finished());
    assert_eq!(tokens(&client.force_release("job").await.unwrap()), sorted_tokens(&guards));
    assert_eq!(tokens(&joined(revoking).await), sorted_tokens(&guards));
    // Each candidate is granted in turn, and resigns at once.
    until_waiters(&client, "job", 0).await;
    other.check().unwrap();
    assert!(world.subscribers().is_superset(&links), "no link was dropped");
    client.close().await;
}

async fn holders_that_renew_between_pages_are_all_listed_once(world: World) {
    let client = Client::connect(world.url_with("grace=off&lease=5s")).await.unwrap();
    let guards = readers(&client, "job", 1600).await;
    let renewals = || calls(&world, "job", &["hset"]);
    let enough = renewals() + 2 * guards.len() as u64;
    until(async || {
        assert_eq!(tokens(&client.status("job").await.unwrap().holders), sorted_tokens(&guards));
        renewals() > enough
    })
    .await;
}

/// Each that leaves has another moved into its seat.
async fn holders_are_all_listed_while_others_leave(world: World) {
    let client = quiet_client(&world, "").await;
    let (staying, leaving): (Vec<_>, Vec<_>) =
        readers(&client, "job", 4000).await.into_iter().enumerate().partition(|(index, _)| index % 2 == 1);
    let staying: Vec<Guard> = staying.into_iter().map(|(_, guard)| guard).collect();
    let leave = async {
        for (_, guard) in leaving {
            guard.unlock().await.unwrap();
        }
    };
    let mut leave = std::pin::pin!(leave);
    loop {
        let status = tokio::select! { status = client.status("job") => status.unwrap(), () = &mut leave => break };
        let listed = BTreeSet::from_iter(tokens(&status.holders));
        assert!(listed.len() == status.holders.len() && staying.iter().all(|guard| listed.contains(&guard.token())));
    }

    let scripts = calls(&world, "job", &["eval", "evalsha"]);
    assert_eq!(tokens(&client.status("job").await.unwrap().holders), sorted_tokens(&staying));
    assert!(calls(&world, "job", &["eval", "evalsha"]) - scripts > 2000 / 128, "no call reads more than 128");
}

async fn a_watch_follows_more_holders_than_one_call_shows(world: World) {
    let client = quiet_client(&world, "").await;
    let mut guards = readers(&client, "job", 300).await;
    let mut watch = Client::connect(world.url_with("grace=off&lease=1s")).await.unwrap().watch("job");
    assert_eq!(tokens(&soon(watch.next()).await.unwrap().holders), sorted_tokens(&guards));

    // As many as before.
    guards.pop().unwrap().unlock().await.unwrap();
    guards.extend(readers(&client, "job", 1).await);
    until(async || tokens(&watch.next().await.unwrap().holders) == sorted_tokens(&guards)).await;
}

async fn looks_outlive_the_script_cache(world: World) {
    let client = quiet_client(&world, "").await;
    let guard = client.mutex("job").lock().await.unwrap();
    world.run_on_primaries(&["SCRIPT", "FLUSH"]);
    assert_eq!(tokens(&client.status("job").await.unwrap().holders), [guard.token()]);
}

async fn calls_that_wait_for_their_turn_do_not_time_out(world: World) {
    let client = soon(Client::connect(world.url_with("grace=off"))).await.unwrap();
    let guard = client.mutex("job").lock().await.unwrap();
    let links = world.subscribers();
    world.clients().set_delay(Duration::from_millis(50));
    let looks = try_join_all((0..4000).map(|_| client.status("job")));
    let mut increment = pipe();
    increment.incr("{lock:job}count", 1);
    let writes = if world.is_quorum() { 0 } else { 4000 };
    let counts = try_join_all((0..writes).map(|_| client.fenced::<(u32,)>("lock:job", guard.token(), &increment)));
    let (looks, counts) = soon(async { tokio::join!(looks, counts) }).await;
    assert!(looks.unwrap().iter().all(|status| tokens(&status.holders) == [guard.token()]));
    assert!(BTreeSet::from_iter(counts.unwrap()).into_iter().eq((1..=writes).map(|count| (count,))));
    assert!(world.subscribers().is_superset(&links), "no link was dropped");
}

async fn calls_that_wait_behind_silence_fail_together(world: World) {
    let client = quiet_client(&world, "").await;
    world.clients().black_hole();
    // If each group of those in flight had to time out in turn, this would take minutes.
    let looks = soon(join_all((0..4000).map(|_| client.status("job")))).await;
    assert!(looks.iter().all(|look| matches!(look, Err(leasehold::Error::Unreachable { .. }))));
}
