//! Trust, renewal, local queues, turns and reclaim, as a state machine with time passed in and no I/O.
//!
//! A *caller* is one call of `lock`, and later its guard. A *ticket* is one id in Redis; it has a *leg* for each node
//! that keeps a copy of the lock. Every event updates a leg and then *reviews* its ticket, which decides afresh what
//! the caller may be told and what to send next. No decision depends on the order in which events came.

mod answers;
mod callers;
mod dispatch;
mod epochs;
mod holding;
mod line;
mod nodes;
mod replies;
mod rule;
mod seeking;
mod serials;
mod ticket;
mod witnesses;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(crate) use callers::{CallerId, PATIENCE, Patience};
use foldhash::HashMap;
pub(crate) use nodes::SHORTEST_TIMEOUT;
pub(crate) use replies::Failure;
pub(crate) use rule::Rule;
#[cfg(test)]
pub(crate) use rule::TAKEN_OUT;
use slotmap::SlotMap;
pub(crate) use witnesses::Reign;

use self::callers::Caller;
use self::line::Line;
use self::nodes::Node;
use self::serials::Serials;
use self::ticket::{Stage, Ticket, TicketId};
use self::witnesses::Witnesses;
use crate::settings::{Settings, Shape};
use crate::store::Batch;
use crate::telemetry::Event;
use crate::time::Time;

/// I/O that the engine wants done.
#[derive(Debug)]
pub(crate) enum Action {
    /// Open a link, and answer within the timeout with `on_link_up` or `on_link_down`.
    Connect(usize, Duration),
    /// Drop the link or the attempt to open it, and report nothing more of it.
    Disconnect(usize),
    /// Answer with `on_reply`.
    Send(Batch),
    /// Ask the witnesses, giving each this long, and answer with `on_round`.
    Round(Duration),
}

pub(crate) struct Engine {
    shape: Shape,
    grace: Option<Duration>,
    /// The client's own lease, which sets the pace of timeouts and retries.
    lease: Duration,
    callers: SlotMap<CallerId, Caller>,
    tickets: SlotMap<TicketId, Ticket>,
    lines: HashMap<Arc<str>, Line>,
    timers: BTreeSet<(Time, TicketId)>,
    deadlines: BTreeSet<(Time, CallerId)>,
    /// When `expire` is to be called next, and whether that has become earlier since it was.
    next_expiry: Time,
    earlier_deadline: bool,
    events: Vec<Event>,
    nodes: Vec<Node>,
    witnesses: Witnesses,
    last_request: u64,
    serials: Serials,
    /// Releases that no majority has confirmed yet.
    unsettled: usize,
    closed: bool,
    random: fastrand::Rng,
    /// Whether `poll` has something to do before the time that it last returned.
    stirred: bool,
    next_poll: Time,
    woken: Vec<Waker>,
}

impl Engine {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        let fixed_nodes = if settings.shape.fails_over() { 0 } else { settings.shape.copies() };
        Self {
            shape: settings.shape,
            grace: settings.grace,
            lease: settings.lease,
            callers: SlotMap::with_key(),
            tickets: SlotMap::with_key(),
            lines: HashMap::default(),
            timers: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            next_expiry: Time::NEVER,
            earlier_deadline: false,
            events: Vec::new(),
            nodes: std::iter::repeat_with(Node::default).take(fixed_nodes).collect(),
            witnesses: Witnesses::default(),
            last_request: 0,
            serials: Serials::default(),
            unsettled: 0,
            closed: false,
            random: fastrand::Rng::with_seed(seed),
            stirred: false,
            next_poll: Time::NEVER,
            woken: Vec::new(),
        }
    }

    /// Fires what is due, adds the I/O to do to `actions`, and returns when to be called again at the latest.
    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) -> Time {
        // Bounded, so that callers get the engine in between when 100,000 renewals fall due together.
        for _ in 0..1024 {
            match self.timers.first() {
                Some(&(at, timer)) if at <= now => {
                    self.timers.pop_first();
                    self.on_ticket_timer(timer, now);
                }
                _ => break,
            }
        }
        let deadline = self.fire_deadlines(now);
        let links = self.poll_links(now, actions);
        let silence = self.dispatch(now, actions);
        let round = self.poll_round(now, actions);
        let timer = self.timers.first().map_or(Time::NEVER, |&(at, _)| at);
        self.stirred = false;
        self.next_poll = timer.min(deadline).min(links).min(silence).min(round);
        self.next_poll
    }

    fn fire_deadlines(&mut self, now: Time) -> Time {
        for _ in 0..1024 {
            let Some(&(_, id)) = self.deadlines.first().filter(|&&(at, _)| at <= now) else { break };
            self.deadlines.pop_first();
            self.on_deadline(id, now);
        }
        self.deadlines.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Fires callers' deadlines, as `poll` does but with no I/O, and returns when to be called again.
    pub fn expire(&mut self, now: Time) -> Time {
        if self.next_expiry <= now {
            self.next_expiry = self.fire_deadlines(now);
        }
        self.next_expiry
    }

    /// Whether `expire` should be called before the time that it last returned. It says so once.
    pub fn take_earlier_deadline(&mut self) -> bool {
        std::mem::take(&mut self.earlier_deadline)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Whether `poll` should be called now. It says so once.
    pub fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.stirred)
    }

    /// The callers that have news. They are woken outside the lock that guards the engine.
    pub fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.woken)
    }

    /// Whether a majority has confirmed every release, and so has each other node that works.
    pub fn is_settled(&self) -> bool {
        self.unsettled == 0 && !self.tickets.values().any(|ticket| self.awaits_straggler(ticket))
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.callers.is_empty() && self.tickets.is_empty() && self.lines.is_empty() && self.timers.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    fn set_timer(&mut self, timer: TicketId, old: Time, new: Time) {
        if old != new {
            if old != Time::NEVER {
                self.timers.remove(&(old, timer));
            }
            if new != Time::NEVER {
                self.timers.insert((new, timer));
            }
            self.stirred |= new < self.next_poll;
        }
    }

    fn on_ticket_timer(&mut self, id: TicketId, now: Time) {
        if let Some(ticket) = self.tickets.get_mut(id) {
            ticket.timer = Time::NEVER;
            self.review(id, now);
        }
    }

    /// Acts on all that is known about a ticket.
    fn review(&mut self, id: TicketId, now: Time) {
        let Some(ticket) = self.tickets.get(id) else { return };
        let look_again = match ticket.stage {
            Stage::Seeking(_) => self.review_seeking(id, now),
            Stage::Holding(_) => self.review_holding(id, now),
            Stage::Leaving(_) => self.review_leaving(id, now),
        };
        // `None`: it has moved to another stage, which has been reviewed, or it is gone.
        if let Some(look_again) = look_again {
            // A timer that is too early only causes another review, and most tickets are gone before then.
            let old = self.tickets[id].timer;
            let timer = look_again.min(self.schedule_legs(id, now)).min(old);
            self.tickets[id].timer = timer;
            self.set_timer(id, old, timer);
        }
    }

    /// Lets `update` change each ticket, and reviews those for which it returns true.
    fn review_where(&mut self, now: Time, mut update: impl FnMut(&mut Ticket) -> bool) {
        let changed: Vec<TicketId> = self.tickets.iter_mut().filter_map(|(id, t)| update(t).then_some(id)).collect();
        for id in changed {
            self.review(id, now);
        }
    }

    /// Somewhere between half of `duration` and all of it.
    fn jitter(&mut self, duration: Duration) -> Duration {
        duration.mul_f64(0.5 + self.random.f64() / 2.0)
    }
}

/// The part of `duration` that can be counted on, as another machine's clock may run 1% faster.
fn less_drift(duration: Duration) -> Duration {
    if !Rule::Drift.applies() {
        return duration;
    }
    duration.saturating_sub(duration / 100 + Duration::from_millis(2))
}
