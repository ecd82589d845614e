//! From legs that are due to batches. All that is ready goes out together, and a lone operation goes at once.

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::SecondaryMap;

use super::links::{LinkId, Load};
use super::ticket::Ticket;
use super::tickets::{TicketId, Tickets};
use super::trust::SentRequest;
use super::view::View;
use crate::Mode;
use crate::settings::Topology;
use crate::store::{Batch, Op, Verb};

/// An uncontended operation weighs one. This much takes Redis well under a millisecond.
const BATCH_WEIGHT: usize = 192;
const LARGE_BATCH: usize = BATCH_WEIGHT / 3;
/// A batch of contended operations then fits the script's budget.
const CONTENDED_WEIGHT: usize = 6;
/// In Cluster each operation has a table of its own to look up.
const CLUSTER_WEIGHT: usize = 8;
/// Its key has long left the processor's caches.
const RENEWAL_WEIGHT: usize = 3;
/// What may be in flight to one node, and so the most that a renewal waits behind. A distant one needs more to be busy.
const NEARBY_FLIGHT_WEIGHT: usize = 8 * BATCH_WEIGHT;
const DISTANT_FLIGHT_WEIGHT: usize = 40 * BATCH_WEIGHT;

/// A node's outboxes, in the order in which they are emptied: a flood of acquires delays no renewal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Priority {
    Renewals,
    /// Releases and acquires, in the order in which they were asked for.
    Others,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Outbox {
    node: usize,
    priority: Priority,
}

#[derive(Default)]
struct Node {
    /// By priority. An entry counts only while `queued` says that the leg is in this outbox.
    outboxes: [VecDeque<TicketId>; 2],
    /// Requests up to this one may have overtaken a release that had to be sent again.
    overtaking_until: u64,
}

impl Node {
    fn has_renewals(&self) -> bool {
        !self.outboxes[Priority::Renewals as usize].is_empty()
    }

    fn waiting(&self) -> usize {
        self.outboxes.iter().map(VecDeque::len).sum()
    }
}

pub(super) struct Batcher {
    nodes: Vec<Node>,
    /// For each copy, the outbox that a ticket's leg is in.
    queued: Vec<SecondaryMap<TicketId, Outbox>>,
    /// Of the client's own label, which is in each of its records.
    label_bytes: usize,
}

impl Batcher {
    pub fn new(copies: usize, label_bytes: usize) -> Self {
        Self { nodes: Vec::new(), queued: vec![SecondaryMap::new(); copies], label_bytes }
    }

    pub fn nodes(&self) -> usize {
        self.nodes.len()
    }

    /// Lists a leg for the next batch to `node`. Returns whether that is news.
    pub fn enqueue(&mut self, id: TicketId, copy: usize, node: usize, verb: Verb) -> bool {
        let renews = matches!(verb, Verb::Renew { .. } | Verb::Commit { .. });
        let outbox = Outbox { node, priority: if renews { Priority::Renewals } else { Priority::Others } };
        let is_new = self.queued[copy].insert(id, outbox) != Some(outbox);
        if is_new {
            self.nodes.resize_with(self.nodes.len().max(node + 1), Node::default);
            self.nodes[node].outboxes[outbox.priority as usize].push_back(id);
        }
        is_new
    }

    /// Empties the outboxes of a node whose link is down. Its legs are listed again when that is back.
    pub fn clear(&mut self, node: usize, copy: usize) {
        for id in self.nodes.get_mut(node).into_iter().flat_map(|node| &mut node.outboxes).flat_map(std::mem::take) {
            if self.queued[copy].get(id).is_some_and(|outbox| outbox.node == node) {
                self.queued[copy].remove(id);
            }
        }
    }

    /// A release has to be sent again, so all requests up to `last_request` may have run ahead of it.
    pub fn on_release_repeated(&mut self, node: usize, last_request: u64) {
        self.nodes[node].overtaking_until = last_request;
    }

    pub fn may_have_overtaken_a_release(&self, batch: &Batch) -> bool {
        batch.request <= self.nodes[batch.node].overtaking_until
    }

    /// The next batch for `node`, if there is room and it is worth sending now. It must then be sent, as the next request.
    pub fn next_batch(&mut self, node: usize, tickets: &mut Tickets, view: &View<'_>) -> Option<(Batch, Load)> {
        if !self.may_send(node, view) {
            return None;
        }
        let (copy, full) = (view.witnesses.copy_on(node), full_batch(view));
        let (mut building, mut load) = (None::<Batch>, Load::default());
        let others = (!view.changes.holds_back(node, view.now)).then_some(Priority::Others);
        'outboxes: for priority in [Priority::Renewals].into_iter().chain(others) {
            let outbox = Outbox { node, priority };
            while let Some(&id) = self.nodes[node].outboxes[priority as usize].front() {
                let is_listed = self.queued[copy].get(id) == Some(&outbox);
                if let Some(ticket) = tickets.get_mut(id).filter(|_| is_listed)
                    && let Some((verb, primary)) = ticket.due_at(node, view)
                {
                    let leg = ticket.leg(copy);
                    let is_full = load.weight >= BATCH_WEIGHT || load.operations >= full;
                    if building.as_ref().is_some_and(|batch| is_full || batch.alone || leg.goes_alone()) {
                        break 'outboxes;
                    }
                    let batch = building.get_or_insert_with(|| Batch {
                        node,
                        request: view.links.last_request() + 1,
                        primary: view.witnesses.info(primary, view.links, view.now),
                        alone: leg.goes_alone(),
                        asking: leg.redirected_to().is_some(),
                        repeats: false,
                        ops: Vec::with_capacity(self.nodes[node].waiting().min(full)),
                    });
                    batch.repeats |= leg.is_in_doubt();
                    load.operations += 1;
                    load.renewals += usize::from(matches!(verb, Verb::Renew { .. }));
                    load.weight += weight(ticket, copy, verb, self.label_bytes, view);
                    batch.ops.push(Op { ticket: id, serial: ticket.serial(), claim: Arc::clone(ticket.claim()), verb });
                    ticket.on_send(copy, SentRequest { number: batch.request, sent: view.now, primary }, verb);
                }
                self.nodes[node].outboxes[priority as usize].pop_front();
                if is_listed {
                    self.queued[copy].remove(id);
                }
            }
        }
        let mut batch = building?;
        batch.ops.sort_by_key(Op::rank);
        Some((batch, load))
    }

    fn may_send(&self, node: usize, view: &View<'_>) -> bool {
        let (link, node) = (view.links.get(LinkId::locks(node)), &self.nodes[node]);
        if node.waiting() == 0 || !link.is_up() {
            return false;
        }
        let (in_flight, full) = (link.load(), full_batch(view));
        match (node.has_renewals(), link.is_nearby()) {
            // They get the most room: there are only as many as locks are held, and each has a deadline.
            (true, _) => in_flight.weight < RENEWAL_WEIGHT * DISTANT_FLIGHT_WEIGHT,
            (false, false) => in_flight.weight < DISTANT_FLIGHT_WEIGHT,
            // With a full batch to work on it answers soon, and a small one now would only add to its work.
            (false, true) => {
                in_flight.weight < NEARBY_FLIGHT_WEIGHT && (node.waiting() >= full || in_flight.operations < full)
            }
        }
    }
}

/// Whether there are enough callers for it to pay that all who are ready run before the next batch is made.
pub(super) fn gathers(view: &View<'_>) -> bool {
    view.callers.len() > 2
}

/// Whether the callers that `batch` has granted should run, and send again, before another reply is read. If all replies
/// were read first, client and Redis would take turns to idle. The tasks may take long, so no renewal waits for them.
pub(super) fn callers_go_first(batch: &Batch, view: &View<'_>) -> bool {
    let acquires = matches!(batch.ops.last(), Some(Op { verb: Verb::Acquire { .. }, .. }));
    acquires && batch.ops.len() >= LARGE_BATCH && !view.links.await_a_renewal()
}

/// Each caller sends an acquire and a release, so this makes two batches of them. The client then prepares one while
/// Redis runs the other.
fn full_batch(view: &View<'_>) -> usize {
    view.callers.len().clamp(BATCH_WEIGHT / 2, BATCH_WEIGHT * 2)
}

/// About how many uncontended operations Redis could do in the time of this one.
fn weight(ticket: &Ticket, copy: usize, verb: Verb, label_bytes: usize, view: &View<'_>) -> usize {
    let (claim, met_others) = (ticket.claim(), ticket.leg(copy).is_contended());
    let contended = match verb {
        // Were one of a line deferred, those behind it could overtake it.
        Verb::Acquire { .. } => met_others || ticket.caller().is_some_and(|caller| view.callers.has_neighbour(caller)),
        Verb::Commit { .. } | Verb::Renew { .. } => met_others && claim.mode != Mode::Exclusive,
        Verb::Release { .. } => met_others,
    };
    let steps = match verb {
        _ if contended => CONTENDED_WEIGHT,
        Verb::Renew { .. } if view.topology == Topology::Cluster => CLUSTER_WEIGHT + RENEWAL_WEIGHT,
        _ if view.topology == Topology::Cluster => CLUSTER_WEIGHT,
        Verb::Renew { .. } => RENEWAL_WEIGHT,
        _ => 1,
    };
    steps + (claim.key.len() + claim.label.as_ref().map_or(label_bytes, |label| label.len())) / 256
}
