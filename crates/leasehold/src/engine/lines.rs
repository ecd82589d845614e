//! A process's own waiters for each name, in arrival order. Any of them can leave in constant time.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use slotmap::SecondaryMap;

use super::CallerId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Neighbours {
    pub ahead: Option<CallerId>,
    pub behind: Option<CallerId>,
}

struct Ends {
    first: CallerId,
    last: CallerId,
}

#[derive(Default)]
pub(super) struct Lines {
    ends: HashMap<Arc<str>, Ends>,
    neighbours: SecondaryMap<CallerId, Neighbours>,
}

impl Lines {
    pub fn first(&self, key: &str) -> Option<CallerId> {
        self.ends.get(key).map(|ends| ends.first)
    }

    /// `None` if it is in no line.
    pub fn neighbours(&self, id: CallerId) -> Option<Neighbours> {
        self.neighbours.get(id).copied()
    }

    /// Returns the caller ahead.
    pub fn join(&mut self, key: &Arc<str>, id: CallerId) -> Option<CallerId> {
        let ahead = match self.ends.entry(Arc::clone(key)) {
            Entry::Occupied(ends) => Some(std::mem::replace(&mut ends.into_mut().last, id)),
            Entry::Vacant(place) => {
                place.insert(Ends { first: id, last: id });
                None
            }
        };
        if let Some(ahead) = ahead {
            self.neighbours[ahead].behind = Some(id);
        }
        self.neighbours.insert(id, Neighbours { ahead, behind: None });
        ahead
    }

    pub fn leave(&mut self, key: &str, id: CallerId) {
        let Some(Neighbours { ahead, behind }) = self.neighbours.remove(id) else { return };
        if let Some(ahead) = ahead {
            self.neighbours[ahead].behind = behind;
        }
        if let Some(behind) = behind {
            self.neighbours[behind].ahead = ahead;
        }
        match (ahead, behind) {
            (None, None) => drop(self.ends.remove(key)),
            (None, Some(first)) => self.ends.get_mut(key).into_iter().for_each(|ends| ends.first = first),
            (Some(last), None) => self.ends.get_mut(key).into_iter().for_each(|ends| ends.last = last),
            (Some(_), Some(_)) => {}
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.neighbours.is_empty()
    }
}
