//! A ticket: one id in Redis, from its first acquire to its confirmed release. A name never sees an id twice.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::CallerId;
use super::witnesses::Primary;
use crate::store::Claim;
use crate::time::Time;
use crate::{Error, Loss};

slotmap::new_key_type! {
    pub(super) struct TicketId;
}

pub(super) struct Ticket {
    pub claim: Arc<Claim>,
    /// Its number in Redis, from `Serials`.
    pub serial: u64,
    /// The caller that it is for, or whose `unlock` awaits its release.
    pub caller: Option<CallerId>,
    pub stage: Stage,
    pub legs: SmallVec<[Leg; 1]>,
    pub timer: Time,
    /// It is listed for review when the next round ends.
    pub awaits_round: bool,
}

pub(super) enum Stage {
    Seeking(Seeking),
    Holding(Holding),
    Leaving(Leaving),
}

/// No caller has seen a grant yet, so in any doubt the ticket just asks again.
#[derive(Clone, Copy)]
pub(super) struct Seeking {
    /// It joins the queue. Otherwise this is one attempt.
    pub wait: bool,
    /// The token being written back to a quorum.
    pub agreed: Option<Tokens>,
    /// When to give back a minority of a quorum, and how often its caller has done so.
    pub yield_at: Time,
    pub yields: u32,
    /// The caller ahead of it in its line was granted.
    pub follows_holder: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Holding {
    pub tokens: Tokens,
    pub passes: u32,
    pub turn_ends: Time,
    pub trust: Time,
    /// The node whose word the trust last rested on.
    pub primary: Primary,
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy)]
pub(super) struct Leaving {
    pub linger: Duration,
    /// On a quorum, a holder gives every node the same token for the next, which then needs no writing back.
    pub next_token: Option<NonZeroU64>,
    pub settled: bool,
}

/// The tokens `first..first + span`, reserved for one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tokens {
    pub first: u64,
    pub span: u32,
}

/// A request, as far as trust depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub request: u64,
    pub sent: Time,
    pub primary: Primary,
}

/// A ticket's dealings with one copy of the lock.
#[derive(Default)]
pub(super) struct Leg {
    pub standing: Standing,
    /// When to send next, unless a request is in flight.
    pub due: Time,
    pub in_flight: Option<u64>,
    pub outbox: Option<(usize, Lane)>,
    /// The last request sent. Until a lease after it, Redis may have a record of this ticket.
    pub last_sent: Option<Stamp>,
    /// The epoch of the last answer; zero before the first.
    pub epoch: u64,
    /// A request went unanswered, and may have run or may yet.
    pub in_doubt: bool,
    /// A renewal has been sent.
    pub renewed: bool,
    /// The next request goes in a batch of its own.
    pub alone: bool,
    /// The next request goes to this node, which a migrating slot's keys have reached.
    pub visit: Option<usize>,
    /// News came while a request was in flight, so its answer may be out of date.
    pub outdated: bool,
    /// It has met others, so its operations cost Redis more.
    pub contended: bool,
    /// An attempt found only an offer to a rival, which may come to nothing.
    pub met_offer: bool,
    /// Grants in a row that took half their lease to arrive.
    pub slow_grants: u8,
}

/// What a node last said.
#[derive(Default)]
pub(super) enum Standing {
    #[default]
    Unknown,
    /// Others hold the name or are ahead.
    Busy(Stamp),
    Closed {
        stamp: Stamp,
        opens: Time,
    },
    /// Granted, and seen by no caller. On a quorum it is only an offer until `committed`.
    Granted {
        stamp: Stamp,
        arrived: Time,
        tokens: Tokens,
        committed: bool,
    },
    /// A seen guard's record is there.
    Held {
        stamp: Stamp,
        arrived: Time,
    },
    /// The record that should be there is not.
    Missing,
    Released,
    Failed(Box<Error>),
}

/// A node's outboxes, in the order in which they are emptied: a flood of acquires delays no renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Renewals,
    /// Releases and acquires, in the order in which they were asked for.
    Others,
}

impl Ticket {
    pub fn lane(&self, leg: &Leg) -> Lane {
        match (&self.stage, &leg.standing) {
            (Stage::Holding(_), _) => Lane::Renewals,
            (Stage::Seeking(seeking), Standing::Granted { tokens, .. }) if seeking.would_commit(*tokens) => {
                Lane::Renewals
            }
            _ => Lane::Others,
        }
    }

    pub fn count(&self, test: impl Fn(&Standing) -> bool) -> usize {
        self.legs.iter().filter(|leg| test(&leg.standing)).count()
    }

    /// Sends on every leg at once, whatever is in flight.
    pub fn send_now(&mut self) {
        for leg in &mut self.legs {
            leg.in_doubt |= leg.in_flight.take().is_some();
            (leg.due, leg.visit) = (Time::ZERO, None);
        }
    }

    /// Starts a leg over, since its link broke or its primary changed. A wake-up may have been lost with it.
    pub fn restart_leg(&mut self, index: usize) {
        let leg = &mut self.legs[index];
        leg.in_doubt |= leg.in_flight.take().is_some();
        (leg.outbox, leg.visit) = (None, None);
        match self.stage {
            Stage::Seeking(_) => (leg.standing, leg.due) = (Standing::Unknown, Time::ZERO),
            Stage::Holding(Holding { loss: None, .. }) => leg.due = Time::ZERO,
            Stage::Holding(_) | Stage::Leaving(_) => {}
        }
    }
}

impl Holding {
    /// That of the caller that holds now.
    pub fn token(&self) -> u64 {
        self.tokens.first + u64::from(self.passes)
    }
}

impl Seeking {
    /// A node whose offer is above the agreed token may have had a later holder, and does not count.
    pub fn would_commit(&self, offer: Tokens) -> bool {
        self.agreed.is_some_and(|agreed| offer.first <= agreed.first)
    }
}

/// When a hold or a wait that was confirmed by a request sent at `sent` is renewed.
pub(super) fn renewal_time(sent: Time, lease: Duration) -> Time {
    (sent + lease / 5).floor(lease / 128)
}

/// The latest instant that `needed` of `instants` reach.
pub(super) fn reached_by(needed: usize, instants: &[Time]) -> Time {
    let reached = |instant: &Time| instants.iter().filter(|other| *other >= instant).count() >= needed;
    instants.iter().copied().filter(reached).max().unwrap_or(Time::ZERO)
}
