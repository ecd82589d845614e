//! Waiting until a primary's replicas have a change.
//!
//! The evidence is their offsets in `INFO`. The answer to `WAIT` proves nothing on a connection that was replaced, and
//! a long one delays all else on its link. A brief one only has the replicas report now, and not within a second.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Error;
use crate::driver::Shared;
use crate::engine::PATIENCE;
use crate::store::Command;
use crate::topology::ServerInfo;

const BRIEF_WAIT_MS: u64 = 10;

/// `at_change` is the primary's `INFO replication` as it made the change. All replicas that it had then must catch up,
/// since any of them may be promoted.
pub(super) async fn until_caught_up(shared: &Shared, copy: usize, slot: u16, at_change: &str) -> Result<(), Error> {
    let at_change = ServerInfo(at_change.to_owned());
    let replicas = replica_offsets(&at_change).count();
    if replicas == 0 {
        return Ok(());
    }
    let look = async || {
        let reply = shared.call(copy, slot, Command::Read(redis::cmd("INFO").arg("replication").take())).await?;
        let info = ServerInfo(redis::from_redis_value(reply).map_err(|_| Error::odd_reply())?);
        match info.get("master_replid") == at_change.get("master_replid") {
            true => Ok(info),
            false => {
                Err(Error::unreachable("Redis failed over before its replicas had confirmed the change; try again"))
            }
        }
    };
    let (began, offset) = (Instant::now(), look().await?.get("master_repl_offset").map(str::parse::<u64>));
    let offset = offset.and_then(Result::ok).ok_or_else(Error::odd_reply)?;
    // A user who may not run it only waits longer.
    let _ = shared.call(copy, slot, Command::Read(redis::cmd("WAIT").arg(replicas).arg(BRIEF_WAIT_MS).take())).await;
    loop {
        let caught_up = replica_offsets(&look().await?).filter(|&its_offset| its_offset >= offset).count();
        if caught_up >= replicas {
            return Ok(());
        } else if began.elapsed() >= PATIENCE {
            return Err(Error::unreachable(format!(
                "only {caught_up} of Redis's {replicas} replicas confirmed the change within {PATIENCE:?}, so a \
                 failover could lose it; check them with INFO replication, and try again"
            )));
        }
        sleep(Duration::from_millis(1) + began.elapsed() / 8).await;
    }
}

/// How far each replica has come, apart from those that are still in their first sync.
fn replica_offsets(info: &ServerInfo) -> impl Iterator<Item = u64> {
    let replicas = info.0.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
    replicas.map(|line| line.split(',').find_map(|field| field.strip_prefix("offset=")?.parse().ok()).unwrap_or(0))
}
