//! Several mutexes as one. A caller only ever waits while holding names that sort before the awaited one, so no
//! circle of waiters can form.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::run::run_methods;
use crate::engine::WaitMode;
use crate::loss::worst_of;
use crate::request::Request;
use crate::time::Time;
use crate::{Client, Error, Guard, Loss, LossHandle, Mode, Token};

const MOST_NAMES: usize = 1024;
const SHORTEST_STAND_OFF: Duration = Duration::from_millis(20);

/// The mutexes of several names, taken all or none, with no deadlock in whatever order callers list them.
///
/// The names may be in any Cluster slots. While it waits for one name, it holds those that sort before it. Errors,
/// cancel safety and connection loss are those of [`Mutex`](crate::Mutex).
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// let transfer = client.multi(["accounts:7", "accounts:3"]).lock().await?;
/// assert!(transfer.token("accounts:3").is_some());
/// transfer.unlock().await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone, Debug)]
pub struct MultiLock {
    /// Sorted by name.
    requests: Result<Vec<Request>, Error>,
}

impl MultiLock {
    pub(crate) fn new(client: &Client, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let refused = |what| Self {
            requests: Err(Error::invalid(format!("a multi-lock takes 1 to {MOST_NAMES} names, and {what}"))),
        };
        let mut sorted = BTreeMap::new();
        for name in names {
            match client.claim(name.as_ref(), Mode::Exclusive) {
                Ok(claim) => sorted.insert(Arc::clone(&claim.key), claim),
                Err(error) => return Self { requests: Err(error) },
            };
            if sorted.len() > MOST_NAMES {
                return refused("this one has more; lock one name that stands for the whole group");
            }
        }
        if sorted.is_empty() {
            return refused("this one has none; skip the lock when there is nothing to protect");
        }
        Self { requests: Ok(sorted.into_values().map(|claim| Request::new(client, Ok(claim))).collect()) }
    }

    /// The same locks, with another lease than the client's.
    pub fn with_lease(self, lease: Duration) -> Self {
        self.map(|request| request.with_lease(lease))
    }

    /// The same locks, shown to operators under `label`, of up to 4 KiB, in place of the client's label.
    pub fn with_label(self, label: impl AsRef<str>) -> Self {
        self.map(|request| request.with_label(label.as_ref()))
    }

    /// The same locks, with a [longest hold](crate::Mutex::with_longest_hold) that counts from the grant of the first.
    pub fn with_longest_hold(self, limit: Duration) -> Self {
        self.map(|request| request.with_longest_hold(limit))
    }

    fn map(self, change: impl Fn(Request) -> Request) -> Self {
        Self { requests: self.requests.map(|requests| requests.into_iter().map(change).collect()) }
    }

    /// Waits for all the names.
    pub async fn lock(&self) -> Result<MultiGuard, Error> {
        self.try_lock_for(Duration::MAX).await?.ok_or(Error::Closed)
    }

    /// Makes one attempt on all the names. `None` means that one is busy.
    ///
    /// It takes two round trips. If it gets only some of the names, it waits a few more, and at least 20 ms, for a
    /// rival in the same position to give way.
    pub async fn try_lock(&self) -> Result<Option<MultiGuard>, Error> {
        let requests = self.requests.as_ref().map_err(Error::clone)?;
        let mut guards = Vec::new();
        // The first name goes alone, so that of rivals for the same names only one goes on.
        let mut stride = 1;
        while guards.len() < requests.len() {
            let began = requests[0].now();
            let attempts = attempt_next(requests, &mut guards, stride, Time::NEVER).await;
            stride = requests.len();
            if !attempts.blocked? {
                continue;
            }
            // Names are only waited for in order, so of rivals that hold some of each other's, one gets all.
            let wait = (requests[0].now().since(began) * 4).max(SHORTEST_STAND_OFF);
            let awaited = if attempts.won_any { requests[guards.len()].within(wait).await } else { Ok(None) };
            match awaited {
                Ok(Some(guard)) => guards.push(guard),
                _ => return give_back(guards, Time::NEVER).await,
            }
        }
        Ok(Some(MultiGuard { guards }))
    }

    /// Waits for up to `wait` for all the names. `None` means that one is busy.
    pub async fn try_lock_for(&self, wait: Duration) -> Result<Option<MultiGuard>, Error> {
        if wait.is_zero() {
            return self.try_lock().await;
        }
        let requests = self.requests.as_ref().map_err(Error::clone)?;
        let deadline = requests[0].now() + wait;
        let mut guards: Vec<Guard> = Vec::new();
        // Free names are taken together, in one round trip. After a busy one that starts small, to bound the waste.
        // Behind waiters it would only take the later names from under them.
        let mut stride = if requests.len() > 1 && requests[0].is_awaited() { 1 } else { requests.len() };
        while let Some(next) = requests.get(guards.len()) {
            if stride.min(requests.len() - guards.len()) > 1 {
                stride = match attempt_next(requests, &mut guards, stride, deadline).await.blocked {
                    Ok(false) => stride * 2,
                    Err(error) if error.is_lasting() || requests[0].now() >= deadline => return Err(error),
                    Ok(true) if requests[0].now() >= deadline => return give_back(guards, deadline).await,
                    _ => 1,
                };
            } else if let Some(guard) = next.acquire(WaitMode::Wait(deadline)).await? {
                guards.push(guard);
                stride *= 2;
            } else {
                return give_back(guards, deadline).await;
            }
            if guards.len() == requests.len() {
                // One may have been lost during the wait for another.
                guards.truncate(guards.iter().take_while(|guard| guard.check().is_ok()).count());
            }
        }
        Ok(Some(MultiGuard { guards }))
    }

    run_methods!("all the names", try_lock_for() -> Vec<(String, Token)>: run, try_run, try_run_for);
}

/// What came of attempts on several names at once.
struct Attempts {
    /// Whether a name was busy, or the error of the first that failed.
    blocked: Result<bool, Error>,
    won_any: bool,
}

/// Tries the next `count` names at once, and keeps those before the first that it does not get.
async fn attempt_next(requests: &[Request], guards: &mut Vec<Guard>, count: usize, deadline: Time) -> Attempts {
    let group = requests[guards.len()..].iter().take(count);
    let mut attempts = Attempts { blocked: Ok(false), won_any: false };
    for attempt in join_all(group.map(|request| request.acquire(WaitMode::Attempt(deadline)))).await {
        attempts.won_any |= matches!(attempt, Ok(Some(_)));
        match attempt {
            _ if attempts.blocked != Ok(false) => {}
            Ok(Some(guard)) => guards.push(guard),
            attempt => attempts.blocked = attempt.map(|_| true),
        }
    }
    attempts
}

/// Awaited, so that a caller who hears "busy" holds nothing.
async fn give_back(guards: Vec<Guard>, deadline: Time) -> Result<Option<MultiGuard>, Error> {
    join_all(guards.into_iter().map(|guard| guard.unlock_by(Duration::ZERO, deadline))).await;
    Ok(None)
}

/// Several held locks. Losing one is losing the guard, and dropping it releases them all.
#[must_use = "the locks are released when their guard is dropped"]
#[derive(Debug)]
pub struct MultiGuard {
    guards: Vec<Guard>,
}

impl MultiGuard {
    /// The fencing token of one of the names.
    #[must_use]
    pub fn token(&self, name: &str) -> Option<Token> {
        let index = self.guards.binary_search_by(|guard| guard.name().as_str().cmp(name)).ok()?;
        Some(self.guards[index].token())
    }

    /// Each name with its token, sorted by name.
    pub fn tokens(&self) -> impl Iterator<Item = (String, Token)> {
        self.guards.iter().map(|guard| (guard.name(), guard.token()))
    }

    /// Tells whether all are still held, as [`Guard::check`] does.
    pub fn check(&self) -> Result<(), Error> {
        worst_of(self.guards.iter().filter_map(|guard| guard.check().err()))
    }

    /// The shortest [`Guard::trust_left`].
    #[must_use]
    pub fn trust_left(&self) -> Duration {
        self.guards.iter().map(Guard::trust_left).min().unwrap_or_default()
    }

    /// The shortest [`Guard::hold_left`].
    pub fn hold_left(&self) -> Result<Option<Duration>, Error> {
        self.guards.iter().try_fold(None, |shortest, guard| Ok(guard.hold_left()?.into_iter().chain(shortest).min()))
    }

    /// [`Guard::set_hold_left`] for all the names.
    pub fn set_hold_left(&self, time: Duration) -> Result<(), Error> {
        self.guards.iter().try_for_each(|guard| guard.set_hold_left(time))
    }

    /// Resolves once any of them is lost, as [`Guard::lost`] does.
    pub async fn lost(&self) -> Loss {
        self.loss_handle().lost().await
    }

    /// One [`Guard::loss_handle`] for all the names.
    pub fn loss_handle(&self) -> LossHandle {
        LossHandle::new(self.guards.iter().map(Guard::signal).collect())
    }

    /// Releases them all, as [`Guard::unlock`] does. A loss is reported ahead of any other error.
    pub async fn unlock(self) -> Result<(), Error> {
        worst_of(join_all(self.guards.into_iter().map(Guard::unlock)).await.into_iter().filter_map(Result::err))
    }

    /// Like [`unlock`](Self::unlock), for a guard that is shared, as [`Guard::release`] is.
    pub async fn release(&self) -> Result<(), Error> {
        // All begin before any is awaited, so that dropping this future cannot leave some held.
        self.guards.iter().for_each(|guard| drop(guard.begin_release()));
        worst_of(join_all(self.guards.iter().map(Guard::release)).await.into_iter().filter_map(Result::err))
    }
}
