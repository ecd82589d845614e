//! Memory and keys stay flat: over many names, and while Redis does not answer.

use std::alloc::System;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use leasehold::Client;
use leasehold_testbed::{Deployment, Topology};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{sleep_until, timeout};

use crate::isolation::alone;
use crate::support::{World, answered, soon, until};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// What buffers that have not reached their full size yet may add.
const SLACK: usize = 256 * 1024;

fn heap_bytes() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Uses a name once, in one of the ways in which a name can end up idle.
async fn use_once(ours: &Client, theirs: &Client, index: u64) {
    let name = format!("orders:{index}");
    match index % 16 {
        0 => {
            let (guard, mutex) = (ours.mutex(&name).lock().await.unwrap(), theirs.mutex(&name));
            let (next, ()) = tokio::join!(mutex.lock(), async move { drop(guard) });
            drop(next.unwrap());
        }
        1 => {
            let _guard = ours.mutex(&name).lock().await.unwrap();
            assert!(
                answered(async || theirs.mutex(&name).try_lock_for(Duration::from_millis(1)).await)
                    .await
                    .unwrap()
                    .is_none()
            );
        }
        2 => drop((ours.rwlock(&name).read().await.unwrap(), theirs.rwlock(&name).read().await.unwrap())),
        3 => drop(ours.semaphore(&name, 2).acquire().await.unwrap()),
        4 => drop(ours.mutex(&name).lock().now_or_never()),
        5 => ours.mutex(&name).lock().await.unwrap().unlock().await.unwrap(),
        _ => drop(ours.mutex(&name).lock().await.unwrap()),
    }
}

/// `LEASEHOLD_CHURN_NAMES` names, spread over `LEASEHOLD_CHURN_SECONDS` or more.
#[test]
fn churn_leaves_memory_and_keys_flat() {
    const WAVE: u64 = 200;
    const SAMPLES: u64 = 10;
    alone(async {
        let names = variable("LEASEHOLD_CHURN_NAMES", 30_000);
        let duration = Duration::from_secs(variable("LEASEHOLD_CHURN_SECONDS", 0));
        let world = World::steady(Topology::Single);
        let connect = async || Client::connect(world.url_with("grace=3s")).await.unwrap();
        let (ours, theirs, began) = (connect().await, connect().await, Instant::now());
        let (waves, mut heap) = (names.div_ceil(WAVE * SAMPLES), Vec::with_capacity(SAMPLES as usize));
        for wave in 1..=waves * SAMPLES {
            soon(join_all((0..WAVE).map(|index| use_once(&ours, &theirs, wave * WAVE + index)))).await;
            sleep_until((began + duration.mul_f64(wave as f64 / (waves * SAMPLES) as f64)).into()).await;
            if wave % waves == 0 {
                // The releases are ahead of these on their connections, so no key has had time to expire.
                for client in [&ours, &theirs, &ours] {
                    client.mutex("last").lock().await.unwrap().unlock().await.unwrap();
                }
                let (keys, bytes) = (world.keys(), heap_bytes());
                let used: u64 = world.node(0).info("used_memory").unwrap();
                let (done, elapsed) = (wave * WAVE, began.elapsed());
                eprintln!("{done} names, {elapsed:.0?}: heap {bytes} B; Redis {used} B, {} keys", keys.len());
                assert_eq!(keys.len(), 2, "only the table and the ledger stay: {keys:?}");
                assert_eq!(world.name_keys(), [""; 0]);
                heap.push(bytes);
            }
        }
        assert!(heap.iter().all(|&bytes| bytes < heap[0] + SLACK), "{heap:?}");
    });
}

/// Callers that give up, as the handlers of a service do when their own requests time out.
async fn impatient_callers(client: &Client, count: u64) {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let call = async |index: u64| {
        let (name, patience) = (format!("{index:0512}"), Duration::from_millis(2));
        let mutex = client.mutex(&name);
        let answered = match index % 4 {
            0 => timeout(patience, mutex.lock()).await.is_ok_and(|result| result.is_ok()),
            1 => timeout(patience, mutex.try_lock()).await.is_ok_and(|result| result.is_ok()),
            2 => timeout(patience, client.rwlock(&name).read()).await.is_ok_and(|result| result.is_ok()),
            _ => timeout(patience, client.status(&name)).await.is_ok_and(|result| result.is_ok()),
        };
        assert!(!answered);
    };
    for _ in 0..count / 200 {
        join_all((0..200).map(|_| call(NEXT.fetch_add(1, Ordering::Relaxed)))).await;
    }
}

fn requests_do_not_pile_up(topology: Topology, fault: fn(&leasehold_testbed::Node)) {
    alone(async {
        let servers = Deployment::builder(topology).failover_timeout(Duration::from_secs(600)).start();
        let client = Client::builder(servers.url()).grace_off().connect().await.unwrap();
        servers.nodes().iter().for_each(fault);
        let before = heap_bytes();
        let mut most = 0;
        for _ in 0..20 {
            impatient_callers(&client, 2_000).await;
            most = most.max(heap_bytes().saturating_sub(before));
        }
        // Only what was in flight when the link went silent is kept. The names alone are 20 MB.
        eprintln!("40000 abandoned calls kept at most {most} B");
        assert!(most < 12_000_000, "{most}");

        servers.recover();
        until(async || client.mutex("job").try_lock().await.is_ok_and(|guard| guard.is_some())).await;
    });
}

#[test]
fn requests_do_not_pile_up_while_redis_is_dead() {
    requests_do_not_pile_up(Topology::Single, leasehold_testbed::Node::kill);
}

#[test]
fn requests_do_not_pile_up_while_redis_is_silent() {
    requests_do_not_pile_up(Topology::Single, leasehold_testbed::Node::pause);
}

#[test]
fn requests_do_not_pile_up_while_a_cluster_is_dead() {
    requests_do_not_pile_up(Topology::Cluster, leasehold_testbed::Node::kill);
}
