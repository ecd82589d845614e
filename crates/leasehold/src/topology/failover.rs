//! How long a deployment takes to replace a primary.

use std::collections::HashMap;
use std::time::Duration;

use super::Connector;
use super::panel::Hearing;
use crate::engine::PATIENCE;
use crate::settings::Shape;

/// Cluster's default, for users and services that allow no `CONFIG GET`.
const USUAL_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// How long a primary may be silent before it is replaced, if that can be read.
pub(crate) async fn detection_time(connector: &Connector, hearing: &Hearing) -> Option<Duration> {
    let mut answers = hearing.iter().filter_map(|(endpoint, answer)| Some((endpoint, answer.as_ref()?.as_ref().ok()?)));
    if connector.address.shape == Shape::Sentinel {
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

/// Leaves time for an election that fails and is held again.
pub(crate) fn longest_outage(detection: Option<Duration>) -> Duration {
    usual_outage(detection.unwrap_or(USUAL_NODE_TIMEOUT)).saturating_mul(2).saturating_add(Duration::from_secs(5))
}
