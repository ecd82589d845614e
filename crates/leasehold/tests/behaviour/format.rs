//! What a release has stored must open in every later one, so the values here are never edited. Add a test for a new
//! format beside them.

use leasehold::{Client, Error, Mode};

use crate::support::*;
use crate::{joined, wait_for_mutex};

on_topologies! { [single], World::steady: format_1_keeps_its_holders_tokens_and_fence_marks, format_2_opens_whole }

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
