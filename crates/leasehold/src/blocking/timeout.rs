//! Blocking on a future for a time. It needs no runtime, so it also works after a close or a fork.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::time::Time;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// `None` if `future` is still pending when polled at the end of `timeout`.
pub(super) fn block_on_for<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    let (deadline, mut future) = (Time::now() + timeout, pin!(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match (future.as_mut().poll(&mut Context::from_waker(&waker)), deadline.since(Time::now())) {
            (Poll::Ready(value), _) => return Some(value),
            (Poll::Pending, Duration::ZERO) => return None,
            (Poll::Pending, left) => thread::park_timeout(left),
        }
    }
}
