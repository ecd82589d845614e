//! Acquiring: the one way from a claim to a guard.

use std::future::poll_fn;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Instrument, Level};

use crate::driver::Shared;
use crate::engine::{CallerId, WaitMode};
use crate::store::Claim;
use crate::time::Time;
use crate::{Client, Error, Guard, telemetry};

/// A claim, or the reason why it is not acceptable, with the client to ask.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub client: Client,
    pub claim: Result<Arc<Claim>, Error>,
}

impl Request {
    pub fn new(client: &Client, claim: Result<Claim, Error>) -> Self {
        Self { client: client.clone(), claim: claim.map(Arc::new) }
    }

    /// The same request on other terms.
    pub fn amend(self, change: impl FnOnce(Claim) -> Result<Claim, Error>) -> Self {
        Self { claim: self.claim.map(Arc::unwrap_or_clone).and_then(change).map(Arc::new), ..self }
    }

    pub fn with_lease(self, lease: Duration) -> Self {
        let checked = self.client.shared().settings.check_lease(lease);
        self.amend(|claim| checked.map(|()| Claim { lease, ..claim }))
    }

    pub fn with_label(self, label: &str) -> Self {
        self.amend(|claim| claim.with_label(label))
    }

    pub fn with_longest_hold(self, limit: Duration) -> Self {
        self.amend(|claim| claim.with_longest_hold(limit))
    }

    /// Whether other callers of this client wait for the name.
    pub fn is_awaited(&self) -> bool {
        let awaited =
            |claim: &Arc<Claim>| self.client.shared().with_engine(|engine, _| engine.serial_in_queue(&claim.key));
        self.claim.as_ref().ok().and_then(awaited).is_some()
    }

    pub fn now(&self) -> Time {
        self.client.shared().now()
    }

    /// Waits for as long as it takes.
    pub async fn wait(&self) -> Result<Guard, Error> {
        self.acquire(WaitMode::Wait(Time::NEVER)).await?.ok_or(Error::Closed)
    }

    /// Waits for up to `wait`. Zero is one attempt.
    pub async fn within(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.acquire(WaitMode::of(wait, self.now())).await
    }

    pub async fn acquire(&self, wait_mode: WaitMode) -> Result<Option<Guard>, Error> {
        let claim = self.claim.as_ref().map_err(Error::clone)?;
        let session = self.client.session();
        let (began, mut pending) = (session.shared.telemetry.start_timing(), None::<Pending<'_>>);
        let (mark, _waiting) = (asker_mark(claim), telemetry::waiting(claim.mode));
        let acquire = poll_fn(|context| {
            if let Some(waiting) = &pending {
                match (ready!(waiting.poll_outcome(context))?, pending.take()) {
                    (Some((token, true)), Some(granted)) => {
                        return Poll::Ready(Ok(Some(Guard::new(session, granted.into_id(), claim, token, began))));
                    }
                    (None, _) => return Poll::Ready(Ok(None)),
                    _ => {} // this future was not polled until its grant had run out
                }
            }
            let id = session.shared.with_engine(|engine, now| {
                engine.request(Arc::clone(claim), wait_mode, now).inspect(|&id| {
                    engine.wake_on_news(id, context.waker());
                    mark.into_iter().for_each(|mark| engine.note_asker(id, mark, now));
                })
            })?;
            pending = Some(Pending { shared: &session.shared, id });
            Poll::Pending
        });
        let outcome =
            acquire.instrument(tracing::debug_span!("acquire", name = ?claim.name(), mode = ?claim.mode)).await;
        if !matches!(outcome, Ok(Some(_))) {
            telemetry::refused(outcome.as_ref().err().map_or("busy", Error::code));
        }
        outcome
    }
}

/// A hash of the name, and of the task or else the thread that asks for it. `None` if nobody would read a warning.
fn asker_mark(claim: &Claim) -> Option<u64> {
    (Level::WARN <= LevelFilter::current()).then(|| {
        let asker = tokio::task::try_id().ok_or_else(|| std::thread::current().id());
        foldhash::fast::FixedState::default().hash_one((asker, &claim.key))
    })
}

/// A caller of the engine that has no guard yet. Dropping it gives up the wait, or a grant that raced the drop.
struct Pending<'a> {
    shared: &'a Shared,
    id: CallerId,
}

impl Pending<'_> {
    /// The token once granted, and whether the grant is still valid. `None` once busy.
    fn poll_outcome(&self, context: &Context<'_>) -> Poll<Result<Option<(u64, bool)>, Error>> {
        let outcome = self.shared.unless_forked(|engine, now| {
            let outcome = engine.outcome(self.id, context.waker());
            outcome.map_ok(|token| token.map(|token| (token, engine.loss(self.id, now).is_none())))
        });
        outcome.unwrap_or(Poll::Ready(Err(Error::Closed)))
    }

    /// Leaves it to the guard to dismiss the caller.
    fn into_id(self) -> CallerId {
        std::mem::ManuallyDrop::new(self).id
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.shared.unless_forked(|engine, now| engine.dismiss(self.id, now));
    }
}
