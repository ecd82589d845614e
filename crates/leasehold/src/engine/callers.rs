//! What callers do: ask, wait, check, release. A caller exists until `dismiss`, whatever becomes of its ticket.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::ticket::{Stage, TicketId};
use super::{Engine, SHORTEST_TIMEOUT};
use crate::store::Claim;
use crate::time::Time;
use crate::{Error, Loss, Mode};

/// How long one attempt, or an awaited release, waits for a Redis that does not answer.
pub(crate) const PATIENCE: Duration = Duration::from_millis(2500);
/// How long after its deadline a call still waits for an answer that it lacks.
const OVERTIME: Duration = Duration::from_millis(40);
const MOST_CALLERS: usize = 2_000_000;

/// How long a call may take to acquire. Each has the caller's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    Attempt(Time),
    /// It joins the queue.
    Wait(Time),
}

impl Patience {
    /// Zero is one attempt.
    pub fn of(wait: Duration, now: Time) -> Self {
        if wait.is_zero() { Self::Attempt(Time::NEVER) } else { Self::Wait(now + wait) }
    }
}

slotmap::new_key_type! {
    pub(crate) struct CallerId;
}

pub(super) struct Caller {
    pub claim: Arc<Claim>,
    pub state: State,
    /// A waiter has none while the one ahead of it in its line waits on the same terms.
    pub ticket: Option<TicketId>,
    /// When it asked.
    pub since: Time,
    /// When it wants its answer.
    until: Time,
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
    /// Starts to acquire.
    pub fn request(&mut self, claim: Arc<Claim>, patience: Patience, now: Time) -> Result<CallerId, Error> {
        let (Patience::Attempt(until) | Patience::Wait(until)) = patience;
        if self.closed {
            return Err(Error::Closed);
        } else if self.callers.len() >= MOST_CALLERS {
            return Err(Error::Overloaded { limit: MOST_CALLERS });
        }
        let caller =
            Caller { claim, state: State::Trying, ticket: None, since: now, until, deadline: Time::NEVER, waker: None };
        let id = self.callers.insert(caller);
        if let Patience::Attempt(_) = patience {
            self.set_deadline(id, (now + PATIENCE).min(until + OVERTIME));
            self.issue_ticket(id, 0, now);
        } else {
            let last_look = now + until.since(now + SHORTEST_TIMEOUT);
            self.set_deadline(id, if now < last_look && until != Time::NEVER { last_look } else { until });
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

    /// Also wakes it when trust runs out, which otherwise only `poll` would notice.
    pub fn wake_on_loss(&mut self, id: CallerId, waker: &Waker) {
        self.wake_on_news(id, waker);
        self.watch_trust(id);
    }

    fn watch_trust(&mut self, id: CallerId) {
        if let Some(&Stage::Holding(holding)) = self.callers[id].ticket.map(|ticket| &self.tickets[ticket].stage)
            && holding.loss.is_none()
        {
            self.set_deadline(id, holding.trust);
        }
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

    fn name(&self, id: CallerId) -> &str {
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
    pub fn unlock(&mut self, id: CallerId, linger: Duration, until: Time, now: Time) -> Result<(), Error> {
        self.check(id, now)?;
        let Some(ticket) = self.callers[id].ticket else { return Ok(()) };
        if linger.is_zero() && self.pass(ticket, now) {
            self.conclude(id, State::Done);
        } else {
            self.callers[id].state = State::Unlocking;
            self.set_deadline(id, (now + PATIENCE).min(until + OVERTIME));
            self.release(ticket, Some(id), linger, now);
        }
        Ok(())
    }

    /// Forgets a caller, and gives up whatever it holds or waits for.
    pub fn dismiss(&mut self, id: CallerId, now: Time) {
        match (&self.callers[id].state, self.callers[id].ticket) {
            (State::Waiting { .. }, _) => self.withdraw(id, now),
            (State::Holding { .. }, Some(ticket)) => {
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
            (State::Waiting { .. }, _) => self.on_wait_deadline(id, now),
            (State::Trying, Some(ticket)) if self.is_backlogged(ticket) && now < self.callers[id].until => {
                self.set_deadline(id, (now + PATIENCE).min(self.callers[id].until + OVERTIME));
            }
            (State::Trying, Some(ticket)) if self.is_busy(ticket, now) => self.give_up(id, State::Done, now),
            (State::Trying, Some(ticket)) => self.give_up(id, State::Failed(self.obstacle(ticket, now).into()), now),
            (State::Holding { .. }, Some(ticket)) => {
                self.review(ticket, now);
                self.watch_trust(id);
            }
            (State::Unlocking, Some(ticket)) => {
                let obstacle = self.obstacle(ticket, now);
                let message = format!("the release is not confirmed, so the lock may last out its lease: {obstacle}");
                self.end_unlock(id, State::Failed(Error::unreachable(message).into()));
            }
            _ => {}
        }
    }

    /// Only an answer from Redis may end a wait as busy, so it is asked once more shortly before.
    fn on_wait_deadline(&mut self, id: CallerId, now: Time) {
        let Caller { until, ticket, ref claim, .. } = self.callers[id];
        let head = || self.callers[self.first_in_line(&claim.key)?].ticket;
        let Some(ticket) = ticket.or_else(head) else { return };
        if now < until {
            (0..self.shape.copies()).for_each(|copy| self.nudge(ticket, copy));
            self.set_deadline(id, until);
            self.review(ticket, now);
        } else if self.is_busy(ticket, now) {
            self.give_up(id, State::Done, now);
        } else if now < until + OVERTIME {
            self.set_deadline(id, until + OVERTIME);
        } else {
            self.give_up(id, State::Failed(self.obstacle(ticket, now).into()), now);
        }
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

    pub(super) fn begin_hold(&mut self, id: CallerId, ticket: TicketId, token: u64) {
        self.conclude(id, State::Holding { token });
        self.tickets[ticket].caller = Some(id);
        self.callers[id].ticket = Some(ticket);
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
        if old != Time::NEVER {
            self.deadlines.remove(&(old, id));
        }
        if deadline != Time::NEVER {
            self.deadlines.insert((deadline, id));
            self.stirred |= deadline < self.next_poll;
            self.earlier_deadline |= deadline < self.next_expiry;
            self.next_expiry = self.next_expiry.min(deadline);
        }
    }
}
