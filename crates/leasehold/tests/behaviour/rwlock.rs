use std::time::Duration;

use leasehold::{Client, Guard, Mode};
use tokio::task::JoinHandle;

use crate::support::*;
use crate::{joined, spawn, wait_for_mutex};

on_topologies! { all, World::steady:
    readers_share_for_many_leases_and_keep_writers_out,
    a_queued_writer_is_not_starved_and_readers_wake_together,
    a_writer_downgrades_with_no_writer_in_between,
    hundreds_of_readers_wake_from_one_release,
}

fn wait_to_read(client: &Client) -> JoinHandle<Guard> {
    let catalog = client.rwlock("catalog");
    spawn(async move { catalog.read().await })
}

async fn readers_share_for_many_leases_and_keep_writers_out(world: World) {
    let (one, other) = (world.client().await, world.client().await);
    let first = joined(wait_to_read(&one)).await;
    let second = other.rwlock("catalog").with_lease(LEASE * 2 / 3).try_read().await.unwrap().unwrap();
    assert!(second.token() > first.token());
    assert!(one.rwlock("catalog").try_write_for(LEASE * 2).await.unwrap().is_none());
    first.unlock().await.unwrap();
    assert!(one.mutex("catalog").try_lock().await.unwrap().is_none(), "a mutex is the write lock");
    second.unlock().await.unwrap();

    let writer = soon(one.mutex("catalog").lock()).await.unwrap();
    assert!(other.rwlock("catalog").try_write().await.unwrap().is_none());
    assert!(
        answered(async || other.rwlock("catalog").try_read_for(Duration::from_millis(20)).await)
            .await
            .unwrap()
            .is_none()
    );
    drop(writer);
    until(async || world.name_keys().is_empty()).await;
}

async fn a_queued_writer_is_not_starved_and_readers_wake_together(world: World) {
    let (readers, writers) = (world.client().await, world.client().await);
    let early = joined(wait_to_read(&readers)).await;
    let writer = wait_for_mutex(&writers, "catalog");
    until(async || readers.rwlock("catalog").try_read().await.unwrap().is_none()).await;
    let late = [wait_to_read(&readers), wait_to_read(&writers), wait_to_read(&readers)];
    until_waiters(&readers, "catalog", 4).await;
    drop(early);
    let writer = joined(writer).await;
    assert!(late.iter().all(|reader| !reader.is_finished()));
    let written = writer.token();
    drop(writer);
    let mut reading = Vec::new();
    for reader in late {
        reading.push(joined(reader).await);
    }
    assert!(reading.iter().all(|guard| guard.check().is_ok() && guard.token() > written));
}

async fn a_writer_downgrades_with_no_writer_in_between(world: World) {
    let (client, others) = (world.client().await, world.client().await);
    let mut guard = soon(client.rwlock("catalog").write()).await.unwrap();
    let (token, reader) = (guard.token(), wait_to_read(&others));
    until_waiters(&client, "catalog", 1).await;
    let writer = wait_for_mutex(&client, "catalog");
    until_waiters(&client, "catalog", 2).await;
    guard.downgrade().unwrap();
    let reader = joined(reader).await;
    until_status(&client, "catalog", |status| status.holders.iter().map(|holder| holder.mode).eq([Mode::Shared; 2]))
        .await;
    assert_eq!(guard.token(), token);
    guard.unlock().await.unwrap();
    assert!(client.mutex("catalog").try_lock().await.unwrap().is_none());
    assert!(!writer.is_finished(), "a downgraded guard is not passed on");
    drop(reader);
    joined(writer).await.unlock().await.unwrap();
}

async fn hundreds_of_readers_wake_from_one_release(world: World) {
    // So long a lease that only wake-ups can end these waits in time.
    let client = Client::connect(world.url_with("grace=off&lease=1h")).await.unwrap();
    let writer = soon(client.mutex("catalog").lock()).await.unwrap();
    let readers: Vec<_> = (0..300).map(|_| wait_to_read(&client)).collect();
    until_waiters(&client, "catalog", 300).await;
    drop(writer);
    let mut reading = Vec::new();
    for reader in readers {
        reading.push(joined(reader).await);
    }
    until_status(&client, "catalog", |status| status.holders.len() == 300).await;
    drop(reading);
    until(async || world.name_keys().is_empty()).await;
}
