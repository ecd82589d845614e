use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leasehold::{Error, Mode};

use crate::support::*;
use crate::{Room, joined, spawn};

on_topologies! { [single, sentinel, cluster], World::steady:
    never_more_permits_than_exist,
    permits_are_granted_in_arrival_order,
    a_wrong_count_is_a_clear_error,
    the_count_can_be_changed_under_load,
    a_silent_holders_permits_return_by_themselves,
}
on_topologies! { [quorum], World::steady: a_quorum_refuses_a_semaphore }

async fn never_more_permits_than_exist(world: World) {
    let room = Arc::new(Room::default());
    let mut tasks = Vec::new();
    for client in [world.client().await, world.client().await] {
        for _task in 0..10 {
            let (exports, room) = (client.semaphore("exports", 3), Arc::clone(&room));
            tasks.push(spawn(async move {
                for _ in 0..30 {
                    let permit = exports.acquire().await?;
                    room.visit(permit.token().get(), 3).await;
                }
                Ok(())
            }));
        }
    }
    for task in tasks {
        joined(task).await;
    }
    until(async || world.name_keys().is_empty()).await;
}

async fn permits_are_granted_in_arrival_order(world: World) {
    let client = world.client().await;
    let exports = client.semaphore("exports", 4);
    let (two, one) = (soon(exports.acquire_many(2)).await.unwrap(), exports.try_acquire().await.unwrap().unwrap());
    let wait_for = |count| {
        let exports = exports.clone();
        spawn(async move { exports.acquire_many(count).await })
    };
    let large = wait_for(4);
    until_waiters(&client, "exports", 1).await;
    assert!(exports.try_acquire().await.unwrap().is_none(), "a permit is free, but another came first");
    let small = wait_for(1);
    until_waiters(&client, "exports", 2).await;
    two.unlock().await.unwrap();
    assert!(answered(async || exports.try_acquire_for(Duration::from_millis(20)).await).await.unwrap().is_none());
    drop(one);
    let large = joined(large).await;
    let status = client.status("exports").await.unwrap();
    assert_eq!((status.holders[0].mode, status.waiters.len()), (Mode::Permits { taken: 4, of: 4 }, 1));
    drop(large);
    let _small = joined(small).await;
    assert!(exports.try_acquire_many(4).await.unwrap().is_none());
    assert!(exports.try_acquire_many(3).await.unwrap().is_some());
}

async fn a_wrong_count_is_a_clear_error(world: World) {
    let client = world.client().await;
    for (permits, count) in [(4, 5), (4, 0), (0, 1), (1_000_001, 1)] {
        let refused = client.semaphore("exports", permits).acquire_many(count).await;
        assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
    }
    let permit = soon(client.semaphore("exports", 4).acquire()).await.unwrap();
    let mismatch = soon(client.semaphore("exports", 5).acquire()).await.unwrap_err();
    assert_eq!(mismatch, Error::PermitMismatch { name: "exports".into(), asked: 5, in_use: 4 });
    assert!(client.rwlock("exports").try_read().await.unwrap().is_none());
    drop(permit);
    assert!(client.semaphore("exports", 1_000_000).try_acquire_many(1_000_000).await.unwrap().is_some());
}

async fn the_count_can_be_changed_under_load(world: World) {
    let (old, new) = (world.client().await, world.client().await);
    let (room, stop) = (Arc::new(Room::default()), Arc::new(AtomicBool::new(false)));
    let load = [(); 4].map(|()| {
        let (exports, room, stop) = (old.semaphore("exports", 2), Arc::clone(&room), Arc::clone(&stop));
        spawn(async move {
            while !stop.load(Ordering::SeqCst) {
                let permit = exports.acquire().await?;
                room.visit(permit.token().get(), 2).await;
            }
            Ok(())
        })
    });
    let exports = new.semaphore("exports", 5).changing_from(2);
    for _ in 0..50 {
        let permits = soon(exports.acquire_many(3)).await.unwrap();
        room.visit(permits.token().get(), 1).await;
    }
    stop.store(true, Ordering::SeqCst);
    for task in load {
        joined(task).await;
    }

    let _all = [soon(exports.acquire_many(4)).await.unwrap(), soon(exports.acquire()).await.unwrap()];
    for accident in [new.semaphore("exports", 3), new.semaphore("exports", 3).changing_from(2)] {
        assert!(matches!(accident.acquire().await, Err(Error::PermitMismatch { .. })));
    }
    assert!(old.semaphore("exports", 2).try_acquire().await.unwrap().is_none());
    assert!(matches!(exports.changing_from(0).acquire().await, Err(Error::Invalid { .. })));
}

async fn a_silent_holders_permits_return_by_themselves(world: World) {
    let exports = world.client().await.semaphore("exports", 3);
    let alive = soon(exports.acquire()).await.unwrap();
    let address = world.address();
    let dies = move || {
        run(async {
            let client = leasehold::Client::connect(address).await.unwrap();
            std::mem::forget(client.semaphore("exports", 3).acquire_many(2).await.unwrap());
        });
    };
    std::thread::spawn(dies).join().unwrap();
    let returned = soon(exports.acquire_many(2)).await.unwrap();
    assert!(exports.try_acquire().await.unwrap().is_none());
    assert_eq!((alive.check(), returned.check()), (Ok(()), Ok(())));
}

async fn a_quorum_refuses_a_semaphore(world: World) {
    let refused = world.client().await.semaphore("exports", 4).acquire().await;
    assert!(matches!(refused, Err(Error::Unsupported { .. })), "{refused:?}");
}
