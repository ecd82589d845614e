//! What a node's replies have shown of its epochs. The scripts enforce them; this logs them, and tells when a node
//! keeps evicting.

use std::time::Duration;

use crate::store::Reply;
use crate::telemetry::Event;
use crate::time::Time;

pub(super) struct Epochs {
    grace: Option<Duration>,
    nodes: Vec<EpochLog>,
}

impl Epochs {
    pub fn new(grace: Option<Duration>) -> Self {
        Self { grace, nodes: Vec::new() }
    }

    /// Returns whether the node keeps evicting.
    pub fn note(&mut self, node: usize, reply: &Reply, now: Time, events: &mut Vec<Event>) -> bool {
        self.nodes.resize_with(self.nodes.len().max(node + 1), EpochLog::default);
        self.nodes[node].note(reply, self.grace, now, events)
    }
}

#[derive(Default)]
struct EpochLog {
    closed_until: Time,
    evicted_keys: Option<u64>,
    /// An eviction can take the marker, and with it the server's count of strikes.
    evicted_in_grace: bool,
    warned_of_grace: bool,
}

impl EpochLog {
    fn note(&mut self, reply: &Reply, grace: Option<Duration>, now: Time, events: &mut Vec<Event>) -> bool {
        let (was_closed, closed) = (now < self.closed_until, !reply.closed_for.is_zero());
        let rose = self.evicted_keys.replace(reply.evicted_keys).is_some_and(|seen| seen < reply.evicted_keys);
        let evicting = reply.evicting || (closed && was_closed && rose && self.evicted_in_grace);
        self.evicted_in_grace = rose || (self.evicted_in_grace && was_closed);
        if closed {
            if !was_closed {
                events.push(Event::GraceBegan { opens_in: reply.closed_for });
            }
            self.closed_until = now + reply.closed_for;
        }
        if let Some(ours) = grace
            && ours.abs_diff(reply.marker_grace) >= Duration::from_millis(1)
            && !std::mem::replace(&mut self.warned_of_grace, true)
        {
            events.push(Event::GraceDiffers { ours, theirs: reply.marker_grace });
        }
        evicting
    }
}
