//! Waiting until a primary's replicas have a change.
//!
//! The evidence is their offsets in `INFO`. The answer to `WAIT` proves nothing on a connection that was replaced, and
//! a long one delays all else on its link. A brief one only has the replicas report now, and not within a second.

use std::time::Duration;

use redis::{Cmd, Value};
use tokio::time::{Instant, sleep};

use super::PAUSE;
use crate::Error;
use crate::driver::Shared;
use crate::engine::PATIENCE;
use crate::settings::Topology;
use crate::store::{Claim, Command};
use crate::topology::{ServerInfo, failover};

const BRIEF_WAIT_MS: u64 = 10;

/// The primary that has made a change to one copy of a lock.
pub(super) struct Primary<'a> {
    pub shared: &'a Shared,
    pub copy: usize,
    pub claim: &'a Claim,
    /// Its `INFO replication` as it did so.
    pub at_change: ServerInfo,
}

impl Primary<'_> {
    /// Waits until a failover would keep the change. Returns false if there has been one, which may not have.
    pub async fn until_replicated(&self) -> Result<bool, Error> {
        let under_sentinel = self.shared.settings.topology == Topology::Sentinel;
        Ok(self.until_caught_up().await? && (!under_sentinel || self.until_unchallenged().await?))
    }

    /// All replicas that it had must catch up, since any of them may be promoted.
    async fn until_caught_up(&self) -> Result<bool, Error> {
        let (began, replicas) = (Instant::now(), replica_offsets(&self.at_change).count());
        if replicas == 0 {
            return Ok(true);
        }
        let Some(info) = self.look().await? else { return Ok(false) };
        let offset: u64 = info.get("master_repl_offset").and_then(|it| it.parse().ok()).ok_or_else(Error::odd_reply)?;
        // A user who may not run it only waits longer.
        let _ = self.call(redis::cmd("WAIT").arg(replicas).arg(BRIEF_WAIT_MS).take()).await;
        while let Some(info) = self.look().await? {
            let caught_up = replica_offsets(&info).filter(|&its_offset| its_offset >= offset).count();
            if caught_up >= replicas {
                return Ok(true);
            } else if began.elapsed() >= PATIENCE {
                return Err(Error::unreachable(format!(
                    "only {caught_up} of Redis's {replicas} replicas confirmed the change within {PATIENCE:?}, so a \
                     failover could lose it; check them with INFO replication, and try again"
                )));
            }
            sleep(Duration::from_millis(1) + began.elapsed() / 8).await;
        }
        Ok(false)
    }

    /// A replica that was being promoted had already left, and so was not waited for.
    async fn until_unchallenged(&self) -> Result<bool, Error> {
        let (began, Shared { connector, settings, .. }) = (Instant::now(), self.shared);
        while began.elapsed() < PATIENCE * 2 {
            let primary = self.shared.endpoint_of(self.copy, self.claim).await?;
            if !failover::is_replacing(connector, settings.grace, &primary).await {
                return Ok(self.look().await?.is_some());
            }
            sleep(PAUSE * 2).await;
        }
        Err(Error::unreachable(
            "a sentinel is replacing the primary, which could lose the change; try again after that",
        ))
    }

    /// Its `INFO replication` now, or `None` if another server has its place.
    async fn look(&self) -> Result<Option<ServerInfo>, Error> {
        let reply = self.call(redis::cmd("INFO").arg("replication").take()).await?;
        let info = ServerInfo(redis::from_redis_value(reply).map_err(|_| Error::odd_reply())?);
        Ok((info.get("master_replid") == self.at_change.get("master_replid")).then_some(info))
    }

    async fn call(&self, command: Cmd) -> Result<Value, Error> {
        self.shared.call(self.copy, self.claim.slot, Command::Read(command)).await
    }
}

/// How far each replica has come, apart from those that are still in their first sync.
fn replica_offsets(info: &ServerInfo) -> impl Iterator<Item = u64> {
    let replicas = info.0.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
    replicas.map(|line| line.split(',').find_map(|field| field.strip_prefix("offset=")?.parse().ok()).unwrap_or(0))
}
