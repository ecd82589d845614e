//! The link to each node: when to open it, when to give up on it, and what that means for its tickets.
//!
//! Every failure of a node is handled alike: the link is dropped, and all that depended on it is sent again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::epochs::EpochLog;
use super::ticket::{Stage, Stamp, Standing, TicketId};
use super::{Action, Engine};
use crate::Error;
use crate::store::Site;
use crate::time::Time;

pub(crate) const SHORTEST_TIMEOUT: Duration = Duration::from_millis(500);
const NEARBY: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(super) struct Node {
    link: Link,
    /// Something waits for the link.
    wanted: bool,
    /// The driver must drop its link.
    severed: bool,
    /// Failures, and timeouts among them, since the last good reply.
    failures: u32,
    timeouts: u32,
    trouble: Option<Error>,
    troubled_at: Time,
    pub slots: Arc<[(u16, u16)]>,
    /// One for each `Lane`. An entry counts only while its leg says that it is in this outbox.
    pub outboxes: [VecDeque<TicketId>; 2],
    pub in_flight: VecDeque<Flight>,
    pub last_heard: Time,
    pub round_trip: Duration,
    /// It has answered quickly and been busy since, so a slow answer only means that it has much to do.
    pub nearby: bool,
    /// Requests up to this one may have overtaken a release that had to be sent again.
    pub overtaken_until: u64,
    pub epochs: EpochLog,
}

pub(super) struct Flight {
    pub stamp: Stamp,
    /// Later than the stamp's if it is a visit.
    pub sent: Time,
    pub operations: usize,
    pub weight: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Down { retry_at: Time },
    Connecting { until: Time },
    Up,
}

impl Default for Link {
    fn default() -> Self {
        Self::Down { retry_at: Time::ZERO }
    }
}

impl Node {
    pub fn is_up(&self) -> bool {
        self.link == Link::Up
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.link, Link::Connecting { .. })
    }

    pub fn note_reply(&mut self, sent: Time, now: Time) {
        (self.last_heard, self.round_trip) = (now, now.since(sent));
        self.nearby = self.round_trip < NEARBY || (self.nearby && !self.in_flight.is_empty());
        (self.failures, self.timeouts, self.trouble) = (0, 0, None);
    }
}

impl Engine {
    pub(super) fn know_node(&mut self, node: usize) {
        if self.nodes.len() <= node {
            self.nodes.resize_with(node + 1, Node::default);
        }
    }

    pub(super) fn want_link(&mut self, node: usize) {
        self.stirred |= !std::mem::replace(&mut self.nodes[node].wanted, true);
    }

    /// Where a call outside the engine goes, for the `copy`th copy of `slot`. Failing that, what has gone wrong
    /// since `began`, if anything has.
    pub fn reach(&mut self, copy: usize, slot: u16, began: Time, now: Time) -> Result<(usize, Site), Option<Error>> {
        let primary = self.route(copy, slot);
        let fresh = self.round_is_fresh(now);
        if primary.is_none() || !fresh {
            self.want_round();
        }
        match primary {
            Some(primary) if !self.nodes[primary.node].is_up() => self.want_link(primary.node),
            Some(primary) if fresh => return Ok((primary.node, self.site(primary, now))),
            _ => {}
        }
        let of_node = primary.map(|primary| &self.nodes[primary.node]).filter(|node| node.troubled_at >= began);
        let of_witnesses = self.witnesses.trouble.as_ref().filter(|_| self.witnesses.troubled_at >= began);
        Err(of_witnesses.or(of_node.and_then(|node| node.trouble.as_ref())).cloned())
    }

    /// The last thing that went wrong on the way to a copy, unless it has worked since.
    pub(super) fn trouble(&self, copy: usize, slot: u16) -> Option<&Error> {
        let of_node = self.route(copy, slot).and_then(|primary| self.nodes[primary.node].trouble.as_ref());
        self.witnesses.trouble.as_ref().or(of_node)
    }

    /// Whether nothing is known to be wrong with a copy, and it has not kept a request waiting for long.
    pub(super) fn is_responsive(&self, copy: usize, slot: u16, now: Time) -> bool {
        let answers = |node: &Node| {
            let waits_since = node.in_flight.front().map_or(now, |oldest| oldest.sent.max(node.last_heard));
            node.is_up() && now.since(waits_since) < SHORTEST_TIMEOUT * 4 / 5
        };
        self.trouble(copy, slot).is_none() && self.route(copy, slot).is_some_and(|to| answers(&self.nodes[to.node]))
    }

    /// How long a node may be silent. A holder has time for several tries, and a slow network gets more each time.
    pub(super) fn timeout(&self, timeouts: u32) -> Duration {
        (self.lease / 10).clamp(SHORTEST_TIMEOUT, Duration::from_secs(1)) * (1 << (timeouts / 2).min(3))
    }

    /// The pause after `failures` in a row. It stays short beside the lease, so that an outage is hardly prolonged.
    pub(super) fn backoff(&mut self, failures: u32) -> Duration {
        let longest = (self.lease / 50).clamp(Duration::from_millis(10), Duration::from_millis(250));
        self.jitter((Duration::from_millis(1) * (1 << failures.min(8))).min(longest))
    }

    pub(super) fn longest_round_trip(&self) -> Duration {
        self.nodes.iter().filter(|node| node.is_up()).map(|node| node.round_trip).max().unwrap_or_default()
    }

    /// When a node that has not answered by then is given up on.
    pub(super) fn silence_limit(&self, node: &Node) -> Time {
        let limit = |oldest: &Flight| oldest.sent.max(node.last_heard) + self.timeout(node.timeouts);
        node.in_flight.front().map_or(Time::NEVER, limit)
    }

    pub(super) fn poll_links(&mut self, now: Time, actions: &mut Vec<Action>) -> Time {
        let mut next = Time::NEVER;
        for index in 0..self.nodes.len() {
            if self.silence_limit(&self.nodes[index]) <= now {
                self.nodes[index].timeouts += 1;
                self.on_link_down(index, None, now);
                self.nodes[index].trouble = Some(Error::of_nodes(&[]));
            }
            // Opening a link takes several round trips.
            let timeout = self.timeout(self.nodes[index].timeouts) * 2;
            let node = &mut self.nodes[index];
            if std::mem::take(&mut node.severed) {
                actions.push(Action::Disconnect(index));
            }
            match node.link {
                Link::Down { retry_at } if node.wanted && retry_at <= now => {
                    (node.link, node.wanted) = (Link::Connecting { until: now + timeout }, false);
                    actions.push(Action::Connect(index, timeout));
                }
                Link::Down { retry_at } if node.wanted => next = next.min(retry_at),
                _ => {}
            }
        }
        next
    }

    pub fn on_link_up(&mut self, index: usize, now: Time) {
        let node = &mut self.nodes[index];
        if !matches!(node.link, Link::Connecting { .. }) {
            return;
        }
        (node.link, node.wanted, node.trouble, node.nearby) = (Link::Up, false, None, false);
        self.review_where(now, |ticket| ticket.legs.iter().any(|leg| leg.due <= now && leg.in_flight.is_none()));
    }

    /// `error` is what attempts on this node end with. Without one the link just broke, and they try a new one.
    pub fn on_link_down(&mut self, index: usize, error: Option<Error>, now: Time) {
        self.nodes[index].failures += 1;
        let retry_at = now + self.backoff(self.nodes[index].failures - 1);
        let node = &mut self.nodes[index];
        let was_up = node.is_up();
        node.timeouts += u32::from(matches!(node.link, Link::Connecting { until } if until <= now));
        (node.link, node.severed, node.wanted, self.stirred) = (Link::Down { retry_at }, true, false, true);
        node.in_flight.clear();
        node.outboxes.iter_mut().for_each(VecDeque::clear);
        if error.is_some() {
            (node.trouble, node.troubled_at) = (error.clone(), now);
        }
        let (mut affected, mut still_wanted) = (Vec::new(), false);
        for (id, ticket) in &self.tickets {
            for (copy, leg) in ticket.legs.iter().enumerate() {
                let routed = self.route(copy, ticket.claim.slot).map(|primary| primary.node);
                // Holders were restarted when the link broke, and need not be again while it stays down.
                let waits = routed == Some(index) && !was_up && !matches!(ticket.stage, Stage::Seeking(_));
                if leg.visit == Some(index) || (routed == Some(index) && !waits) {
                    affected.push((id, copy));
                }
                still_wanted |= waits && leg.due <= now;
            }
        }
        self.nodes[index].wanted = still_wanted;
        if was_up || error.is_some() {
            self.want_round();
        }
        for (id, copy) in affected {
            let Some(ticket) = self.tickets.get_mut(id) else { continue };
            ticket.restart_leg(copy);
            if let (Some(error), Stage::Seeking(_)) = (&error, &ticket.stage) {
                ticket.legs[copy].standing = Standing::Failed(error.clone().into());
            }
            self.review(id, now);
        }
    }

    /// Starts over after a driver has ended, so that another can send the releases that are left.
    pub fn forget_links(&mut self, now: Time) {
        self.on_round(Err(Error::Closed), now);
        for index in 0..self.nodes.len() {
            self.on_link_down(index, None, now);
        }
    }
}
