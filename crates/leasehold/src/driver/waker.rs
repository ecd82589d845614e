//! Wakes the driver, but only while it sleeps.
//!
//! The driver's futures wake each other all the time. A task that is woken while it runs is scheduled again, and a
//! multi-threaded runtime then wakes another thread too, which costs more than the request does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake};

use futures_util::task::AtomicWaker;

const AWAKE: u8 = 0;
const NOTIFIED: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Default)]
pub(crate) struct DriverWaker {
    state: AtomicU8,
    driver: AtomicWaker,
}

impl DriverWaker {
    pub fn notify(&self) {
        if self.state.swap(NOTIFIED, Ordering::AcqRel) == ASLEEP {
            self.driver.wake();
        }
    }

    /// Ready if it has been notified since it was last ready.
    pub fn poll_notified(&self, context: &Context<'_>) -> Poll<()> {
        self.driver.register(context.waker());
        if self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, |state| {
            Some(if state == NOTIFIED { AWAKE } else { ASLEEP })
        }) == Ok(NOTIFIED)
        {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Wake for DriverWaker {
    fn wake(self: Arc<Self>) {
        self.notify();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify();
    }
}
