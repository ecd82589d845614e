//! Routes what callers do: ask, wait, check, release. A caller exists until `dismiss`, whatever becomes of its ticket.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::callers::{End, Phase, Timeout};
use super::ticket::{Start, Ticket};
use super::view::view;
use super::{Call, CallId, CallReply, CallerId, Change, Engine, PATIENCE, TicketId, WaitMode};
use crate::store::{Claim, PrimaryInfo};
use crate::time::Time;
use crate::{Error, Loss, Mode};

impl Engine {
    /// Starts to acquire.
    pub fn request(&mut self, claim: Arc<Claim>, wait_mode: WaitMode, now: Time) -> Result<CallerId, Error> {
        self.check_open()?;
        let (id, needs_ticket) = self.callers.add(claim, wait_mode, now)?;
        if needs_ticket {
            self.issue_ticket(id, Start::FRESH, now);
        }
        Ok(id)
    }

    /// Notes who has made a request, so that a wait for its own hold can be noticed. `mark` also stands for the name.
    pub fn note_asker(&mut self, id: CallerId, mark: u64, now: Time) {
        self.self_waits.on_request(id, mark, &self.callers, now);
    }

    /// The token once granted; `None` once busy, or unlocked. `waker` is woken when that changes.
    pub fn outcome(&mut self, id: CallerId, waker: &Waker) -> Poll<Result<Option<u64>, Error>> {
        let outcome = self.callers.outcome(id);
        if outcome.is_pending() {
            self.wake_on_news(id, waker);
        }
        outcome
    }

    pub fn wake_on_news(&mut self, id: CallerId, waker: &Waker) {
        self.callers.set_waker(id, waker);
    }

    /// Also wakes it when trust runs out, which otherwise only `poll` would notice.
    pub fn wake_on_loss(&mut self, id: CallerId, waker: &Waker, now: Time) {
        self.wake_on_news(id, waker);
        self.watch_trust(id, now);
    }

    /// Why a holder's guard is not valid at `now`, if it is not.
    pub fn loss(&self, id: CallerId, now: Time) -> Option<Loss> {
        self.ticket_of(id).map_or(Some(Loss::Closed), |ticket| ticket.loss(now))
    }

    pub fn check(&self, id: CallerId, now: Time) -> Result<(), Error> {
        let lost = |reason| Err(Error::Lost { name: self.callers.claim(id).name().to_owned(), reason });
        self.loss(id, now).map_or(Ok(()), lost)
    }

    /// How long nobody else can be granted.
    pub fn trust_left(&self, id: CallerId, now: Time) -> Duration {
        self.ticket_of(id).map_or(Duration::ZERO, |ticket| ticket.trust().since(now))
    }

    /// What is in the way of a holder's renewals.
    pub fn renewal_error(&self, id: CallerId, now: Time) -> Option<Error> {
        self.ticket_of(id)?.trouble(view!(self, now))
    }

    /// The serial number under which the first of this process's waiters for `key` is in Redis's queue.
    pub fn serial_in_queue(&self, key: &str) -> Option<u64> {
        self.callers.firsts_ticket(key).map(|ticket| self.tickets[ticket].serial())
    }

    /// The serial number and the mode under which a valid guard holds.
    pub fn hold(&self, id: CallerId, now: Time) -> Result<(u64, Mode), Error> {
        self.check(id, now)?;
        self.ticket_of(id).map(|ticket| (ticket.serial(), ticket.claim().mode)).ok_or(Error::Closed)
    }

    /// Keeps a hold renewed, and passes it to nobody, until `end_parting`. Returns its serial number.
    pub fn begin_parting(&mut self, id: CallerId, now: Time) -> Result<u64, Error> {
        let (serial, _) = self.hold(id, now)?;
        self.callers.ticket(id).into_iter().for_each(|ticket| self.tickets[ticket].part());
        Ok(serial)
    }

    pub fn renew_now(&mut self, id: CallerId, now: Time) {
        self.callers.ticket(id).into_iter().for_each(|ticket| self.ask_again(ticket, now));
    }

    /// Releases what is left of a parting hold.
    pub fn end_parting(&mut self, id: CallerId, now: Time) {
        if self.callers.ticket(id).is_some() {
            self.give_up(id, End::Unlocked, now);
        }
    }

    /// What is left of a valid guard's longest hold, if it has one.
    pub fn hold_left(&self, id: CallerId, now: Time) -> Result<Option<Duration>, Error> {
        self.check(id, now)?;
        Ok(self.ticket_of(id).map(Ticket::limit).filter(|&limit| limit != Time::NEVER).map(|limit| limit.since(now)))
    }

    /// Moves the end of the longest hold. The check keeps a loss final.
    pub fn set_hold_left(&mut self, id: CallerId, time: Duration, now: Time) -> Result<(), Error> {
        self.check(id, now)?;
        if let Some(ticket) = self.callers.ticket(id) {
            self.tickets[ticket].set_limit(now + time);
            self.review(ticket, now);
            self.watch_trust(id, now);
        }
        Ok(())
    }

    /// Turns an exclusive hold into a shared one, with the same token.
    pub fn downgrade(&mut self, id: CallerId, now: Time) -> Result<(), Error> {
        self.check(id, now)?;
        if let (Some(ticket), Mode::Exclusive) = (self.callers.ticket(id), self.callers.claim(id).mode) {
            self.tickets[ticket].change_claim(Arc::clone(self.callers.downgrade(id)));
            self.review(ticket, now);
        }
        Ok(())
    }

    /// Releases a hold. `outcome` tells when Redis has confirmed it, or has not by `deadline`.
    pub fn unlock(&mut self, id: CallerId, linger: Duration, deadline: Time, now: Time) -> Result<(), Error> {
        self.check(id, now)?;
        let Some(ticket) = self.callers.ticket(id) else { return Ok(()) };
        if linger.is_zero() && self.pass(ticket, now) {
            self.effects.wake.extend(self.callers.finish(id, End::Unlocked));
        } else {
            self.effects.wake.extend(self.callers.begin_unlock(id, deadline, now));
            self.release(ticket, Some(id), linger, now);
        }
        Ok(())
    }

    /// Forgets a caller, and gives up whatever it holds or waits for.
    pub fn dismiss(&mut self, id: CallerId, now: Time) {
        match (self.callers.phase(id), self.callers.ticket(id)) {
            (Phase::Unlocking, Some(ticket)) => self.tickets[ticket].set_caller(None),
            (Phase::Holding { .. }, Some(ticket)) if self.pass(ticket, now) => {}
            _ => self.withdraw(id, now),
        }
        self.callers.remove(id);
    }

    /// Ends every wait and invalidates every guard. With `release` their locks go at once, else when they are dropped.
    pub fn close(&mut self, release: bool, now: Time) {
        self.closing_until.get_or_insert(now + PATIENCE);
        self.effects.poll = true;
        self.calls.close(&mut self.effects);
        for id in self.callers.ids() {
            match (self.callers.phase(id), self.callers.ticket(id)) {
                (Phase::Waiting | Phase::Trying, _) => self.give_up(id, End::Failed(Error::Closed), now),
                (Phase::Holding { .. }, Some(ticket)) => {
                    self.tickets[ticket].lose(Loss::Closed);
                    self.effects.wake.extend(self.callers.take_waker(id));
                    if release {
                        self.withdraw(id, now);
                    }
                }
                (Phase::Unlocking, _) if !release => self.end_unlock(id, End::Failed(Error::Closed)),
                _ => {}
            }
        }
    }

    /// Starts a request that holds no lock.
    pub fn call(&mut self, call: Call, now: Time) -> Result<CallId, Error> {
        self.check_open()?;
        self.effects.poll = true;
        Ok(self.calls.add(call, now))
    }

    /// The call is forgotten once this is ready.
    pub fn call_outcome(&mut self, id: CallId, waker: &Waker) -> Poll<Result<CallReply, Error>> {
        self.calls.outcome(id, waker)
    }

    pub fn cancel_call(&mut self, id: CallId) {
        self.calls.remove(id);
    }

    /// `waker` is woken when there is another.
    pub fn next_change(&mut self, waker: &Waker) -> Poll<Change> {
        self.changes.next(waker)
    }

    /// The epochs on `node` may have opened, and Redis tells nobody of that.
    pub fn on_vouching_ended(&mut self, node: usize, now: Time) {
        self.changes.stop_holding_back(node);
        self.effects.poll = true;
        self.tickets.update_all(|ticket| ticket.is_paused()).into_iter().for_each(|id| self.ask_again(id, now));
    }

    /// The node that keeps the `copy`th copy of `slot`, and what the witnesses last said of it.
    pub fn primary_of(&self, copy: usize, slot: u16, now: Time) -> Option<(usize, PrimaryInfo)> {
        self.witnesses.route(copy, slot).map(|primary| (primary.node, self.witnesses.info(primary, &self.links, now)))
    }

    /// The lowest slot of each primary. Outside Cluster there is only zero.
    pub fn shards(&self) -> Vec<u16> {
        self.witnesses.shards()
    }

    pub(super) fn on_caller_timer(&mut self, id: CallerId, now: Time) {
        let Some(ticket) = self.callers.ticket_or_firsts(id) else { return };
        let obstacle = |engine: &Self| engine.tickets[ticket].obstacle(view!(engine, now));
        match self.callers.phase(id) {
            Phase::Waiting | Phase::Trying => {
                let progress = self.tickets[ticket].progress(view!(self, now));
                match self.callers.on_timer(id, progress, now) {
                    Timeout::AskAgain => self.ask_again(ticket, now),
                    Timeout::NotYet => {}
                    Timeout::Busy => self.give_up(id, End::Busy, now),
                    Timeout::Failed => self.give_up(id, End::Failed(obstacle(self)), now),
                }
            }
            Phase::Holding { .. } if self.callers.ticket(id).is_some() => {
                self.review(ticket, now);
                self.watch_trust(id, now);
            }
            Phase::Unlocking => {
                let message = "the release is not confirmed, so the lock may last out its lease";
                let obstacle = obstacle(self);
                self.end_unlock(
                    id,
                    End::Failed(Error::unreachable(format!("{message}: {obstacle}")).caused_by(obstacle)),
                );
            }
            Phase::Holding { .. } | Phase::Over => {}
        }
    }

    fn check_open(&self) -> Result<(), Error> {
        self.closing_until.map_or(Ok(()), |_| Err(Error::Closed))
    }

    fn ticket_of(&self, id: CallerId) -> Option<&Ticket> {
        self.callers.ticket(id).map(|ticket| &self.tickets[ticket])
    }

    fn watch_trust(&mut self, id: CallerId, now: Time) {
        if let Some(ticket) = self.ticket_of(id).filter(|ticket| ticket.loss(now).is_none()) {
            self.callers.set_timer(id, ticket.valid_until());
        }
    }

    /// Gives a held ticket to the first of its line, with the next token and no round trip, if its turn lasts.
    fn pass(&mut self, id: TicketId, now: Time) -> bool {
        let Some((next, token)) = self.tickets[id].pass(view!(self, now)) else { return false };
        self.withdraw(next, now);
        self.effects.wake.extend(self.callers.grant(next, id, token));
        true
    }
}
