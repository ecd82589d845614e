//! A short use of each feature, for tests that vary how the client connects and what it may do.

use std::time::Duration;

use leasehold::redis::pipe;
use leasehold::{Client, Error, Loss, Severity};

use crate::support::{World, soon};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Contention,
    SharedModes,
    Status,
    List,
    Watch,
    Revoke,
    Diagnose,
    Fenced,
}

/// Two clients, as one would pass a lock on without Redis.
pub struct Pair<'a> {
    world: &'a World,
    pub first: Client,
    pub second: Client,
}

impl<'a> Pair<'a> {
    pub async fn connect(world: &'a World) -> Self {
        Self { world, first: world.client().await, second: world.client().await }
    }

    /// Uses every feature, and returns those that failed.
    pub async fn failures(&self) -> Vec<(Feature, Error)> {
        let results = [
            (Feature::Contention, soon(self.contend("contended")).await),
            (Feature::SharedModes, soon(self.share()).await),
            (Feature::Status, soon(self.status()).await),
            (Feature::List, soon(self.list()).await),
            (Feature::Watch, soon(self.watch()).await),
            (Feature::Revoke, soon(self.revoke()).await),
            (Feature::Diagnose, soon(self.diagnose()).await),
            (Feature::Fenced, soon(self.fence()).await),
        ];
        results.into_iter().filter_map(|(feature, result)| Some((feature, result.err()?))).collect()
    }

    /// One client holds `name`, the other queues for it and is handed it.
    pub async fn contend(&self, name: &str) -> Result<(), Error> {
        let (guard, mutex) = (self.first.mutex(name).lock().await?, self.second.mutex(name));
        let earlier = guard.token();
        assert!(mutex.try_lock().await?.is_none());
        let hand_over = async {
            while self.first.status(name).await?.waiters.is_empty() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            guard.unlock().await
        };
        let (guard, ()) = tokio::try_join!(mutex.lock(), hand_over)?;
        assert!(guard.token() > earlier);
        guard.unlock().await
    }

    async fn share(&self) -> Result<(), Error> {
        let (ours, theirs) = (self.first.rwlock("catalog"), self.second.rwlock("catalog"));
        let readers = (ours.read().await?, theirs.read().await?);
        assert!(ours.try_write().await?.is_none());
        tokio::try_join!(readers.0.unlock(), readers.1.unlock())?;
        if !self.world.is_quorum() {
            let (ours, theirs) = (self.first.semaphore("exports", 3), self.second.semaphore("exports", 3));
            let permits = (ours.acquire_many(2).await?, theirs.acquire().await?);
            assert!(ours.try_acquire().await?.is_none());
            tokio::try_join!(permits.0.unlock(), permits.1.unlock())?;
        }
        Ok(())
    }

    async fn status(&self) -> Result<(), Error> {
        let guard = self.first.mutex("shown").lock().await?;
        assert_eq!(self.second.status("shown").await?.holders[0].token, guard.token());
        guard.unlock().await
    }

    async fn list(&self) -> Result<(), Error> {
        let guard = self.first.multi(["listed:a", "listed:b"]).lock().await?;
        assert_eq!(self.second.list("listed:*").await?.len(), 2);
        guard.unlock().await
    }

    async fn watch(&self) -> Result<(), Error> {
        let mut watch = self.second.watch("watched");
        assert!(watch.next().await?.holders.is_empty());
        let guard = self.first.mutex("watched").lock().await?;
        assert_eq!(watch.next().await?.holders[0].token, guard.token());
        guard.unlock().await
    }

    async fn revoke(&self) -> Result<(), Error> {
        let guard = self.first.mutex("revoked").lock().await?;
        let obey = async move { Ok(guard.lost().await) };
        let (holders, loss) = tokio::try_join!(self.second.revoke("revoked"), obey)?;
        assert_eq!((holders.len(), loss), (1, Loss::Revoked));
        Ok(())
    }

    async fn diagnose(&self) -> Result<(), Error> {
        let findings = self.first.diagnose().await?;
        let permissions = findings.iter().find(|finding| finding.check == "permissions").unwrap();
        assert_eq!(permissions.severity, Severity::Fine, "{permissions:?}");
        Ok(())
    }

    async fn fence(&self) -> Result<(), Error> {
        if self.world.is_quorum() {
            return Ok(());
        }
        // The data is under the locks' prefix, so that their ACL rule covers it.
        let (guard, key) = (self.first.mutex("fenced").lock().await?, "lock:data");
        let (_, deleted): ((), u32) = self.first.fenced(key, guard.token(), pipe().set(key, 1).del(key)).await?;
        assert_eq!(deleted, 1);
        guard.unlock().await
    }
}

pub async fn everything_works(world: World) {
    assert_eq!(Pair::connect(&world).await.failures().await, []);
}
