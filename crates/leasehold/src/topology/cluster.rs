//! A Cluster node as a witness. `CLUSTER NODES` is the one reply that has both slots and configuration epochs.

use std::collections::BTreeMap;

use redis::{Pipeline, Value, from_redis_value_ref};

use super::tally::Candidate;
use super::{Endpoint, Report};
use crate::Error;
use crate::engine::SlotRange;
use crate::store::SLOTS;

pub(super) fn questions() -> Pipeline {
    let mut questions = redis::pipe();
    questions.cmd("CLUSTER").arg("NODES");
    questions
}

/// With `tls`, a node's host name is used where it has one, since that is what its certificate names.
pub(super) fn report(asked: &Endpoint, tls: bool, answers: &[Value]) -> Result<Report, Error> {
    let nodes: Option<String> = answers.first().and_then(|nodes| from_redis_value_ref(nodes).ok());
    nodes.and_then(|nodes| decode(asked, tls, &nodes)).ok_or_else(Error::odd_reply)
}

fn decode(asked: &Endpoint, tls: bool, nodes: &str) -> Option<Report> {
    let (mut witness, mut members, mut ranges) = (None, BTreeMap::new(), Vec::new());
    for line in nodes.lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        let [id, address, flags, _primary, _ping, _pong, term, _link, ref slots @ ..] = fields[..] else { return None };
        let has = |flag| flags.split(',').any(|set| set == flag);
        if has("handshake") || has("noaddr") {
            continue;
        }
        // ip:port@bus-port[,hostname[,option=value]...]
        let (socket, rest) = address.split_once('@')?;
        let mut endpoint = Endpoint::announced(socket, asked)?;
        if let (Endpoint::Tcp { host, .. }, Some(name)) = (&mut endpoint, rest.split(',').nth(1))
            && tls
            && !name.is_empty()
        {
            *host = name.to_owned();
        }
        // A slot in brackets is migrating, and is listed under its owner as well.
        for range in slots.iter().filter(|range| !range.starts_with('[')) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let node = Candidate { id: id.to_owned(), endpoint: endpoint.clone() };
            ranges.push(SlotRange {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
                node,
                term: term.parse().ok()?,
            });
        }
        if has("myself") {
            (witness, endpoint) = (Some(id.to_owned()), asked.clone());
        }
        members.insert(id.to_owned(), endpoint);
    }
    ranges.sort_by_key(|range| range.first);
    let sound = ranges.iter().all(|range| range.first <= range.last && range.last < SLOTS)
        && ranges.is_sorted_by(|a, b| a.last < b.first);
    sound.then_some(Report { witness: witness?, members, ranges, down_after: None, promoting: false })
}
