use leasehold::{Leader, Observer};

use crate::support::*;
use crate::{joined, spawn};

on_topologies! { all, World::steady: leaders_follow_each_other_and_are_observed }

async fn observed(observer: &mut Observer) -> Option<Leader> {
    soon(observer.next()).await.unwrap().unwrap()
}

async fn leaders_follow_each_other_and_are_observed(world: World) {
    let (client, onlooker) = (world.client().await, world.client().await.election("scheduler"));
    let mut observer = onlooker.observe();
    assert_eq!((onlooker.leader().await.unwrap(), observed(&mut observer).await), (None, None));

    let first = soon(client.election("scheduler").campaign("10.0.0.1:80")).await.unwrap();
    let leader = observed(&mut observer).await.unwrap();
    assert_eq!((leader.value.as_str(), leader.term), ("10.0.0.1:80", first.term()));
    assert_eq!(onlooker.leader().await.unwrap(), Some(leader));

    // Of the same process, so that the lead could be passed on without Redis hearing of it.
    let (election, value) = (client.election("scheduler"), "two words\n".repeat(400));
    let second = spawn({
        let value = value.clone();
        async move { election.campaign(value).await }
    });
    until_waiters(&client, "scheduler", 1).await;
    let first_term = first.term();
    first.resign().await.unwrap();
    let second = joined(second).await;
    let leader = match observed(&mut observer).await {
        None if world.is_quorum() => observed(&mut observer).await,
        leader => leader,
    };
    assert_eq!(leader.map(|leader| (leader.value, leader.term)), Some((value, second.term())));
    assert!(second.term() > first_term && second.check().is_ok());

    drop(second);
    assert_eq!(observed(&mut observer).await, None);
    drop(observer);
    // The table forgets a watcher that has lapsed when it next works on the name, or sweeps.
    until(async || {
        soon(client.mutex("scheduler").lock()).await.unwrap().unlock().await.unwrap();
        world.name_keys().is_empty()
    })
    .await;
}
