//! The connections to each node: when to open one, what is in flight on it, and when to give up on it.
//!
//! Every failure is handled alike: the link is dropped, and all that depended on it is sent again.

use std::collections::VecDeque;
use std::time::Duration;

use super::Action;
use super::pace::{PATIENCE, Pace, SHORTEST_TIMEOUT};
use crate::Error;
use crate::time::Time;

const NEARBY: Duration = Duration::from_millis(3);
/// After this it is not worth a connection and its heartbeats.
const LONGEST_BULK_IDLE: Duration = Duration::from_secs(30);
/// An idle client stops connecting after so many, which take about a minute.
const MOST_IDLE_FAILURES: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkId {
    pub node: usize,
    pub kind: LinkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum LinkKind {
    /// Batches, messages to this client, and calls with a small reply.
    Locks,
    /// Fenced writes and long listings. Redis closes a subscribed connection whose replies pass 32 MB, and a renewal
    /// waits behind all that is sent before it.
    Bulk,
    /// To a node that was the primary, and may be a replica now.
    Former,
}

const KINDS: [LinkKind; 3] = [LinkKind::Locks, LinkKind::Bulk, LinkKind::Former];

impl LinkId {
    pub fn locks(node: usize) -> Self {
        Self { node, kind: LinkKind::Locks }
    }

    pub fn bulk(node: usize) -> Self {
        Self { node, kind: LinkKind::Bulk }
    }

    pub fn former(node: usize) -> Self {
        Self { node, kind: LinkKind::Former }
    }

    /// Different for each link, and small.
    fn index(self) -> usize {
        self.node * KINDS.len() + self.kind as usize
    }

    fn at(index: usize) -> Self {
        Self { node: index / KINDS.len(), kind: KINDS[index % KINDS.len()] }
    }
}

/// How much of Redis's work requests stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub calls: usize,
    /// The calls that must not run twice.
    pub writes: usize,
    pub operations: usize,
    pub renewals: usize,
    pub weight: usize,
}

/// How a link went down.
pub(super) struct Outage {
    /// What ends the attempts that needed it. Without one the link just broke, and they try a new one.
    pub error: Option<Error>,
    pub was_up: bool,
    pub timed_out: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down {
        retry_at: Time,
    },
    Connecting {
        until: Time,
    },
    Up,
    /// It takes no more requests, and is dropped after the last reply.
    Draining,
}

struct InFlight {
    request: u64,
    sent: Time,
    load: Load,
}

pub(super) struct Link {
    state: State,
    wanted: bool,
    /// The driver has yet to be told that it is down.
    to_disconnect: bool,
    times_up: u32,
    /// It has another link's connection. Its address may lead elsewhere by now, so it is never opened.
    is_retired: bool,
    /// Failures, and timeouts among them, since the last good reply.
    failures: u32,
    timeouts: u32,
    trouble: Option<Error>,
    in_flight: VecDeque<InFlight>,
    last_heard: Time,
    /// When the last request that had a good reply was sent.
    last_served: Time,
    round_trip: Duration,
    nearby: bool,
}

static NEVER_USED: Link = Link::new();

impl Link {
    const fn new() -> Self {
        Self {
            state: State::Down { retry_at: Time::ZERO },
            wanted: false,
            to_disconnect: false,
            times_up: 0,
            is_retired: false,
            failures: 0,
            timeouts: 0,
            trouble: None,
            in_flight: VecDeque::new(),
            last_heard: Time::ZERO,
            last_served: Time::ZERO,
            round_trip: Duration::ZERO,
            nearby: false,
        }
    }

    pub fn is_up(&self) -> bool {
        self.state == State::Up
    }

    /// Whether it is down, and cannot be opened again.
    pub fn is_gone(&self) -> bool {
        self.is_retired && !self.is_up()
    }

    pub fn has_reconnected(&self) -> bool {
        self.times_up > 1
    }

    /// Whether it is worth opening again with nothing to send, to see what has become of the server.
    pub fn is_missed(&self) -> bool {
        self.times_up > 0 && self.failures < MOST_IDLE_FAILURES && !self.trouble.as_ref().is_some_and(Error::is_lasting)
    }

    /// The last thing that went wrong, unless it has worked since.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    /// Whether it has answered quickly and been busy since, so that a slow answer only means much work.
    pub fn is_nearby(&self) -> bool {
        self.nearby
    }

    pub fn last_heard(&self) -> Time {
        self.last_heard
    }

    /// Whether it is up, and has kept no request waiting for most of a timeout.
    pub fn is_responsive(&self, now: Time) -> bool {
        self.is_up() && self.silent_since().is_none_or(|since| now.since(since) < SHORTEST_TIMEOUT * 4 / 5)
    }

    pub fn load(&self) -> Load {
        self.in_flight.iter().fold(Load::default(), |sum, InFlight { load, .. }| Load {
            calls: sum.calls + load.calls,
            writes: sum.writes + load.writes,
            operations: sum.operations + load.operations,
            renewals: sum.renewals + load.renewals,
            weight: sum.weight + load.weight,
        })
    }

    /// Waiting behind other requests that are being answered is not silence.
    fn silent_since(&self) -> Option<Time> {
        self.in_flight.front().map(|oldest| oldest.sent.max(self.last_heard))
    }

    fn timeout(&self, kind: LinkKind, pace: &Pace) -> Duration {
        match kind {
            // No renewal waits for it, and giving up leaves a write in doubt.
            LinkKind::Bulk if self.load().writes > 0 => PATIENCE,
            _ => pace.timeout(self.timeouts),
        }
    }

    fn silence_limit(&self, kind: LinkKind, pace: &Pace) -> Time {
        self.silent_since().map_or(Time::NEVER, |since| since + self.timeout(kind, pace))
    }

    /// When it is dropped for having nothing to do.
    fn idle_limit(&self, kind: LinkKind) -> Time {
        match (self.state, kind) {
            _ if !self.in_flight.is_empty() => Time::NEVER,
            (State::Draining, _) => Time::ZERO,
            (State::Up, LinkKind::Bulk | LinkKind::Former) => self.last_heard + LONGEST_BULK_IDLE,
            _ => Time::NEVER,
        }
    }
}

#[derive(Default)]
pub(super) struct Links {
    /// By `LinkId::index`.
    links: Vec<Link>,
    last_request: u64,
    /// The driver has yet to be told to keep this node's connection.
    retiring: Option<usize>,
}

impl Links {
    pub fn get(&self, id: LinkId) -> &Link {
        self.links.get(id.index()).unwrap_or(&NEVER_USED)
    }

    fn get_mut(&mut self, id: LinkId) -> &mut Link {
        if self.links.len() <= id.index() {
            self.links.resize_with(id.index() + 1, Link::new);
        }
        &mut self.links[id.index()]
    }

    pub fn ids(&self) -> impl Iterator<Item = LinkId> + use<> {
        (0..self.links.len()).map(LinkId::at)
    }

    pub fn longest_round_trip(&self) -> Duration {
        let of_locks = self.links.iter().step_by(KINDS.len());
        of_locks.filter(|link| link.is_up()).map(|link| link.round_trip).max().unwrap_or_default()
    }

    pub fn await_a_renewal(&self) -> bool {
        self.links.iter().any(|link| link.load().renewals > 0)
    }

    pub fn await_any_answer(&self) -> bool {
        self.links.iter().any(|link| !link.in_flight.is_empty() || matches!(link.state, State::Connecting { .. }))
    }

    /// Has it opened if it is not. Returns whether that is news.
    pub fn want(&mut self, id: LinkId) -> bool {
        !std::mem::replace(&mut self.get_mut(id).wanted, true)
    }

    /// The number of the latest request, on any link.
    pub fn last_request(&self) -> u64 {
        self.last_request
    }

    /// Counts a request as sent, with the number after the last.
    pub fn send(&mut self, id: LinkId, load: Load, now: Time) -> u64 {
        self.last_request += 1;
        let request = self.last_request;
        self.get_mut(id).in_flight.push_back(InFlight { request, sent: now, load });
        request
    }

    /// False once the link that it was sent on has been dropped.
    pub fn awaits(&self, id: LinkId, request: u64) -> bool {
        self.get(id).in_flight.iter().any(|in_flight| in_flight.request == request)
    }

    pub fn on_reply(&mut self, id: LinkId, request: u64, now: Time) {
        let link = self.get_mut(id);
        let place = link.in_flight.iter().position(|in_flight| in_flight.request == request);
        let Some(InFlight { sent, .. }) = place.and_then(|place| link.in_flight.remove(place)) else { return };
        (link.last_heard, link.round_trip) = (now, now.since(sent));
        link.nearby = link.round_trip < NEARBY || (link.nearby && !link.in_flight.is_empty());
        (link.failures, link.timeouts, link.trouble) = (0, 0, None);
    }

    /// Returns whether it was awaited.
    pub fn on_up(&mut self, id: LinkId, now: Time) -> bool {
        let link = self.get_mut(id);
        let awaited = matches!(link.state, State::Connecting { .. });
        if awaited {
            (link.state, link.wanted, link.trouble, link.nearby) = (State::Up, false, None, false);
            (link.last_heard, link.times_up) = (now, link.times_up.saturating_add(1));
        }
        awaited
    }

    pub fn on_down(&mut self, id: LinkId, error: Option<Error>, pace: &Pace, now: Time) -> Outage {
        let link = self.get_mut(id);
        let fell_silent = link.silence_limit(id.kind, pace) <= now;
        let timed_out = fell_silent || matches!(link.state, State::Connecting { until } if until <= now);
        let was_up = matches!(link.state, State::Up | State::Draining);
        link.state = State::Down { retry_at: now + pace.backoff(link.failures) };
        (link.failures, link.timeouts) = (link.failures + 1, link.timeouts + u32::from(timed_out));
        (link.to_disconnect, link.wanted) = (true, false);
        link.trouble = error.clone().or_else(|| fell_silent.then(Error::silence)).or(link.trouble.take());
        link.in_flight.clear();
        // What ended this one may have ended the node's other, unnoticed.
        self.drain(LinkId::bulk(id.node));
        Outage { error, was_up, timed_out }
    }

    /// A batch has run, so the server was a primary after that was sent.
    pub fn on_served(&mut self, id: LinkId, request: u64) {
        let link = self.get_mut(id);
        let sent = link.in_flight.iter().find(|in_flight| in_flight.request == request).map(|in_flight| in_flight.sent);
        link.last_served = sent.unwrap_or(link.last_served);
    }

    /// Keeps the connection of a node's link for locks, which is going down, as the link to the former primary.
    /// Returns when it last served.
    pub fn retire(&mut self, node: usize) -> Time {
        self.retiring = Some(node);
        self.get(LinkId::locks(node)).last_served
    }

    /// Replaces a link without leaving the writes that are in flight on it in doubt.
    pub fn drain(&mut self, id: LinkId) {
        if self.get(id).is_up() {
            self.get_mut(id).state = State::Draining;
        }
    }

    /// A link that has been silent for too long.
    pub fn silent(&self, pace: &Pace, now: Time) -> Option<LinkId> {
        self.ids().find(|&id| self.get(id).silence_limit(id.kind, pace) <= now)
    }

    /// Drops and opens links.
    pub fn poll(&mut self, pace: &Pace, now: Time, actions: &mut Vec<Action>) {
        if let Some(node) = self.retiring.take() {
            *self.get_mut(LinkId::former(node)) =
                Link { state: State::Up, last_heard: now, is_retired: true, ..Link::new() };
            actions.push(Action::Retire(node));
        }
        for (id, link) in self.ids().zip(&mut self.links) {
            if link.idle_limit(id.kind) <= now {
                (link.state, link.to_disconnect) = (State::Down { retry_at: now }, true);
            }
            if std::mem::take(&mut link.to_disconnect) {
                actions.push(Action::Disconnect(id));
            }
            if link.wanted && matches!(link.state, State::Down { retry_at } if retry_at <= now) {
                // Opening a link takes several round trips.
                let timeout = pace.timeout(link.timeouts) * 2;
                (link.state, link.wanted) = (State::Connecting { until: now + timeout }, false);
                actions.push(Action::Connect(id, timeout));
            }
        }
    }

    /// When a link is next to be opened or given up on.
    pub fn next_poll(&self, pace: &Pace) -> Time {
        let next = |(id, link): (LinkId, &Link)| match link.state {
            State::Down { retry_at } if link.wanted => retry_at,
            _ => link.silence_limit(id.kind, pace).min(link.idle_limit(id.kind)),
        };
        self.ids().zip(&self.links).map(next).min().unwrap_or(Time::NEVER)
    }
}
