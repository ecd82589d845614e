//! A primary, two replicas and three sentinels, which know each other from their first moment.

use super::Deployment;
use crate::node::{ADMIN_USER, Node};
use crate::wait::{Pending, require};
use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

/// The name under which the sentinels know the primary.
pub const SERVICE: &str = "mymaster";
/// Limits one attempt at a failover. A sentinel takes over a second to notice a promotion.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(2000);

type Fields = HashMap<String, String>;

pub(super) fn configure(deployment: &Deployment, node: &Node) -> String {
    let (options, host, port) = (&deployment.options, deployment.options.host(), node.address().port());
    let primary_port = deployment.node(0).address().port();
    if deployment.nodes().contains(node) {
        let announce = format!("replica-announce-ip {host}\nreplica-announce-port {port}");
        return match node.index() {
            0 => announce,
            _ => format!("{announce}\nreplicaof {host} {primary_port}"),
        };
    }
    let names = if options.host_names { "yes" } else { "no" };
    let mut config = format!(
        "sentinel resolve-hostnames {names}
sentinel announce-hostnames {names}
sentinel announce-ip {host}
sentinel announce-port {port}
sentinel myid {id}
sentinel sentinel-user {ADMIN_USER}
sentinel sentinel-pass any
sentinel monitor {SERVICE} {host} {primary_port} 2
sentinel auth-user {SERVICE} {ADMIN_USER}
sentinel auth-pass {SERVICE} any
sentinel parallel-syncs {SERVICE} 2
sentinel down-after-milliseconds {SERVICE} {down_after}
sentinel failover-timeout {SERVICE} {attempt}
",
        id = node.id(),
        down_after = options.failover_timeout.as_millis(),
        attempt = ATTEMPT_TIMEOUT.as_millis(),
    );
    for replica in &deployment.nodes()[1..] {
        let _ = writeln!(config, "sentinel known-replica {SERVICE} {host} {}", replica.address().port());
    }
    for peer in deployment.sentinels().iter().filter(|peer| *peer != node) {
        let _ = writeln!(config, "sentinel known-sentinel {SERVICE} {host} {} {}", peer.address().port(), peer.id());
    }
    config
}

/// The primary as most sentinels name it.
pub(super) fn primary(deployment: &Deployment) -> Pending<Node> {
    let ask =
        |sentinel: &Node| sentinel.try_query::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE]).ok();
    let votes: Vec<_> = deployment.sentinels().iter().filter_map(ask).collect();
    let elected =
        |node: &&Node| votes.iter().filter(|(_, port)| *port == node.address().port()).count() * 2 > votes.len();
    Ok(deployment.nodes().iter().find(elected).ok_or("the sentinels disagree")?.clone())
}

/// Healthy means able to fail over at once. Strays are sent to the agreed primary on the way.
pub(super) fn settle(deployment: &Deployment) -> Pending {
    let primary = primary(deployment)?;
    let mut epochs = Vec::new();
    for sentinel in deployment.sentinels() {
        let view: Fields = sentinel.try_query(&["SENTINEL", "MASTER", SERVICE])?;
        let agrees = view["flags"] == "master" && view["port"] == primary.address().port().to_string();
        require(agrees, || format!("{sentinel} sees port {} as {}", view["port"], view["flags"]))?;
        epochs.push(view["config-epoch"].clone());
    }
    require(epochs.iter().all(|epoch| *epoch == epochs[0]), || format!("epochs differ: {epochs:?}"))?;
    require(primary.is_primary(), || format!("{primary} is named primary, but is not"))?;

    let replicas = || deployment.nodes().iter().filter(|node| **node != primary);
    for stray in replicas().filter(|node| !node.follows(&primary)) {
        // What a sentinel would do some seconds later.
        stray.try_query::<()>(&["REPLICAOF", &deployment.options.host(), &primary.address().port().to_string()])?;
        stray.try_query::<()>(&["CONFIG", "REWRITE"])?;
        stray.kill_connections();
    }
    for replica in replicas() {
        require(replica.replicates(&primary), || format!("{replica} has no link to {primary}"))?;
    }
    for sentinel in deployment.sentinels() {
        require(sentinel.info("sentinel_tilt") == Some(0), || format!("{sentinel} is in TILT mode"))?;
        for (list, flags) in [("REPLICAS", "slave"), ("SENTINELS", "sentinel")] {
            for peer in sentinel.try_query::<Vec<Fields>>(&["SENTINEL", list, SERVICE])? {
                // `master_down` is a vote, which Valkey remembers long after it was cast.
                let well = peer["flags"].replace(",master_down", "") == flags
                    && !peer["runid"].is_empty()
                    && peer.get("role-reported").is_none_or(|role| role == flags);
                require(well, || format!("{sentinel} sees {} as {}", peer["name"], peer["flags"]))?;
            }
        }
    }
    Ok(())
}

pub(super) fn knows_priority(deployment: &Deployment, replica: &Node, priority: &str) -> Pending {
    for sentinel in deployment.sentinels() {
        let replicas: Vec<Fields> = sentinel.try_query(&["SENTINEL", "REPLICAS", SERVICE])?;
        let port = replica.address().port().to_string();
        let knows = replicas.iter().any(|seen| seen["port"] == port && seen["slave-priority"] == priority);
        require(knows, || format!("{sentinel} has not seen the priority of {replica}"))?;
    }
    Ok(())
}

pub(super) fn order_failover(deployment: &Deployment) -> Pending {
    let leader = deployment.sentinels().iter().find(|sentinel| sentinel.is_up());
    Ok(leader.ok_or("no sentinel is up")?.try_query(&["SENTINEL", "FAILOVER", SERVICE])?)
}
