//! The async client.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::driver::{Session, Shared};
use crate::grace::Pause;
use crate::operator::{Tables, majority_pause};
use crate::store::{Claim, Condition, Snapshot};
use crate::telemetry::Event;
use crate::topology::failover;
use crate::{Builder, Election, Error, Mode, MultiLock, Mutex, Once, RwLock, Semaphore};

/// A connection to Redis that takes locks and keeps them renewed. Clones share it.
///
/// It works on the tokio runtime on which it was connected, for as long as any clone, lock or guard exists. If that
/// runtime is blocked, nothing is renewed, and guards report their loss. In a forked child it connects anew, on a
/// thread of its own, and inherited guards are lost.
#[derive(Clone)]
pub struct Client {
    pub(crate) session: Arc<Session>,
}

/// What the shards show of their grace periods.
enum Grace {
    Longest(Option<Pause>),
    /// One is needed, and the server refuses writes.
    CannotBegin,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shared = self.shared();
        let endpoints = &shared.connector.address.endpoints;
        f.debug_struct("Client").field("endpoints", endpoints).field("settings", &shared.settings).finish()
    }
}

impl Client {
    /// Connects, checks that the deployment can keep locks, and waits out a failover or a grace period in progress.
    ///
    /// | address | topology |
    /// | --- | --- |
    /// | `redis://[user:password@]host[:port][/db]`, `redis+unix:///path` | one server, or a managed endpoint |
    /// | `redis+sentinel://h1:26379,h2:26379/service[/db]` | Sentinel |
    /// | `redis+cluster://h1:7000,h2:7000` | Cluster |
    /// | `redis+quorum://h1,h2,h3` | a majority of independent servers |
    ///
    /// `rediss` turns on TLS. The query can set what the [`Builder`] can, as in `?prefix=jobs:&lease=5s`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`], [`Error::Unreachable`], [`Error::Unfit`] or [`Error::Denied`]. It fails
    /// at once on a refusal and after a few seconds of silence, unless the witnesses answer: then it waits as
    /// [`ready`](Self::ready) does. Once connected, the client reconnects by itself.
    pub async fn connect(address: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(address).connect().await
    }

    /// Begins a client with options.
    pub fn builder(address: impl AsRef<str>) -> Builder {
        Builder::new(address.as_ref())
    }

    /// The lock with one holder at a time. Like all that follow, this does no I/O, and a bad name fails on use.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex::new(self, name.as_ref())
    }

    /// The lock with many readers or one writer. Its write lock is the [`Mutex`] of the same name.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock::new(self, name.as_ref())
    }

    /// The lock with `permits` permits, from 1 to 1,000,000. All who use the name must give the same count.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore::new(self, name.as_ref(), permits)
    }

    /// The mutexes of up to 1,024 names, taken all or none.
    pub fn multi(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> MultiLock {
        MultiLock::new(self, names)
    }

    /// The election of one leader.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election::new(self, name.as_ref())
    }

    /// The job that is run unless a run that succeeded began less than `period` ago, which is up to 100 years.
    pub fn once(&self, name: impl AsRef<str>, period: Duration) -> Once {
        Once::new(self, name.as_ref(), period)
    }

    /// How long this client's locks outlive their last renewal.
    #[must_use]
    pub fn lease(&self) -> Duration {
        self.shared().settings.lease
    }

    /// Waits until Redis can serve, for as long as a failover can take there. It does not wait for a grace period.
    ///
    /// That time is three times `down-after-milliseconds` or `cluster-node-timeout`, plus 9 s. Without witnesses, or
    /// if no majority of them answers, it makes one check.
    ///
    /// # Errors
    ///
    /// Those of [`connect`](Self::connect).
    pub async fn ready(&self) -> Result<(), Error> {
        self.probe_through_failover().await.map(drop)
    }

    /// Releases every lock and ends every wait of this client and its clones, and waits until Redis has confirmed
    /// that, or has been silent for 2.5 s.
    ///
    /// Stop the protected work first: its guards are lost at once.
    pub async fn close(&self) {
        self.shared().with_engine(|engine, now| engine.close(true, now));
        let _ = self.shared().finished.subscribe().wait_for(|&finished| finished).await;
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        self.session.current()
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.session().shared
    }

    pub(crate) fn claim(&self, name: &str, mode: Mode) -> Result<Claim, Error> {
        Claim::new(&self.shared().settings, name, mode)
    }

    /// What the copies of each shard show of its epoch. Looking starts a grace period where one is needed.
    pub(crate) async fn epochs(&self) -> Result<Vec<(Vec<Snapshot>, Vec<Error>)>, Error> {
        let shared = self.shared();
        let query = |slot| shared.on_copies(move |copy| Tables { shared, copy, slot }.probe());
        try_join_all(shared.shards().await?.into_iter().map(query)).await
    }

    /// Like `probe_once`, but gives a slow resolver the time that it needs for the names that are new.
    async fn probe(&self) -> Result<Grace, Error> {
        loop {
            match self.probe_once().await {
                Err(Error::Unreachable { .. }) if self.shared().connector.names.catch_up().await => {}
                probed => return probed,
            }
        }
    }

    async fn probe_once(&self) -> Result<Grace, Error> {
        let (topology, mut longest) = (self.shared().settings.topology, None);
        for (snapshots, errors) in self.epochs().await? {
            // A quorum may have servers that are down, but none that is wrong.
            if let Some(error) = errors.into_iter().find(|error| !matches!(error, Error::Unreachable { .. })) {
                return Err(error);
            }
            if snapshots.iter().filter(|snapshot| snapshot.condition == Condition::Stuck).count() > topology.spare() {
                return Ok(Grace::CannotBegin);
            }
            longest = longest.max(majority_pause(topology, &snapshots));
        }
        Ok(Grace::Longest(longest))
    }

    /// How long the primaries may stay away after `error`. `None` if the address may be wrong.
    async fn longest_failover(&self, error: &Error) -> Option<Duration> {
        let Shared { connector, settings, .. } = self.shared();
        if !settings.topology.fails_over() || !matches!(error, Error::Unreachable { .. }) {
            return None;
        }
        failover::longest_outage(connector, settings.grace).await
    }

    async fn probe_through_failover(&self) -> Result<Grace, Error> {
        let (began, mut probed) = (Instant::now(), self.probe().await);
        let Err(error) = &probed else { return probed };
        let longest = self.longest_failover(error).await.unwrap_or_default();
        while matches!(probed, Err(Error::Unreachable { .. })) && began.elapsed() < longest {
            tokio::time::sleep(Duration::from_millis(100)).await;
            probed = self.probe().await;
        }
        probed
    }

    pub(crate) async fn until_ready(&self, wait_out_grace: bool) -> Result<(), Error> {
        if !wait_out_grace {
            return match self.probe().await {
                Ok(_) => Ok(()),
                Err(error) => self.longest_failover(&error).await.map(drop).ok_or(error),
            };
        }
        let pause_left = async || match self.probe_through_failover().await? {
            Grace::CannotBegin => Err(Error::unreachable(
                "Redis refuses writes, so its grace period cannot begin; look for NOREPLICAS or MISCONF in its replies",
            )),
            Grace::Longest(pause) => Ok(pause),
        };
        let mut pause = pause_left().await?;
        pause.into_iter().for_each(|pause| self.shared().telemetry.report(Event::GraceBegan(pause)));
        while let Some(Pause { left, .. }) = pause {
            // Looked at meanwhile, as another client may vouch, or have a shorter grace period.
            tokio::time::sleep(left.min(Duration::from_millis(250))).await;
            pause = pause_left().await?;
        }
        Ok(())
    }
}
