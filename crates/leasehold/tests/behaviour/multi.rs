use std::sync::Arc;
use std::time::Duration;

use leasehold::{Error, Loss};

use crate::support::*;
use crate::{Room, joined, spawn};

on_topologies! { all, World::steady:
    all_names_are_taken_or_none,
    opposite_orders_do_not_deadlock,
    losing_one_name_loses_the_guard,
}

async fn all_names_are_taken_or_none(world: World) {
    let (client, other) = (world.client().await, world.client().await);
    let blocker = soon(other.mutex("b").lock()).await.unwrap();
    let multi = client.multi(["c", "a", "b", "a"]);
    assert!(multi.try_lock().await.unwrap().is_none());
    assert!(answered(async || multi.try_lock_for(Duration::from_millis(50)).await).await.unwrap().is_none());
    assert!(client.multi(["a", "c"]).try_lock().await.unwrap().is_some());
    let waiter = spawn(async move { multi.lock().await });
    until_waiters(&other, "b", 1).await;
    let blocker_token = blocker.token();
    drop(blocker);
    let guard = joined(waiter).await;
    assert_eq!(guard.tokens().map(|(name, _)| name).collect::<Vec<_>>(), ["a", "b", "c"]);
    assert!(guard.token("b") > Some(blocker_token) && guard.token("d").is_none());
    for name in ["a", "b", "c"] {
        assert!(other.mutex(name).try_lock().await.unwrap().is_none());
    }
    guard.unlock().await.unwrap();

    for count in [0, 1025] {
        let refused = client.multi((0..count).map(|index| index.to_string())).lock().await;
        assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
    }
    until(async || world.name_keys().is_empty()).await;
}

async fn opposite_orders_do_not_deadlock(world: World) {
    let rooms: Arc<[Room; 3]> = Arc::default();
    let mut tasks = Vec::new();
    for order in [vec![0, 1, 2], vec![2, 1, 0], vec![1, 0], vec![2, 0]] {
        let (multi, rooms) = (world.client().await.multi(order.iter().map(usize::to_string)), Arc::clone(&rooms));
        tasks.push(spawn(async move {
            for _ in 0..25 {
                let guard = multi.lock().await?;
                for index in &order {
                    rooms[*index].visit(guard.token(&index.to_string()).unwrap().get(), 1).await;
                }
            }
            Ok(())
        }));
    }
    for task in tasks {
        joined(task).await;
    }
}

async fn losing_one_name_loses_the_guard(world: World) {
    let client = world.client().await;
    let guard = soon(client.multi(["a", "b"]).lock()).await.unwrap();
    client.force_release("b").await.unwrap();
    assert_eq!(soon(guard.lost()).await, Loss::Taken);
    let lost = Err(Error::Lost { name: "b".into(), reason: Loss::Taken });
    assert_eq!(guard.check(), lost);
    assert_eq!(guard.unlock().await, lost);

    let multi = client.multi(["a", "b"]);
    let work = multi.run(async |tokens| {
        assert_eq!(tokens.len(), 2);
        client.force_release("b").await.unwrap();
        std::future::pending::<()>().await;
    });
    assert_eq!(soon(work).await, lost);
}
