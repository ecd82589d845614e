//! The Rust peers, the bare commands that bound them all, and a control that locks nothing.

use super::{Clients, Lock, await_start, run_tasks};
use crate::clock::{self, now};
use crate::protocol::{Cycle, Job, Topology};
use anyhow::Result;
use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, IntoConnectionInfo};
use rslock::LockManager;
use std::sync::Arc;
use std::time::Duration;

const EXPIRY: Duration = Duration::from_secs(30);
const RECIPE_RETRY: Duration = Duration::from_millis(200);
/// Several in flight, so that Redis works on one while the client reads another's replies.
const BARE_PIPELINES: usize = 4;

#[derive(Default)]
pub struct Libraries {
    managers: Clients<LockManager>,
    connections: Clients<MultiplexedConnection>,
}

impl Libraries {
    pub async fn rslock(&mut self, job: &Arc<Job>) -> Result<Vec<Cycle>> {
        let connect = async || {
            let mut manager = match job.address.topology {
                Topology::Cluster => LockManager::new_cluster(job.address.plain_urls())?,
                _ => LockManager::new(job.address.plain_urls()),
            };
            if let Some(retry) = retry(job) {
                // It sleeps a random whole number of milliseconds below this: `retry` on average.
                manager.set_retry(u32::MAX, 2 * retry + Duration::from_millis(1));
            }
            Ok(manager)
        };
        let manager = self.managers.get(job, 1, connect).await?[0].clone();
        run_tasks(job, move |_, name| Rslock { manager: manager.clone(), name: name.into() }).await
    }

    pub async fn recipe(&mut self, job: &Arc<Job>) -> Result<Vec<Cycle>> {
        let (redis, retry) = (self.connection(job).await?, retry(job).unwrap_or(RECIPE_RETRY));
        run_tasks(job, move |_, name| Recipe { redis: redis.clone(), name: name.into(), retry }).await
    }

    /// `SET NX` and `DEL` for every name, with nothing awaited in between. Not a lock.
    pub async fn bare(&mut self, job: &Job) -> Result<Vec<Cycle>> {
        let redis = self.connection(job).await?;
        let end = await_start()?;
        let repeat = async |names: &[String]| {
            let (mut redis, mut pipeline, mut log) = (redis.clone(), redis::pipe(), Vec::new());
            for name in names {
                pipeline.cmd("SET").arg((name, 1, "NX", "PX", EXPIRY.as_secs() * 1000)).del(name);
            }
            while !clock::until(end).is_zero() {
                let asked = now();
                pipeline.exec_async(&mut redis).await?;
                let granted = now();
                let cycle = Cycle { asked, granted, released: granted, shared: false };
                log.extend(std::iter::repeat_n(cycle, names.len()));
            }
            anyhow::Ok(log)
        };
        let pipelines = job.names.chunks(job.names.len().div_ceil(BARE_PIPELINES));
        Ok(try_join_all(pipelines.map(&repeat)).await?.concat())
    }

    async fn connection(&mut self, job: &Job) -> Result<MultiplexedConnection> {
        let connect = async || {
            let server = job.address.plain_urls()[0].as_str().into_connection_info()?;
            let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
            let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            let client = redis::Client::open(server)?;
            Ok(client.get_multiplexed_async_connection_with_config(&patient).await?)
        };
        Ok(self.connections.get(job, 1, connect).await?[0].clone())
    }
}

fn retry(job: &Job) -> Option<Duration> {
    (job.retry > 0).then(|| Duration::from_nanos(job.retry.unsigned_abs()))
}

struct Rslock {
    manager: LockManager,
    name: String,
}

impl Lock for Rslock {
    type Guard = rslock::LockGuard;

    async fn acquire(&self, _shared: bool) -> Result<Self::Guard> {
        Ok(self.manager.acquire(self.name.as_bytes(), EXPIRY).await?)
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        guard.release().await;
        Ok(())
    }
}

/// The lock that people write themselves: poll `SETNX`, then `EXPIRE`, and `DEL` at the end.
struct Recipe {
    redis: MultiplexedConnection,
    name: String,
    retry: Duration,
}

impl Lock for Recipe {
    type Guard = MultiplexedConnection;

    async fn acquire(&self, _shared: bool) -> Result<Self::Guard> {
        let mut redis = self.redis.clone();
        while !redis.set_nx::<_, _, bool>(&self.name, 1).await? {
            tokio::time::sleep(self.retry).await;
        }
        redis.expire::<_, ()>(&self.name, EXPIRY.as_secs().try_into()?).await?;
        Ok(redis)
    }

    async fn release(&self, mut redis: Self::Guard) -> Result<()> {
        Ok(redis.del(&self.name).await?)
    }
}

/// Grants everyone at once. The exclusion check has to catch it.
pub struct NoLock;

impl Lock for NoLock {
    type Guard = ();

    async fn acquire(&self, _shared: bool) -> Result<()> {
        Ok(())
    }

    async fn release(&self, (): ()) -> Result<()> {
        Ok(())
    }
}
