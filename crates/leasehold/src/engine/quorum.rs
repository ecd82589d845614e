//! What independent servers need beyond what one does: agreeing on a token, and ending a split vote.
//!
//! Each server *offers* the lock with a token of its own. The highest of a majority's offers is the *agreed* token, and
//! is written back to those servers before a caller sees it, so the next majority offers a higher one. With one copy,
//! a grant is agreed as it comes.

use std::num::NonZeroU64;
use std::time::Duration;

use super::trust::Confirmation;
use super::view::View;
use crate::Mode;
use crate::settings::Topology;
use crate::store::Record;
use crate::time::Time;

/// The tokens `first..first + span`, reserved for one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tokens {
    pub first: u64,
    pub span: u32,
}

/// One server's grant, which no caller has seen.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub confirmation: Confirmation,
    pub tokens: Tokens,
    /// Otherwise it is only an offer.
    pub agreed: bool,
}

/// Whether a server's own token is only an offer.
pub(super) fn makes_offers(topology: Topology) -> bool {
    topology.copies() > 1
}

/// Whether the holder that Redis showed has only an offer, which may come to nothing.
pub(super) fn is_offer(topology: Topology, holder: &str) -> bool {
    makes_offers(topology) && Record::decode(holder).is_some_and(|record| record.offered)
}

/// The tokens that one ticket is having written back.
#[derive(Default)]
pub(super) struct Agreement(Option<Tokens>);

impl Agreement {
    pub fn is_reached(&self) -> bool {
        self.0.is_some()
    }

    /// Picks the highest offer once a majority has made one, and keeps it for as long as a majority can take it.
    pub fn update(&mut self, grants: impl Iterator<Item = Grant> + Clone, topology: Topology) {
        if makes_offers(topology) && grants.clone().filter(|grant| self.suits(grant)).count() < topology.majority() {
            let highest = |a: Tokens, b: Tokens| Tokens { first: a.first.max(b.first), span: a.span.max(b.span) };
            let enough = grants.clone().count() >= topology.majority();
            self.0 = grants.map(|grant| grant.tokens).reduce(highest).filter(|_| enough);
        }
    }

    /// A server whose offer is above the agreed token may have had a later holder, and does not count.
    fn suits(&self, grant: &Grant) -> bool {
        self.0.is_some_and(|agreed| grant.tokens.first <= agreed.first)
    }

    /// Makes a grant an offer again if it has other tokens than those now agreed on.
    pub fn apply(&self, grant: &mut Grant) {
        grant.agreed &= self.0.is_none_or(|agreed| agreed == grant.tokens);
    }

    /// What a server that made this grant is to be sent, in place of another acquire.
    pub fn write_back(&self, grant: &Grant) -> Option<Tokens> {
        self.0.filter(|_| self.suits(grant))
    }
}

/// The token that a writer's release gives every server for the next writer, who then needs no write-back. A release
/// that `parks` has no successor, and gives its own, which a server that has only made an offer lacks.
pub(super) fn agree_for_successor(topology: Topology, mode: Mode, own_token: u64, parks: bool) -> Option<NonZeroU64> {
    let token = if parks { Some(own_token) } else { (mode == Mode::Exclusive).then_some(own_token + 1) };
    NonZeroU64::new(token?).filter(|_| makes_offers(topology))
}

/// A renewal may have put an old record back on a server after others held the name, so that one is sent no token.
pub(super) fn agreed_token_for(token: Option<NonZeroU64>, was_renewed: bool) -> Option<NonZeroU64> {
    token.filter(|_| !was_renewed)
}

/// The epoch in which a renewal must find its record. Zero lets it take a server again whose record may have expired,
/// which is safe where a majority of others keeps rivals out.
pub(super) fn epoch_to_renew_in(topology: Topology, last_seen: u64, record_lasts: bool) -> u64 {
    if record_lasts || !makes_offers(topology) { last_seen } else { 0 }
}

/// The latest instant that a majority of the copies reach.
pub(super) fn reached_by_majority(topology: Topology, instants: &[Time]) -> Time {
    let copies_reaching = |instant: &Time| instants.iter().filter(|other| *other >= instant).count();
    let reached = |instant: &Time| copies_reaching(instant) >= topology.majority();
    instants.iter().copied().filter(reached).max().unwrap_or(Time::ZERO)
}

/// Rivals that each keep a minority would wait for ever, so each gives its own back after a random while.
#[derive(Clone, Copy)]
pub(super) struct SplitVote {
    give_back_at: Time,
    /// How often this caller has done so.
    earlier: u32,
}

impl SplitVote {
    pub const NONE: Self = Self { give_back_at: Time::NEVER, earlier: 0 };

    /// When to give the minority back, if the vote `is_split`.
    pub fn update(&mut self, is_split: bool, lease: Duration, view: &View<'_>) -> Time {
        if !is_split {
            self.give_back_at = Time::NEVER;
        } else if self.give_back_at == Time::NEVER {
            let wait =
                (view.links.longest_round_trip() * 8).max(Duration::from_millis(4)) * (1 << self.earlier.min(16));
            self.give_back_at = view.now + view.pace.jitter(wait.min(lease / 5));
        }
        self.give_back_at
    }

    /// For the caller's next ticket.
    pub fn next(self) -> Self {
        Self { earlier: self.earlier + 1, ..Self::NONE }
    }
}

/// An attempt is in no queue, so it polls a server that has made a rival an offer. `age` is the attempt's.
pub(super) fn offer_poll(age: Duration) -> Duration {
    (age / 8).max(Duration::from_millis(1))
}

/// How long an attempt that gave a minority back leaves it to its rivals. It outlasts their [`offer_poll`].
pub(super) fn pause_after_giving_back(age: Duration, view: &View<'_>) -> Duration {
    (view.links.longest_round_trip() + offer_poll(age)) * 2
}
