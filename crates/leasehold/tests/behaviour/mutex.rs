use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use leasehold::{Client, Error, Guard, Loss};
use tokio::sync::oneshot;

use crate::support::*;
use crate::{Room, joined, spawn, wait_for_mutex};

on_topologies! { all, World::steady:
    a_held_lock_is_busy_until_it_is_released,
    the_mirror_expires_and_keeps_others_out,
    without_mirrors_only_the_table_is_written,
    a_deleted_mirror_is_restored,
    crowds_in_several_processes_exclude_each_other_with_rising_tokens,
    a_busy_process_does_not_starve_another,
    any_text_is_a_name_of_its_own,
    an_overwritten_key_is_a_loss_and_its_unlock_spares_the_successor,
    run_returns_the_value_and_drops_the_work_on_loss,
    close_releases_everything_and_ends_every_wait,
    a_lingering_unlock_keeps_the_name_busy_beyond_the_lease,
    thousands_of_names_leave_nothing_behind,
    attempts_in_one_batch_have_one_winner_for_each_free_name,
}
on_topologies! { [single, sentinel, cluster], World::steady:
    waiters_are_granted_in_arrival_order,
    a_cancelled_waiter_leaves_its_place_to_its_follower,
}
on_topologies! { [single], World::steady: waiters_do_not_poll, prefixes_keep_locks_apart }

#[test]
fn handles_and_guards_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn owned<T: Send + Sync + 'static>() {}
    shared::<(Client, leasehold::Mutex, leasehold::blocking::Client, Error)>();
    owned::<(Guard, leasehold::MultiGuard, leasehold::Leadership, leasehold::blocking::Guard)>();
}

async fn a_held_lock_is_busy_until_it_is_released(world: World) {
    let (ours, theirs) = (world.client().await.mutex("job"), world.client().await.mutex("job"));
    let first = soon(ours.lock()).await.unwrap();
    assert!(ours.try_lock().await.unwrap().is_none(), "it is not reentrant");
    assert!(theirs.try_lock().await.unwrap().is_none());
    assert!(theirs.try_lock_for(Duration::ZERO).await.unwrap().is_none());
    assert!(answered(async || theirs.try_lock_for(Duration::from_millis(50)).await).await.unwrap().is_none());
    let first_token = first.token();
    first.unlock().await.unwrap();

    // However short the wait, it makes an attempt.
    let second = answered(async || theirs.try_lock_for(Duration::from_nanos(1)).await).await.unwrap().unwrap();
    assert!(second.token() > first_token);
    drop(second);
    assert!(theirs.try_lock().await.unwrap().is_some(), "a drop is ahead of the next request");
    assert!(soon(ours.try_lock_for(Duration::MAX)).await.unwrap().is_some());
}

async fn the_mirror_expires_and_keeps_others_out(world: World) {
    let guard = soon(world.client().await.mutex("job").lock()).await.unwrap();
    until(async || world.query("lock:job", &["EXISTS", "lock:job"])).await;
    let left_ms: i64 = world.query("lock:job", &["PTTL", "lock:job"]);
    assert!((1..=LEASE.as_millis() as i64).contains(&left_ms), "{left_ms}");
    assert_eq!(world.query::<i64>("lock:job", &["SETNX", "lock:job", "intruder"]), 0);
    assert!(guard.token().get() < 1 << 53);
}

async fn crowds_in_several_processes_exclude_each_other_with_rising_tokens(world: World) {
    let room = Arc::new(Room::default());
    let mut tasks = Vec::new();
    for _process in 0..3 {
        let client = world.client().await;
        for task in 0..16 {
            let (mutex, room) = (client.mutex("hot"), Arc::clone(&room));
            tasks.push(spawn(async move {
                for round in 0..40 {
                    let guard = mutex.lock().await?;
                    room.visit(guard.token().get(), 1).await;
                    if (task + round) % 2 == 0 {
                        guard.unlock().await?;
                    }
                }
                Ok(())
            }));
        }
    }
    for task in tasks {
        joined(task).await;
    }
    let last_token = Duration::from_micros(room.0.lock().unwrap().1);
    assert!(SystemTime::UNIX_EPOCH + last_token < SystemTime::now() + Duration::from_millis(100));
    until(async || world.name_keys().is_empty()).await;
}

async fn a_busy_process_does_not_starve_another(world: World) {
    let (busy, other) = (world.client().await, world.client().await);
    let hog = |mutex: leasehold::Mutex| {
        tokio::spawn(async move {
            while let Ok(_guard) = mutex.lock().await {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
    };
    let _hogs: Vec<_> = (0..8).map(|_| hog(busy.mutex("hot"))).collect();
    until_waiters(&other, "hot", 1).await;
    for _ in 0..5 {
        soon(other.mutex("hot").lock()).await.unwrap().unlock().await.unwrap();
    }
    busy.close().await;
}

async fn waiters_are_granted_in_arrival_order(world: World) {
    let first = world.client().await;
    let mut guard = soon(first.mutex("job").lock()).await.unwrap();
    let mut waiters = Vec::new();
    for place in 1..=6 {
        waiters.push(wait_for_mutex(&world.client().await, "job"));
        until_waiters(&first, "job", place).await;
    }
    // Each waiter renews its place meanwhile, and keeps it.
    tokio::time::sleep(LEASE).await;
    for waiter in waiters {
        let token = guard.token();
        drop(guard);
        guard = joined(waiter).await;
        assert!(guard.token() > token);
    }
}

async fn a_cancelled_waiter_leaves_its_place_to_its_follower(world: World) {
    let (holder, early, late) = (world.client().await, world.client().await, world.client().await);
    let guard = soon(holder.mutex("job").lock()).await.unwrap();
    let cancelled = wait_for_mutex(&early, "job");
    until_waiters(&holder, "job", 1).await;
    let last = wait_for_mutex(&late, "job");
    until_waiters(&holder, "job", 2).await;
    let mutex = early.mutex("job");
    let mut follower = Box::pin(mutex.lock());
    assert!(tokio::time::timeout(Duration::ZERO, &mut follower).await.is_err());
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    drop(guard);
    drop(soon(follower).await.unwrap());
    joined(last).await.unlock().await.unwrap();
}

async fn waiters_do_not_poll(world: World) {
    let long_lease = async || Client::connect(world.url_with("grace=off&lease=1h")).await.unwrap();
    let (holder, waiter) = (long_lease().await, long_lease().await);
    let guard = holder.mutex("job").lock().await.unwrap();
    let waiting = wait_for_mutex(&waiter, "job");
    until_waiters(&holder, "job", 1).await;
    let batches = || world.node(0).info::<String>("cmdstat_evalsha").unwrap();
    let before = batches();
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(batches(), before);
    drop(guard);
    joined(waiting).await.check().unwrap();
}

async fn any_text_is_a_name_of_its_own(world: World) {
    let longest = "é".repeat(512);
    let names = [
        "a",
        "A",
        " a",
        "a ",
        "{a}",
        "{a}b}",
        "{{a}}",
        "}",
        "{",
        "{}",
        "{}{a}",
        "*",
        "a b\r\n\0%s%d",
        "'; --",
        "锁🔒",
        "epoch",
        "leasehold:{0}:epoch:lock:",
        "leasehold:{0}:queue:lock:a",
        &longest,
    ];
    let (ours, theirs) = (world.client().await, world.client().await);
    let mut held = Vec::new();
    for name in names {
        held.push((soon(ours.mutex(name).lock()).await.unwrap(), wait_for_mutex(&theirs, name)));
        until_waiters(&ours, name, 1).await;
    }
    for (name, (guard, waiter)) in names.into_iter().zip(held) {
        assert_eq!(guard.name(), name);
        guard.unlock().await.unwrap();
        joined(waiter).await.unlock().await.unwrap();
    }
    until(async || world.name_keys().is_empty()).await;
}

async fn prefixes_keep_locks_apart(world: World) {
    let with_prefix = async |prefix| Client::builder(world.address()).prefix(prefix).connect().await.unwrap();
    let (billing, bare) = (with_prefix("billing:").await, with_prefix("").await);
    let _guards = (billing.mutex("job").try_lock().await.unwrap(), bare.mutex("job").try_lock().await.unwrap());
    assert!(["billing:job", "job"].iter().all(|key| world.keys().contains(&key.to_string())));
    // Its prefix has another table, and its name makes the same key.
    assert!(bare.mutex("billing:job").try_lock().await.unwrap().is_none());
    let ours = bare.mutex("leasehold:{0}:epoch:billing:").try_lock().await;
    assert!(matches!(ours, Err(Error::Invalid { .. })), "{ours:?}");
}

async fn an_overwritten_key_is_a_loss_and_its_unlock_spares_the_successor(world: World) {
    let (first, second) = (world.client().await, world.client().await);
    let guard = soon(first.mutex("job").lock()).await.unwrap();
    until(async || world.primaries_of("lock:job").iter().all(|node| node.query(&["EXISTS", "lock:job"]))).await;
    world.run("lock:job", &["SET", "lock:job", "theirs"]);
    let (one, other) = soon(async { tokio::join!(guard.lost(), guard.lost()) }).await;
    world.run("lock:job", &["DEL", "lock:job"]);
    let successor = soon(second.mutex("job").lock()).await.unwrap();
    assert_eq!((one, other, loss_of(guard.check())), (Loss::Taken, Loss::Taken, Loss::Taken));
    assert_eq!(guard.trust_left(), Duration::ZERO);
    assert_eq!(loss_of(guard.unlock().await), Loss::Taken);
    assert!(first.mutex("job").try_lock().await.unwrap().is_none());
    successor.unlock().await.unwrap();
}

async fn a_deleted_mirror_is_restored(world: World) {
    let (first, second) = (world.client().await, world.client().await);
    let guard = soon(first.mutex("job").lock()).await.unwrap();
    world.run("lock:job", &["DEL", "lock:job"]);
    assert!(second.mutex("job").try_lock().await.unwrap().is_none());
    until(async || world.query("lock:job", &["EXISTS", "lock:job"])).await;
    guard.unlock().await.unwrap();
}

async fn without_mirrors_only_the_table_is_written(world: World) {
    let (plain, other) = (soon(Client::connect(world.address() + "&mirror=off")).await.unwrap(), world.client().await);
    let guard = soon(plain.mutex("job").lock()).await.unwrap();
    tokio::time::sleep(LEASE * 11 / 10).await;
    assert!(!world.keys().contains(&"lock:job".to_owned()));
    assert_eq!(plain.list("j*").await.unwrap()[0].holders[0].token, guard.token());
    for client in [&plain, &other] {
        assert!(client.mutex("job").try_lock().await.unwrap().is_none());
    }
    guard.unlock().await.unwrap();
    drop(soon(other.mutex("job").lock()).await.unwrap());
}

async fn run_returns_the_value_and_drops_the_work_on_loss(world: World) {
    let client = world.client().await;
    let token = soon(client.mutex("job").run(async |token| token)).await.unwrap();
    let (working, dropped) = oneshot::channel::<()>();
    let endless = client.mutex("job");
    let endless = endless.run(async |next| {
        let _working = working;
        assert!(next > token);
        client.force_release("job").await.unwrap();
        std::future::pending::<()>().await;
    });
    assert_eq!(loss_of(soon(endless).await), Loss::Taken);
    assert!(dropped.await.is_err());
}

async fn close_releases_everything_and_ends_every_wait(world: World) {
    let (client, other) = (world.client().await, world.client().await);
    let guard = soon(client.mutex("held").lock()).await.unwrap();
    let blocker = soon(other.mutex("awaited").lock()).await.unwrap();
    let mutex = client.mutex("awaited");
    let waiter = tokio::spawn(async move { mutex.lock().await });
    until_waiters(&other, "awaited", 1).await;
    soon(client.close()).await;
    assert_eq!(other.status("held").await.unwrap().holders, []);
    assert_eq!(soon(guard.lost()).await, Loss::Closed);
    assert_eq!(joined(waiter).await.unwrap_err(), Error::Closed);
    assert_eq!(client.mutex("held").try_lock().await.unwrap_err(), Error::Closed);
    assert_eq!(client.status("held").await.unwrap_err(), Error::Closed);
    until_waiters(&other, "awaited", 0).await;
    blocker.unlock().await.unwrap();
}

async fn a_lingering_unlock_keeps_the_name_busy_beyond_the_lease(world: World) {
    let client = world.client().await;
    let mutex = client.mutex("cron");
    soon(mutex.lock()).await.unwrap().unlock_after(Duration::from_secs(3600)).await.unwrap();
    assert!(mutex.try_lock_for(LEASE + LEASE / 4).await.unwrap().is_none());
    assert_eq!(soon(client.revoke("cron")).await.unwrap().len(), 1, "nobody runs, so there is no need to wait");
    soon(mutex.lock()).await.unwrap().unlock_after(Duration::from_millis(50)).await.unwrap();
    soon(mutex.lock()).await.unwrap().unlock().await.unwrap();
}

async fn thousands_of_names_leave_nothing_behind(world: World) {
    let connect = async || Client::connect(world.url_with("grace=off")).await.unwrap();
    let (ours, theirs) = (connect().await, connect().await);
    let names: Vec<String> = (0..2000).map(|index| format!("order:{index}")).collect();
    let mut guards = Vec::new();
    for task in names.iter().map(|name| wait_for_mutex(&ours, name)).collect::<Vec<_>>() {
        guards.push(joined(task).await);
    }
    // These are all contended, and so more than one script call may do.
    let waiters: Vec<_> = names.iter().map(|name| wait_for_mutex(&theirs, name)).collect();
    until_waiters(&ours, &names[1999], 1).await;
    let tokens: Vec<_> = guards.drain(..).map(|guard| guard.token()).collect();
    for (token, waiter) in tokens.into_iter().zip(waiters) {
        assert!(joined(waiter).await.token() > token);
    }
    until(async || world.name_keys().is_empty()).await;
}

async fn attempts_in_one_batch_have_one_winner_for_each_free_name(world: World) {
    let (client, other) = (world.client().await, world.client().await);
    let names = || (0..60).map(|index| format!("job:{index}"));
    let taken = soon(other.multi(names().step_by(3)).lock()).await.unwrap();
    // Each task releases and asks again at once, beside a rival of its own client.
    let rounds = names().map(async |name| {
        let (mutex, mut last_token) = (client.mutex(&name), None);
        for _ in 0..3 {
            let attempts = join_all([mutex.try_lock(), mutex.try_lock()]).await;
            let winners: Vec<Guard> = attempts.into_iter().filter_map(Result::unwrap).collect();
            assert_eq!(winners.len(), usize::from(taken.token(&name).is_none()), "{name}");
            assert!(winners.iter().all(|guard| last_token.replace(guard.token()) < Some(guard.token())), "{name}");
        }
    });
    soon(join_all(rounds)).await;
    taken.unlock().await.unwrap();
    until(async || world.name_keys().is_empty()).await;
}
