//! The ACL rules of docs/deployment.md are enough for everything, and nothing in them is spare.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use leasehold::redis::Value;
use leasehold::{Client, Credentials, Guard};
use leasehold_testbed::{Deployment, Node, Topology};

use crate::features::{Feature, Pair};
use crate::refusals::{assert_error, refusal};
use crate::support::{DEADLINE, World, run, soon, until};

const MANUAL: &str = include_str!("../../../../docs/deployment.md");
const LOCK_KEYS: &str = "~lock:*";

/// The permissions that the manual gives to `user`.
fn documented(user: &str) -> Vec<&'static str> {
    let command = MANUAL.split_once(&format!("ACL SETUSER {user} on ")).unwrap().1.split_once("```").unwrap().0;
    let words = command.split_whitespace().map(|word| word.trim_matches('\''));
    words.filter(|word| word.starts_with(['~', '&', '+'])).collect()
}

/// The rule as errors give it, which leave the pattern of the lock keys to the user.
fn in_errors() -> String {
    documented("leasehold").join(" ").strip_prefix(LOCK_KEYS).unwrap().trim().to_owned()
}

fn grant<'a>(nodes: &[Node], user: &'a str, permissions: impl IntoIterator<Item = &'a str>) {
    let mut command = vec!["ACL", "SETUSER", user, "resetkeys", "resetchannels", "nocommands"];
    command.extend(permissions);
    nodes.iter().for_each(|node| node.run(&command));
}

fn least(topology: Topology) -> World {
    let builder = Deployment::builder(topology).failover_timeout(DEADLINE).sentinel_user("watcher", "secret");
    let world = World::new(builder.user("app", "secret", &documented("leasehold").join(" ")).start());
    grant(world.sentinels(), "watcher", documented("leasehold-sentinel"));
    world
}

on_topologies!(all, least: the_documented_rule_is_enough, each_missing_permission_is_named);
on_topologies!([single, cluster, quorum], least: a_forbidden_name_does_not_harm_its_batch);

async fn renewed(guard: &Guard) {
    let mut lowest = guard.trust_left();
    until(async || {
        guard.check().unwrap();
        let before = std::mem::replace(&mut lowest, guard.trust_left());
        lowest > before
    })
    .await;
}

async fn the_documented_rule_is_enough(world: World) {
    let pair = Pair::connect(&world).await;
    world.primaries_of("lock:job").iter().for_each(Node::restart);
    world.wait_until_healthy();

    let guard = soon(pair.first.mutex("job").lock()).await.unwrap();
    renewed(&guard).await;
    if world.topology() == Topology::Cluster {
        let migration = world.begin_migration("lock:job");
        migration.move_all_keys();
        renewed(&guard).await;
        renewed(&guard).await;
        migration.finish();
    }
    world.flush();
    until(async || world.query("lock:job", &["EXISTS", "lock:job"])).await;
    world.wait_until_healthy();
    guard.reserve(DEADLINE).await.unwrap().release().await.unwrap();
    assert_eq!(pair.failures().await, []);
    world.run("lock:theirs", &["SET", "lock:theirs", "another kind of client"]);
    assert!(pair.first.status("theirs").await.unwrap().foreign.is_some());

    // A denial that the client took in silence shows only here. The manual leaves out `CONFIG GET`, which can read
    // passwords, so a diagnosis must say that it lacks it.
    for node in world.nodes().iter().chain(world.sentinels()) {
        let log: Vec<BTreeMap<String, Value>> = node.query(&["ACL", "LOG"]);
        assert!(log.iter().all(|entry| entry["object"] == Value::BulkString("config|get".into())), "{node}: {log:?}");
    }
    if world.topology() == Topology::Cluster {
        let findings = pair.first.diagnose().await.unwrap();
        assert!(findings.iter().any(|finding| finding.summary.contains("+config|get")), "{findings:?}");
    }
    if matches!(world.topology(), Topology::Single | Topology::Cluster) {
        let stats: String = world.nodes().iter().map(|node| node.query::<String>(&["INFO", "commandstats"])).collect();
        // One server must have used all that it needs, and a Cluster the rest.
        let expected = |permission: &&str| match stops(permission, Topology::Single) {
            Stops::OtherDatabases => false,
            _ if *permission == "+hscan" => true,
            _ if *permission == "+wait" => world.topology() == Topology::Cluster,
            _ if *permission == "+hincrbyfloat" => world.topology() == Topology::Single,
            need => matches!(need, Stops::Nothing) == (world.topology() == Topology::Cluster),
        };
        let commands = documented("leasehold").into_iter().filter(expected).filter_map(|word| word.strip_prefix('+'));
        let unused: Vec<_> = commands.filter(|command| !stats.contains(&format!("cmdstat_{command}:"))).collect();
        assert_eq!(unused, [""; 0], "the rule has spare commands");
    }
}

/// What a missing permission stops.
enum Stops {
    Connecting,
    EveryLock,
    Only(Feature),
    OtherDatabases,
    Nothing,
}

fn stops(permission: &str, topology: Topology) -> Stops {
    let cluster = topology == Topology::Cluster;
    match permission {
        LOCK_KEYS => Stops::EveryLock,
        "+scan" => Stops::Only(Feature::List),
        "+select" if !cluster => Stops::OtherDatabases,
        "+select" | "+hincrbyfloat" | "+hscan" | "+wait" => Stops::Nothing,
        "+asking" | "+cluster|nodes" | "+cluster|info" if !cluster => Stops::Nothing,
        _ => Stops::Connecting,
    }
}

async fn each_missing_permission_is_named(world: World) {
    let (rule, mut unnamed) = (in_errors(), Vec::new());
    for missing in documented("leasehold") {
        grant(world.nodes(), "app", documented("leasehold").into_iter().filter(|&permission| permission != missing));
        let error = match stops(missing, world.topology()) {
            Stops::Connecting => Client::builder(world.address()).wait_out_grace(false).connect().await.err(),
            Stops::EveryLock => soon(world.client().await.mutex("job").lock()).await.err(),
            Stops::Only(feature) => {
                let mut failures = Pair::connect(&world).await.failures().await;
                assert!(failures.iter().all(|(failed, _)| *failed == feature), "without {missing}: {failures:?}");
                failures.pop().map(|(_, error)| error)
            }
            Stops::OtherDatabases => {
                assert_eq!(Pair::connect(&world).await.failures().await, []);
                Some(refusal(world.url_with("db=1")).await)
            }
            Stops::Nothing => {
                assert_eq!(Pair::connect(&world).await.failures().await, [], "without {missing}");
                continue;
            }
        };
        // Without the rule that it ends with, the message must still say which kind of permission is missing.
        let cause = match missing.split_at(1) {
            ("+", command) => command.split('|').next().unwrap(),
            ("&", _) => "channel",
            _ => "key",
        };
        let names_it = |message: &str| {
            let said = message.strip_suffix(&rule).and_then(|said| said.split("; give the user").next());
            said.is_some_and(|said| said.to_lowercase().contains(cause))
        };
        if !matches!(&error, Some(leasehold::Error::Denied { message }) if names_it(message)) {
            unnamed.push(format!("without {missing}: {error:?}"));
        }
    }
    assert!(unnamed.is_empty(), "{}", unnamed.join("\n"));
}

#[test]
fn each_permission_missing_on_the_sentinels_is_named() {
    run(async {
        let (world, rule) = (least(Topology::Sentinel), documented("leasehold-sentinel"));
        for missing in &rule {
            grant(world.sentinels(), "watcher", rule.iter().copied().filter(|permission| permission != missing));
            let builder = Client::builder(world.address()).sentinel_credentials(Credentials::new("watcher", "secret"));
            assert_error!(builder.connect().await.unwrap_err(), Denied, "sentinel", &rule.join(" "));
        }
    });
}

async fn a_forbidden_name_does_not_harm_its_batch(world: World) {
    let limit_to = |keys: &'static str| grant(world.nodes(), "app", keys.split(' ').chain(in_errors().split(' ')));
    limit_to("~lock:ours:* ~lock:lent:*");
    let client = Client::builder(world.url()).grace_off().lease(crate::support::LEASE * 2).connect().await.unwrap();
    let take = async |name: String| soon(client.mutex(name).lock()).await;
    let names = (0..60).map(|index| format!("{}:{index}", ["ours", "theirs", "lent"][index % 3]));
    let mut guards = Vec::new();
    for (name, result) in names.clone().zip(join_all(names.map(take)).await) {
        match name.starts_with("theirs") {
            true => assert_error!(result.unwrap_err(), Denied, LOCK_KEYS),
            false => guards.push(result.unwrap()),
        }
    }

    // Now renewals that are refused share their batches with those that are not.
    limit_to("~lock:ours:*");
    let (ours, lent): (Vec<_>, Vec<_>) = guards.into_iter().partition(|guard| guard.name().starts_with("ours"));
    soon(join_all(lent.iter().map(Guard::lost))).await;
    let tokens: BTreeSet<_> = ours.iter().map(|guard| (guard.name(), guard.token())).collect();
    let listed = client.list("ours:*").await.unwrap();
    assert_eq!(tokens, listed.into_iter().map(|status| (status.name, status.holders[0].token)).collect());
    drop(lent);
    for unlocked in join_all(ours.into_iter().map(Guard::unlock)).await {
        unlocked.unwrap();
    }
    until(async || world.name_keys().is_empty()).await;
}
