//! A ticket's number in Redis, which no other ticket of its name ever has.
//!
//! Tickets of different names share one where they can, which saves Redis a quarter of its work. The lowest three bits of
//! the upper half tell the three kinds apart, and from watchers, whose upper half is zero.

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
        (self.period << 3 | 2).rotate_left(32)
    }

    pub fn of_attempt(&mut self, id: TicketId, key: &str) -> u64 {
        let hash = self.attempted.hasher().hash_one(key);
        if self.attempted.len() < MOST_SHARING_ATTEMPTS && self.attempted.insert(hash) {
            (self.period << 3 | 4).rotate_left(32)
        } else {
            Self::of_other(id)
        }
    }

    /// The upper half of a slot map's key is odd. A message that names it finds its ticket at once.
    pub fn of_other(id: TicketId) -> u64 {
        id.data().as_ffi()
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn a_name_gets_no_serial_twice_and_none_of_a_watchers() {
        let (mut tickets, mut seen) = (SlotMap::<TicketId, ()>::with_key(), HashSet::default());
        for period in [0, 1, 2, 1 << 28, 1 << 29, 1 << 30, 1 << 31, 1 << 32] {
            let mut serials = Serials { period, ..Serials::default() };
            let [first, second] = [(); 2].map(|()| serials.of_attempt(tickets.insert(()), "name"));
            for serial in [serials.of_head(), first, second, Serials::of_other(tickets.insert(()))] {
                assert!(serial >> 32 > 0 && seen.insert(serial), "{serial:x} in period {period}");
            }
            assert_eq!(serials.of_attempt(tickets.insert(()), "another name"), first);
        }
    }
}
