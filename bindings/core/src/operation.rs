//! Anything that takes time, and what comes of it.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::fork::NotInherited;
use crate::{Error, Hold, invalid};

/// What an operation gives if it does not fail.
#[derive(Debug)]
pub enum Outcome {
    /// It is done, and has nothing to tell.
    Done,
    /// Another holds the name.
    Busy,
    /// The lock was granted.
    Held(Hold),
    /// A structured answer, in the library's serialized form.
    Json(String),
}

impl Outcome {
    pub(crate) fn json(value: &impl Serialize) -> Result<Self, Error> {
        serde_json::to_string(value).map(Self::Json).map_err(|error| invalid(error.to_string()))
    }
}

/// Work that begins when it is first waited for or [started](crate::Queue::start).
///
/// Dropping it cancels it: a wait leaves the queue, and a grant that raced the drop is released. Once it has given its
/// result, and in a forked child, it gives [`Error::Closed`].
#[must_use]
pub struct Operation(NotInherited<Option<BoxFuture<'static, Result<Outcome, Error>>>>);

impl Operation {
    pub(crate) fn new(work: impl Future<Output = Result<Outcome, Error>> + Send + 'static) -> Self {
        Self(NotInherited::new(Some(Box::pin(work))))
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<Outcome, Error>> {
        let Some(slot) = self.0.get_mut() else { return Poll::Ready(Err(Error::Closed)) };
        let Some(work) = slot else { return Poll::Ready(Err(Error::Closed)) };
        let result = work.as_mut().poll(&mut Context::from_waker(waker));
        if result.is_ready() {
            *slot = None;
        }
        result
    }

    /// Blocks this thread for up to `timeout`. After `None` the operation goes on, and can be waited for again.
    pub fn wait_for(&mut self, timeout: Duration) -> Option<Result<Outcome, Error>> {
        let (began, waker) = (Instant::now(), Waker::from(Arc::new(Unpark(thread::current()))));
        loop {
            match (self.poll(&waker), timeout.saturating_sub(began.elapsed())) {
                (Poll::Ready(result), _) => return Some(result),
                (Poll::Pending, Duration::ZERO) => return None,
                (Poll::Pending, left) => thread::park_timeout(left),
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
