//! Reservations and the records of runs, which no process renews or writes back.

use std::time::Duration;

use leasehold::{Client, Error, HolderState, Loss, Reservation, Turn};
use leasehold_testbed::{Node, SERVICE, Topology};

use crate::crew::{KEY, NAME};
use crate::eviction::{evict, evicting};
use crate::scene::Scene;
use crate::support::{soon, until, until_status};

on_topologies!([sentinel, cluster], Scene::brief:
    both_last_through_a_new_epoch,
    neither_is_reported_unless_the_replicas_have_it,
);
on_topologies!([single], evicting: both_survive_the_eviction_of_all_that_expires);
on_topologies!([single, quorum], Scene::roomy: one_that_comes_back_from_old_data_gives_no_second_holder);
on_topologies!([single], Scene::roomy:
    a_run_that_ends_in_an_outage_is_recorded,
    a_resume_that_nobody_saw_leaves_the_reservation,
    a_late_extend_does_not_undo_a_later_one,
);
on_topologies!([single], Scene::brief:
    one_that_is_confirmed_after_its_guards_trust_is_given_back,
    an_earlier_holders_renewal_does_not_end_one,
    one_that_was_copied_beside_its_guard_is_not_made_twice,
);
on_topologies!([sentinel], Scene::patient:
    what_a_deposed_primary_takes_is_made_again_on_its_successor,
    a_release_on_a_deposed_primary_outlasts_its_successors_grace_period,
);
on_topologies!([quorum], Scene::brief: a_quorum_mends_the_servers_that_missed_a_change);

const HOUR: Duration = Duration::from_secs(3600);
/// In the slot of `NAME`.
const JOB: &str = "{job}once";

async fn reserve(client: &Client) -> Result<Reservation, Error> {
    soon(client.mutex(NAME).lock()).await?.reserve(HOUR).await
}

/// Whether it ran.
async fn run_job(client: &Client) -> bool {
    soon(client.once(JOB, HOUR).run(async |_| Ok::<(), ()>(()))).await.unwrap().is_some()
}

async fn until_open(client: &Client) {
    until_status(client, NAME, |status| status.grace_left.is_none()).await;
}

async fn assert_both_are_kept(scene: &Scene, reservation: &Reservation) {
    let rival = scene.client("rival").await;
    until_open(&rival).await;
    assert!(rival.mutex(NAME).try_lock().await.unwrap().is_none());
    assert!(!run_job(&rival).await);
    soon(rival.mutex(NAME).reservation(reservation.token()).extend(HOUR)).await.unwrap();
}

async fn both_last_through_a_new_epoch(scene: Scene) {
    let client = scene.client("client").await;
    scene.wait_until_healthy();
    assert!(run_job(&client).await);
    let reservation = reserve(&client).await.unwrap();
    scene.primary(KEY).kill();
    scene.force_failover(KEY);
    assert_both_are_kept(&scene, &reservation).await;
    if scene.topology() == Topology::Cluster {
        scene.recover();
        scene.migrate(KEY);
        assert_both_are_kept(&scene, &reservation).await;
    }
    soon(reservation.resume()).await.unwrap().unlock().await.unwrap();
}

async fn neither_is_reported_unless_the_replicas_have_it(scene: Scene) {
    let client = scene.client("client").await;
    scene.wait_until_healthy();
    let earlier = soon(client.mutex("{job}earlier").lock()).await.unwrap().reserve(HOUR).await.unwrap();
    let held = soon(client.mutex("{job}held").lock()).await.unwrap();
    let Turn::Due(run) = soon(client.once(JOB, HOUR).begin()).await.unwrap() else { panic!("it has never run") };
    scene.cut_replication(&scene.primary(KEY));
    let (reserved, extended, finished) = tokio::join!(reserve(&client), earlier.extend(HOUR), run.finish(0));
    for result in [reserved.map(drop), extended, finished] {
        assert!(
            matches!(&result, Err(Error::Unreachable { message, .. }) if message.contains("replicas")),
            "{result:?}"
        );
    }
    assert_eq!(held.check(), Ok(()), "the wait was longer than its lease, and delayed no renewal");
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_some(), "what was not reported is given back");
}

async fn both_survive_the_eviction_of_all_that_expires(scene: Scene) {
    let client = scene.client("client").await;
    assert!(run_job(&client).await);
    let reservation = reserve(&client).await.unwrap();
    evict(&scene, "volatile-lru");
    assert_both_are_kept(&scene, &reservation).await;
}

async fn one_that_comes_back_from_old_data_gives_no_second_holder(scene: Scene) {
    let (client, holder) = (scene.client("client").await, scene.client("holder").await);
    let reservation = reserve(&client).await.unwrap();
    let snapshots = Vec::from_iter(scene.keepers().into_iter().map(|node| (node.snapshot(), node)));
    reservation.release().await.unwrap();
    let successor = soon(holder.mutex(NAME).lock()).await.unwrap();
    scene.host("holder").black_hole();
    scene.keepers().iter().for_each(Node::kill);
    snapshots.iter().for_each(|(snapshot, node)| node.restart_from(snapshot));
    until_status(&client, NAME, |status| status.holders.iter().any(|it| it.state == HolderState::Reserved)).await;

    let attempt = reservation.try_resume_for(Duration::ZERO).await;
    assert!(matches!(attempt, Err(Error::Recovering { .. })), "{attempt:?}");
    let come_back = async {
        until_status(&client, NAME, |status| status.holders.iter().any(|it| it.time_left > HOUR)).await;
        scene.host("holder").cut();
        scene.host("holder").heal();
        until_status(&client, NAME, |status| status.holders.iter().any(|it| it.token == successor.token())).await;
        // It leaves before the epoch opens, and the reservation must not outlive that.
        successor.release().await.unwrap();
    };
    let (extended, ()) = tokio::join!(soon(reservation.extend(HOUR * 2)), come_back);
    assert!(matches!(extended, Err(Error::NotReserved { .. })), "{extended:?}");
}

async fn a_run_that_ends_in_an_outage_is_recorded(scene: Scene) {
    let client = scene.client("client").await;
    let Turn::Due(run) = soon(client.once(JOB, HOUR).begin()).await.unwrap() else { panic!("it has never run") };
    scene.node(0).kill();
    let restart = async {
        until(async || run.check().is_err()).await;
        scene.node(0).restart();
    };
    assert_eq!(tokio::join!(soon(run.finish(0)), restart).0, Ok(()));
    assert!(!run_job(&client).await);
}

async fn a_resume_that_nobody_saw_leaves_the_reservation(scene: Scene) {
    let (client, resumer) = (scene.client("client").await, scene.client("resumer").await);
    let token = reserve(&client).await.unwrap().token();
    scene.host("resumer").hold_replies();
    let resumed = resumer.mutex(NAME).reservation(token);
    tokio::select! {
        guard = resumed.resume() => panic!("it cannot have heard of {guard:?}"),
        () = until_status(&client, NAME, |status| status.holders[0].token > token) => {}
    }
    scene.heal();
    until_status(&client, NAME, |status| status.holders[0].token == token).await;
    soon(resumed.resume()).await.unwrap().unlock().await.unwrap();
}

async fn a_quorum_mends_the_servers_that_missed_a_change(scene: Scene) {
    let client = scene.client("client").await;
    let reservation = reserve(&client).await.unwrap();
    let has_it = |node: &Node| node.query::<bool>(&["EXISTS", KEY]);
    for node in scene.nodes() {
        node.restart();
        until(async || reservation.extend(HOUR).await.is_ok() && has_it(node)).await;
        scene.until_all_grant().await;
    }

    let releaser = scene.client("releaser").await;
    scene.host("releaser").link_to(scene.node(0)).black_hole();
    releaser.mutex(NAME).reservation(reservation.token()).release().await.unwrap();
    assert!(has_it(scene.node(0)));
    let guard = soon(client.mutex(NAME).lock()).await.unwrap();
    until(async || scene.node(0).query::<i64>(&["PTTL", KEY]) < 60_000).await;
    guard.unlock().await.unwrap();
}

async fn one_that_is_confirmed_after_its_guards_trust_is_given_back(scene: Scene) {
    let (client, observer) = (scene.client("client").await, scene.client("observer").await);
    client.list("*").await.unwrap(); // opens the link that the call will use
    let guard = soon(client.mutex(NAME).with_lease(scene.lease / 2).lock()).await.unwrap();
    scene.host("client").hold_replies();
    let answer_late = async {
        until_status(&observer, NAME, |status| status.holders[0].state == HolderState::Reserved).await;
        tokio::time::sleep(scene.lease / 2).await;
        scene.heal();
    };
    let (reserved, ()) = tokio::join!(soon(guard.reserve(HOUR)), answer_late);
    assert!(reserved.is_err(), "{reserved:?}");
    soon(observer.mutex(NAME).lock()).await.unwrap().unlock().await.unwrap();
}

/// The guard stands for a renewal that arrives late, in a new epoch, after the name has moved on and been reserved.
async fn an_earlier_holders_renewal_does_not_end_one(scene: Scene) {
    let client = scene.client("client").await;
    let guard = soon(client.mutex(NAME).lock()).await.unwrap();
    let token = guard.token().get() + 1;
    let record = format!("lh2 {token:032x} p x 77 {token} 1 4102444800000 42 web-1 ");
    scene.run(KEY, &["HSET", "leasehold:{0}:epoch:lock:", "head", "2 ab  77 1 open", KEY, &record]);
    assert_eq!(soon(guard.lost()).await, Loss::Taken);
    soon(client.mutex(NAME).reservation(token.into()).extend(HOUR)).await.unwrap();
}

/// For about a second the sentinels still name it, and its other replica still confirms.
async fn what_a_deposed_primary_takes_is_made_again_on_its_successor(scene: Scene) {
    let client = scene.client("client").await;
    scene.wait_until_healthy();
    let guard = soon(client.mutex(NAME).lock()).await.unwrap();
    let Turn::Due(run) = soon(client.once(JOB, HOUR).begin()).await.unwrap() else { panic!("it has never run") };
    let old = scene.primary(KEY);
    until(async || scene.sentinels()[0].try_query::<()>(&["SENTINEL", "FAILOVER", SERVICE]).is_ok()).await;
    until(async || scene.nodes().iter().any(|node| *node != old && node.is_primary())).await;
    let (reservation, finished) = tokio::join!(soon(guard.reserve(HOUR)), soon(run.finish(0)));
    finished.unwrap();
    scene.wait_for_failover(KEY, &old);
    assert_both_are_kept(&scene, &reservation.unwrap()).await;
}

/// As when its first making is copied from a deposed primary, after the guard has renewed on the new one.
async fn one_that_was_copied_beside_its_guard_is_not_made_twice(scene: Scene) {
    const COPY: &str = "
        local table, key, id, record = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
        local own = redis.call('HGET', table, key)
        local summary = '+ 2 1 0 1 x ' .. own:match(' x (%d+)') .. ' 4102444800000 0 4102444800000 0 0 '
        redis.call('HSET', table, key, summary .. own, 'leasehold:{2}' .. key, id, 'leasehold:{' .. id .. '}' .. key, record)";
    let client = scene.client("client").await;
    let guard = soon(client.mutex(NAME).lock()).await.unwrap();
    let id = format!("lh2 {:032x}", guard.token().get());
    let record = format!("2 {id} p x 77 {} 1 4102444800000 42 web-1 ", guard.token());
    scene.run(KEY, &["EVAL", COPY, "1", "leasehold:{0}:epoch:lock:", KEY, &id, &record]);
    let reservation = guard.reserve(HOUR).await.unwrap();
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_none());
    soon(reservation.extend(HOUR)).await.unwrap();
    reservation.release().await.unwrap();
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_some());
}

async fn a_release_on_a_deposed_primary_outlasts_its_successors_grace_period(scene: Scene) {
    let client = scene.client("client").await;
    scene.wait_until_healthy();
    let reservation = reserve(&client).await.unwrap();
    // Nobody can vouch without it.
    scene.nodes().iter().for_each(|node| node.run(&["ACL", "SETUSER", "default", "-hscan"]));
    let old = scene.primary(KEY);
    until(async || scene.sentinels()[0].try_query::<()>(&["SENTINEL", "FAILOVER", SERVICE]).is_ok()).await;
    until(async || scene.nodes().iter().any(|node| *node != old && node.is_primary())).await;
    soon(reservation.release()).await.unwrap();
    scene.wait_for_failover(KEY, &old);
    until_open(&client).await;
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_some());
}

async fn a_late_extend_does_not_undo_a_later_one(scene: Scene) {
    let (client, slow) = (scene.client("client").await, scene.client("slow").await);
    let reservation = reserve(&client).await.unwrap();
    let same = slow.mutex(NAME).reservation(reservation.token());
    same.extend(HOUR).await.unwrap(); // opens the link that the call will use
    let link = scene.host("slow").link_to(scene.node(0));
    link.hold_requests();
    tokio::select! {
        result = same.extend(HOUR / 60) => panic!("it cannot have heard {result:?}"),
        () = until(async || link.held_requests() > 0) => {}
    }
    reservation.extend(HOUR * 2).await.unwrap();
    link.heal();
    slow.list("*").await.unwrap();
    assert!(slow.status(NAME).await.unwrap().holders[0].time_left > HOUR);
}
