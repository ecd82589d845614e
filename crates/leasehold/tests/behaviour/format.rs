//! What a release has stored must open in every later one, so the values here are never edited. Add a test for a new
//! format beside them.

use std::time::{Duration, SystemTime};

use leasehold::{Client, Error, HolderState, Mode, Run, Turn};

use crate::support::*;
use crate::{joined, wait_for_mutex};

on_topologies! { [single], World::steady: format_1_keeps_its_holders_tokens_and_fence_marks, format_2_opens_whole, vouched_and_sealed_tables_open, what_outlasts_a_process_opens_and_is_written_alike }

const FAR: &str = "4102444800000";
const TOKEN_MARK: u64 = 4_000_000_000_000_000;

/// Its holders are foreign ones now.
async fn format_1_keeps_its_holders_tokens_and_fence_marks(world: World) {
    let (node, space) = (world.node(0), "leasehold:{0}:");
    let id = |ticket: u8| format!("lh1 00000000000000aa00000001000000{ticket:02}");
    let record =
        |ticket, state, mode| format!("{} {state} {mode} 77 {ticket} 1700000000000 42 web-1 old release", id(ticket));
    let replid: String = node.info("master_replid").unwrap();
    let (marker, token_mark) = (format!("{space}epoch:lock:"), TOKEN_MARK.to_string());
    node.run(&["HSET", &marker, "format", "1", "replid", &replid, "term", "", "evicted", "0", "epoch", "77"]);
    node.run(&[
        "HSET",
        &marker,
        "began",
        "1",
        "grace",
        "1500",
        "strikes",
        "0",
        "token",
        &token_mark,
        "queues_until",
        FAR,
    ]);
    node.run(&["SET", "lock:job", &record(1, 'h', "x"), "PXAT", FAR]);
    node.run(&["SET", "lock:exports", &format!("lh1 shared h 4 3 9 77 {FAR}"), "PXAT", FAR]);
    let (queue, records) = (format!("{space}queue:lock:exports"), format!("{space}records:lock:exports"));
    for (ticket, state, mode, score) in
        [(2, 'h', "1/4", FAR), (3, 'h', "2/4", FAR), (4, 'w', "4/4", "2700000000000000")]
    {
        node.run(&["ZADD", &queue, score, &id(ticket)]);
        node.run(&["HSET", &records, &id(ticket), &format!("{FAR} 9 1 {}", record(ticket, state, mode))]);
    }
    node.run(&["SET", &format!("{space}fence:stock"), &token_mark]);

    let client = Client::builder(world.address()).wait_out_grace(false).connect().await.unwrap();
    let listed = client.list("*").await.unwrap();
    assert!(
        listed.iter().map(|status| (&*status.name, status.foreign.is_some())).eq([("exports", true), ("job", true)])
    );

    let waiter = wait_for_mutex(&client, "job");
    until_waiters(&client, "job", 1).await;
    until_status(&client, "job", |status| status.grace_left.is_none()).await;
    assert!(client.semaphore("exports", 4).try_acquire().await.unwrap().is_none());
    assert!(!waiter.is_finished());
    node.run(&["DEL", "lock:job"]);
    assert!(joined(waiter).await.token().get() > TOKEN_MARK);
    let stale = client.fenced::<()>("stock", 1.into(), leasehold::redis::pipe().set("stock", 1)).await;
    assert!(matches!(stale, Err(Error::Fenced { seen, .. }) if seen.get() == TOKEN_MARK), "{stale:?}");
}

async fn format_2_opens_whole(world: World) {
    let (node, table) = (world.node(0), "leasehold:{0}:epoch:lock:");
    let id = |ticket: u8| format!("lh2 00000000000000aa00000001000000{ticket:02}");
    let record = |ticket, state, mode| {
        format!("{} {state} {mode} 77 {ticket} 1700000000000 {FAR} 42 web-1 old release", id(ticket))
    };
    let replid: String = node.info("master_replid").unwrap();
    for (field, value) in [
        ("head".to_owned(), format!("2 {replid}  77 1 open")),
        ("token".to_owned(), TOKEN_MARK.to_string()),
        ("settings".to_owned(), format!("l1000:{FAR} g2000:{FAR} ")),
        ("lock:job".to_owned(), record(1, 'h', "x")),
        ("lock:exports".to_owned(), format!("+ 2 2 0 3 4 77 {FAR} 0 {FAR} {FAR} 0 {}", record(2, 'h', "1/4"))),
        ("leasehold:{2}lock:exports".to_owned(), id(3)),
        (format!("leasehold:{{{}}}lock:exports", id(3)), format!("2 {}", record(3, 'h', "2/4"))),
    ] {
        node.run(&["HSET", table, &field, &value]);
    }
    node.run(&["SET", "lock:job", "lh2 5", "PXAT", FAR]);
    node.run(&["ZADD", "leasehold:{0}:waiters:lock:exports", "1700000000000000", &id(4)]);
    node.run(&["HSET", "leasehold:{0}:entries:lock:exports", &id(4), &format!("9 1 0 {}", record(4, 'w', "4/4"))]);

    let client = Client::builder(world.address()).wait_out_grace(false).connect().await.unwrap();
    let [exports, job] = &client.list("*").await.unwrap()[..] else { panic!("two names are held") };
    let holder = &job.holders[0];
    assert_eq!((holder.token.get(), holder.pid, &*holder.host, &*holder.label), (1, 42, "web-1", "old release"));
    assert!(exports.holders.iter().map(|holder| holder.mode).eq([1, 2].map(|taken| Mode::Permits { taken, of: 4 })));
    assert_eq!((exports.waiters.len(), exports.grace_left, &job.foreign), (1, None, &None));

    assert!(client.semaphore("exports", 4).try_acquire_many(2).await.unwrap().is_none());
    let waiter = wait_for_mutex(&client, "job");
    until_waiters(&client, "job", 1).await;
    client.force_release("job").await.unwrap();
    assert!(joined(waiter).await.token().get() > TOKEN_MARK);
    let long = Client::connect(world.url_with("grace=3s")).await.unwrap().mutex("other").try_lock().await;
    assert!(matches!(long, Err(Error::UnsafeMix { .. })), "{long:?}");
}

/// A reservation, a finished run and both kinds of note, from an epoch that has ended.
async fn what_outlasts_a_process_opens_and_is_written_alike(world: World) {
    let (node, table) = (world.node(0), "leasehold:{0}:epoch:lock:");
    let parked =
        |client: u8| format!("lh2 {client:016x}00060a24181e4007 p x 77 1700000000000007 1700000000000 {FAR} 42 web-1 ");
    for (field, value) in [
        ("head", "2 0123456789abcdef  77 1 open".to_owned()),
        ("lock:deploy", parked(0) + "build 7"),
        ("lock:hourly", parked(1)),
        ("leasehold:{run}lock:job", format!("{FAR} 1600000000000 1700000000000 2500 3 9 web-1")),
        ("leasehold:{counts}lock:exports", format!("{FAR} 2 5")),
    ] {
        node.run(&["HSET", table, field, &value]);
    }

    let (client, century) = (world.client().await, Duration::from_secs(100 * 365 * 24 * 3600));
    let [deploy, hourly] = &client.list("*").await.unwrap()[..] else { panic!("two names are in use") };
    assert_eq!((deploy.holders[0].state, &*deploy.holders[0].label), (HolderState::Reserved, "build 7"));
    assert_eq!((hourly.holders.len(), hourly.finished.len()), (0, 1));
    for name in ["deploy", "hourly"] {
        assert!(client.mutex(name).try_lock().await.unwrap().is_none());
    }
    let run = client.status("job").await.unwrap().last_run.unwrap();
    assert_eq!((&*run.host, run.duration.as_millis(), run.exit_status, run.token.get()), ("web-1", 2500, 3, 9));
    assert_eq!(run.began, SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    assert!(matches!(client.once("job", century).begin().await, Ok(Turn::Done)));
    let _permit = client.semaphore("exports", 5).acquire().await.unwrap();
    assert!(client.semaphore("exports", 2).try_acquire().await.unwrap().is_none());

    // Earlier clients of format 2 keep out of a name for its state `p`, in any epoch.
    let stored = |field: &str| node.query::<String>(&["HGET", table, field]);
    let guard = client.mutex("deploy").reservation(1_700_000_000_000_007.into()).resume().await.unwrap();
    let token = guard.reserve(century).await.unwrap().token().get();
    assert!(stored("lock:deploy").starts_with(&format!("lh2 {token:032x} p x ")));
    let run = Run::new(client.mutex("daily").lock().await.unwrap(), century).unwrap();
    run.finish_and_stay_busy(3).await.unwrap();
    assert!(stored("lock:daily").starts_with(&format!("lh2 {:016x}{:016x} p x ", 1, run.token().get())));
}

async fn vouched_and_sealed_tables_open(world: World) {
    let (node, table) = (world.node(0), "leasehold:{0}:epoch:lock:");
    let replid: String = node.info("master_replid").unwrap();
    let head = |state| format!("2 {replid}  78 {FAR} {state}");
    let older = "lh2 00000000000000aa0000000100000001 h x 77 5 1700000000000 1700000015000 42 web-1 ";
    let origin = format!("78 failover {replid} 0/1 {replid} - {replid} 1700000000000");
    node.run(&["HSET", table, "head", &head("closed"), "origin", &origin, "settled", "0", "lock:job", older]);
    let client = Client::builder(world.address()).wait_out_grace(false).connect().await.unwrap();
    assert_eq!(client.status("job").await.unwrap().grace_cause, Some(leasehold::GraceCause::Failover));

    node.run(&["HSET", table, "head", &head("vouched")]);
    assert!(client.mutex("job").try_lock().await.unwrap().is_none());
    assert!(client.mutex("free").try_lock().await.unwrap().is_some());

    node.run(&["HSET", table, "head", &format!("sealed 79 {FAR} {}", head("open"))]);
    assert!(matches!(client.mutex("other").try_lock().await, Err(Error::Recovering { .. })));
}
