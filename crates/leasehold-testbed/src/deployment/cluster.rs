//! Three shards of a primary and a replica, written into `nodes.conf` before they start.

use super::Deployment;
use crate::node::Node;
use crate::wait::{PATIENCE, Pending, eventually, eventually_ok, require};
use std::ops::RangeInclusive;

const SHARDS: usize = 3;
const SLOTS: usize = 16384;

/// One line of `CLUSTER NODES`.
#[derive(Debug, PartialEq)]
struct Entry {
    id: String,
    suspected: bool,
    /// The id of its primary, if it is a replica.
    follows: Option<String>,
    /// Zero for a replica.
    epoch: u64,
    slots: Vec<RangeInclusive<u16>>,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let &[id, _, flags, follows, _, _, epoch, link, ref slots @ ..] = fields.as_slice() else {
            return None;
        };
        let follows = (follows != "-").then(|| follows.to_owned());
        // A slot in migration is listed in brackets, and is skipped here.
        let range = |range: &&str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Some(Self {
            id: id.into(),
            suspected: flags.split(',').any(|flag| flag.starts_with("fail")) || link != "connected",
            epoch: if follows.is_some() { 0 } else { epoch.parse().ok()? },
            follows,
            slots: slots.iter().filter_map(range).collect(),
        })
    }
}

fn view(node: &Node) -> Pending<Vec<Entry>> {
    let text: String = node.try_query(&["CLUSTER", "NODES"])?;
    let mut entries: Vec<_> = text.lines().filter_map(Entry::parse).collect();
    entries.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(entries)
}

pub(super) fn configure(deployment: &Deployment, node: &Node) -> String {
    let options = &deployment.options;
    let mut table = String::new();
    for peer in deployment.nodes() {
        let shard = peer.index() % SHARDS;
        let myself = if peer == node { "myself," } else { "" };
        // The roles are the wrong way round until `open` swaps them.
        let role = if peer.index() < SHARDS {
            format!("slave {} 0 0 {} connected", deployment.node(shard + SHARDS).id(), shard + 1)
        } else {
            let (first, next) = (shard * SLOTS / SHARDS, (shard + 1) * SLOTS / SHARDS);
            format!("master - 0 0 {} connected {first}-{}", shard + 1, next - 1)
        };
        let (port, bus) = (peer.address().port(), peer.bus().announced().port());
        let host = if options.host_names { "localhost" } else { "" };
        // Valkey takes a failover between unequal shard ids for a migration. Redis 7.0 reads the
        // id as part of the host name, which the first ping then replaces.
        let name = format!(",{host},shard-id={:040x}", 0xa0 + shard);
        table += &format!("{} {}:{port}@{bus}{name} {myself}{role}\n", peer.id(), options.ip);
    }
    node.write("nodes.conf", format!("{table}vars currentEpoch {SHARDS} lastVoteEpoch 0\n"));

    let mut config = format!(
        "cluster-enabled yes
cluster-node-timeout {timeout}
cluster-replica-validity-factor 0
cluster-allow-replica-migration no
cluster-port {bus}
cluster-announce-ip {ip}
cluster-announce-{tls}port {announced}
cluster-announce-bus-port {announced_bus}
",
        timeout = options.failover_timeout.as_millis(),
        bus = node.bus().direct().port(),
        ip = options.ip,
        tls = if options.tls.is_some() { "tls-" } else { "" },
        announced = node.address().port(),
        announced_bus = node.bus().announced().port(),
    );
    if options.host_names {
        config += "cluster-announce-hostname localhost\ncluster-preferred-endpoint-type hostname";
    }
    config
}

/// A node that starts as a primary refuses all keys for two seconds. One that is promoted does not.
pub(super) fn open(deployment: &Deployment) {
    // Redis 8.8 hangs if a replica's first ping or pong arrives after the news of its promotion.
    for node in deployment.nodes() {
        eventually_ok(PATIENCE, || -> Pending {
            let table: String = node.try_query(&["CLUSTER", "NODES"])?;
            let answered = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, _, flags, _, ping, pong, ..] => flags.contains("myself") || (ping == "0" && pong != "0"),
                _ => false,
            };
            require(table.lines().all(answered), || format!("{node} awaits a pong"))
        });
    }
    for node in &deployment.nodes()[..SHARDS] {
        eventually_ok(PATIENCE, || -> Pending {
            serves(node)?;
            let linked = view(node)?.iter().all(|entry| !entry.suspected);
            require(linked, || format!("{node} lacks a link"))?;
            // On a busy machine an ordinary failover can get there first.
            if !node.is_primary() {
                node.try_query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"])?;
            }
            Ok(())
        });
    }
}

/// The steps of a plain `CLUSTER FAILOVER`, around a takeover. Redis's own version reuses the votes
/// of a recent election, and then stalls the primary for five seconds and fails.
pub(super) fn with_writes_drained(deployment: &Deployment, primary: &Node, take_over: impl FnOnce() -> Node) -> Node {
    primary.run(&["CLIENT", "PAUSE", &PATIENCE.as_millis().to_string(), "WRITE"]);
    let offset = |node: &Node| node.info::<u64>("master_repl_offset");
    let written = offset(primary);
    eventually(PATIENCE, || deployment.replicas(primary).iter().all(|replica| offset(replica) >= written));
    let heir = take_over();
    eventually(PATIENCE, || !primary.is_primary());
    primary.run(&["CLIENT", "UNPAUSE"]);
    heir
}

pub(super) fn serves(node: &Node) -> Pending {
    let state: redis::InfoDict = node.try_query(&["CLUSTER", "INFO"])?;
    require(state.get::<String>("cluster_state").as_deref() == Some("ok"), || format!("{node} sees the Cluster down"))
}

pub(super) fn slot(deployment: &Deployment, key: &str) -> Pending<u16> {
    let ask = |node: &Node| node.try_query(&["CLUSTER", "KEYSLOT", key]).ok();
    Ok(deployment.nodes().iter().find_map(ask).ok_or("no node is up")?)
}

pub(super) fn slots_of(node: &Node) -> Pending<Vec<u16>> {
    let own = view(node)?.into_iter().filter(|entry| entry.id == node.id());
    Ok(own.flat_map(|entry| entry.slots).flatten().collect())
}

/// Each node's opinion of who owns a slot, with that owner's configuration epoch.
fn opinions(deployment: &Deployment, slot: u16) -> Vec<(u64, Node)> {
    let entries = deployment.nodes().iter().filter_map(|node| view(node).ok()).flatten();
    entries
        .filter(|entry| entry.slots.iter().any(|range| range.contains(&slot)))
        .filter_map(|entry| Some((entry.epoch, by_id(deployment, &entry.id).ok()?.clone())))
        .collect()
}

/// The claim with the highest epoch, which is the one that will prevail.
pub(super) fn owner(deployment: &Deployment, slot: u16) -> Pending<Node> {
    let newest = opinions(deployment, slot).into_iter().max_by_key(|(epoch, _)| *epoch);
    Ok(newest.ok_or("no node knows the slot's owner")?.1)
}

/// Whether most of the nodes that are up have heard of it.
pub(super) fn is_known_owner(deployment: &Deployment, slot: u16, node: &Node) -> bool {
    let opinions = opinions(deployment, slot);
    opinions.iter().filter(|(_, owner)| owner == node).count() * 2 > opinions.len()
}

fn by_id<'a>(deployment: &'a Deployment, id: &str) -> Pending<&'a Node> {
    Ok(deployment.nodes().iter().find(|node| node.id() == id).ok_or("an unknown node id")?)
}

/// Redis 7.0 tells nobody that it has become a replica, and gossip takes up to half the node
/// timeout. Meeting a node that it already knows makes it send its state at once.
fn spread_roles(deployment: &Deployment, views: &[Vec<Entry>]) -> Pending {
    for (node, own_view) in deployment.nodes().iter().zip(views) {
        let role_in =
            |view: &[Entry]| view.iter().find(|entry| entry.id == node.id()).map(|entry| entry.follows.clone());
        let is_meeting = own_view.len() > views.len();
        for (peer, peer_view) in deployment.nodes().iter().zip(views) {
            if !is_meeting && role_in(peer_view) != role_in(own_view) {
                let (data, bus) = (peer.address(), peer.bus().announced());
                let [ip, port, bus] = [data.ip().to_string(), data.port().to_string(), bus.port().to_string()];
                node.try_query::<()>(&["CLUSTER", "MEET", &ip, &port, &bus])?;
            }
        }
    }
    Ok(())
}

pub(super) fn settle(deployment: &Deployment) -> Pending {
    let views = deployment.nodes().iter().map(view).collect::<Pending<Vec<_>>>()?;
    spread_roles(deployment, &views)?;
    let agreed = &views[0];
    for (node, its) in deployment.nodes().iter().zip(&views) {
        serves(node)?;
        require(its == agreed, || format!("{node} sees {its:?}, but node 0 sees {agreed:?}"))?;
    }
    for entry in agreed {
        let node = by_id(deployment, &entry.id)?;
        require(!entry.suspected, || format!("{node} is suspected"))?;
        if let Some(id) = &entry.follows {
            let primary = by_id(deployment, id)?;
            require(node.replicates(primary), || format!("{node} has no link to {primary}"))?;
        } else {
            require(!entry.slots.is_empty(), || format!("{node} is a primary without slots"))?;
            let sharing = agreed.iter().filter(|other| other.epoch == entry.epoch).count();
            require(sharing == 1, || format!("{node} shares its epoch"))?;
        }
    }
    Ok(())
}
