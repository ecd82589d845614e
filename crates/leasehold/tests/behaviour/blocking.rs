use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use leasehold::blocking::Client;
use leasehold::{Error, Loss};

use crate::support::*;

// These block inside a runtime, as a careless caller would.
on_topologies! { all, World::steady:
    threads_exclude_each_other,
    every_primitive_blocks_as_its_namesake_awaits,
    dropping_the_last_handle_waits_for_the_release,
}

async fn threads_exclude_each_other(world: World) {
    let counter = AtomicU64::new(0);
    let clients = [(); 2].map(|()| Client::connect(world.address()).unwrap());
    let raise = |_| {
        let seen = counter.load(Ordering::SeqCst);
        thread::yield_now();
        counter.store(seen + 1, Ordering::SeqCst);
    };
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(8) {
            scope.spawn(|| (0..25).for_each(|_| client.mutex("counter").run(raise).unwrap()));
        }
    });
    assert_eq!(counter.into_inner(), 200);
}

async fn every_primitive_blocks_as_its_namesake_awaits(world: World) {
    let client = Client::connect(world.address()).unwrap();
    let mut writer = client.rwlock("catalog").write().unwrap();
    assert!(client.mutex("catalog").try_lock_for(Duration::from_millis(400)).unwrap().is_none());
    writer.downgrade().unwrap();
    let reader = client.rwlock("catalog").read().unwrap();
    assert!(reader.token() > writer.token());
    assert_eq!(client.list("cat*").unwrap().len(), 1);
    assert_eq!(client.force_release("catalog").unwrap().len(), 2);
    assert_eq!((writer.lost(), loss_of(writer.unlock())), (Loss::Taken, Loss::Taken));

    if !world.is_quorum() {
        let exports = client.semaphore("exports", 2);
        let _both = exports.acquire_many(2).unwrap();
        assert!(exports.try_acquire().unwrap().is_none());
    }
    assert_eq!(client.multi(["b", "a"]).run(|tokens| tokens.len()), Ok(2));

    let election = client.election("scheduler");
    let (mut leaders, mut watch) = (election.observe(), client.watch("scheduler"));
    assert_eq!(leaders.next(), Some(Ok(None)));
    let lead = election.campaign("here").unwrap();
    assert_eq!(leaders.next().unwrap().unwrap().unwrap().term, lead.term());
    assert_eq!(election.leader().unwrap().unwrap().value, "here");
    assert_eq!(watch.next().unwrap().unwrap().holders.len(), 1);
    lead.resign().unwrap();

    client.close();
    assert_eq!(client.status("a"), Err(Error::Closed));
    assert_eq!((watch.next(), watch.next()), (Some(Err(Error::Closed)), None));
}

async fn dropping_the_last_handle_waits_for_the_release(world: World) {
    let guard = Client::connect(world.url_with("grace=off&lease=1h")).unwrap().mutex("job").lock().unwrap();
    guard.check().unwrap();
    drop(guard);
    let holding = world.primaries_of("lock:job").into_iter().filter(|node| node.query(&["EXISTS", "lock:job"]));
    assert!(holding.count() <= usize::from(world.is_quorum()));
}
