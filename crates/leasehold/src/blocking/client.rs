//! The blocking client, and the calls that need its runtime's timers.

use std::time::Duration;

use pollster::block_on;
use redis::{FromRedisValue, Pipeline};

use super::{Leadership, MultiLock, Mutex, Once, RwLock, Semaphore, on_own_runtime};
use crate::{Builder, Error, Finding, Glance, Holder, Leader, Status, Token};

/// Like [`Client`](crate::Client), with a thread of its own. Clones share it.
///
/// Dropping the last clone, lock or guard waits until Redis has confirmed the releases, or for 2.5 s.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
}

impl Client {
    /// Like [`Client::connect`](crate::Client::connect).
    pub fn connect(address: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(address).connect_blocking()
    }

    /// Begins a client with options. End it with [`Builder::connect_blocking`].
    pub fn builder(address: impl AsRef<str>) -> Builder {
        crate::Client::builder(address)
    }

    pub(crate) fn start(builder: &Builder) -> Result<Self, Error> {
        let client = Self { inner: builder.start(None)? };
        let wait_out_grace = builder.wait_out_grace;
        client.call(async move |client| client.until_ready(wait_out_grace).await)?;
        Ok(client)
    }

    fn call<T: Send + 'static, F>(&self, call: impl FnOnce(crate::Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        on_own_runtime(self.inner.session(), call(self.inner.clone()))
    }

    /// Like [`Client::mutex`](crate::Client::mutex).
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.inner.mutex(name))
    }

    /// Like [`Client::rwlock`](crate::Client::rwlock).
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.inner.rwlock(name))
    }

    /// Like [`Client::semaphore`](crate::Client::semaphore).
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore(self.inner.semaphore(name, permits))
    }

    /// Like [`Client::multi`](crate::Client::multi).
    pub fn multi(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> MultiLock {
        MultiLock(self.inner.multi(names))
    }

    /// Like [`Client::election`](crate::Client::election).
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election(self.inner.election(name), self.clone())
    }

    /// Like [`Client::once`](crate::Client::once).
    pub fn once(&self, name: impl AsRef<str>, period: Duration) -> Once {
        Once(self.inner.once(name, period))
    }

    /// Like [`Client::lease`](crate::Client::lease).
    #[must_use]
    pub fn lease(&self) -> Duration {
        self.inner.lease()
    }

    /// Like [`Client::ready`](crate::Client::ready).
    pub fn ready(&self) -> Result<(), Error> {
        self.call(async |client| client.ready().await)
    }

    /// Like [`Client::status`](crate::Client::status).
    pub fn status(&self, name: impl AsRef<str>) -> Result<Status, Error> {
        let name = name.as_ref().to_owned();
        self.call(async move |client| client.status(name).await)
    }

    /// Like [`Client::glance`](crate::Client::glance).
    pub fn glance(&self, name: impl AsRef<str>) -> Result<Glance, Error> {
        let name = name.as_ref().to_owned();
        self.call(async move |client| client.glance(name).await)
    }

    /// Like [`Client::list`](crate::Client::list).
    pub fn list(&self, glob: impl AsRef<str>) -> Result<Vec<Status>, Error> {
        let glob = glob.as_ref().to_owned();
        self.call(async move |client| client.list(glob).await)
    }

    /// Like [`Client::watch`](crate::Client::watch).
    pub fn watch(&self, name: impl AsRef<str>) -> Watch {
        Watch(Some(self.inner.watch(name)), self.clone())
    }

    /// Like [`Client::revoke`](crate::Client::revoke).
    pub fn revoke(&self, name: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        let name = name.as_ref().to_owned();
        self.call(async move |client| client.revoke(name).await)
    }

    /// Like [`Client::force_release`](crate::Client::force_release).
    pub fn force_release(&self, name: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        let name = name.as_ref().to_owned();
        self.call(async move |client| client.force_release(name).await)
    }

    /// Like [`Client::diagnose`](crate::Client::diagnose).
    pub fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        self.call(async |client| client.diagnose().await)
    }

    /// Like [`Client::fenced`](crate::Client::fenced).
    pub fn fenced<T>(&self, resource: &str, token: Token, writes: &Pipeline) -> Result<T, Error>
    where
        T: FromRedisValue + Send + 'static,
    {
        let (resource, writes) = (resource.to_owned(), writes.clone());
        self.call(async move |client| client.fenced(&resource, token, &writes).await)
    }

    /// Like [`Client::close`](crate::Client::close).
    pub fn close(&self) {
        block_on(self.inner.close());
    }
}

/// Like [`Election`](crate::Election).
#[must_use]
#[derive(Clone, Debug)]
pub struct Election(crate::Election, Client);

impl Election {
    /// The same election, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self(self.0.with_lease(lease), self.1)
    }

    #[doc = like!(Election::with_longest_hold)]
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        Self(self.0.with_longest_hold(limit), self.1)
    }

    blocking! { Election:
        fn campaign(value: impl AsRef<str>) -> Leadership;
        fn try_campaign(value: impl AsRef<str>) -> Option<Leadership>;
        fn try_campaign_for(value: impl AsRef<str>, wait: Duration) -> Option<Leadership>;
    }

    run_methods!(Election::try_campaign_for(value: impl AsRef<str>) -> Token: run, try_run, try_run_for);

    /// Like [`Election::leader`](crate::Election::leader).
    pub fn leader(&self) -> Result<Option<Leader>, Error> {
        let election = self.0.clone();
        self.1.call(async move |_| election.leader().await)
    }

    /// Like [`Election::observe`](crate::Election::observe), as an iterator.
    pub fn observe(&self) -> Observer {
        Observer(Some(self.0.observe()), self.1.clone())
    }
}

/// Like [`Observer`](crate::Observer), as an iterator.
#[must_use]
#[derive(Debug)]
pub struct Observer(Option<crate::Observer>, Client);

impl Iterator for Observer {
    type Item = Result<Option<Leader>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut observer = self.0.take()?;
        match self.1.call(async move |_| Ok((observer.next().await, observer))) {
            Ok((item, observer)) => item.inspect(|_| self.0 = Some(observer)),
            Err(error) => Some(Err(error)),
        }
    }
}

/// Like [`Watch`](crate::Watch), as an iterator. It ends after an error.
#[must_use]
#[derive(Debug)]
pub struct Watch(Option<crate::Watch>, Client);

impl Iterator for Watch {
    type Item = Result<Status, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut watch = self.0.take()?;
        let next = self.1.call(async move |_| Ok((watch.next().await?, watch)));
        Some(next.map(|(status, watch)| {
            self.0 = Some(watch);
            status
        }))
    }
}
