//! Single messages are lost, repeated or late, and waits are given up. None of it may cost a lease.

use std::pin::pin;
use std::task::{Context, Waker};

use leasehold::{Client, Error, Guard};
use leasehold_testbed::{Link, Recorder, Recording};
use tokio::task::JoinHandle;

use crate::crew::{KEY, NAME};
use crate::scene::Scene;
use crate::support::{soon, until, until_status, until_waiters};

on_topologies!(all, Scene::roomy:
    acquire_that_is_unanswered_repeated_or_late_leaves_no_ghost,
    renewal_that_is_unanswered_repeated_or_late_does_no_harm,
    release_that_is_unanswered_repeated_or_late_does_no_harm,
    cancelled_lock_leaves_the_name_free_at_each_stage,
    waiter_whose_wake_up_was_lost_holds_soon_after_reconnecting,
);

/// A client whose messages are tampered with, and a rival whose are not.
struct Pair<'a> {
    scene: &'a Scene,
    client: Client,
    rival: Client,
    links: Vec<Link>,
}

impl<'a> Pair<'a> {
    async fn new(scene: &'a Scene) -> Self {
        let (client, rival) = (scene.client("client").await, scene.client("rival").await);
        let pair = Self { scene, client, rival, links: scene.lock_links("client") };
        scene.until_all_grant().await;
        pair.until_linked().await;
        pair
    }

    /// Waits until the client has a link to every server, and not just to a majority.
    async fn until_linked(&self) {
        let guard = self.lock(&self.client).await;
        self.until_key(true).await;
        guard.unlock().await.unwrap();
        self.until_key(false).await;
    }

    fn on_links(&self, fault: fn(&Link)) {
        self.links.iter().for_each(fault);
    }

    fn record(&self) -> Vec<Recorder> {
        self.links.iter().map(Link::record).collect()
    }

    /// Starts to keep the client's requests from their servers, and to copy them.
    fn intercept(&self) -> Vec<Recorder> {
        // In this order, as a request that is held unrecorded would be the last on its link.
        let recorders = self.record();
        self.on_links(Link::hold_requests);
        recorders
    }

    /// Breaks the links once each has carried a request for the lock. The client never learns its fate.
    async fn capture(&self, recorders: Vec<Recorder>) -> Tapes {
        let tapes = Tapes::of(recorders).await;
        self.on_links(Link::lose_held);
        tapes
    }

    async fn until_key(&self, exists: bool) {
        let keepers = self.scene.keepers();
        until(async || keepers.iter().all(|node| node.query::<bool>(&["EXISTS", KEY]) == exists)).await;
    }

    async fn lock(&self, client: &Client) -> Guard {
        self.scene.promptly(client.mutex(NAME).lock()).await.unwrap()
    }

    async fn assert_sole_holder(&self, guard: &Guard) {
        let status = self.rival.status(NAME).await.unwrap();
        assert_eq!(status.holders.iter().map(|holder| holder.token).collect::<Vec<_>>(), [guard.token()]);
        guard.check().unwrap();
    }

    /// Delivers requests under the hold that they belong to, after it, and under the next.
    async fn assert_harmless(&self, late: &Tapes, guard: Guard) {
        late.deliver();
        self.assert_sole_holder(&guard).await;
        guard.unlock().await.unwrap();
        late.deliver();
        let successor = self.lock(&self.rival).await;
        late.deliver();
        self.assert_sole_holder(&successor).await;
        successor.unlock().await.unwrap();
        self.assert_no_ghost().await;
    }

    async fn assert_no_ghost(&self) {
        self.lock(&self.rival).await.unlock().await.unwrap();
        self.scene.promptly(self.until_key(false)).await;
    }
}

/// Requests to deliver again.
struct Tapes(Vec<Recording>);

impl Tapes {
    async fn of(recorders: Vec<Recorder>) -> Self {
        until(async || recorders.iter().all(|recorder| recorder.saw(KEY))).await;
        Self(recorders.into_iter().map(Recorder::stop).collect())
    }

    fn deliver(&self) {
        self.0.iter().for_each(Recording::replay);
    }
}

fn spawn_lock(client: &Client) -> JoinHandle<Result<Guard, Error>> {
    let mutex = client.mutex(NAME);
    tokio::spawn(async move { mutex.lock().await })
}

/// Row 5.
async fn acquire_that_is_unanswered_repeated_or_late_leaves_no_ghost(scene: Scene) {
    let pair = Pair::new(&scene).await;

    pair.on_links(Link::hold_replies);
    let locking = spawn_lock(&pair.client);
    pair.until_key(true).await;
    pair.on_links(Link::lose_held);
    let guard = scene.promptly(locking).await.unwrap().unwrap();
    pair.assert_sole_holder(&guard).await;
    guard.unlock().await.unwrap();
    pair.assert_no_ghost().await;

    // The first request is overtaken by its retry.
    pair.until_linked().await;
    let (recorders, locking) = (pair.intercept(), spawn_lock(&pair.client));
    let late = pair.capture(recorders).await;
    let guard = scene.promptly(locking).await.unwrap().unwrap();
    pair.assert_harmless(&late, guard).await;
}

/// Row 5.
async fn renewal_that_is_unanswered_repeated_or_late_does_no_harm(scene: Scene) {
    let pair = Pair::new(&scene).await;
    let guard = pair.lock(&pair.client).await;
    pair.until_key(true).await;

    pair.on_links(Link::hold_replies);
    until(async || pair.links.iter().all(|link| link.held_replies() > 0)).await;
    pair.links[0].set_delay(std::time::Duration::from_millis(30));
    pair.on_links(Link::lose_held);
    // A majority renews before the slow link is back, and a link that is held in its handshake carries no renewal.
    Tapes::of(pair.record()).await;
    until(async || pair.links.iter().all(|link| link.held_requests() == 0)).await;
    until(async || guard.trust_left() > scene.lease * 7 / 8).await;

    let late = pair.capture(pair.intercept()).await;
    late.deliver();
    scene.outlast_lease().await;
    pair.assert_harmless(&late, guard).await;
}

/// Row 5.
async fn release_that_is_unanswered_repeated_or_late_does_no_harm(scene: Scene) {
    let pair = Pair::new(&scene).await;

    // Its retry finds the key gone, which is no loss.
    let guard = pair.lock(&pair.client).await;
    pair.until_key(true).await;
    // Its replies come after those to the acquire, which a release would otherwise wait behind.
    pair.client.status(NAME).await.unwrap();
    pair.on_links(Link::hold_replies);
    let unlocking = tokio::spawn(guard.unlock());
    pair.until_key(false).await;
    pair.on_links(Link::lose_held);
    soon(unlocking).await.unwrap().unwrap();

    let guard = pair.lock(&pair.client).await;
    pair.until_key(true).await;
    let (recorders, unlocking) = (pair.intercept(), tokio::spawn(guard.unlock()));
    let late = pair.capture(recorders).await;
    soon(unlocking).await.unwrap().unwrap();
    for successor in [&pair.client, &pair.rival] {
        let guard = pair.lock(successor).await;
        late.deliver();
        pair.assert_sole_holder(&guard).await;
        guard.unlock().await.unwrap();
    }
    pair.assert_no_ghost().await;
}

/// Row 6.
async fn cancelled_lock_leaves_the_name_free_at_each_stage(scene: Scene) {
    let pair = Pair::new(&scene).await;
    let (mutex, next) = (pair.client.mutex(NAME), scene.client("next").await);
    // Polled once and never again, so that a grant cannot reach its caller.
    let begin = || {
        let mut locking = Box::pin(mutex.lock());
        assert!(pin!(&mut locking).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        locking
    };

    // Unsent, as there is no link.
    pair.on_links(Link::black_hole);
    pair.on_links(Link::cut);
    drop(begin());
    pair.on_links(Link::heal);
    pair.until_linked().await;
    pair.assert_no_ghost().await;

    // Sent, and granted by Redis.
    pair.on_links(Link::hold_replies);
    let locking = begin();
    pair.until_key(true).await;
    drop(locking);
    pair.on_links(Link::heal);
    pair.assert_no_ghost().await;

    for handed_over in [false, true] {
        let holder = pair.lock(&pair.rival).await;
        let mut locking = Some(begin());
        until_waiters(&pair.rival, NAME, 1).await;
        let behind = spawn_lock(&next);
        until_waiters(&pair.rival, NAME, 2).await;
        if !handed_over {
            locking = None;
            scene.promptly(until_waiters(&pair.rival, NAME, 1)).await;
        }
        let token = holder.token();
        holder.unlock().await.unwrap();
        until_status(&pair.rival, NAME, |status| status.holders.iter().any(|holder| holder.token > token)).await;
        drop(locking);
        scene.promptly(behind).await.unwrap().unwrap().unlock().await.unwrap();
        pair.assert_no_ghost().await;
    }
}

/// Row 9. First the wake-up is lost on its way, and then the subscription is gone before it is sent.
async fn waiter_whose_wake_up_was_lost_holds_soon_after_reconnecting(scene: Scene) {
    let pair = Pair::new(&scene).await;
    for unsubscribed in [false, true] {
        let holder = pair.lock(&pair.rival).await;
        let waiter = spawn_lock(&pair.client);
        until_waiters(&pair.rival, NAME, 1).await;
        let host = scene.host("client");
        host.black_hole();
        if unsubscribed {
            scene.kill_connections();
        }
        holder.unlock().await.unwrap();
        assert!(!waiter.is_finished());
        host.lose_held();
        let guard = scene.promptly(waiter).await.unwrap().unwrap();
        pair.assert_sole_holder(&guard).await;
        guard.unlock().await.unwrap();
    }
}
