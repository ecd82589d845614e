//! A process's own waiters for one name, in arrival order.
//!
//! Neighbours that wait for the same exclusive lock share the ticket of the first, and a holder passes the lock down
//! the line for a turn, with no round trip. The first of a line always has a ticket in Redis.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use super::callers::State;
use super::ticket::{Stage, TicketId};
use super::{CallerId, Engine};
use crate::time::Time;

pub(super) const LONGEST_TURN: Duration = Duration::from_millis(10);
pub(super) const MOST_GRANTS_IN_A_TURN: u32 = 64;

pub(super) struct Line {
    first: CallerId,
    last: CallerId,
}

impl Engine {
    pub(super) fn join_line(&mut self, id: CallerId, now: Time) {
        let ahead = match self.lines.entry(Arc::clone(&self.callers[id].claim.key)) {
            Entry::Occupied(line) => Some(std::mem::replace(&mut line.into_mut().last, id)),
            Entry::Vacant(place) => {
                place.insert(Line { first: id, last: id });
                None
            }
        };
        self.callers[id].state = State::Waiting { ahead, behind: None };
        if let Some(State::Waiting { behind, .. }) = ahead.map(|ahead| &mut self.callers[ahead].state) {
            *behind = Some(id);
        }
        if !ahead.is_some_and(|ahead| self.callers[ahead].claim.passes_to(&self.callers[id].claim)) {
            self.issue_ticket(id, 0, now);
        }
    }

    pub fn first_in_line(&self, key: &str) -> Option<CallerId> {
        self.lines.get(key).map(|line| line.first)
    }

    /// The serial number under which the first of a line waits in Redis.
    pub fn serial_in_queue(&self, key: &str) -> Option<u64> {
        Some(self.tickets.get(self.callers[self.first_in_line(key)?].ticket?)?.serial)
    }

    /// The waiter that counts on the ticket of `id`.
    pub(super) fn follower(&self, id: CallerId) -> Option<CallerId> {
        match self.callers[id].state {
            State::Waiting { behind, .. } => behind.filter(|&behind| self.callers[behind].ticket.is_none()),
            _ => None,
        }
    }

    pub(super) fn leave_line(&mut self, id: CallerId) {
        let State::Waiting { ahead, behind } = self.callers[id].state else { return };
        self.callers[id].state = State::Trying;
        if let Some(State::Waiting { behind: link, .. }) = ahead.map(|ahead| &mut self.callers[ahead].state) {
            *link = behind;
        }
        if let Some(State::Waiting { ahead: link, .. }) = behind.map(|behind| &mut self.callers[behind].state) {
            *link = ahead;
        }
        let key = &self.callers[id].claim.key;
        match (ahead, behind) {
            (None, None) => drop(self.lines.remove(key)),
            (None, Some(first)) => self.lines.get_mut(key).into_iter().for_each(|line| line.first = first),
            (Some(last), None) => self.lines.get_mut(key).into_iter().for_each(|line| line.last = last),
            (Some(_), Some(_)) => {}
        }
    }

    /// Takes a caller out of its line. Its ticket, and so its place in Redis, goes to its follower or is given up.
    pub(super) fn withdraw(&mut self, id: CallerId, now: Time) {
        let follower = self.follower(id);
        self.leave_line(id);
        match (self.callers[id].ticket.take(), follower) {
            (Some(ticket), Some(follower)) => {
                (self.tickets[ticket].caller, self.callers[follower].ticket) = (Some(follower), Some(ticket));
            }
            (Some(ticket), None) => self.release(ticket, None, Duration::ZERO, now),
            (None, _) => {}
        }
    }

    /// Gives a held ticket to the first of its line, with the next token, if the turn has not ended.
    pub(super) fn pass(&mut self, id: TicketId, now: Time) -> bool {
        let ticket = &mut self.tickets[id];
        let Stage::Holding(holding) = &mut ticket.stage else { return false };
        let turn_lasts = holding.passes + 1 < holding.tokens.span && now < holding.turn_ends;
        if !turn_lasts || holding.loss.is_some() || holding.trust.since(now) < ticket.claim.lease / 2 {
            return false;
        }
        let first = self.lines.get(&ticket.claim.key).map(|line| line.first);
        let Some(next) = first.filter(|&first| ticket.claim.passes_to(&self.callers[first].claim)) else {
            return false;
        };
        holding.passes += 1;
        let token = holding.token();
        self.withdraw(next, now);
        self.begin_hold(next, id, token);
        true
    }
}
