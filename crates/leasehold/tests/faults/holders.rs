//! Holders and waiters that die, stall or are cut off, while Redis is well.

use std::sync::Arc;

use leasehold::Loss;
use leasehold::redis::pipe;
use leasehold_testbed::now;
use rustix::process::Signal;

use crate::child::{Child, RESOURCE};
use crate::crew::{Crew, NAME};
use crate::scene::{Scene, connect};
use crate::support::{loss_of, soon};

on_topologies!(all, Scene::brief:
    work_that_lasts_many_leases_keeps_its_lock,
    paused_holder_finds_its_loss_and_harms_nobody,
    silenced_holder_hears_before_its_successor_is_granted,
);
on_topologies!(all, Scene::roomy: killed_holder_costs_one_lease, dead_and_silent_waiters_cost_one_lease_in_all);

/// Row 1.
async fn killed_holder_costs_one_lease(scene: Scene) {
    let mut holder = Child::start(&scene, &[]);
    holder.ask("hold");
    let rivals = scene.rivals("rival").await;
    holder.signal(Signal::KILL);
    scene.assert_granted_within_a_lease(&rivals, now()).await;
    scene.finish_with(rivals).await;
}

/// Row 2.
async fn work_that_lasts_many_leases_keeps_its_lock(scene: Scene) {
    scene.holders_survive(async || tokio::time::sleep(scene.lease * 3).await).await;
}

/// Row 3.
async fn paused_holder_finds_its_loss_and_harms_nobody(scene: Scene) {
    // A quorum keeps no data, so one of its servers stands in for the store.
    let store = match scene.keepers().len() {
        1 => scene.address("store"),
        _ => format!("{}?prefix=store:&grace=off", scene.node(0).url()),
    };
    let mut holder = Child::start(&scene, &[]);
    holder.ask("hold");
    let token = holder.ask("token");
    let rivals = scene.rivals("rival").await;
    holder.signal(Signal::STOP);

    rivals.until_holding().await;
    let (client, successor) = (connect(&store, "store").await, rivals.tokens()[0]);
    client.fenced::<()>(RESOURCE, successor, pipe().set(RESOURCE, "successor")).await.unwrap();
    // The order is waiting when it wakes, so its check races with its own renewals.
    holder.tell(&format!("wake {token} {store}"));
    holder.signal(Signal::CONT);
    holder.answer();

    assert_eq!(scene.primary(RESOURCE).query::<String>(&["GET", RESOURCE]), "successor");
    for (part, token) in scene.parts().iter().zip(rivals.tokens()) {
        let holders = rivals.client.status(part.name).await.unwrap().holders;
        assert_eq!(holders.iter().map(|holder| holder.token).collect::<Vec<_>>(), [token]);
    }
    scene.finish_with(rivals).await;
}

/// Row 4.
async fn silenced_holder_hears_before_its_successor_is_granted(scene: Scene) {
    let (holder, rival) = (scene.client("holder").await, scene.client("rival").await);
    let guard = Arc::new(soon(holder.mutex("other").lock()).await.unwrap());
    let listener = Arc::clone(&guard);
    let told = tokio::spawn(async move { listener.lost().await });
    let succession = async {
        let _successor = soon(rival.mutex("other").lock()).await.unwrap();
        assert_eq!(loss_of(guard.check()), Loss::Expired);
    };
    tokio::join!(succession, scene.cut_off_holders_stop_first(async || {}));
    assert_eq!(soon(told).await.unwrap(), Loss::Expired);
}

/// Row 10.
async fn dead_and_silent_waiters_cost_one_lease_in_all(scene: Scene) {
    let holders = scene.holders("holder").await;
    let (mut doomed, mut silenced) = (Child::start(&scene, &[]), Vec::new());
    for number in 0..3 {
        doomed.ask("queue");
        let label = format!("silenced {number}");
        let client = connect(&scene.address("silenced"), &label).await;
        silenced.push(Crew::rivals(client, &scene.history, &label, scene.parts()).await);
    }
    let last = scene.rivals("rival").await;
    assert_eq!(last.client.status(NAME).await.unwrap().waiters.len(), 7);

    doomed.signal(Signal::KILL);
    scene.host("silenced").black_hole();
    let died = now();
    holders.leave().await;
    scene.assert_granted_within_a_lease(&last, died).await;
    silenced.iter().for_each(Crew::assert_waiting);
    scene.finish_with(last).await;
}
