//! What callers do: ask, wait, check, release. A caller exists until `dismiss`, whatever becomes of its ticket.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::ticket::{Stage, TicketId};
use super::{Engine, Timer};
use crate::store::Claim;
use crate::time::Time;
use crate::{Error, Loss, Mode, telemetry};

/// How long one attempt, or an awaited release, waits for a Redis that does not answer.
pub(crate) const PATIENCE: Duration = Duration::from_millis(2500);
/// The same, for the attempt that ends a timed wait.
const LAST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_CALLERS: usize = 2_000_000;

slotmap::new_key_type! {
    pub(crate) struct CallerId;
}

pub(super) struct Caller {
    pub claim: Arc<Claim>,
    pub state: State,
    /// A waiter has none while the one ahead of it in its line waits on the same terms.
    pub ticket: Option<TicketId>,
    /// When it began to wait, or to hold.
    pub since: Time,
    deadline: Time,
    waker: Option<Waker>,
}

pub(super) enum State {
    /// In its name's line.
    Waiting {
        ahead: Option<CallerId>,
        behind: Option<CallerId>,
    },
    /// Making one attempt.
    Trying,
    Holding {
        token: u64,
    },
    Unlocking,
    /// Busy, or unlocked.
    Done,
    Failed(Box<Error>),
}

impl Engine {
    /// Starts to acquire. `wait` is how long to stay in the queue; zero makes one attempt.
    pub fn request(&mut self, claim: Arc<Claim>, wait: Duration, now: Time) -> Result<CallerId, Error> {
        if self.closed {
            return Err(Error::Closed);
        } else if self.callers.len() >= MOST_CALLERS {
            return Err(Error::Overloaded { limit: MOST_CALLERS });
        }
        let caller =
            Caller { claim, state: State::Trying, ticket: None, since: now, deadline: Time::NEVER, waker: None };
        let id = self.callers.insert(caller);
        if wait.is_zero() {
            self.attempt(id, PATIENCE, now);
        } else {
            self.set_deadline(id, now + wait);
            self.join_line(id, now);
        }
        Ok(id)
    }

    /// The token once granted; `None` once busy, or unlocked. `waker` is woken when that changes.
    pub fn outcome(&mut self, id: CallerId, waker: &Waker) -> Poll<Result<Option<u64>, Error>> {
        let caller = &mut self.callers[id];
        match &caller.state {
            State::Holding { token } => Poll::Ready(Ok(Some(*token))),
            State::Done => Poll::Ready(Ok(None)),
            State::Failed(error) => Poll::Ready(Err(Error::clone(error))),
            State::Waiting { .. } | State::Trying | State::Unlocking => {
                self.wake_on_news(id, waker);
                Poll::Pending
            }
        }
    }

    pub fn wake_on_news(&mut self, id: CallerId, waker: &Waker) {
        self.callers[id].waker = Some(waker.clone());
    }

    /// Why a holder's guard is not valid at `now`, if it is not.
    pub fn loss(&self, id: CallerId, now: Time) -> Option<Loss> {
        match self.callers[id].ticket.map(|ticket| &self.tickets[ticket].stage) {
            Some(Stage::Holding(holding)) => holding.loss.or((now >= holding.trust).then_some(Loss::Expired)),
            _ => Some(Loss::Closed),
        }
    }

    pub fn check(&self, id: CallerId, now: Time) -> Result<(), Error> {
        let lost = |reason| Err(Error::Lost { name: self.name(id).to_owned(), reason });
        self.loss(id, now).map_or(Ok(()), lost)
    }

    pub fn name(&self, id: CallerId) -> &str {
        self.callers[id].claim.name()
    }

    /// How long nobody else can be granted.
    pub fn trust_left(&self, id: CallerId, now: Time) -> Duration {
        match self.callers[id].ticket.map(|ticket| &self.tickets[ticket].stage) {
            Some(Stage::Holding(holding)) if matches!(holding.loss, None | Some(Loss::Revoked)) => {
                holding.trust.since(now)
            }
            _ => Duration::ZERO,
        }
    }

    /// Turns an exclusive hold into a shared one, with the same token.
    pub fn downgrade(&mut self, id: CallerId, now: Time) -> Result<(), Error> {
        self.check(id, now)?;
        let caller = &mut self.callers[id];
        if let (Some(ticket_id), Mode::Exclusive) = (caller.ticket, caller.claim.mode) {
            Arc::make_mut(&mut caller.claim).mode = Mode::Shared;
            let ticket = &mut self.tickets[ticket_id];
            ticket.claim = Arc::clone(&caller.claim);
            ticket.send_now();
            self.review(ticket_id, now);
        }
        Ok(())
    }

    /// Releases a hold. `outcome` tells when Redis has confirmed it.
    pub fn unlock(&mut self, id: CallerId, linger: Duration, now: Time) -> Result<(), Error> {
        self.check(id, now)?;
        self.end_hold(id, now);
        let Some(ticket) = self.callers[id].ticket else { return Ok(()) };
        if linger.is_zero() && self.pass(ticket, now) {
            self.conclude(id, State::Done);
        } else {
            self.callers[id].state = State::Unlocking;
            self.set_deadline(id, now + PATIENCE);
            self.release(ticket, Some(id), linger, now);
        }
        Ok(())
    }

    /// Forgets a caller, and gives up whatever it holds or waits for.
    pub fn dismiss(&mut self, id: CallerId, now: Time) {
        match (&self.callers[id].state, self.callers[id].ticket) {
            (State::Waiting { .. }, _) => self.withdraw(id, now),
            (State::Holding { .. }, Some(ticket)) => {
                self.end_hold(id, now);
                if !self.pass(ticket, now) {
                    self.release(ticket, None, Duration::ZERO, now);
                }
            }
            (State::Unlocking, Some(ticket)) => self.tickets[ticket].caller = None,
            (_, Some(ticket)) => self.release(ticket, None, Duration::ZERO, now),
            (_, None) => {}
        }
        self.set_deadline(id, Time::NEVER);
        self.callers.remove(id);
    }

    /// Ends every wait and invalidates every guard. With `release` their locks go at once, else when they are dropped.
    pub fn close(&mut self, release: bool, now: Time) {
        (self.closed, self.stirred) = (true, true);
        for id in self.callers.keys().collect::<Vec<_>>() {
            match (&self.callers[id].state, self.callers[id].ticket) {
                (State::Waiting { .. } | State::Trying, _) => {
                    self.give_up(id, State::Failed(Error::Closed.into()), now)
                }
                (State::Holding { .. }, Some(ticket)) => {
                    self.lose(ticket, Loss::Closed);
                    if release {
                        self.callers[id].ticket = None;
                        self.release(ticket, None, Duration::ZERO, now);
                    }
                }
                (State::Unlocking, _) if !release => self.end_unlock(id, State::Failed(Error::Closed.into())),
                _ => {}
            }
        }
    }

    pub(super) fn on_deadline(&mut self, id: CallerId, now: Time) {
        self.callers[id].deadline = Time::NEVER;
        match (&self.callers[id].state, self.callers[id].ticket) {
            // Only an answer from Redis may end a wait as busy.
            (State::Waiting { .. }, _) => {
                self.withdraw(id, now);
                self.attempt(id, LAST_PATIENCE, now);
            }
            (State::Trying, Some(ticket)) if self.is_backlogged(ticket) => self.set_deadline(id, now + PATIENCE),
            (State::Trying, Some(ticket)) => self.give_up(id, State::Failed(self.obstacle(ticket, now).into()), now),
            (State::Unlocking, Some(ticket)) => {
                let obstacle = self.obstacle(ticket, now);
                let message = format!("the release is not confirmed, so the lock may last out its lease: {obstacle}");
                self.end_unlock(id, State::Failed(Error::unreachable(message).into()));
            }
            _ => {}
        }
    }

    fn attempt(&mut self, id: CallerId, patience: Duration, now: Time) {
        self.callers[id].state = State::Trying;
        self.set_deadline(id, now + patience);
        self.issue_ticket(id, 0, now);
    }

    /// Ends a wait or an attempt without a grant.
    pub(super) fn give_up(&mut self, id: CallerId, state: State, now: Time) {
        self.withdraw(id, now);
        self.conclude(id, state);
    }

    pub(super) fn end_unlock(&mut self, id: CallerId, state: State) {
        if let Some(ticket) = self.callers[id].ticket {
            self.tickets[ticket].caller = None;
        }
        self.conclude(id, state);
    }

    pub(super) fn begin_hold(&mut self, id: CallerId, ticket: TicketId, token: u64, now: Time) {
        self.conclude(id, State::Holding { token });
        self.tickets[ticket].caller = Some(id);
        let caller = &mut self.callers[id];
        telemetry::granted(&caller.claim, token, now.since(caller.since));
        (caller.ticket, caller.since) = (Some(ticket), now);
    }

    fn end_hold(&self, id: CallerId, now: Time) {
        telemetry::released(&self.callers[id].claim, now.since(self.callers[id].since));
    }

    fn conclude(&mut self, id: CallerId, state: State) {
        self.set_deadline(id, Time::NEVER);
        (self.callers[id].state, self.callers[id].ticket) = (state, None);
        self.wake(id);
    }

    pub(super) fn wake(&mut self, id: CallerId) {
        self.woken.extend(self.callers[id].waker.take());
    }

    fn set_deadline(&mut self, id: CallerId, deadline: Time) {
        let old = std::mem::replace(&mut self.callers[id].deadline, deadline);
        self.set_timer(Timer::Caller(id), old, deadline);
    }
}
