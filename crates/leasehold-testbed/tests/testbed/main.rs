//! The testbed's own tests: its faults must really happen, and its checker must really object.

mod checker;
mod control;
mod deployment;
mod failover;
mod nemesis;
mod proxy;

use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(30);
const KEY: &str = "job";

/// Makes a module of tests, one for each topology listed, from a function of that name.
macro_rules! on {
    ($test:ident: all) => {
        crate::on!($test: single = Single, sentinel = Sentinel, cluster = Cluster, quorum = Quorum(3));
    };
    ($test:ident: replicated) => {
        crate::on!($test: sentinel = Sentinel, cluster = Cluster);
    };
    ($test:ident: $($name:ident = $topology:expr),+) => {
        mod $test {
            use leasehold_testbed::Topology::*;
            $(#[test]
            fn $name() {
                super::$test($topology);
            })+
        }
    };
}
use on;

fn connect(url: &str) -> redis::RedisResult<redis::Connection> {
    let connection = redis::Client::open(url)?.get_connection_with_timeout(DEADLINE)?;
    connection.set_read_timeout(Some(DEADLINE))?;
    Ok(connection)
}

fn get(node: &leasehold_testbed::Node, key: &str) -> Option<String> {
    leasehold_testbed::eventually_ok(DEADLINE, || node.try_query(&["GET", key]))
}

/// Writes `KEY`, and waits until every replica has it.
fn set_everywhere(deployment: &leasehold_testbed::Deployment, value: &str) {
    let primary = deployment.primary(KEY);
    let replicas = deployment.replicas(&primary).len();
    let mut write = redis::pipe();
    write.set(KEY, value).ignore().cmd("WAIT").arg(replicas).arg(20_000);
    assert_eq!(write.query(&mut primary.connect().unwrap()), Ok((replicas,)));
}
