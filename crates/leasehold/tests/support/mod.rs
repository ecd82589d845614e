//! What the suites share: a deployment with clients, waiting for conditions, and running a test on each topology.

#![allow(dead_code, unused_macros, reason = "each suite uses a part")]

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use leasehold::{Client, Error, Loss, Status};
use leasehold_testbed::{Deployment, Topology};

/// The lease and the grace period. It is short, yet outlasts the stalls of a busy machine.
pub const LEASE: Duration = Duration::from_millis(1500);
/// How long anything that should happen is waited for.
pub const DEADLINE: Duration = Duration::from_secs(30);

pub struct World {
    deployment: Deployment,
    options: String,
}

impl Deref for World {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

impl World {
    pub fn new(deployment: Deployment) -> Self {
        Self { deployment, options: format!("grace={}ms", LEASE.as_millis()) }
    }

    /// A deployment that does not fail over by itself, however busy the machine is.
    pub fn steady(topology: Topology) -> Self {
        Self::new(Deployment::builder(topology).failover_timeout(DEADLINE).start())
    }

    /// A steady one whose links can be delayed and cut.
    pub fn proxied(topology: Topology) -> Self {
        Self::new(Deployment::builder(topology).failover_timeout(DEADLINE).proxied().start())
    }

    pub fn address(&self) -> String {
        self.url_with(&self.options)
    }

    pub async fn client(&self) -> Client {
        soon(Client::connect(self.address())).await.unwrap()
    }

    /// A client whose links can be faulted through `self.host(name)`.
    pub async fn client_on(&self, host: &str) -> Client {
        soon(Client::builder(self.host(host).url_with(&self.options)).label(host).connect()).await.unwrap()
    }

    pub fn is_quorum(&self) -> bool {
        matches!(self.topology(), Topology::Quorum(_))
    }

    /// The connections that keep locks, as a server's index and its id for each. A new connection has another.
    pub fn subscribers(&self) -> BTreeSet<(usize, String)> {
        let mut found = BTreeSet::new();
        for node in self.primaries() {
            let clients: String = node.query(&["CLIENT", "LIST", "TYPE", "pubsub"]);
            found.extend(clients.lines().filter_map(|line| Some((node.index(), line.split(' ').next()?.to_owned()))));
        }
        found
    }

    /// What names leave in Redis: all keys but the tables and the ledger, and the tables' fields for names.
    pub fn name_keys(&self) -> Vec<String> {
        const LIST: &str = "
            local found = {}
            for _, key in ipairs(redis.call('KEYS', '*')) do
              if key:find('^leasehold:{%d+}:epoch:') then
                for _, field in ipairs(redis.call('HKEYS', key)) do
                  found[#found + 1] = field:find(':') and key .. ' ' .. field or nil
                end
              elseif key ~= 'leasehold:{0}:ledger' then
                found[#found + 1] = key
              end
            end
            return found";
        let lists = self.primaries().into_iter().map(|node| node.query::<Vec<String>>(&["EVAL", LIST, "0"]));
        lists.flatten().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

/// Awaits what must end, and fails the test if it does not.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("it should have ended by now")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// Repeats a wait that is so short that a busy machine may not get Redis's answer before its deadline.
pub async fn answered<T>(mut wait: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    soon(async {
        loop {
            match wait().await {
                Err(Error::Unreachable { .. }) => {}
                answer => return answer,
            }
        }
    })
    .await
}

pub async fn until_status(client: &Client, name: &str, condition: impl Fn(&Status) -> bool) {
    until(async || client.status(name).await.is_ok_and(|status| condition(&status))).await;
}

pub async fn until_waiters(client: &Client, name: &str, count: usize) {
    until_status(client, name, |status| status.waiters.len() == count).await;
}

pub fn loss_of(result: Result<(), Error>) -> Loss {
    match result {
        Err(Error::Lost { reason, .. }) => reason,
        other => panic!("expected a loss, got {other:?}"),
    }
}

/// Runs a test. Its tasks go on while it blocks in the testbed.
pub fn run(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap().block_on(test);
}

/// Makes a test of each `async fn(World)` for each topology, on the world that `$world` makes of it.
macro_rules! on_topologies {
    ($topologies:tt, $world:path: $($test:ident),+ $(,)?) => {
        $(on_topologies!(@test $test, $world, $topologies);)+
    };
    (@test $test:ident, $world:path, all) => {
        on_topologies!(@test $test, $world, [single, sentinel, cluster, quorum]);
    };
    (@test $test:ident, $world:path, [$($topology:ident),+]) => {
        mod $test {
            use super::*;
            $(#[test]
            fn $topology() {
                $crate::support::run($test($world(on_topologies!(@topology $topology))));
            })+
        }
    };
    (@topology single) => { leasehold_testbed::Topology::Single };
    (@topology sentinel) => { leasehold_testbed::Topology::Sentinel };
    (@topology cluster) => { leasehold_testbed::Topology::Cluster };
    (@topology quorum) => { leasehold_testbed::Topology::Quorum(3) };
    (@topology quorum_of_five) => { leasehold_testbed::Topology::Quorum(5) };
}
