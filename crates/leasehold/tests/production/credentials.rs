//! Users and passwords: the servers', the sentinels', and those that rotate.

use std::sync::{Arc, Mutex};

use leasehold::{Client, Credentials, Loss};
use leasehold_testbed::{Deployment, Topology};

use crate::features::everything_works;
use crate::isolation::{Log, alone};
use crate::refusals::{assert_error, refusal};
use crate::support::{DEADLINE, World, run, soon, until};

/// Every character that has a meaning in an address.
const AWKWARD: &str = "p@:/?#&=,%+ \"é";

fn with_users(topology: Topology) -> World {
    let builder = Deployment::builder(topology).failover_timeout(DEADLINE);
    World::new(builder.user("app", AWKWARD, "~* &* +@all").sentinel_user("watcher", AWKWARD).start())
}

on_topologies!(all, with_users: only_the_right_password_works, the_callback_follows_a_rotation);

async fn only_the_right_password_works(world: World) {
    let wrong = Client::builder(world.address()).password("wrong").connect().await.unwrap_err();
    assert_error!(wrong, Denied, "refused the credentials", "user:password@");
    let address = world.address();
    let anonymous = [address.split_inclusive("://").next().unwrap(), address.split_once('@').unwrap().1].concat();
    assert_error!(refusal(anonymous).await, Denied, "needs some", "user:password@");
    assert_eq!(world.keys(), [""; 0]);
    everything_works(world).await;
}

#[test]
fn sentinels_have_credentials_of_their_own() {
    run(async {
        let builder = Deployment::builder(Topology::Sentinel).failover_timeout(DEADLINE);
        let world = World::new(builder.password("for-data").sentinel_password("for-sentinels").start());
        let without = world.url().split('?').next().unwrap().to_owned();
        assert_error!(refusal(&without).await, Denied, "sentinel_password");
        assert_error!(refusal(format!("{without}?sentinel_password=for-data")).await, Denied, "sentinel_password");
        let builder = Client::builder(without).sentinel_credentials(Credentials::new("default", "for-sentinels"));
        builder.wait_out_grace(false).grace(crate::support::LEASE).connect().await.unwrap();
        everything_works(world).await;
    });
}

#[test]
fn a_loss_names_its_cause() {
    alone(async {
        let (log, world) = (Log::capture(), with_users(Topology::Single));
        let client = world.client().await;
        let (forbidden, guard) =
            (client.mutex("other").lock().await.unwrap(), client.mutex("job").lock().await.unwrap());
        world.run("", &["ACL", "SETUSER", "app", "resetkeys", "~leasehold:*", "~lock:job"]);
        assert_eq!(soon(forbidden.lost()).await, Loss::Expired);
        assert_error!(forbidden.renewal_error().unwrap(), Denied, "denied a permission");
        assert_eq!(guard.renewal_error(), None);

        world.run("", &["ACL", "SETUSER", "app", "resetpass", ">rotated"]);
        world.kill_connections();
        assert_eq!(soon(guard.lost()).await, Loss::Expired);
        assert_error!(guard.renewal_error().unwrap(), Denied, "refused the credentials");
        log.until_line(&["lost the lock", "refused the credentials"]).await;
    });
}

async fn the_callback_follows_a_rotation(world: World) {
    let vault = Arc::new(Mutex::new(Err("the vault is sealed")));
    let builder = Client::builder(world.url()).grace_off().password("not this one").credentials({
        let vault = Arc::clone(&vault);
        move || std::future::ready(vault.lock().unwrap().map(|password| Credentials::new("app", password)))
    });
    assert_error!(builder.clone().connect().await.unwrap_err(), Unreachable, "callback", "the vault is sealed");

    *vault.lock().unwrap() = Ok(AWKWARD);
    let client = builder.connect().await.unwrap();
    let (guard, waiter) = (client.mutex("job").lock().await.unwrap(), client.mutex("job"));
    let waiter = tokio::spawn(async move { waiter.lock().await });

    for node in world.nodes() {
        node.run(&["ACL", "SETUSER", "app", ">rotated"]);
    }
    *vault.lock().unwrap() = Ok("rotated");
    for node in world.nodes() {
        node.run(&["ACL", "SETUSER", "app", &format!("<{AWKWARD}")]);
    }
    world.kill_connections();

    until(async || client.status("job").await.is_ok()).await;
    let earlier = guard.token();
    guard.unlock().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().token() > earlier);
}
