//! A guard's loss handle, and the release of a shared guard.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold::{Client, Error, Guard, Loss, LossHandle, blocking};
use tokio::task::JoinHandle;

use crate::support::*;
use crate::{joined, spawn, wait_for_mutex};

on_topologies! { all, World::steady:
    a_handle_hears_of_a_release_and_keeps_nothing_held,
    a_loss_before_the_release_stays_a_loss,
    a_shared_guard_is_released_once,
    releasing_a_revoked_guard_frees_its_name,
    a_multi_guard_has_one_handle_and_one_release,
}
on_topologies! { [single], World::steady:
    a_handle_outlives_its_client,
    a_handle_hears_of_an_expiry_and_releases_share_an_error,
    blocking_guards_wait_for_a_loss_with_a_timeout,
}

/// A task that already awaits the loss.
fn listener(handle: &LossHandle) -> JoinHandle<Loss> {
    let handle = handle.clone();
    let mut lost = Box::pin(async move { handle.lost().await });
    assert_eq!((&mut lost).now_or_never(), None);
    tokio::spawn(lost)
}

async fn lock(client: &Client, name: &str) -> Guard {
    soon(client.mutex(name).lock()).await.unwrap()
}

async fn end(guard: Guard, way: &str) -> Result<(), Error> {
    match way {
        "unlock" => guard.unlock().await,
        "release" => guard.release().await,
        _ => guard.check(),
    }
}

async fn a_handle_hears_of_a_release_and_keeps_nothing_held(world: World) {
    let (client, other) = (world.client().await, world.client().await);
    for way in ["drop", "unlock", "release"] {
        let guard = lock(&client, way).await;
        let handle = guard.loss_handle();
        let listeners = [listener(&handle), listener(&handle)];
        handle.check().unwrap();
        end(guard, way).await.unwrap();
        assert_eq!(handle.check(), Err(Error::Lost { name: way.into(), reason: Loss::Released }));
        for listener in listeners {
            assert_eq!(joined(listener).await, Loss::Released);
        }
        lock(&other, way).await.unlock().await.unwrap();

        let _next = lock(&client, way).await;
        assert_eq!(soon(handle.lost()).await, Loss::Released, "the next hold is not this handle's");
    }
}

async fn a_loss_before_the_release_stays_a_loss(world: World) {
    let client = world.client().await;
    for way in ["drop", "unlock", "release"] {
        let guard = lock(&client, way).await;
        let unheeded = guard.loss_handle();
        client.force_release(way).await.unwrap();
        until(async || guard.check().is_err()).await;
        assert_eq!(loss_of(end(guard, way).await), Loss::Taken);
        assert_eq!((loss_of(unheeded.check()), soon(unheeded.lost()).await), (Loss::Taken, Loss::Taken));
    }
}

async fn a_shared_guard_is_released_once(world: World) {
    let (client, other) = (world.client().await, world.client().await);
    // The lock passes within the process to the first, and through Redis to the second.
    for successor in [&client, &other] {
        let guard = Arc::new(lock(&client, "job").await);
        let successor = wait_for_mutex(successor, "job");
        until_waiters(&other, "job", 1).await;
        let releases = [(); 3].map(|()| Arc::clone(&guard)).map(|guard| spawn(async move { guard.release().await }));
        assert_eq!(soon(guard.lost()).await, Loss::Released);
        for release in releases {
            joined(release).await;
        }
        let successor = joined(successor).await;
        assert_eq!(guard.release().await, Ok(()));
        assert_eq!((loss_of(guard.check()), guard.trust_left()), (Loss::Released, Duration::ZERO));
        let mut guard = Arc::into_inner(guard).unwrap();
        assert_eq!(loss_of(guard.downgrade()), Loss::Released);
        assert_eq!(guard.unlock().await, Ok(()));
        successor.unlock().await.unwrap();
    }

    let lead = soon(client.election("scheduler").campaign("here")).await.unwrap();
    lead.release().await.unwrap();
    assert_eq!(loss_of(lead.loss_handle().check()), Loss::Released);
    until(async || world.name_keys().is_empty()).await;
}

async fn releasing_a_revoked_guard_frees_its_name(world: World) {
    // So long a lease that only the release can free the name in time.
    let client = Client::connect(world.url_with("grace=off&lease=1h")).await.unwrap();
    let guard = lock(&client, "job").await;
    let heard = listener(&guard.loss_handle());
    let obey = async {
        assert_eq!(joined(heard).await, Loss::Revoked);
        [guard.release().await, guard.release().await].map(loss_of)
    };
    let (revoked, losses) = tokio::join!(soon(client.revoke("job")), obey);
    assert_eq!((revoked.unwrap().len(), losses), (1, [Loss::Revoked; 2]));
    let successor = lock(&client, "job").await;
    assert_eq!((soon(guard.lost()).await, guard.trust_left()), (Loss::Revoked, Duration::ZERO));
    drop(guard);
    successor.unlock().await.unwrap();
}

async fn a_multi_guard_has_one_handle_and_one_release(world: World) {
    let client = world.client().await;
    let guard = soon(client.multi((0..100).map(|index| index.to_string())).lock()).await.unwrap();
    let heard = listener(&guard.loss_handle());
    drop(guard.release().now_or_never());
    assert_eq!(joined(heard).await, Loss::Released);
    until(async || world.name_keys().is_empty()).await;
    assert_eq!(guard.release().await, Ok(()));

    let guard = soon(client.multi(["a", "b"]).lock()).await.unwrap();
    let (handle, heard) = (guard.loss_handle(), listener(&guard.loss_handle()));
    client.force_release("b").await.unwrap();
    assert_eq!(joined(heard).await, Loss::Taken);
    let lost = Err(Error::Lost { name: "b".into(), reason: Loss::Taken });
    assert_eq!([guard.release().await, guard.check(), handle.check()], [lost.clone(), lost.clone(), lost]);
    assert_eq!(soon(handle.lost()).await, Loss::Taken, "the release of one name hides no loss of another");
}

async fn a_handle_outlives_its_client(world: World) {
    let handle = lock(&world.client().await, "job").await.loss_handle();
    until(async || world.subscribers().is_empty()).await;
    assert_eq!(soon(handle.lost()).await, Loss::Released);

    let client = world.client().await;
    let guard = lock(&client, "job").await;
    let handle = guard.loss_handle();
    client.close().await;
    assert_eq!(loss_of(guard.release().await), Loss::Closed);
    drop((guard, client));
    assert_eq!(loss_of(handle.check()), Loss::Closed);
}

async fn a_handle_hears_of_an_expiry_and_releases_share_an_error(world: World) {
    let client = world.client().await;
    let (kept, released) = (lock(&client, "kept").await, lock(&client, "released").await);
    let heard = listener(&kept.loss_handle());
    world.node(0).pause();
    let (first, second) = soon(async { tokio::join!(released.release(), released.release()) }).await;
    assert!(matches!(first, Err(Error::Unreachable { .. })) && first == second, "{first:?} {second:?}");
    assert_eq!((joined(heard).await, loss_of(released.check())), (Loss::Expired, Loss::Released));
}

async fn blocking_guards_wait_for_a_loss_with_a_timeout(world: World) {
    let client = blocking::Client::connect(world.address()).unwrap();
    let (lead, multi) = (client.election("lead").campaign("here").unwrap(), client.multi(["a", "b"]).lock().unwrap());
    let handles = [lead.loss_handle(), multi.loss_handle()];
    for timeout in [Duration::ZERO, Duration::from_millis(20)] {
        let began = std::time::Instant::now();
        assert_eq!(
            [lead.lost_timeout(timeout), multi.lost_timeout(timeout), handles[0].lost_timeout(timeout)],
            [None; 3]
        );
        assert!(began.elapsed() >= timeout * 3);
    }
    let listeners = handles.map(|handle| tokio::task::spawn_blocking(move || handle.lost_timeout(Duration::MAX)));
    client.force_release("lead").unwrap();
    multi.release().unwrap();
    for (listener, loss) in listeners.into_iter().zip([Loss::Taken, Loss::Released]) {
        assert_eq!(joined(listener).await, Some(loss));
    }
    assert_eq!((lead.lost_timeout(Duration::ZERO), loss_of(lead.release())), (Some(Loss::Taken), Loss::Taken));
}
