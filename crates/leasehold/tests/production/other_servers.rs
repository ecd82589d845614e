//! A server that cannot keep locks is told which need it does not meet. `.ci/run` fetches those of the ignored tests.

use std::process::Command;
use std::{env, fs};

use leasehold::Client;
use leasehold_testbed::{Deployment, Program, Topology};

use crate::refusals::{assert_error, refusal};
use crate::support::run;

const PASSWORD: &str = "hunter2";

/// Starts a server that takes Redis's options. `variable` has its path, if it is not `redis-server`.
fn start(variable: &str, options: &[&str]) -> Program {
    Program::start(|address, directory| {
        let mut command = Command::new(env::var(variable).unwrap_or_else(|_| "redis-server".into()));
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--dir"]).arg(directory);
        command.args(options);
        command
    })
}

/// With a password and without, as each takes another way through the handshake.
async fn assert_unfit(start: impl Fn(Option<&str>) -> Program, words: [&str; 2]) {
    for password in [None, Some(PASSWORD)] {
        let (server, login) = (start(password), password.map(|password| format!(":{password}@")));
        let error = refusal(format!("redis://{}{}", login.unwrap_or_default(), server.address())).await;
        assert!(!format!("{error:?}").contains(PASSWORD), "{error:?}");
        assert_error!(error, Unfit, words[0], words[1]);
    }
}

fn like_redis(variable: &str) -> impl Fn(Option<&str>) -> Program {
    move |password| start(variable, &password.map_or(Vec::new(), |password| vec!["--requirepass", password]))
}

#[test]
#[ignore = "needs Kvrocks, as LEASEHOLD_KVROCKS"]
fn kvrocks() {
    run(assert_unfit(like_redis("LEASEHOLD_KVROCKS"), ["Kvrocks", "master_replid"]));
}

#[test]
#[ignore = "needs Redis 6.2, as LEASEHOLD_REDIS_6"]
fn redis_6_2() {
    run(assert_unfit(like_redis("LEASEHOLD_REDIS_6"), ["7.0 or later", "script flags"]));
}

#[test]
#[ignore = "needs twemproxy, as LEASEHOLD_TWEMPROXY"]
fn twemproxy() {
    let redis = Deployment::start(Topology::Single);
    let start = |password: Option<&str>| {
        Program::start(|address, directory| {
            let login = password.map(|password| format!("  redis_auth: {password}\n")).unwrap_or_default();
            let server = redis.node(0).address();
            let pool = format!("pool:\n  listen: {address}\n  redis: true\n{login}  servers:\n   - {server}:1\n");
            fs::write(directory.join("pools.yml"), pool).unwrap();
            let mut command = Command::new(env::var("LEASEHOLD_TWEMPROXY").unwrap());
            // It always serves statistics, here on the same port of another loopback address.
            command.args(["-c", "pools.yml", "-a", "127.0.2.1", "-s", &address.port().to_string()]);
            command
        })
    };
    run(assert_unfit(start, ["proxy", "RESP3"]));
}

#[test]
fn a_renamed_command_is_named_unless_locks_can_do_without_it() {
    run(async {
        let without = |command| start("LEASEHOLD_TEST_SERVER", &["--rename-command", command, ""]);
        for command in ["PUBLISH", "HELLO", "INFO", "SCRIPT", "EVAL", "EVALSHA", "SUBSCRIBE", "PUBSUB", "TIME", "DEL"] {
            let server = without(command);
            assert_error!(refusal(format!("redis://{}", server.address())).await, Unfit, command, "rename-command");
        }
        for command in ["HINCRBYFLOAT", "HSCAN", "COMMAND", "CONFIG", "PING"] {
            let server = without(command);
            let client = Client::connect(format!("redis://{}?grace=1s", server.address())).await.expect(command);
            let guard = client.mutex("job").lock().await.expect(command);
            assert_eq!(client.list("*").await.expect(command).len(), 1);
            let mut writes = leasehold::redis::pipe();
            client.fenced::<(u32,)>("count", guard.token(), writes.atomic().incr("count", 1)).await.expect(command);
        }
    });
}
