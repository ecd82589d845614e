//! What this client has seen change in the deployment, and has yet to act on. `upkeep.rs` takes it from here.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::witnesses::{Primaries, Primary, SlotRange};
use crate::time::Time;

/// How long acquires and releases wait for this client to vouch. Its callers' patience is well above that.
const LONGEST_HOLD_BACK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) enum Change {
    /// A connection was made again, to a server that may have restarted.
    Reconnected {
        copy: usize,
        slot: u16,
    },
    /// These slots have come to one node from another shard.
    Moved(Vec<u16>),
    Succession(Succession),
}

/// A primary has been replaced, perhaps by itself in a later term.
#[derive(Debug)]
pub(crate) struct Succession {
    pub former: Primary,
    pub heir: Primary,
    /// Those that were the former's and are the heir's, in order. There is at least one.
    pub slots: Vec<u16>,
    /// No primary after the former had been named by then.
    pub last_seen: Time,
}

#[derive(Default)]
pub(super) struct Changes {
    pending: VecDeque<Change>,
    waker: Option<Waker>,
    /// Slots on which the last round found no majority: their last primary, and when a round that named it began.
    undecided: Vec<SlotRange<(usize, Time)>>,
    /// Behind a plain address, when the last request was sent that a server confirmed before it stopped serving.
    stopped_serving: Option<Time>,
    /// By node.
    held_back_until: BTreeMap<usize, Time>,
}

impl Changes {
    /// A round has found `new`, and the one that began at `seen` had found `old`.
    pub fn on_new_primaries(&mut self, old: &Primaries, seen: Time, new: &Primaries, now: Time) -> Option<Waker> {
        let mut before = std::mem::take(&mut self.undecided);
        before.extend(old.ranges().iter().map(|range| range.clone().map(|node| (node, seen))));
        before.sort_by_key(|range| range.first);

        let mut changed = BTreeMap::<(Primary, Primary), (Vec<u16>, Time)>::new();
        for range in &before {
            let (former, last_seen) = (Primary { node: range.node.0, term: range.term }, range.node.1);
            for (first, last, heir) in new.stretches(range.first, range.last) {
                match heir {
                    None => self.undecided.push(SlotRange { first, last, ..*range }),
                    Some(heir) if heir == former => {}
                    Some(heir) => {
                        let (slots, earliest) = changed.entry((former, heir)).or_insert((Vec::new(), last_seen));
                        slots.extend(first..=last);
                        *earliest = last_seen.min(*earliest);
                    }
                }
            }
        }
        for ((former, heir), (slots, last_seen)) in changed {
            let is_promoted = before.iter().all(|range| range.node.0 != heir.node)
                && new.ranges().iter().all(|range| range.node != former.node);
            match is_promoted || heir.node == former.node {
                true => self.add_succession(Succession { former, heir, slots, last_seen }, now),
                false => self.pending.push_back(Change::Moved(slots)),
            }
        }
        self.waker.take()
    }

    /// The server behind a plain address has stopped serving. It ran a request that was sent at `last_seen`.
    pub fn on_stopped_serving(&mut self, last_seen: Time) {
        self.stopped_serving = Some(last_seen);
    }

    /// A link to the node that keeps the `copy`th copy of `slot` is up again.
    pub fn on_reconnected(&mut self, copy: usize, slot: u16, now: Time) -> Option<Waker> {
        match self.stopped_serving.take() {
            Some(last_seen) => {
                let both = Primary { node: 0, term: 0 };
                self.add_succession(Succession { former: both, heir: both, slots: vec![0], last_seen }, now);
            }
            None => self.pending.push_back(Change::Reconnected { copy, slot }),
        }
        self.waker.take()
    }

    fn add_succession(&mut self, succession: Succession, now: Time) {
        self.held_back_until.insert(succession.heir.node, now + LONGEST_HOLD_BACK);
        self.pending.push_back(Change::Succession(succession));
    }

    pub fn next(&mut self, waker: &Waker) -> Poll<Change> {
        self.waker = Some(waker.clone());
        self.pending.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    /// Whether only renewals may go to `node`, as this client is vouching for it. An acquire would be refused, and a
    /// release could overtake the copy of its record, which would then block the name.
    pub fn holds_back(&self, node: usize, now: Time) -> bool {
        self.held_back_until.get(&node).is_some_and(|&until| now < until)
    }

    pub fn stop_holding_back(&mut self, node: usize) {
        self.held_back_until.remove(&node);
    }

    pub fn next_poll(&self, now: Time) -> Time {
        self.held_back_until.values().copied().filter(|&until| now < until).min().unwrap_or(Time::NEVER)
    }
}
