//! Wakes the driver, but only while it sleeps.
//!
//! The driver's futures wake each other all the time. A task that is woken while it runs is scheduled again, and a
//! multi-threaded runtime then wakes another thread too, which costs more than the request does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake};

use futures_util::task::AtomicWaker;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Default)]
pub(super) struct Bell {
    state: AtomicU8,
    driver: AtomicWaker,
}

impl Bell {
    pub fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            self.driver.wake();
        }
    }

    /// Ready if it has rung since it was last ready.
    pub fn poll_rung(&self, context: &Context<'_>) -> Poll<()> {
        self.driver.register(context.waker());
        if self
            .state
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, |state| Some(if state == RUNG { AWAKE } else { ASLEEP }))
            == Ok(RUNG)
        {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
