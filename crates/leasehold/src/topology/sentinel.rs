//! A sentinel as a witness.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use redis::{Pipeline, Value, from_redis_value_ref};

use super::tally::Candidate;
use super::{Endpoint, Report};
use crate::Error;
use crate::engine::SlotRange;

/// The least ACL rule for a sentinel's user.
pub(super) const ACL_RULE: &str =
    "+sentinel|get-master-addr-by-name +sentinel|master +sentinel|sentinels +sentinel|myid";

pub(super) fn questions(service: &str) -> Pipeline {
    let mut questions = redis::pipe();
    // During a failover, `master` shows the old address beside the new term, so the address is asked for apart.
    for question in ["get-master-addr-by-name", "master", "sentinels"] {
        questions.cmd("SENTINEL").arg(question).arg(service);
    }
    questions.cmd("SENTINEL").arg("myid");
    questions
}

pub(super) fn report(asked: &Endpoint, service: &str, answers: &[Value]) -> Result<Report, Error> {
    match answers {
        [Value::Nil, ..] => Err(Error::unfit(format!(
            "the sentinel at {asked} monitors no service {service:?}; use a name that `SENTINEL masters` lists"
        ))),
        [primary, settings, peers, id] => decode(asked, primary, settings, peers, id).ok_or_else(Error::odd_reply),
        _ => Err(Error::odd_reply()),
    }
}

fn decode(asked: &Endpoint, primary: &Value, settings: &Value, peers: &Value, id: &Value) -> Option<Report> {
    let (host, port): (String, u16) = from_redis_value_ref(primary).ok()?;
    let settings: HashMap<String, String> = from_redis_value_ref(settings).ok()?;
    let witness: String = from_redis_value_ref(id).ok()?;
    let mut members = BTreeMap::new();
    for peer in peers.as_sequence()? {
        let mut peer: HashMap<String, String> = from_redis_value_ref(peer).ok()?;
        let endpoint = Endpoint::Tcp { host: peer.remove("ip")?, port: peer.get("port")?.parse().ok()? };
        members.insert(peer.remove("runid")?, endpoint);
    }
    members.insert(witness.clone(), asked.clone());
    let shows_same_primary = settings.get("ip") == Some(&host) && settings.get("port") == Some(&port.to_string());
    let promoting = shows_same_primary && settings.get("flags").is_some_and(|it| it.contains("failover_in_progress"));
    let endpoint = Endpoint::Tcp { host, port };
    let node = Candidate { id: endpoint.to_string(), endpoint };
    Some(Report {
        witness,
        members,
        ranges: vec![SlotRange { first: 0, last: 0, node, term: settings.get("config-epoch")?.parse().ok()? }],
        promoting,
        down_after: settings.get("down-after-milliseconds").and_then(|ms| ms.parse().ok()).map(Duration::from_millis),
    })
}
