use std::time::{Duration, Instant};

use leasehold::{Error, Loss};

use crate::support::*;
use crate::{joined, wait_for_mutex};

on_topologies! { all, World::steady: a_holder_that_hangs_is_told_and_then_runs_out }
on_topologies! { [single], World::steady: every_lock_has_one, each_task_of_a_line_gets_its_own }

async fn a_holder_that_hangs_is_told_and_then_runs_out(world: World) {
    let (client, other, limit) = (world.client().await, world.client().await, LEASE / 2);
    let asked = Instant::now();
    let guard = soon(client.mutex("job").with_longest_hold(limit).lock()).await.unwrap();
    let waiter = wait_for_mutex(&other, "job");
    assert_eq!(soon(guard.lost()).await, Loss::Overtime);
    assert!(asked.elapsed() >= limit);
    let _next = joined(waiter).await;
    assert_eq!((guard.trust_left(), loss_of(guard.check())), (Duration::ZERO, Loss::Overtime));
}

async fn every_lock_has_one(world: World) {
    let (client, limit) = (world.client().await, Duration::from_millis(50));
    let hang = std::future::pending::<()>;
    for result in [
        soon(client.mutex("a").with_longest_hold(limit).run(|_| hang())).await,
        soon(client.rwlock("a").with_longest_hold(limit).run_read(|_| hang())).await,
        soon(client.semaphore("a", 3).with_longest_hold(limit).run_many(2, |_| hang())).await,
        soon(client.multi(["a", "b"]).with_longest_hold(limit).run(|_| hang())).await,
        soon(client.election("a").with_longest_hold(limit).run("me", |_| hang())).await,
        soon(client.once("a", LEASE).with_longest_hold(limit).run(|_| std::future::pending::<Result<(), ()>>()))
            .await
            .map(drop),
    ] {
        assert_eq!(loss_of(result), Loss::Overtime);
    }
    let refused = client.mutex("a").with_longest_hold(Duration::ZERO).lock().await;
    assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
    client.mutex("a").with_longest_hold(Duration::MAX).run(async |_| ()).await.unwrap();
}

async fn each_task_of_a_line_gets_its_own(world: World) {
    let mutex = world.client().await.mutex("job");
    let limited = mutex.clone().with_longest_hold(Duration::from_millis(50));
    let hang = limited.run(|_| std::future::pending::<()>());
    let (first, second) = soon(async { tokio::join!(biased; mutex.run(async |_| ()), hang) }).await;
    assert_eq!((first, loss_of(second)), (Ok(()), Loss::Overtime));
}
