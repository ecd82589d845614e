//! Readers that hold a name through a round, each with a record of its own in Redis.
//!
//! They hold it in Redis alone. Live guards would renew, and that would count as the cost of the timed grants.

use super::sites::Target;
use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold::Client;
use std::time::Duration;

const ACQUIRED_AT_ONCE: usize = 100;
const STAY: Duration = Duration::from_secs(24 * 3600);

pub struct Readers {
    client: Client,
    name: String,
    count: usize,
}

impl Readers {
    pub async fn hold(target: &Target, name: String, count: usize) -> Result<Self> {
        let client = Client::connect(&target.address.leasehold_url()).await?;
        let lock = client.rwlock(&name);
        let read = async |_| lock.read().await?.unlock_after(STAY).await;
        stream::iter(0..count).map(Ok).try_for_each_concurrent(ACQUIRED_AT_ONCE, &read).await?;
        Ok(Self { client, name, count })
    }

    /// Fails unless Redis still has them all.
    pub async fn release(self) -> Result<()> {
        let (count, holders) = (self.count, self.client.status(&self.name).await?.holders.len());
        ensure!(holders >= count, "{count} readers made only {holders} holders in Redis");
        self.client.force_release(&self.name).await?;
        self.client.close().await;
        Ok(())
    }
}
