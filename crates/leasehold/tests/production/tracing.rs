//! The logs tell an operator why a call waits and when a lock is lost, and are quiet otherwise.

use leasehold::{Client, Loss};
use leasehold_testbed::Topology;

use crate::isolation::{Log, alone};
use crate::support::{LEASE, World, loss_of, soon};

#[test]
fn a_wait_logs_the_holder_at_debug() {
    alone(async {
        let (log, world) = (Log::capture(), World::steady(Topology::Single));
        let holder = Client::builder(world.url()).grace_off().label("nightly\nERROR \x1b[2J").connect().await.unwrap();
        let guard = holder.mutex("backup").lock().await.unwrap();
        let waiter = Client::builder(world.url()).grace_off().connect().await.unwrap().mutex("backup");
        let waiter = tokio::spawn(async move { waiter.lock().await });

        let (pid, token) = (format!("pid {}", std::process::id()), guard.token().to_string());
        log.until_line(&["DEBUG", "waiting", "backup", &pid, &token, "nightly\\nERROR"]).await;
        drop(guard);
        soon(waiter).await.unwrap().unwrap().unlock().await.unwrap();
        let text = log.text();
        assert!(!text.contains(" INFO ") && !text.contains(" WARN ") && !text.contains('\x1b'), "{text}");
    });
}

#[test]
fn grace_and_loss_are_logged() {
    alone(async {
        let (log, world) = (Log::capture(), World::steady(Topology::Single));
        let client = world.client().await;
        log.until_line(&["INFO", "new grants wait", "opens_in"]).await;
        let guard = client.mutex("backup").lock().await.unwrap();
        assert!(!log.has_line(&["WARN"]), "{}", log.text());

        world.run("lock:backup", &["SET", "lock:backup", "theirs"]);
        soon(guard.lost()).await;
        log.until_line(&["WARN", "lost the lock", "backup", "taken"]).await;
    });
}

#[test]
fn a_wait_for_ones_own_hold_is_a_warning() {
    alone(async {
        let (log, world) = (Log::capture(), World::steady(Topology::Single));
        let client = world.client().await;
        let wait = async |mutex: leasehold::Mutex| assert!(mutex.try_lock_for(LEASE).await.unwrap().is_none());
        let _held = client.mutex("by another task").lock().await.unwrap();
        let innocent = tokio::spawn(wait(client.mutex("by another task")));
        let mutex = client.mutex("by a task");
        let task = tokio::spawn(async move { mutex.run(|_| wait(mutex.clone())).await });
        let mutex = leasehold::blocking::Client::connect(world.address()).unwrap().mutex("by a thread");
        std::thread::spawn(move || mutex.run(|_| mutex.try_lock_for(LEASE).map(drop)))
            .join()
            .unwrap()
            .unwrap()
            .unwrap();
        task.await.unwrap().unwrap();
        innocent.await.unwrap();
        for name in ["by a task", "by a thread"] {
            log.until_line(&["WARN", "holds itself", name]).await;
        }
        assert!(!log.has_line(&["WARN", "by another task"]), "{}", log.text());
    });
}

/// Row 30.
#[test]
fn a_log_that_nobody_reads_stops_no_renewal_and_hides_no_loss() {
    alone(async {
        let log = Log::capture();
        for topology in Topology::ALL {
            let world = World::steady(topology);
            let (client, operator) = (world.client().await, world.client().await);
            let unread = log.stop_reading();
            let name = topology.to_string();
            let kept = soon(client.mutex("kept").lock()).await.unwrap();
            let broken = soon(client.mutex(&name).lock()).await.unwrap();
            world.kill_connections();
            soon(operator.force_release(&name)).await.unwrap();
            assert_eq!((soon(broken.lost()).await, loss_of(broken.check())), (Loss::Taken, Loss::Taken));
            tokio::time::sleep(LEASE * 3 / 2).await;
            kept.unlock().await.unwrap();

            drop(unread);
            log.until_line(&["WARN", "lost the lock", &name]).await;
        }
    });
}
