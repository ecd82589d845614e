use futures_util::future::join_all;
use leasehold::{Client, Error, Status};

use crate::spawn;
use crate::support::*;

on_topologies! { all, World::steady: a_lock_is_never_shown_under_its_predecessors_label }
on_topologies! { [single], World::steady: every_lock_takes_a_label }

fn labels(status: &Status) -> Vec<&str> {
    status.holders.iter().map(|holder| holder.label.as_str()).collect()
}

async fn a_lock_is_never_shown_under_its_predecessors_label(world: World) {
    let client = Client::builder(world.address()).label("client").connect().await.unwrap();
    for _ in 0..10 {
        // The first holder lets go at once, well within the turn in which it could pass the lock on.
        let holds = [Some("a"), Some("b"), None, Some("c")].into_iter().enumerate().map(|(place, label)| {
            let (client, mutex) = (&client, client.mutex("job"));
            async move {
                let guard = label.into_iter().fold(mutex, |mutex, label| mutex.with_label(label)).lock().await.unwrap();
                if place > 0 {
                    until_status(client, "job", |status| labels(status) == [label.unwrap_or("client")]).await;
                }
                guard.unlock().await.unwrap();
            }
        });
        soon(join_all(holds)).await;
    }
}

async fn every_lock_takes_a_label(world: World) {
    let client = world.client().await;
    let _held = (
        client.rwlock("catalog").with_label("two words").read().await.unwrap(),
        client.semaphore("exports", 3).with_label("two words").with_lease(LEASE / 2).acquire_many(2).await.unwrap(),
        client.multi(["a", "b"]).with_label("two words").lock().await.unwrap(),
    );
    let blocking = leasehold::blocking::Client::connect(world.address()).unwrap();
    let _guard = blocking.mutex("job").with_label("two words").lock().unwrap();
    assert_eq!(client.list("*").await.unwrap().iter().flat_map(labels).collect::<Vec<_>>(), ["two words"; 5]);

    let catalog = client.rwlock("catalog").with_label("rebuild");
    let _waiting = spawn(async move { catalog.write().await });
    until_status(&client, "catalog", |status| status.waiters.iter().any(|waiter| waiter.label == "rebuild")).await;

    let refused = client.mutex("long").with_label("x".repeat(4097)).lock().await;
    assert!(matches!(&refused, Err(Error::Invalid { message, .. }) if message.contains("a label")), "{refused:?}");
}
