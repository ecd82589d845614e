//! All of a client's tickets, and the ways to find one: by its timer, by a message, or when a round ends.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use slotmap::SlotMap;

use super::CallerId;
use super::callers::{Callers, Phase};
use super::serials::Serials;
use super::ticket::{Start, Ticket};
use super::timers::Timers;
use crate::store::{News, Push};
use crate::time::Time;

slotmap::new_key_type! {
    pub(crate) struct TicketId;
}

struct Entry {
    ticket: Ticket,
    timer: Time,
    awaits_round: bool,
}

#[derive(Default)]
pub(super) struct Tickets {
    entries: SlotMap<TicketId, Entry>,
    timers: Timers<TicketId>,
    awaiting_round: Vec<TicketId>,
    serials: Serials,
    /// Those that began to wait behind another caller. The first of a line is found through its line.
    by_serial: HashMap<u64, TicketId>,
    /// Serials of holders that were revoked. They have no index, so one search serves all that come together.
    revoked: HashSet<u64>,
}

impl Index<TicketId> for Tickets {
    type Output = Ticket;

    fn index(&self, id: TicketId) -> &Ticket {
        &self.entries[id].ticket
    }
}

impl IndexMut<TicketId> for Tickets {
    fn index_mut(&mut self, id: TicketId) -> &mut Ticket {
        &mut self.entries[id].ticket
    }
}

impl Tickets {
    pub fn issue(&mut self, caller: CallerId, callers: &Callers, copies: usize, start: Start) -> TicketId {
        let (claim, indexed) = (callers.claim(caller), callers.is_behind(caller));
        let serial = if indexed { self.serials.unique() } else { self.serials.shared(&claim.key) };
        let waits = callers.phase(caller) == Phase::Waiting;
        let ticket = Ticket::new(Arc::clone(claim), serial, caller, copies, waits, start);
        let id = self.entries.insert(Entry { ticket, timer: Time::NEVER, awaits_round: false });
        if indexed {
            self.by_serial.insert(serial, id);
        }
        id
    }

    pub fn remove(&mut self, id: TicketId) {
        if let Some(mut entry) = self.entries.remove(id) {
            self.timers.set(id, &mut entry.timer, Time::NEVER);
            self.by_serial.remove(&entry.ticket.serial());
        }
    }

    pub fn get(&self, id: TicketId) -> Option<&Ticket> {
        self.entries.get(id).map(|entry| &entry.ticket)
    }

    pub fn get_mut(&mut self, id: TicketId) -> Option<&mut Ticket> {
        self.entries.get_mut(id).map(|entry| &mut entry.ticket)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TicketId, &Ticket)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.ticket))
    }

    /// Lets `update` change each ticket, and lists those for which it returns true.
    pub fn update_all(&mut self, mut update: impl FnMut(&mut Ticket) -> bool) -> Vec<TicketId> {
        self.entries.iter_mut().filter_map(|(id, entry)| update(&mut entry.ticket).then_some(id)).collect()
    }

    /// The ticket that a message is for. A revoked holder that is not found is left to `take_revoked`.
    pub fn addressee(&mut self, push: &Push, callers: &Callers) -> Option<TicketId> {
        let (News::Granted { serial, .. } | News::Nudge { serial } | News::Revoked { serial }) = push.news else {
            return None;
        };
        let candidates = self.by_serial.get(&serial).copied().into_iter().chain(callers.firsts_ticket(&push.key));
        let found = candidates.into_iter().find(|&id| self[id].serial() == serial && *self[id].claim().key == push.key);
        if found.is_none() && matches!(push.news, News::Revoked { .. }) {
            self.revoked.insert(serial);
        }
        found
    }

    /// The tickets that may have been revoked. Those of other names with the same serial are among them.
    pub fn take_revoked(&mut self) -> Vec<TicketId> {
        if self.revoked.is_empty() {
            return Vec::new();
        }
        let serials = std::mem::take(&mut self.revoked);
        self.update_all(|ticket| serials.contains(&ticket.serial()))
    }

    /// A timer that is too early only causes another review, and most tickets are gone before then.
    pub fn review_by(&mut self, id: TicketId, at: Time) {
        let timer = &mut self.entries[id].timer;
        if at < *timer {
            self.timers.set(id, timer, at);
        }
    }

    /// A ticket whose timer has fired.
    pub fn take_due(&mut self, now: Time) -> Option<TicketId> {
        self.timers.due(now).inspect(|&id| self.timers.set(id, &mut self.entries[id].timer, Time::NEVER))
    }

    pub fn next_timer(&self) -> Time {
        if self.revoked.is_empty() { self.timers.soonest() } else { Time::ZERO }
    }

    pub fn await_round(&mut self, id: TicketId) {
        if !std::mem::replace(&mut self.entries[id].awaits_round, true) {
            self.awaiting_round.push(id);
        }
    }

    pub fn awaiting_round(&self) -> impl Iterator<Item = &Ticket> {
        self.awaiting_round.iter().filter_map(|&id| self.get(id))
    }

    pub fn take_awaiting_round(&mut self) -> Vec<TicketId> {
        let mut ids = std::mem::take(&mut self.awaiting_round);
        ids.retain(|&id| self.entries.get_mut(id).map(|entry| entry.awaits_round = false).is_some());
        ids
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.by_serial.is_empty()
    }
}
