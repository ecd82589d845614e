use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use leasehold::redis::pipe;
use leasehold::{Client, Error, Finding, Loss, Mode, Severity};
use leasehold_testbed::Topology;

use crate::support::*;
use crate::{joined, spawn, wait_for_mutex};

on_topologies! { all, World::steady:
    status_and_list_show_holders_waiters_and_foreign_keys,
    a_grace_period_is_shown_and_is_not_busy,
    revoke_tells_the_holder_and_waits_until_it_has_stopped,
    diagnose_finds_what_is_wrong_and_only_that,
    a_watch_is_a_stream_that_ends_after_an_error,
}
on_topologies! { [single, sentinel, cluster], World::steady: a_stale_token_cannot_write }
on_topologies! { [cluster], World::steady: a_fenced_write_waits_for_a_migration_and_is_never_half_done }
on_topologies! { [single], World::steady: a_watch_is_told_of_each_holder }

async fn status_and_list_show_holders_waiters_and_foreign_keys(world: World) {
    let labelled =
        async |label| Client::builder(world.address()).prefix("a[1]*:").label(label).connect().await.unwrap();
    let (holder, waiter) = (labelled("holds it").await, labelled("wants it").await);
    let guard = soon(holder.mutex("job:1").lock()).await.unwrap();
    let _waiting = wait_for_mutex(&waiter, "job:1");
    until_waiters(&holder, "job:1", 1).await;
    let status = waiter.status("job:1").await.unwrap();
    let [shown] = &status.holders[..] else { panic!("{status:?}") };
    assert_eq!((shown.token, shown.mode, shown.pid), (guard.token(), Mode::Exclusive, std::process::id()));
    assert!(!shown.host.is_empty() && shown.time_left <= LEASE && shown.age < DEADLINE && !shown.revoked);
    assert_eq!((shown.label.as_str(), status.waiters[0].label.as_str()), ("holds it", "wants it"));
    assert_eq!((status.foreign, status.grace_left), (None, None));

    world.run("a[1]*:job:2", &["HSET", "a[1]*:job:2", "owner", "legacy"]);
    world.run("a1x:job:3", &["SET", "a1x:job:3", "matches the prefix only as a pattern"]);
    let _others = soon(holder.multi((0..40).map(|index| format!("report:{index:02}"))).lock()).await.unwrap();
    let jobs = waiter.list("job:*").await.unwrap();
    let jobs: Vec<_> = jobs.iter().map(|job| (job.name.as_str(), job.holders.len(), job.foreign.is_some())).collect();
    assert_eq!(jobs, [("job:1", 1, false), ("job:2", 0, true)]);
    assert_eq!(waiter.list("*").await.unwrap().len(), 42);
    assert_eq!(waiter.revoke("job:2").await, Err(Error::Foreign { name: "job:2".into() }));
    assert_eq!(waiter.force_release("job:2").await, Err(Error::Foreign { name: "job:2".into() }));
    waiter.close().await;
}

async fn a_grace_period_is_shown_and_is_not_busy(world: World) {
    let client = Client::builder(world.url_with("grace=1h")).wait_out_grace(false).connect().await.unwrap();
    let minutes = |left: Duration| left.as_secs().div_ceil(60);
    assert_eq!(client.status("job").await.unwrap().grace_left.map(minutes), Some(60));
    for wait in [Duration::ZERO, Duration::from_millis(50)] {
        let refused = answered(async || client.mutex("job").try_lock_for(wait).await).await;
        assert!(matches!(refused, Err(Error::Recovering { opens_in, .. }) if opens_in > DEADLINE), "{refused:?}");
    }
}

async fn revoke_tells_the_holder_and_waits_until_it_has_stopped(world: World) {
    // So long a lease that only a message can tell the holders in time.
    let connect = async || Client::connect(world.url_with("grace=off&lease=1h")).await.unwrap();
    let (client, operator) = (connect().await, connect().await);
    assert_eq!(operator.revoke("job").await.unwrap(), []);
    let readers = [client.rwlock("job").read().await.unwrap(), client.rwlock("job").read().await.unwrap()];
    let successor = wait_for_mutex(&operator, "job");
    until_waiters(&operator, "job", 1).await;
    let revoking = spawn({
        let operator = operator.clone();
        async move { operator.revoke("job").await }
    });
    for reader in &readers {
        assert_eq!(soon(reader.lost()).await, Loss::Revoked);
        assert!(reader.trust_left() > DEADLINE, "it has time to stop");
    }
    assert!(operator.status("job").await.unwrap().holders.iter().map(|holder| holder.revoked).eq([true; 2]));
    assert!(!revoking.is_finished() && !successor.is_finished());
    let tokens = readers.map(|reader| reader.token());
    assert!(joined(revoking).await.iter().map(|holder| holder.token).eq(tokens));
    let successor = joined(successor).await;
    successor.check().unwrap();

    assert_eq!(client.force_release("job").await.unwrap().len(), 1);
    assert!(client.mutex("job").try_lock().await.unwrap().is_some());
    assert_eq!(soon(successor.lost()).await, Loss::Taken);
}

async fn a_watch_is_a_stream_that_ends_after_an_error(world: World) {
    let client = world.client().await;
    // More than a connection has places for calls, each left halfway.
    let mut unpolled: Vec<_> = (0..200).map(|_| client.watch("other")).collect();
    unpolled.iter_mut().for_each(|watch| drop(watch.try_next().now_or_never()));

    let mut watch = client.watch("job");
    assert_eq!(soon(watch.try_next()).await.unwrap().unwrap().holders, []);
    assert_eq!(watch.try_next().now_or_never(), None);
    let guard = soon(client.mutex("job").lock()).await.unwrap();
    assert_eq!(soon(watch.next()).await.unwrap().holders[0].token, guard.token());
    drop(guard);
    assert_eq!(soon(watch.try_next()).await.unwrap().unwrap().holders, []);
    client.close().await;
    assert_eq!(soon(watch.collect::<Vec<_>>()).await, [Err(Error::Closed)]);
}

async fn a_watch_is_told_of_each_holder(world: World) {
    let (client, mut watch) = (world.client().await, world.client().await.watch("job"));
    let mut tokens =
        async || soon(watch.next()).await.unwrap().holders.iter().map(|holder| holder.token).collect::<Vec<_>>();
    assert_eq!(tokens().await, []);
    // Polling would take a second for each of these.
    let changes = async {
        for _ in 0..40 {
            let guard = client.mutex("job").lock().await.unwrap();
            assert_eq!(tokens().await, [guard.token()]);
            drop(guard);
            assert_eq!(tokens().await, []);
        }
    };
    soon(changes).await;
}

async fn diagnose_finds_what_is_wrong_and_only_that(world: World) {
    let worst = |findings: &[Finding], check: &str| {
        assert!(findings.iter().all(|finding| finding.fix.is_some() == (finding.severity != Severity::Fine)));
        findings.iter().filter(|finding| finding.check == check).map(|finding| finding.severity).max()
    };
    let client = world.client().await;
    soon(client.mutex("job").lock()).await.unwrap().unlock().await.unwrap();
    let findings = client.diagnose().await.unwrap();
    for check in ["version", "permissions", "eviction", "grace"] {
        assert_eq!(worst(&findings, check), Some(Severity::Fine), "{findings:#?}");
    }
    assert!(worst(&findings, "clocks").is_some() && worst(&findings, "round trip").is_some());
    let fails_over = world.topology().fails_over();
    assert_eq!(worst(&findings, "witnesses"), fails_over.then_some(Severity::Fine), "{findings:#?}");
    assert_eq!(worst(&findings, "failover"), fails_over.then_some(Severity::Warning), "its timeout outlasts the lease");

    for (policy, severity, words) in [
        ("volatile-lru", Severity::Fine, "no held lock, parked name or fence mark"),
        ("allkeys-lru", Severity::Warning, "ends its parked names, and may evict fence marks"),
    ] {
        world.run_on_primaries(&["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", policy]);
        let findings = client.diagnose().await.unwrap();
        assert_eq!(worst(&findings, "eviction"), Some(severity));
        assert!(findings.iter().any(|finding| finding.summary.contains(words)), "{findings:#?}");
    }

    if world.topology() == Topology::Sentinel {
        let plain = Client::connect(format!("{}?grace=off", world.primary("job").url())).await.unwrap();
        let findings = plain.diagnose().await.unwrap();
        assert_eq!(
            (worst(&findings, "topology"), worst(&findings, "grace")),
            (Some(Severity::Serious), Some(Severity::Serious))
        );
        world.sentinels()[0].kill();
        assert_eq!(worst(&client.diagnose().await.unwrap(), "witnesses"), Some(Severity::Warning));
    }
}

async fn a_stale_token_cannot_write(world: World) {
    let client = world.client().await;
    let stale = soon(client.mutex("stock").lock()).await.unwrap().token();
    let token = soon(client.mutex("stock").lock()).await.unwrap().token();
    let write = async |token, value| {
        let mut writes = pipe();
        writes.get("{stock}:left").set("{stock}:left", value).incr("{stock}:writes", 1);
        client.fenced::<(Option<u32>, String, u32)>("stock", token, &writes).await
    };
    assert_eq!(write(stale, 10).await, Ok((None, "OK".into(), 1)));
    assert_eq!(write(token, 9).await, Ok((Some(10), "OK".into(), 2)));
    assert_eq!(write(stale, 7).await, Err(Error::Fenced { resource: "stock".into(), token: stale, seen: token }));
    assert_eq!(write(token, 8).await, Ok((Some(9), "OK".into(), 3)));
}

async fn a_fenced_write_waits_for_a_migration_and_is_never_half_done(world: World) {
    let client = world.client().await;
    let mut writes = pipe();
    writes.incr("stock", 1).incr("{stock}:new", 1);
    client.fenced::<()>("stock", 1.into(), pipe().set("stock", 0)).await.unwrap();
    let migration = world.begin_migration("stock");
    let refused = client.fenced::<()>("stock", 1.into(), &writes).await;
    assert!(
        matches!(&refused, Err(Error::Unreachable { message, .. }) if message.contains("migrating")),
        "{refused:?}"
    );
    migration.finish();
    assert_eq!(client.fenced("stock", 1.into(), &writes).await, Ok((1, 1)));
}
