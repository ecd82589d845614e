//! What a client does about the changes that it sees. Vouching runs as it is, over the simulated network, but only on
//! the slots that schedules use.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::calls::{Flag, NAMES};
use super::world::{Event, World, note};
use crate::engine::Change;
use crate::vouch::vouch;

#[derive(Default)]
pub struct Upkeep {
    /// Each ends with a slot of its node.
    vouching: FuturesUnordered<LocalBoxFuture<'static, u16>>,
    woken: Arc<Flag>,
    /// It acts on no change, as if it had not seen it.
    pub is_off: bool,
}

impl Upkeep {
    pub fn is_vouching(&self) -> bool {
        !self.vouching.is_empty()
    }
}

impl World {
    pub fn resume_woken_upkeep(&mut self, client: usize) {
        if self.clients[client].upkeep.woken.take() {
            let delay = self.up_to(self.setup.latency / 4);
            self.after(delay, Event::Upkeep(client));
        }
    }

    pub fn run_upkeep(&mut self, client: usize) {
        let waker = Waker::from(Arc::clone(&self.clients[client].upkeep.woken));
        while let Poll::Ready(change) = self.with_engine(client, |engine, _| engine.next_change(&waker)) {
            self.follow(client, change);
        }
        let context = &mut Context::from_waker(&waker);
        while let Poll::Ready(Some(slot)) = self.clients[client].upkeep.vouching.poll_next_unpin(context) {
            note!(self, "client {client} has done its vouching");
            self.tend(client, slot);
        }
        self.run_woken(client);
    }

    fn follow(&mut self, client: usize, change: Change) {
        let used = Vec::from_iter((0..NAMES.len()).map(|name| self.slot(name)).chain([0]));
        match change {
            Change::Succession(mut succession) => {
                let first = succession.slots[0];
                succession.slots.retain(|slot| used.contains(slot) || *slot == first);
                note!(self, "client {client} sees {succession:?}");
                if self.clients[client].upkeep.is_off {
                    return self.with_engine(client, |engine, now| engine.on_vouching_ended(succession.heir.node, now));
                }
                let real = self.clients[client].real.clone();
                self.clients[client].upkeep.vouching.push(Box::pin(async move {
                    vouch(real.shared(), &succession).await;
                    first
                }));
            }
            _ if self.clients[client].upkeep.is_off => {}
            Change::Reconnected { slot, .. } => self.tend(client, slot),
            Change::Moved(slots) => self.tend(client, slots[0]),
        }
    }
}
