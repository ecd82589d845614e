//! The logs tell an operator why a call waits and what is set up wrongly, and are quiet otherwise.

use leasehold::Client;
use leasehold_testbed::Topology;

use crate::isolation::{Log, alone};
use crate::support::{LEASE, World, soon, until};

#[test]
fn a_wait_logs_the_holder_at_debug() {
    alone(async {
        let (log, world) = (Log::capture(), World::steady(Topology::Single));
        let holder = Client::builder(world.url()).grace_off().label("nightly\nERROR \x1b[2J").connect().await.unwrap();
        let guard = holder.mutex("backup").lock().await.unwrap();
        let waiter = Client::builder(world.url()).grace_off().connect().await.unwrap().mutex("backup");
        let waiter = tokio::spawn(async move { waiter.lock().await });

        let (pid, token) = (format!("pid {}", std::process::id()), guard.token().to_string());
        until(async || log.has_line(&["DEBUG", "waiting", "backup", &pid, &token, "nightly\\nERROR"])).await;
        drop(guard);
        soon(waiter).await.unwrap().unwrap().unlock().await.unwrap();
        let text = log.text();
        assert!(!text.contains(" INFO ") && !text.contains(" WARN ") && !text.contains('\x1b'), "{text}");
    });
}

#[test]
fn grace_loss_and_a_differing_grace_are_logged() {
    alone(async {
        let (log, world) = (Log::capture(), World::steady(Topology::Single));
        let client = world.client().await;
        assert!(log.has_line(&["INFO", "new grants wait", "opens_in"]), "{}", log.text());
        let guard = client.mutex("backup").lock().await.unwrap();
        assert!(!log.has_line(&["WARN"]), "{}", log.text());

        let differing = Client::builder(world.url()).grace(LEASE / 2).connect().await.unwrap();
        differing.mutex("other").lock().await.unwrap().unlock().await.unwrap();
        assert!(log.has_line(&["WARN", "another `grace`", "ours=750ms", "theirs=1.5s"]), "{}", log.text());

        world.run("lock:backup", &["DEL", "lock:backup"]);
        soon(guard.lost()).await;
        assert!(log.has_line(&["WARN", "lost the lock", "backup", "taken"]), "{}", log.text());
    });
}
