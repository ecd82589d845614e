//! How long a deployment takes to replace a primary.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::round::Answers;
use super::{Connector, Endpoint, WitnessPool};
use crate::engine::PATIENCE;
use crate::settings::Topology;
use crate::time::Time;

/// Cluster's default, for users and services that allow no `CONFIG GET`.
const USUAL_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// How long a primary may be silent before it is replaced, if that can be read.
pub(crate) async fn detection_time(connector: &Connector, answers: &Answers) -> Option<Duration> {
    let mut answers = answers.iter().filter_map(|(endpoint, answer)| Some((endpoint, answer.as_ref()?.as_ref().ok()?)));
    if connector.address.topology == Topology::Sentinel {
        return answers.filter_map(|(_, answer)| answer.down_after).max();
    }
    let question = redis::cmd("CONFIG").arg("GET").arg("cluster-node-timeout").take();
    let (config, _) = connector.query_once(answers.next()?.0, &question, PATIENCE).await.ok()?;
    let config: HashMap<String, u64> = redis::from_redis_value(config).ok()?;
    config.into_values().next().map(Duration::from_millis)
}

/// Beyond noticing, an election and a promotion take about two seconds, and Cluster's gossip half as long again.
pub(crate) fn usual_outage(detection: Duration) -> Duration {
    detection.saturating_add(detection / 2).saturating_add(Duration::from_secs(2))
}

/// How long a failover can take, with time for an election that is held twice. `None` unless a majority of the
/// witnesses answers, and so shows that the address is right.
pub(crate) async fn longest_outage(connector: &Arc<Connector>, grace: Option<Duration>) -> Option<Duration> {
    let round = WitnessPool::new(Arc::clone(connector), grace).ask_all(PATIENCE / 4, false).await;
    if !round.found_deployment(Time::now()) {
        return None;
    }
    let detection = detection_time(connector, round.answers()).await.unwrap_or(USUAL_NODE_TIMEOUT);
    Some(usual_outage(detection).saturating_mul(2).saturating_add(Duration::from_secs(5)))
}

/// Whether some sentinel is promoting a replica, or has named another than `primary` since the others last did. The
/// replica stops following up to a second before a majority names it.
pub(crate) async fn is_replacing(connector: &Arc<Connector>, grace: Option<Duration>, primary: &Endpoint) -> bool {
    let round = WitnessPool::new(Arc::clone(connector), grace).ask_all(PATIENCE / 4, true).await;
    let mut reports = round.answers().values().flatten().flatten();
    let latest = reports.clone().flat_map(|report| &report.ranges).max_by_key(|range| range.term);
    reports.any(|report| report.promoting) || latest.is_none_or(|range| range.node.endpoint != *primary)
}
