//! Every decision about locks, as a state machine that is given the time and does no I/O.
//!
//! Each piece of state has one owner, and `Engine` only routes events between them:
//!
//! | owner | state |
//! | --- | --- |
//! | [`callers`], [`lines`] | each call of `lock`, its deadline, and its place among this process's waiters |
//! | [`ticket`], [`tickets`] | each id in Redis, its stage, and its trust |
//! | [`quorum`] | the agreement on a token |
//! | [`links`] | connections, and what is in flight on them |
//! | [`witnesses`] | who the primaries are |
//! | [`changes`] | what has changed among them, and is not acted on yet |
//! | [`batcher`] | what is ready to be sent |
//! | [`calls`] | requests that hold no lock |
//! | [`self_waits`] | which task or thread has asked for what, for a warning |
//!
//! Events come in through [`from_callers`], [`from_redis`] and `poll`. Each ends in a [`review`] of the tickets that
//! it touched. What should follow is returned as [`Effects`] and [`Action`]s.

mod batcher;
mod callers;
mod calls;
mod changes;
mod effects;
mod epochs;
mod from_callers;
mod from_redis;
mod lines;
mod links;
mod pace;
mod quorum;
mod review;
mod self_waits;
mod serials;
mod ticket;
mod tickets;
mod timers;
mod trust;
mod view;
mod witnesses;

pub(crate) use callers::{CallerId, WaitMode};
pub(crate) use calls::{Call, CallId, CallReply, Target};
pub(crate) use changes::{Change, Succession};
pub(crate) use effects::{Action, Effects, Failure, Next, SentCall};
pub(crate) use links::{LinkId, LinkKind};
pub(crate) use pace::{PATIENCE, SHORTEST_TIMEOUT};
pub(crate) use tickets::TicketId;
pub(crate) use trust::less_drift;
pub(crate) use witnesses::{Primary, SlotRange, freshness_of};

use self::batcher::Batcher;
use self::callers::Callers;
use self::calls::Calls;
use self::changes::Changes;
use self::epochs::Epochs;
use self::links::Links;
use self::pace::Pace;
use self::self_waits::SelfWaits;
use self::tickets::Tickets;
use self::timers::MOST_FIRED;
use self::view::view;
use self::witnesses::Witnesses;
use crate::settings::{Settings, Topology};
use crate::telemetry::Event;
use crate::time::Time;

pub(crate) struct Engine {
    topology: Topology,
    pace: Pace,
    callers: Callers,
    tickets: Tickets,
    links: Links,
    witnesses: Witnesses,
    changes: Changes,
    /// With `grace=off` there is no grace period to begin or to end.
    follows_changes: bool,
    batcher: Batcher,
    calls: Calls,
    epochs: Epochs,
    self_waits: SelfWaits,
    effects: Effects,
    /// Once closed, when it stops waiting for its releases.
    closing_until: Option<Time>,
    /// What `poll` and `expire` last returned, or have since been asked to keep to.
    next_poll: Time,
    next_expiry: Time,
}

impl Engine {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            topology: settings.topology,
            pace: Pace::new(settings.lease, seed),
            callers: Callers::default(),
            tickets: Tickets::default(),
            links: Links::default(),
            witnesses: Witnesses::new(settings.topology, settings.lease, settings.grace),
            changes: Changes::default(),
            follows_changes: settings.grace.is_some(),
            batcher: Batcher::new(settings.topology.copies(), settings.label.len()),
            calls: Calls::default(),
            epochs: Epochs::default(),
            self_waits: SelfWaits::default(),
            effects: Effects::default(),
            closing_until: None,
            next_poll: Time::NEVER,
            next_expiry: Time::NEVER,
        }
    }

    /// To be called after every other method, and carried out once the engine's mutex is released.
    pub fn take_effects(&mut self) -> Effects {
        let deadline = self.next_deadline();
        let timer = deadline.min(self.tickets.next_timer());
        self.effects.poll |= timer < self.next_poll;
        self.effects.expire = deadline < self.next_expiry;
        (self.next_poll, self.next_expiry) = (self.next_poll.min(timer), self.next_expiry.min(deadline));
        std::mem::take(&mut self.effects)
    }

    /// Fires what is due, and adds the I/O to do to `actions`.
    pub fn poll(&mut self, now: Time, actions: &mut Vec<Action>) -> Next {
        self.fire_ticket_timers(now);
        self.fire_deadlines(now);
        while let Some(link) = self.links.silent(&self.pace, now) {
            self.on_link_down(link, None, now);
        }
        self.effects.poll = false;
        let pause_ends = self.send(now, actions);
        self.links.poll(&self.pace, now, actions);
        let mut round = self.witnesses.next_round(|| self.links.await_any_answer());
        if round <= now {
            actions.push(Action::Round(self.witnesses.begin_round(&self.pace, now)));
            round = Time::NEVER;
        }
        let timers = [
            self.tickets.next_timer(),
            self.next_deadline(),
            self.links.next_poll(&self.pace),
            self.changes.next_poll(now),
        ];
        self.next_poll = timers.into_iter().chain(self.closing_until).fold(round.min(pause_ends), Time::min);
        match self.closing_until {
            Some(until) if until <= now || !self.awaits_releases(now) => Next::Never,
            _ if self.next_poll <= now || batcher::gathers(view!(self, now)) => Next::AfterOthers(self.next_poll),
            _ => Next::At(self.next_poll),
        }
    }

    /// Fires callers' deadlines, as `poll` does but with no I/O, and returns when to be called again.
    pub fn expire(&mut self, now: Time) -> Time {
        if self.next_expiry <= now {
            self.fire_deadlines(now);
            self.next_expiry = self.next_deadline();
        }
        self.next_expiry
    }

    /// Whether a majority has yet to confirm a release, or any other server that works has.
    pub fn awaits_releases(&self, now: Time) -> bool {
        self.tickets.iter().any(|(_, ticket)| ticket.awaits_release(view!(self, now)))
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.callers.is_empty() && self.tickets.is_empty()
    }

    fn next_deadline(&self) -> Time {
        self.callers.next_timer().min(self.calls.next_timer()).min(self.self_waits.next_timer())
    }

    fn fire_ticket_timers(&mut self, now: Time) {
        self.tickets.take_revoked().into_iter().for_each(|id| self.ask_again(id, now));
        for _ in 0..MOST_FIRED {
            let Some(id) = self.tickets.take_due(now) else { break };
            self.review(id, now);
        }
    }

    fn fire_deadlines(&mut self, now: Time) {
        for _ in 0..MOST_FIRED {
            let Some(id) = self.callers.take_due(now) else { break };
            self.on_caller_timer(id, now);
        }
        self.calls.expire(&self.links, now, &mut self.effects);
        while let Some(claim) = self.self_waits.take_due(&self.callers, now) {
            self.effects.log.push(Event::WaitsForItself(claim));
        }
    }

    /// Returns when a call's pause ends.
    fn send(&mut self, now: Time, actions: &mut Vec<Action>) -> Time {
        for node in 0..self.batcher.nodes() {
            while let Some((batch, load)) = self.batcher.next_batch(node, &mut self.tickets, view!(self, now)) {
                self.links.send(LinkId::locks(node), load, now);
                actions.push(Action::Send(batch));
            }
        }
        let send = |call| actions.push(Action::Call(call));
        self.calls.dispatch((&mut self.links, &mut self.witnesses), now, &mut self.effects, send)
    }
}
