//! One client keeps many locks. It has a process to itself, so all memory growth is the locks'.

use super::probes;
use super::server_cost::Meter;
use crate::results::{Metric, Sample};
use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use procfs::process::Process;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const ACQUIRED_AT_ONCE: usize = 256;
const WATCHED: usize = 16;

#[derive(Debug, clap::Args)]
pub struct Held {
    /// Of a single server, with no query.
    pub url: String,
    pub locks: usize,
    /// Tasks of the same client that meanwhile lock and unlock other names as fast as they can.
    pub flood: usize,
    pub leases: usize,
    pub lease: Option<humantime::Duration>,
}

impl Held {
    /// Returns a sample for each lease.
    pub async fn measure(&self) -> Result<Vec<Sample>> {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.args(["held", &self.url]).args([self.locks, self.flood, self.leases].map(|count| count.to_string()));
        command.args(self.lease.map(|lease| lease.to_string()));
        let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "its process ended with {}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The other side of [`measure`](Self::measure).
    pub async fn serve(&self) -> Result<()> {
        let mut builder = leasehold::Client::builder(&self.url);
        if let Some(lease) = self.lease {
            builder = builder.lease(lease.into());
        }
        let (client, redis) = (builder.connect().await?, redis::Client::open(&*self.url)?);
        let resident = || probes::memory(&Process::myself()?, "Rss");
        let name = |index: usize| format!("bench:held:{index}");
        let before = resident()?;

        let lock = async |index| anyhow::Ok((index, client.mutex(name(index)).lock().await?));
        let mut grants = stream::iter(0..self.locks).map(&lock).buffer_unordered(ACQUIRED_AT_ONCE);
        let mut guards = Vec::with_capacity(self.locks);
        while let Some(grant) = grants.next().await {
            guards.push(grant?);
        }

        let cycles = Arc::new(AtomicUsize::new(0));
        for task in 0..self.flood {
            let (mutex, cycles) = (client.mutex(format!("bench:flood:{task}")), cycles.clone());
            tokio::spawn(async move {
                while mutex.lock().await.is_ok() {
                    cycles.fetch_add(1, Relaxed);
                }
            });
        }

        let mut samples = Vec::new();
        for _ in 0..self.leases {
            let meter = Meter::start(vec![redis.get_connection()?])?;
            cycles.store(0, Relaxed);
            let latest = latest_renewal(
                guards.iter().map(|(_, guard)| guard).step_by(self.locks.div_ceil(WATCHED)),
                client.lease(),
            );
            let rate = cycles.load(Relaxed) as f64 / client.lease().as_secs_f64();
            let mut sample = meter.stop()?.sample(0, 1);
            let bytes = resident()? - before;
            // Lost by the guard's own word, or by Redis's.
            let (mut connection, mut lost) = (redis.get_connection()?, 0);
            for chunk in guards.chunks(ACQUIRED_AT_ONCE) {
                let mut exists = redis::pipe();
                for (index, _) in chunk {
                    exists.exists(format!("lock:{}", name(*index)));
                }
                let stored: Vec<bool> = exists.query(&mut connection)?;
                lost +=
                    chunk.iter().zip(stored).filter(|((_, guard), stored)| !stored || guard.check().is_err()).count();
            }
            sample.extend([
                (Metric::Locks, self.locks as f64),
                (Metric::Lease, client.lease().as_secs_f64()),
                (Metric::Rate, rate),
                (Metric::LatestRenewal, latest.as_secs_f64() * 1e3),
                (Metric::Lost, lost as f64),
                (Metric::BytesPerLock, bytes / self.locks as f64),
            ]);
            samples.push(sample);
        }
        client.close().await;
        println!("{}", serde_json::to_string(&samples)?);
        Ok(())
    }
}

/// Watches guards for a lease, and returns the longest that one was past the fifth of it at which it is renewed.
fn latest_renewal<'a>(guards: impl Iterator<Item = &'a leasehold::Guard> + Clone, lease: Duration) -> Duration {
    let trust_when_due = lease - lease / 5 - lease / 100 - Duration::from_millis(2);
    let (began, mut least_trust) = (Instant::now(), lease);
    while began.elapsed() < lease {
        least_trust = guards.clone().map(|guard| guard.trust_left()).fold(least_trust, Duration::min);
        std::thread::sleep(Duration::from_millis(1));
    }
    trust_when_due.saturating_sub(least_trust)
}
