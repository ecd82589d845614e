//! Fenced writes answer as a plain pipeline does, and each error says what stands.

use std::collections::{BTreeMap, BTreeSet};

use leasehold::redis::{FromRedisValue, Pipeline, RedisResult, Value, cmd, pipe};
use leasehold::{Client, Error};
use leasehold_testbed::{Deployment, Topology};

use crate::support::*;

on_topologies! { [single, sentinel, cluster], World::steady:
    replies_and_data_are_those_of_a_plain_pipeline,
    errors_say_what_stands,
    tokens_of_any_size_are_compared_exactly,
    a_large_reply_arrives_and_disturbs_no_lock,
}
on_topologies! { [single, sentinel, cluster], World::proxied: a_write_in_doubt_differs_from_one_never_sent }
on_topologies! { [single], limited_user: a_denied_command_says_what_stands }

const RESOURCE: &str = "{d}";
const KEYS: [&str; 6] = ["{d}big", "{d}text", "{d}hash", "{d}set", "{d}scores", "{d}new"];

fn limited_user(topology: Topology) -> World {
    World::new(Deployment::builder(topology).user("app", "secret", "~* &* +@all -append").start())
}

async fn connect(world: &World) -> Client {
    Client::connect(world.url_with("grace=off")).await.unwrap()
}

/// Commands are separated by semicolons. The reply of one that begins with `-` is ignored.
fn pipeline(commands: &str) -> Pipeline {
    let mut writes = pipe();
    for command in commands.split("; ") {
        let words: Vec<&str> = command.trim_start_matches('-').split(' ').collect();
        writes.cmd(words[0]).arg(&words[1..]);
        if command.starts_with('-') {
            writes.ignore();
        }
    }
    writes
}

fn plain<T: FromRedisValue>(world: &World, writes: &Pipeline) -> RedisResult<T> {
    writes.query(&mut world.primary(RESOURCE).connect().unwrap())
}

async fn fenced<T: FromRedisValue>(client: &Client, writes: &Pipeline) -> Result<T, Error> {
    client.fenced(RESOURCE, 1.into(), writes).await
}

async fn replies_and_data_are_those_of_a_plain_pipeline(world: World) {
    let (client, mut connection) = (connect(&world).await, world.primary(RESOURCE).connect().unwrap());
    let mut reset = pipeline(&format!(
        "DEL {}; SET {{d}}big 1541815603606036480; SET {{d}}text abc; HSET {{d}}hash b 9007199254740992 a 1; \
         SADD {{d}}set 3 1 2; ZADD {{d}}scores 0.1 a inf b",
        KEYS.join(" ")
    ));
    let dump = pipeline(&KEYS.map(|key| format!("DUMP {key}")).join("; "));
    let mut cases = Vec::from(
        [
            "INCR {d}big; incrby {d}big 2; DECR {d}big; DECRBY {d}big 9223372036854775807; GET {d}big",
            "HINCRBY {d}hash b 1; INCRBY {d}new 9223372036854775807; INCR {d}new",
            "INCRBY {d}new 9007199254740991; INCR {d}new; INCR {d}new",
            "-SET {d}new 1; INCR {d}new; -INCR {d}big; -BITFIELD {d}text GET i64 0",
            "GET {d}new; MGET {d}new {d}text {d}new; LPOP {d}new 2; SET {d}text x NX; SMEMBERS {d}new",
            "SET {d}new 1; TYPE {d}hash; PING; PTTL {d}text; EXISTS {d}new",
            "ZSCORE {d}scores a; ZINCRBY {d}scores 0.2 a; ZRANGE {d}scores 0 -1 WITHSCORES; INCRBYFLOAT {d}new 1.5",
            "HGETALL {d}hash; SMEMBERS {d}set; SMISMEMBER {d}set 1 9; XADD {d}new 1-1 a b; XRANGE {d}new - +",
            "SET {d}new 1; LPUSH {d}text x; INCR {d}new",
            "SET {d}new 1; -INCR {d}text; INCR {d}new",
        ]
        .map(pipeline),
    );
    let mut scan = pipe();
    scan.add_command(cmd("SSCAN").arg("{d}set").cursor_arg(0).take()).set("{d}new", b"\xff\0\r\n");
    scan.get("{d}new").del("{d}new").rpush("{d}new", vec![1; 7997]);
    cases.push(scan);
    for case in cases.clone() {
        cases.push(case.clone().atomic().clone());
        cases.push(case.clone().ignore_errors().clone());
        cases.push(case.clone().atomic().ignore_errors().clone());
    }
    // Redis words these errors differently in a script.
    for malformed in ["GET", "GET {d}text {d}new", "NOSUCH {d}new", "OBJECT NOSUCH {d}new", "OBJECT ENCODING"] {
        let mut case = pipeline(&format!("SET {{d}}new 1; {malformed}; OBJECT ENCODING {{d}}set; INCR {{d}}new"));
        cases.extend([case.clone(), case.atomic().clone()]);
    }
    cases.push(pipe().atomic().clone());

    for (index, case) in cases.iter().enumerate() {
        reset.atomic().exec(&mut connection).unwrap();
        let expected = (plain::<Value>(&world, case).ok(), dump.query::<Value>(&mut connection).unwrap());
        reset.exec(&mut connection).unwrap();
        let replies = fenced::<Value>(&client, case).await;
        assert!(matches!(replies, Ok(_) | Err(Error::WriteFailed { .. })), "case {index}: {replies:?}");
        assert_eq!((replies.ok(), dump.query(&mut connection).unwrap()), expected, "case {index}");
    }

    reset.exec(&mut connection).unwrap();
    let typed = pipeline("HGETALL {d}hash; SMEMBERS {d}set; ZSCORE {d}scores b; -PING; GET {d}new");
    type Typed = (BTreeMap<String, u64>, BTreeSet<u8>, f64, Option<String>);
    assert_eq!(fenced::<Typed>(&client, &typed).await.unwrap(), plain(&world, &typed).unwrap());
    assert_eq!(fenced(&client, &pipe()).await, Ok(Value::Array(vec![])));
}

async fn errors_say_what_stands(world: World) {
    let client = connect(&world).await;
    let count = || world.query::<u32>(RESOURCE, &["GET", "{d}count"]);
    let failure = async |writes: &Pipeline| match fenced::<Value>(&client, writes).await {
        Err(Error::WriteFailed { index, code, applied, .. }) => (index, code, applied),
        other => panic!("{other:?}"),
    };
    assert_eq!(failure(&pipeline("INCR {d}count; LPUSH {d}count x; INCR {d}count")).await, (1, "WRONGTYPE".into(), 2));
    assert_eq!(failure(pipeline("INCR {d}count; PING; INCR").atomic()).await, (2, "ERR".into(), 0));
    assert_eq!(failure(pipeline("INCR {d}count; EVAL return 0").atomic()).await, (1, "ERR".into(), 0));
    assert_eq!(count(), 2);

    let wide = pipeline("INCR {d}count; BITFIELD {d}bits INCRBY i64 0 1541815603606036481");
    let rounded = fenced::<Value>(&client, &wide).await.map(drop);
    let mistyped = fenced::<(u32, u32)>(&client, &pipeline("INCR {d}count; PING")).await.map(drop);
    for result in [rounded, mistyped] {
        let Err(Error::ReplyUnreadable { message, .. }) = result else { panic!("{result:?}") };
        assert!(message.contains("writes were applied"), "{message}");
    }
    assert_eq!((fenced(&client, &wide).await, count()), (Ok(()), 5));
}

async fn a_denied_command_says_what_stands(world: World) {
    let client = connect(&world).await;
    let mut writes = pipeline("INCR {d}count; APPEND {d}text x");
    let partly = fenced::<()>(&client, &writes).await;
    assert!(matches!(partly, Err(Error::WriteFailed { index: 1, applied: 1, .. })), "{partly:?}");
    for writes in [writes.atomic(), &mut pipeline("APPEND {d}text x")] {
        let denied = fenced::<()>(&client, writes).await;
        assert!(matches!(denied, Err(Error::Denied { .. })), "{denied:?}");
    }
    world.run(RESOURCE, &["ACL", "SETUSER", "app", "-command"]);
    assert_eq!(fenced(&client, pipeline("INCR {d}count").atomic()).await, Ok((2,)));
}

async fn tokens_of_any_size_are_compared_exactly(world: World) {
    let client = connect(&world).await;
    for token in [10, 1 << 53 | 1, u64::MAX] {
        let (stale, seen) = ((token - 1).into(), token.into());
        client.fenced::<()>(RESOURCE, seen, &pipe()).await.unwrap();
        let refused = client.fenced::<()>(RESOURCE, stale, &pipeline("SET {d}new 1")).await;
        assert_eq!(refused, Err(Error::Fenced { resource: RESOURCE.into(), token: stale, seen }));
    }
}

async fn a_large_reply_arrives_and_disturbs_no_lock(world: World) {
    let client = connect(&world).await;
    let guard = client.mutex(RESOURCE).lock().await.unwrap();
    let links = world.subscribers();
    let limit = |limits| world.run_on_primaries(&["CONFIG", "SET", "client-output-buffer-limit", limits]);
    limit("pubsub 1mb 0 0");
    let writes = pipeline("-SETRANGE {d}text 3999999 x; GET {d}text");
    assert_eq!(fenced::<(Vec<u8>,)>(&client, &writes).await.unwrap().0.len(), 4_000_000);

    limit("normal 1mb 0 0");
    let cut_off = fenced::<()>(&client, &writes).await;
    assert!(matches!(cut_off, Err(Error::OutcomeUnknown { .. })), "{cut_off:?}");
    assert_eq!(fenced(&client, &pipeline("STRLEN {d}text")).await, Ok((4_000_000,)));
    assert!(world.subscribers().is_superset(&links), "no link was dropped");
    guard.unlock().await.unwrap();
}

async fn a_write_in_doubt_differs_from_one_never_sent(world: World) {
    let (client, increment) = (connect(&world).await, pipeline("INCR {d}count"));
    fenced::<()>(&client, &increment).await.unwrap();
    world.clients().hold_replies();
    // More than may be in flight.
    let results = soon(futures_util::future::join_all((0..200).map(|_| fenced::<()>(&client, &increment)))).await;
    let in_doubt = results.iter().filter(|result| matches!(result, Err(Error::OutcomeUnknown { .. }))).count();
    let unsent = results.iter().filter(|result| matches!(result, Err(Error::Unreachable { .. }))).count();
    assert!(in_doubt > 0 && unsent > 0 && in_doubt + unsent == 200, "{results:?}");
    let unopened = fenced::<()>(&client, &increment).await;
    assert!(matches!(unopened, Err(Error::Unreachable { .. })), "{unopened:?}");

    world.heal();
    let read = pipeline("GET {d}count");
    until(async || fenced::<()>(&client, &read).await.is_ok()).await;
    assert_eq!(fenced(&client, &read).await, Ok((1 + in_doubt,)));
}
