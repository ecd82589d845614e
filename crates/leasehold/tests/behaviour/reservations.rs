use std::time::Duration;

use futures_util::future::join_all;
use leasehold::{Error, HolderState, Loss, blocking};

use crate::support::*;
use crate::{joined, wait_for_mutex};

on_topologies! { all, World::steady:
    a_reservation_outlasts_its_client_and_goes_by_token,
    one_of_several_resumes_it_ahead_of_all_waiters,
}
on_topologies! { [single], World::steady:
    bad_input_changes_nothing,
    a_guard_that_was_passed_on_reserves_under_its_own_token,
    a_guard_that_has_lost_its_record_reserves_nothing,
    blocking_calls_do_the_same,
}

const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_not_reserved<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert!(matches!(result, Err(Error::NotReserved { .. })), "{result:?}");
}

async fn a_reservation_outlasts_its_client_and_goes_by_token(world: World) {
    let (first, client) = (world.client().await, world.client().await);
    let guard = soon(first.mutex("deploy").with_label("freeze").lock()).await.unwrap();
    let waiter = wait_for_mutex(&client, "deploy");
    until_waiters(&client, "deploy", 1).await;
    let token = guard.reserve(HOUR).await.unwrap().token();
    assert_eq!((token, loss_of(guard.check())), (guard.token(), Loss::Released));
    first.close().await;

    // It is far longer than the grace period, and no lease.
    assert!(client.mutex("deploy").try_lock_for(LEASE + LEASE / 4).await.unwrap().is_none());
    let [holder] = &client.status("deploy").await.unwrap().holders[..] else { panic!("it has one holder") };
    assert_eq!((holder.state, holder.token, &*holder.label), (HolderState::Reserved, token, "freeze"));

    let reservation = client.mutex("deploy").reservation(token);
    reservation.extend(HOUR * 2).await.unwrap();
    assert!(client.status("deploy").await.unwrap().holders[0].time_left > HOUR);
    assert!(!waiter.is_finished());
    reservation.release().await.unwrap();

    let successor = joined(waiter).await.reserve(HOUR).await.unwrap();
    assert!(successor.token() > token);
    assert_not_reserved(soon(reservation.release()).await);
    assert_not_reserved(soon(reservation.extend(HOUR)).await);
    assert_not_reserved(soon(reservation.resume()).await);
    assert_not_reserved(soon(client.mutex("other").reservation(successor.token()).release()).await);

    let waiter = wait_for_mutex(&client, "deploy");
    until_waiters(&client, "deploy", 1).await;
    successor.extend(Duration::from_millis(200)).await.unwrap();
    let last = joined(waiter).await.reserve(HOUR).await.unwrap();
    assert_not_reserved(soon(successor.extend(HOUR)).await);
    assert_eq!(soon(client.revoke("deploy")).await.unwrap()[0].token, last.token());
    assert_not_reserved(soon(last.release()).await);
    until(async || world.name_keys().is_empty()).await;
}

async fn one_of_several_resumes_it_ahead_of_all_waiters(world: World) {
    let clients = [world.client().await, world.client().await, world.client().await];
    let mut guard = soon(clients[0].mutex("deploy").lock()).await.unwrap();
    let waiter = wait_for_mutex(&clients[0], "deploy");
    until_waiters(&clients[0], "deploy", 1).await;
    for _ in 0..5 {
        let token = guard.reserve(HOUR).await.unwrap().token();
        let resume = async |client: &leasehold::Client| client.mutex("deploy").reservation(token).resume().await;
        let (mut won, lost): (Vec<_>, Vec<_>) =
            soon(join_all(clients.iter().map(resume))).await.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), 1);
        lost.into_iter().for_each(assert_not_reserved);
        guard = won.remove(0).unwrap();
        assert!(guard.token() > token && !waiter.is_finished());
    }
    let [holder] = &clients[1].status("deploy").await.unwrap().holders[..] else { panic!("it has one holder") };
    assert_eq!((holder.state, holder.token), (HolderState::Running, guard.token()));
    guard.unlock().await.unwrap();
    joined(waiter).await.unlock().await.unwrap();
}

async fn bad_input_changes_nothing(world: World) {
    let client = world.client().await;
    let invalid = |result: Result<(), Error>| assert!(matches!(result, Err(Error::Invalid { .. })), "{result:?}");
    let (guard, mut downgraded) =
        (client.mutex("deploy").lock().await.unwrap(), client.mutex("catalog").lock().await.unwrap());
    downgraded.downgrade().unwrap();
    for (guard, time) in [(&guard, Duration::ZERO), (&guard, Duration::MAX), (&downgraded, HOUR)] {
        invalid(guard.reserve(time).await.map(drop));
        guard.check().unwrap();
    }
    assert_not_reserved(client.mutex("deploy").reservation(guard.token()).release().await);

    let reservation = guard.reserve(HOUR).await.unwrap();
    assert_eq!(loss_of(guard.reserve(HOUR * 2).await.map(drop)), Loss::Released);
    invalid(reservation.extend(Duration::ZERO).await);
    for (name, token) in [("deploy", 0), ("deploy", u64::MAX), ("", reservation.token().get())] {
        invalid(client.mutex(name).reservation(token.into()).release().await);
    }
    drop(guard);
    let left = client.status("deploy").await.unwrap().holders[0].time_left;
    assert!(left > HOUR / 2 && left <= HOUR, "{left:?}");
}

/// The tasks of a line share one record, and each would be passed the lock with no word to Redis.
async fn a_guard_that_was_passed_on_reserves_under_its_own_token(world: World) {
    let client = world.client().await;
    let mutex = client.mutex("deploy");
    let (first, second, third) = (mutex.lock(), mutex.lock(), mutex.try_lock_for(Duration::from_millis(700)));
    let reserve = async { second.await?.reserve(HOUR).await };
    let ((), reservation, third) = tokio::join!(biased; async { drop(first.await) }, reserve, third);
    assert!(third.unwrap().is_none());
    mutex.reservation(reservation.unwrap().token()).release().await.unwrap();
}

async fn a_guard_that_has_lost_its_record_reserves_nothing(world: World) {
    let client = leasehold::Client::connect(world.url_with("grace=off&lease=1h")).await.unwrap();
    let guard = client.mutex("deploy").lock().await.unwrap();
    world.node(0).run(&["HDEL", "leasehold:{0}:epoch:lock:", "lock:deploy"]);
    assert_eq!(loss_of(guard.reserve(HOUR).await.map(drop)), Loss::Taken);
    assert!(client.mutex("deploy").try_lock().await.unwrap().is_some());
}

async fn blocking_calls_do_the_same(world: World) {
    let client = blocking::Client::connect(world.address()).unwrap();
    let mutex = client.mutex("deploy");
    let reservation = mutex.reservation(mutex.lock().unwrap().reserve(HOUR).unwrap().token());
    reservation.extend(HOUR).unwrap();
    assert!(mutex.try_lock().unwrap().is_none());
    reservation.resume().unwrap().reserve(HOUR).unwrap().release().unwrap();
    assert_not_reserved(reservation.release());

    let job = client.once("job", HOUR);
    assert_eq!(job.run(|_| Err::<(), _>("failed")), Ok(Some(Err("failed"))));
    assert_eq!(job.run(|_| Ok::<_, ()>(1)), Ok(Some(Ok(1))));
    assert_eq!(job.run(|_| Ok::<_, ()>(2)), Ok(None));
}
