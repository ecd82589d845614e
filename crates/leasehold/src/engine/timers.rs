//! Instants at which something is due, in order.

use std::collections::BTreeSet;

use crate::time::Time;

/// One call fires no more than this, so that callers get the engine in between when 100,000 fall due together.
pub(super) const MOST_FIRED: usize = 1024;

pub(super) struct Timers<K> {
    due: BTreeSet<(Time, K)>,
    soonest: Time,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { due: BTreeSet::new(), soonest: Time::NEVER }
    }
}

impl<K: Copy + Ord> Timers<K> {
    /// Moves the timer of `key`, whose owner keeps it in `timer`. `Time::NEVER` is no timer.
    pub fn set(&mut self, key: K, timer: &mut Time, at: Time) {
        let old = std::mem::replace(timer, at);
        if old != at && old != Time::NEVER {
            self.due.remove(&(old, key));
        }
        if old != at && at != Time::NEVER {
            self.due.insert((at, key));
            self.soonest = self.soonest.min(at);
        }
    }

    /// A key that is due. It stays so until its timer is moved.
    pub fn due(&mut self, now: Time) -> Option<K> {
        let first = self.due.first().copied();
        self.soonest = first.map_or(Time::NEVER, |(at, _)| at);
        first.filter(|&(at, _)| at <= now).map(|(_, key)| key)
    }

    /// Nothing is due before this.
    pub fn soonest(&self) -> Time {
        self.soonest
    }
}
