//! Each limit accepts its maximum and refuses what lies beyond, without work in proportion to it.

use std::time::Duration;

use leasehold::Client;

use crate::refusals::assert_error;
use crate::support::{World, soon};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

async fn maximums_work_and_one_more_does_not(world: World) {
    // Characters of two bytes, as the limits count bytes.
    let (name, text) = ("é".repeat(512), "é".repeat(2048));
    let builder = || Client::builder(world.url()).grace_off();
    let client = builder().label(&text).connect().await.unwrap();

    let guard = client.mutex(&name).with_lease(DAY).lock().await.unwrap();
    let holder = client.status(&name).await.unwrap().holders.remove(0);
    assert!(holder.label == text && holder.time_left > DAY - Duration::from_secs(60));
    guard.unlock().await.unwrap();
    assert_error!(client.mutex(format!("{name}x")).lock().await.unwrap_err(), Invalid, "1024 bytes", "1025");
    assert_error!(builder().label(format!("{text}x")).connect().await.unwrap_err(), Invalid, "4096 bytes", "4097");

    drop(soon(client.mutex("x").with_lease(SHORTEST_LEASE).lock()).await.unwrap());
    for lease in [SHORTEST_LEASE - Duration::from_nanos(1), DAY + Duration::from_nanos(1)] {
        assert_error!(client.mutex("x").with_lease(lease).lock().await.unwrap_err(), Invalid, "100ms to 24h");
        assert_error!(builder().lease(lease).connect().await.unwrap_err(), Invalid, "100ms to 24h");
    }

    let election = client.election("leader");
    let leadership = election.campaign(&text).await.unwrap();
    assert_eq!(election.leader().await.unwrap().unwrap().value, text);
    leadership.resign().await.unwrap();
    assert_error!(election.campaign(format!("{text}x")).await.unwrap_err(), Invalid, "4096 bytes", "4097");

    let names = |count| (0..count).map(|index| format!("{index:01024}"));
    let guard = soon(client.multi(names(1024)).lock()).await.unwrap();
    assert_eq!(guard.tokens().count(), 1024);
    guard.unlock().await.unwrap();
    assert_error!(client.multi(names(1025)).lock().await.unwrap_err(), Invalid, "1 to 1024 names");

    if !world.is_quorum() {
        let semaphore = client.semaphore("permits", 1_000_000);
        let permits = (semaphore.acquire_many(999_999).await.unwrap(), semaphore.acquire().await.unwrap());
        assert!(semaphore.try_acquire().await.unwrap().is_none());
        drop(permits);
        assert_error!(semaphore.acquire_many(1_000_001).await.unwrap_err(), Invalid, "1 to 1000000");
        assert_error!(client.semaphore("permits", 1_000_001).acquire().await.unwrap_err(), Invalid, "1 to 1000000");
    }
    client.close().await;
    crate::support::until(async || world.name_keys().is_empty()).await;
}

on_topologies!(all, World::steady: maximums_work_and_one_more_does_not);

#[cfg(target_os = "linux")]
#[test]
fn absurd_sizes_are_refused_under_a_memory_cap() {
    use rustix::process::{Resource, Rlimit, setrlimit};

    const HUGE: usize = 1 << 30;
    crate::isolation::alone(async {
        let world = World::steady(leasehold_testbed::Topology::Single);
        let client = Client::builder(world.url()).grace_off().connect().await.unwrap();
        // Zeroed pages cost nothing until they are written. There is no room for a copy of them.
        let huge = String::from_utf8(vec![0; HUGE]).unwrap();
        let cap = Some(HUGE as u64 * 3 / 2);
        setrlimit(Resource::As, Rlimit { current: cap, maximum: cap }).unwrap();
        assert!(Vec::<u8>::new().try_reserve(HUGE / 2).is_err(), "the cap is in force");

        let errors = [
            client.mutex(&huge).lock().await.err(),
            client.rwlock(&huge).read().await.err(),
            client.semaphore(&huge, 0).acquire().await.err(),
            client.multi([&huge]).lock().await.err(),
            client.multi((0u64..).map(|index| index.to_string())).lock().await.err(),
            client.election(&huge).campaign("value").await.err(),
            client.election("leader").campaign(&huge).await.err(),
            client.status(&huge).await.err(),
            client.watch(&huge).next().await.err(),
            client.revoke(&huge).await.err(),
            client.semaphore("permits", u32::MAX).acquire().await.err(),
            client.semaphore("permits", 4).acquire_many(u32::MAX).await.err(),
            client.mutex("job").with_lease(Duration::MAX).lock().await.err(),
            Client::builder(world.url()).grace(Duration::MAX).connect().await.err(),
            Client::connect(world.url_with("lease=99999999999999999999years")).await.err(),
            Client::builder(world.url()).label(huge).connect().await.err(),
        ];
        for error in errors.map(Option::unwrap) {
            assert!(error.to_string().len() < 300);
            assert_error!(error, Invalid);
        }
        assert!(client.mutex("job").try_lock_for(Duration::MAX).await.unwrap().is_some());
    });
}
