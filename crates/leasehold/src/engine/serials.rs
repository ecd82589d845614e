//! A ticket's number in Redis, which no other ticket of its name ever has.
//!
//! Tickets of different names share one where they can: their records are then equal, and a script builds only one.

use std::hash::BuildHasher;

use foldhash::HashSet;

/// Those below are watchers'.
const FIRST: u64 = 1 << 32;
const MOST_SHARING: usize = 1024;

pub(super) struct Serials {
    last: u64,
    shared: u64,
    /// Hashes of the keys that have had the shared one.
    sharing: HashSet<u64>,
}

impl Default for Serials {
    fn default() -> Self {
        Self { last: FIRST, shared: FIRST, sharing: HashSet::default() }
    }
}

impl Serials {
    /// One that no other ticket has.
    pub fn unique(&mut self) -> u64 {
        self.last += 1;
        self.last
    }

    pub fn shared(&mut self, key: &str) -> u64 {
        let hash = self.sharing.hasher().hash_one(key);
        if self.sharing.len() == MOST_SHARING || !self.sharing.insert(hash) {
            self.sharing.clear();
            self.sharing.insert(hash);
            self.shared = self.unique();
        }
        self.shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_share_serials_but_none_gets_one_twice_or_a_watchers() {
        let (mut serials, mut seen, mut random) = (Serials::default(), HashSet::default(), fastrand::Rng::with_seed(1));
        for names in [1, 3, 100_000] {
            for _ in 0..5000 {
                let name = random.u32(..names).to_string();
                let serial = if random.bool() { serials.shared(&name) } else { serials.unique() };
                assert!(serial >= FIRST && seen.insert((name, serial)));
            }
        }
        serials.shared("twice");
        assert_eq!(serials.shared("twice"), serials.shared("another name"));
    }
}
