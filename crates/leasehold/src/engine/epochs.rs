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
        let Some(pause) = reply.pause else { return };
        self.closed_until.resize(self.closed_until.len().max(node + 1), Time::ZERO);
        if now >= std::mem::replace(&mut self.closed_until[node], now + pause.left) {
            events.push(Event::GraceBegan(pause));
        }
    }
}
