//! A ticket's number in Redis, which no other ticket of its name ever has.
//!
//! Tickets of different names share one where they can, which saves Redis a quarter of its work. The two bits above
//! the lower half tell the three kinds apart.

use std::hash::BuildHasher;

use foldhash::HashSet;
use slotmap::Key;

use super::ticket::TicketId;

/// Bounds the memory while nothing can be sent.
const MOST_SHARING_ATTEMPTS: usize = 4096;

#[derive(Default)]
pub(super) struct Serials {
    /// Rises with each request that is sent.
    period: u64,
    /// Hashes of the keys that were attempted in this period.
    attempted: HashSet<u64>,
}

impl Serials {
    pub fn end_period(&mut self) {
        self.period += 1;
        self.attempted.clear();
    }

    /// A line has one head. If it gets another within a period, Redis has not heard of the first.
    pub fn of_head(&self) -> u64 {
        (self.period << 2).rotate_left(32)
    }

    pub fn of_attempt(&mut self, id: TicketId, key: &str) -> u64 {
        let hash = self.attempted.hasher().hash_one(key);
        if self.attempted.len() < MOST_SHARING_ATTEMPTS && self.attempted.insert(hash) {
            (self.period << 2 | 2).rotate_left(32)
        } else {
            Self::of_other(id)
        }
    }

    /// The upper half of a slot map's key is odd. A message that names it finds its ticket at once.
    pub fn of_other(id: TicketId) -> u64 {
        id.data().as_ffi()
    }
}
