//! The application panics, blocks its runtime, or ends it under a guard.

use std::time::Duration;

use leasehold::{Client, Error, Guard, Loss, blocking};
use tokio::runtime::Runtime;

use crate::crew::NAME;
use crate::scene::{Scene, connect};
use crate::support::{DEADLINE, loss_of, soon, until};

on_topologies!(all, Scene::roomy: guard_is_released_wherever_it_is_dropped);
on_topologies!(all, Scene::brief: another_runtime_hears_of_a_loss_and_a_deadline_while_the_clients_is_blocked);
on_topologies!([quorum], Scene::roomy: last_releases_reach_a_slow_node_too);
on_topologies!(all, Scene::brief: blocked_runtime_loses_its_lock_truthfully_while_the_blocking_client_renews);

/// Runs `work` outside any runtime.
fn on_plain_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|threads| threads.spawn(work).join()).expect("no panic")
}

/// A guard, and the one-thread runtime that its client runs on.
fn lock_on_own_runtime(scene: &Scene) -> (Runtime, Guard) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let guard = runtime.block_on(async { soon(scene.client("holder").await.mutex(NAME).lock()).await.unwrap() });
    (runtime, guard)
}

/// Row 7.
async fn guard_is_released_wherever_it_is_dropped(scene: Scene) {
    let (holder, rival) = (scene.client("holder").await, scene.client("rival").await);
    let lock = async |client: &Client| scene.promptly(client.mutex(NAME).lock()).await.unwrap();
    let assert_released = async || lock(&rival).await.unlock().await.unwrap();

    let guard = lock(&holder).await;
    let panicked = tokio::spawn(async move {
        let _guard = guard;
        panic!("the work failed, as this test wants");
    });
    assert!(panicked.await.unwrap_err().is_panic());
    assert_released().await;

    let guard = lock(&holder).await;
    on_plain_thread(|| drop(guard));
    assert_released().await;

    on_plain_thread(|| {
        let (runtime, guard) = lock_on_own_runtime(&scene);
        runtime.spawn(async move { guard.lost().await });
    });
    assert_released().await;

    let end_runtime_first = |before_the_drop: &(dyn Fn() + Sync)| {
        on_plain_thread(|| {
            let (runtime, guard) = lock_on_own_runtime(&scene);
            drop(runtime);
            assert_eq!(loss_of(guard.check()), Loss::Closed);
            before_the_drop();
        });
    };
    end_runtime_first(&|| {});
    assert_released().await;

    // No release can arrive, so the lease runs out.
    end_runtime_first(&|| scene.host("holder").black_hole());
    assert!(rival.mutex(NAME).try_lock().await.unwrap().is_none());
    drop(soon(rival.mutex(NAME).lock()).await.unwrap());
}

/// Row 7. Two clients that each left a record on another node would block the name for a lease.
async fn last_releases_reach_a_slow_node_too(scene: Scene) {
    scene.until_all_grant().await;
    let (runtime, guard) = on_plain_thread(|| lock_on_own_runtime(&scene));
    let copies = || scene.nodes().iter().filter(|node| node.query(&["EXISTS", &format!("lock:{NAME}")])).count();
    on_plain_thread(|| {
        runtime.block_on(until(async || copies() == 3));
        scene.lock_links("holder")[0].set_delay(Duration::from_millis(20));
        drop(runtime);
        drop(guard);
    });
    scene.promptly(until(async || copies() == 0)).await;
}

/// Row 8.
async fn blocked_runtime_loses_its_lock_truthfully_while_the_blocking_client_renews(scene: Scene) {
    on_plain_thread(|| {
        let client = blocking::Client::connect(scene.address("blocking")).unwrap();
        let (runtime, starved) = lock_on_own_runtime(&scene);
        runtime.block_on(async {
            // Nothing here yields, so no task of this runtime can set a flag.
            let kept = client.mutex("other").lock().unwrap();
            starved.check().unwrap();
            let _successor = client.mutex(NAME).try_lock_for(DEADLINE).unwrap().expect("the lease to run out");
            assert!(matches!(starved.check(), Err(Error::Lost { reason: Loss::Expired, .. })));
            std::thread::sleep(scene.lease);
            kept.check().unwrap();

            let rival = connect(&scene.address("rival"), "rival").await;
            assert!(rival.mutex("other").try_lock().await.unwrap().is_none());
            assert_eq!(loss_of(starved.unlock().await), Loss::Expired);
        });
    });
}

/// Row 8. The client's runtime never runs again.
async fn another_runtime_hears_of_a_loss_and_a_deadline_while_the_clients_is_blocked(scene: Scene) {
    let rival = scene.client("rival").await;
    let (blocked, client, guard) = on_plain_thread(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(scene.client("holder"));
        let guard = runtime.block_on(async { soon(client.mutex(NAME).lock()).await.unwrap() });
        (runtime, client, guard)
    });
    // On a task of its own, which only the client can wake.
    let hearing = tokio::spawn(async move { (guard.lost().await, guard) });
    let waited = soon(client.mutex("other").try_lock_for(Duration::from_millis(100))).await;
    assert!(matches!(waited, Err(Error::Unreachable { .. })), "{waited:?}");
    let _successor = soon(rival.mutex(NAME).lock()).await.unwrap();
    let (loss, _guard) = scene.promptly(hearing).await.unwrap();
    assert_eq!(loss, Loss::Expired);
    blocked.shutdown_background();
}
