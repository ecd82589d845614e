//! Row 28: the clients of one prefix differ in lease or grace period.

use std::time::Duration;

use leasehold::{Client, Error, Severity};
use leasehold_testbed::now;

use crate::crew::{Crew, NAME};
use crate::scene::{Scene, connect};
use crate::support::{soon, until, until_waiters};

on_topologies!(all, Scene::brief:
    one_clients_long_grace_delays_nobody_else,
    look_with_a_short_grace_opens_nothing,
    look_with_a_short_grace_waits_for_the_longest_lease,
    client_without_grace_hands_nothing_to_one_with_it,
    unsafe_mix_is_refused_with_the_fix,
    grace_is_raised_on_a_running_fleet,
);

/// It does not wait for a grace period.
async fn client_with(scene: &Scene, host: &str, options: &str) -> Client {
    soon(Client::builder(scene.host(host).url_with(options)).wait_out_grace(false).connect()).await.unwrap()
}

async fn one_clients_long_grace_delays_nobody_else(scene: Scene) {
    let client = scene.client("client").await;
    scene.flush();
    let options = format!("grace=1h&lease={}ms", scene.lease.as_millis());
    let patient = client_with(&scene, "patient", &options).await;
    assert!(patient.status(NAME).await.unwrap().grace_left > Some(Duration::from_secs(3000)));
    assert!(matches!(patient.mutex(NAME).try_lock().await, Err(Error::Recovering { .. })));
    drop(soon(client.mutex(NAME).lock()).await.unwrap());
    drop(soon(patient.mutex(NAME).lock()).await.unwrap());
}

async fn look_with_a_short_grace_opens_nothing(scene: Scene) {
    let hasty = client_with(&scene, "hasty", "grace=100ms").await;
    scene
        .cut_off_holders_stop_first(async || {
            scene.flush();
            until(async || hasty.status(NAME).await.is_ok_and(|status| status.grace_left.is_none())).await;
        })
        .await;
}

/// The other client's attempt is what tells Redis of its lease.
async fn look_with_a_short_grace_waits_for_the_longest_lease(scene: Scene) {
    let (client, hasty) = (scene.client("client").await, client_with(&scene, "hasty", "grace=100ms").await);
    soon(client.mutex(NAME).lock()).await.unwrap().unlock().await.unwrap();
    scene.flush();
    let Err(Error::Recovering { .. }) = client.mutex(NAME).try_lock().await else { panic!("no grace period") };
    tokio::time::sleep(Duration::from_millis(150)).await;
    let left = hasty.status(NAME).await.unwrap().grace_left;
    assert!(left.is_some() || client.mutex(NAME).try_lock().await.is_ok(), "the grace period is not shown");
}

async fn client_without_grace_hands_nothing_to_one_with_it(scene: Scene) {
    scene.flush();
    let (careful, careless) =
        (client_with(&scene, "careful", "grace=1h").await, client_with(&scene, "careless", "grace=off").await);
    let guard = soon(careless.mutex(NAME).lock()).await.unwrap();
    let mutex = careful.mutex(NAME);
    let waiter = tokio::spawn(async move { mutex.lock().await });
    until_waiters(&careless, NAME, 1).await;
    guard.unlock().await.unwrap();
    let status = careless.status(NAME).await.unwrap();
    assert!(status.holders.is_empty() && !waiter.is_finished(), "{status:?}");
}

/// Whoever comes second is refused, on any name of the node, until the first has been idle for a while.
async fn unsafe_mix_is_refused_with_the_fix(scene: Scene) {
    let (lease, grace) = (scene.lease, scene.lease / 2);
    let long = scene.client("long").await;
    let short = client_with(&scene, "short", &format!("grace={}ms", grace.as_millis())).await;
    let on_the_node = |name: &String| scene.primary(&format!("lock:{name}")) == scene.primary(&format!("lock:{NAME}"));
    let other = (0..).map(|number| format!("other {number}")).find(on_the_node).unwrap();
    for (first, second) in [(&long, &short), (&short, &long)] {
        let mut guard = None;
        until(async || {
            guard = first.mutex(NAME).try_lock().await.unwrap_or_default();
            guard.is_some()
        })
        .await;
        for name in [NAME, &other] {
            let error = soon(second.mutex(name).lock()).await.unwrap_err();
            assert_eq!(error, Error::UnsafeMix { lease, grace });
            assert!(["`grace` to 2s", "`prefix` of its own"].iter().all(|fix| error.to_string().contains(fix)));
        }
        let findings = second.diagnose().await.unwrap();
        assert!(findings.iter().any(|found| found.check == "grace" && found.severity == Severity::Serious));
        scene.outlast_lease().await;
        guard.unwrap().unlock().await.unwrap();
    }
}

/// Each client is replaced by one with a longer grace period, and then by one with a longer lease too. Nobody is refused,
/// and a flush at each step lets no two holders overlap.
async fn grace_is_raised_on_a_running_fleet(scene: Scene) {
    let (old, new) = (scene.lease.as_millis(), scene.lease.as_millis() * 3 / 2);
    let steps = [(old, old), (old, new), (old, new), (new, new), (new, new)];
    let mut last_use_of_old_grace = now();
    let mutex = &scene.parts()[..1];
    let mut holders = Crew::holders(scene.client("host 0").await, &scene.history, "host 0", mutex).await;
    for (step, (lease, grace)) in steps.into_iter().enumerate().skip(1) {
        let host = format!("host {step}");
        if lease > old {
            // The old grace period is remembered for a quarter longer than it lasts.
            tokio::time::sleep((last_use_of_old_grace + scene.lease * 5 / 4).saturating_sub(now())).await;
        }
        let client = connect(&scene.host(&host).url_with(&format!("lease={lease}ms&grace={grace}ms")), &host).await;
        let successors = Crew::rivals(client, &scene.history, &host, mutex).await;
        scene.flush();
        tokio::time::sleep(scene.lease / 2).await;
        successors.assert_waiting();
        std::mem::replace(&mut holders, successors).leave().await;
        if step == 1 {
            last_use_of_old_grace = now();
        }
        holders.until_holding().await;
    }
    scene.finish_with(holders).await;
}
