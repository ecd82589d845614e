//! Logs each grace period that a node's replies show. The scripts enforce them.

use crate::store::Reply;
use crate::telemetry::Event;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Epochs {
    /// By node.
    closed_until: Vec<Time>,
}

impl Epochs {
    pub fn note(&mut self, node: usize, reply: &Reply, now: Time, events: &mut Vec<Event>) {
        if reply.closed_for.is_zero() {
            return;
        }
        self.closed_until.resize(self.closed_until.len().max(node + 1), Time::ZERO);
        if now >= std::mem::replace(&mut self.closed_until[node], now + reply.closed_for) {
            events.push(Event::GraceBegan { opens_in: reply.closed_for });
        }
    }
}
