//! Calls that hold no lock: inspections, listings and fenced writes. They go by the same links, rounds and timeouts as
//! batches do.
//!
//! Waiting for a turn is not silence: a call's time runs only while its node does not answer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use redis::Value;
use slotmap::SlotMap;

use super::effects::{Effects, Failure, SentCall};
use super::links::{LinkId, LinkKind, Links, Load, Outage};
use super::pace::{PATIENCE, Pace, RETRY_PAUSE};
use super::timers::Timers;
use super::witnesses::{Primary, Witnesses};
use crate::Error;
use crate::store::Command;
use crate::time::Time;

/// On each link. An inspection's reply has at most about 50 KB, so these stay under the 8 MB that Redis lets a
/// subscribed connection have waiting.
const MOST_IN_FLIGHT: usize = 64;

slotmap::new_key_type! {
    pub(crate) struct CallId;
}

pub(crate) struct Call {
    pub target: Target,
    /// Without one, the call only waits until the primaries are known.
    pub command: Option<Arc<Command>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// Whichever node keeps the `copy`th copy of `slot`.
    Slot { copy: usize, slot: u16, link: LinkKind },
    /// A primary that the witnesses no longer name.
    Former(Primary),
}

impl Target {
    fn route(self, witnesses: &Witnesses) -> Option<(Primary, LinkId)> {
        match self {
            Self::Slot { copy, slot, link } => {
                witnesses.route(copy, slot).map(|primary| (primary, LinkId { node: primary.node, kind: link }))
            }
            Self::Former(primary) => Some((primary, LinkId::former(primary.node))),
        }
    }
}

/// A call's reply, and the node that gave it.
pub(crate) type CallReply = (usize, Value);

enum State {
    /// It has yet to be given a link, which it may be from then on.
    Unrouted(Time),
    Queued(LinkId),
    Sent(LinkId),
    Over(Result<CallReply, Error>),
}

struct Entry {
    call: Call,
    state: State,
    began: Time,
    /// When it first had to be sent again.
    first_setback: Option<Time>,
    timer: Time,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Calls {
    entries: SlotMap<CallId, Entry>,
    unrouted: Vec<CallId>,
    queues: BTreeMap<LinkId, VecDeque<CallId>>,
    /// When each link last answered a call. Those that wait for their turn are getting nearer to it until then.
    last_answer: BTreeMap<LinkId, Time>,
    timers: Timers<CallId>,
}

impl Calls {
    pub fn add(&mut self, call: Call, now: Time) -> CallId {
        let (state, timer) = (State::Unrouted(now), Time::NEVER);
        let id = self.entries.insert(Entry { call, state, began: now, first_setback: None, timer, waker: None });
        self.timers.set(id, &mut self.entries[id].timer, now + PATIENCE * 2);
        self.unrouted.push(id);
        id
    }

    /// One that is in flight keeps its place on the link until it is answered, so calls cannot pile up in Redis.
    pub fn remove(&mut self, id: CallId) -> Option<Result<CallReply, Error>> {
        let mut entry = self.entries.remove(id)?;
        self.timers.set(id, &mut entry.timer, Time::NEVER);
        if let State::Over(result) = entry.state { Some(result) } else { None }
    }

    /// Removes the call once it is over.
    pub fn outcome(&mut self, id: CallId, waker: &Waker) -> Poll<Result<CallReply, Error>> {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| !matches!(entry.state, State::Over(_))) {
            entry.waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(self.remove(id).unwrap_or(Err(Error::Closed)))
    }

    /// Sends what can be sent, and asks for the links and rounds that the rest need. Returns when a pause ends.
    pub fn dispatch(
        &mut self,
        (links, witnesses): (&mut Links, &mut Witnesses),
        now: Time,
        effects: &mut Effects,
        mut send: impl FnMut(SentCall),
    ) -> Time {
        let pause_ends = self.route(links, witnesses, now, effects);
        for (&link, queue) in &mut self.queues {
            while let Some(&id) = queue.front() {
                let Some(entry) = self.entries.get_mut(id).filter(|entry| matches!(entry.state, State::Queued(_)))
                else {
                    queue.pop_front();
                    continue;
                };
                let still_leads_here = |&(_, its_link): &(_, LinkId)| its_link == link && !links.get(link).is_gone();
                let primary = entry.call.target.route(witnesses).filter(still_leads_here);
                let Some(((primary, _), command)) = primary.zip(entry.call.command.clone()) else {
                    (entry.state, effects.poll) = (State::Unrouted(now), true);
                    self.unrouted.push(id);
                    continue;
                };
                // A script relies on what the witnesses have said just now, however long the call has waited.
                let (is_up, is_backed) = (links.get(link).is_up(), witnesses.are_known(now));
                if !is_up {
                    links.want(link);
                }
                if !is_backed {
                    witnesses.want_round();
                }
                if !is_up || !is_backed || links.get(link).load().calls >= MOST_IN_FLIGHT {
                    break;
                }
                let writes = usize::from(!command.may_repeat());
                let request = links.send(link, Load { calls: 1, writes, ..Load::default() }, now);
                entry.state = State::Sent(link);
                send(SentCall { id, link, request, command, primary: witnesses.info(primary, links, now) });
            }
        }
        self.queues.retain(|_, queue| !queue.is_empty());
        pause_ends
    }

    fn route(&mut self, links: &Links, witnesses: &mut Witnesses, now: Time, effects: &mut Effects) -> Time {
        let mut pause_ends = Time::NEVER;
        for id in std::mem::take(&mut self.unrouted) {
            let Some(entry @ &mut Entry { state: State::Unrouted(from), .. }) = self.entries.get_mut(id) else {
                continue;
            };
            match (&entry.call.command, entry.call.target.route(witnesses)) {
                _ if from > now => pause_ends = pause_ends.min(from),
                (None, _) if witnesses.are_known(now) => {
                    self.end(id, Ok((0, Value::Nil)), effects);
                    continue;
                }
                (_, Some((_, link))) if links.get(link).is_gone() => {
                    self.end(id, Err(Error::no_answer(false)), effects);
                    continue;
                }
                (Some(_), Some((_, link))) => {
                    entry.state = State::Queued(link);
                    self.queues.entry(link).or_default().push_back(id);
                    continue;
                }
                _ => drop(witnesses.want_round()),
            }
            self.unrouted.push(id);
        }
        pause_ends
    }

    /// Takes the calls out of their queues, so that none fails with a node that is no longer its primary.
    pub fn on_new_primaries(&mut self, now: Time, effects: &mut Effects) {
        for id in std::mem::take(&mut self.queues).into_values().flatten() {
            if let Some(entry @ Entry { state: State::Queued(_), .. }) = self.entries.get_mut(id) {
                (entry.state, effects.poll) = (State::Unrouted(now), true);
                self.unrouted.push(id);
            }
        }
    }

    /// Whether a call waits for a slot that has no primary.
    pub fn lack_a_primary(&self, witnesses: &Witnesses) -> bool {
        let calls = self.unrouted.iter().filter_map(|&id| self.entries.get(id)).map(|entry| &entry.call);
        calls.filter(|call| call.command.is_some()).any(|call| call.target.route(witnesses).is_none())
    }

    /// Redis has answered, so the call ran or was refused.
    pub fn on_reply(
        &mut self,
        sent: &SentCall,
        reply: Result<Value, Failure>,
        pace: &Pace,
        now: Time,
        effects: &mut Effects,
    ) {
        self.last_answer.insert(sent.link, now);
        match reply {
            Ok(value) => self.end(sent.id, Ok((sent.link.node, value)), effects),
            Err(Failure::Refused(error) | Failure::Node(Some(error))) => self.end(sent.id, Err(error), effects),
            Err(Failure::NoScript | Failure::Demoted) => self.retry(sent.id, Error::no_answer(false), now, effects),
            Err(_) => self.retry(sent.id, Error::misplaced(), now + pace.jitter(RETRY_PAUSE), effects),
        }
    }

    pub fn on_link_down(&mut self, link: LinkId, outage: &Outage, links: &Links, now: Time, effects: &mut Effects) {
        let error = || outage.error.clone().unwrap_or_else(|| Error::no_answer(outage.timed_out));
        let ends = |entry: &Entry| match outage.timed_out {
            true => waited_enough(entry.began.max(links.get(link).last_heard()), now),
            false => outage.error.is_some(),
        };
        for id in self.ids() {
            let entry = &self.entries[id];
            match entry.state {
                State::Sent(on) | State::Queued(on) if on != link => {}
                State::Sent(_) if entry.is_in_doubt() || ends(entry) => self.fail(id, &error(), effects),
                State::Sent(_) => self.retry(id, error(), now, effects),
                State::Queued(_) if ends(entry) => self.fail(id, &error(), effects),
                _ => {}
            }
        }
    }

    /// Ends the calls that are not sent, as each would need a round.
    pub fn on_failed_round(&mut self, error: &Error, timed_out: bool, now: Time, effects: &mut Effects) {
        for id in self.ids() {
            let Entry { state, began, .. } = &self.entries[id];
            if matches!(state, State::Unrouted(_) | State::Queued(_)) && (!timed_out || waited_enough(*began, now)) {
                self.fail(id, error, effects);
            }
        }
    }

    pub fn close(&mut self, effects: &mut Effects) {
        self.ids().into_iter().for_each(|id| self.fail(id, &Error::Closed, effects));
    }

    /// Ends the calls whose node has been silent for longer than any timeout, as when the driver does not run.
    pub fn expire(&mut self, links: &Links, now: Time, effects: &mut Effects) {
        while let Some(id) = self.timers.due(now) {
            let entry = &mut self.entries[id];
            let limit = match entry.state {
                State::Queued(link) => self.last_answer.get(&link).map_or(now, |&answered| answered + PATIENCE * 2),
                State::Sent(link) => links.get(link).last_heard() + PATIENCE * 2,
                _ => now,
            };
            if limit > now {
                self.timers.set(id, &mut entry.timer, limit);
            } else {
                self.fail(id, &Error::silence(), effects);
            }
        }
    }

    pub fn next_timer(&self) -> Time {
        self.timers.soonest()
    }

    fn ids(&self) -> Vec<CallId> {
        self.entries.keys().collect()
    }

    /// Sends it again from `at` on, unless that has gone on for too long.
    fn retry(&mut self, id: CallId, error: Error, at: Time, effects: &mut Effects) {
        let Some(entry @ Entry { state: State::Sent(_), .. }) = self.entries.get_mut(id) else { return };
        if waited_enough(*entry.first_setback.get_or_insert(at), at) {
            return self.end(id, Err(error), effects);
        }
        entry.state = State::Unrouted(at);
        self.timers.set(id, &mut entry.timer, at + PATIENCE * 2);
        self.unrouted.push(id);
    }

    fn fail(&mut self, id: CallId, error: &Error, effects: &mut Effects) {
        let error = if self.entries[id].is_in_doubt() { Error::outcome_unknown(error) } else { error.clone() };
        self.end(id, Err(error), effects);
    }

    fn end(&mut self, id: CallId, result: Result<CallReply, Error>, effects: &mut Effects) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| !matches!(entry.state, State::Over(_))) {
            entry.state = State::Over(result);
            self.timers.set(id, &mut entry.timer, Time::NEVER);
            effects.wake.extend(entry.waker.take());
        }
    }
}

impl Entry {
    /// Whether Redis may have run it, and must not twice.
    fn is_in_doubt(&self) -> bool {
        matches!(self.state, State::Sent(_)) && self.call.command.as_ref().is_some_and(|command| !command.may_repeat())
    }
}

/// Silence gets a few tries, as one lost packet or a busy machine can cause it.
fn waited_enough(since: Time, now: Time) -> bool {
    now.since(since) >= PATIENCE
}
