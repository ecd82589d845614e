//! The callers: what each asked for, what it has been told, and by when it must be told.
//!
//! A caller is one call of `lock`, and later its guard. Neighbours in a line that wait for the same exclusive lock
//! share the ticket of the first; the others *follow* it. So the first of a line always has a ticket.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use slotmap::SlotMap;

use super::lines::{Lines, Neighbours};
use super::pace::{PATIENCE, SHORTEST_TIMEOUT};
use super::tickets::TicketId;
use super::timers::Timers;
use crate::store::Claim;
use crate::time::Time;
use crate::{Error, Mode};

const MOST_CALLERS: usize = 2_000_000;
/// How long after its deadline a caller still waits for an answer that it lacks.
const OVERTIME: Duration = Duration::from_millis(40);

slotmap::new_key_type! {
    pub(crate) struct CallerId;
}

/// How long a caller may take to acquire. Each has its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitMode {
    Attempt(Time),
    /// It joins the queue.
    Wait(Time),
}

impl WaitMode {
    /// Zero is one attempt.
    pub fn of(wait: Duration, now: Time) -> Self {
        if wait.is_zero() { Self::Attempt(Time::NEVER) } else { Self::Wait(now + wait) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Waiting,
    Trying,
    Holding {
        token: u64,
    },
    Unlocking,
    /// Busy, unlocked or failed.
    Over,
}

/// How a caller ends without a hold.
#[derive(Clone)]
pub(super) enum End {
    Busy,
    Unlocked,
    Failed(Error),
}

/// What is known of a caller's ticket when its timer fires.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// Redis has said that others hold the name or are ahead.
    pub busy: bool,
    /// It only waits for its turn to be sent.
    pub backlogged: bool,
}

/// What becomes of a caller that has no grant when its timer fires.
pub(super) enum Timeout {
    /// Only a recent answer may end a wait as busy, so Redis is asked once more shortly before the deadline.
    AskAgain,
    NotYet,
    Busy,
    Failed,
}

struct Caller {
    claim: Arc<Claim>,
    phase: Phase,
    error: Option<Box<Error>>,
    ticket: Option<TicketId>,
    asked: Time,
    deadline: Time,
    timer: Time,
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Callers {
    callers: SlotMap<CallerId, Caller>,
    lines: Lines,
    timers: Timers<CallerId>,
}

/// When to stop waiting for an answer to a request that is made now.
fn answer_limit(deadline: Time, now: Time) -> Time {
    (now + PATIENCE).min(deadline + OVERTIME)
}

impl Callers {
    /// Returns the caller, and whether it needs a ticket of its own.
    pub fn add(&mut self, claim: Arc<Claim>, wait_mode: WaitMode, now: Time) -> Result<(CallerId, bool), Error> {
        if self.callers.len() >= MOST_CALLERS {
            return Err(Error::Overloaded { limit: MOST_CALLERS });
        }
        let (phase, deadline, timer) = match wait_mode {
            WaitMode::Attempt(deadline) => (Phase::Trying, deadline, answer_limit(deadline, now)),
            WaitMode::Wait(deadline) if deadline != Time::NEVER && deadline.since(now) > SHORTEST_TIMEOUT => {
                (Phase::Waiting, deadline, now + deadline.since(now + SHORTEST_TIMEOUT))
            }
            WaitMode::Wait(deadline) => (Phase::Waiting, deadline, deadline),
        };
        let (error, ticket, waker) = (None, None, None);
        let id = self.callers.insert(Caller {
            claim,
            phase,
            error,
            ticket,
            asked: now,
            deadline,
            timer: Time::NEVER,
            waker,
        });
        self.set_timer(id, timer);
        let claim = &self.callers[id].claim;
        let ahead = if phase == Phase::Waiting { self.lines.join(&claim.key, id) } else { None };
        Ok((id, !ahead.is_some_and(|ahead| self.callers[ahead].claim.passes_to(claim))))
    }

    pub fn remove(&mut self, id: CallerId) {
        self.set_timer(id, Time::NEVER);
        self.callers.remove(id);
    }

    pub fn len(&self) -> usize {
        self.callers.len()
    }

    pub fn ids(&self) -> Vec<CallerId> {
        self.callers.keys().collect()
    }

    pub fn claim(&self, id: CallerId) -> &Arc<Claim> {
        &self.callers[id].claim
    }

    /// A caller that has been removed is over.
    pub fn phase(&self, id: CallerId) -> Phase {
        self.callers.get(id).map_or(Phase::Over, |caller| caller.phase)
    }

    pub fn ticket(&self, id: CallerId) -> Option<TicketId> {
        self.callers.get(id)?.ticket
    }

    /// Its own ticket, or else that of the first of its line.
    pub fn ticket_or_firsts(&self, id: CallerId) -> Option<TicketId> {
        self.ticket(id).or_else(|| self.firsts_ticket(&self.claim(id).key))
    }

    pub fn firsts_ticket(&self, key: &str) -> Option<TicketId> {
        self.ticket(self.first_in_line(key)?)
    }

    pub fn first_in_line(&self, key: &str) -> Option<CallerId> {
        self.lines.first(key)
    }

    pub fn asked(&self, id: CallerId) -> Time {
        self.callers[id].asked
    }

    /// The waiter that counts on the ticket of `id`.
    pub fn follower(&self, id: CallerId) -> Option<CallerId> {
        self.lines.neighbours(id)?.behind.filter(|&behind| self.callers[behind].ticket.is_none())
    }

    /// Whether it waits behind another caller of this process.
    pub fn is_behind(&self, id: CallerId) -> bool {
        self.lines.neighbours(id).is_some_and(|neighbours| neighbours.ahead.is_some())
    }

    pub fn has_neighbour(&self, id: CallerId) -> bool {
        self.lines.neighbours(id).is_some_and(|neighbours| neighbours != Neighbours { ahead: None, behind: None })
    }

    /// The token once granted; `None` once busy, or unlocked.
    pub fn outcome(&self, id: CallerId) -> Poll<Result<Option<u64>, Error>> {
        let caller = &self.callers[id];
        match caller.phase {
            Phase::Holding { token } => Poll::Ready(Ok(Some(token))),
            Phase::Over => Poll::Ready(caller.error.as_deref().cloned().map_or(Ok(None), Err)),
            Phase::Waiting | Phase::Trying | Phase::Unlocking => Poll::Pending,
        }
    }

    pub fn set_waker(&mut self, id: CallerId, waker: &Waker) {
        if let Some(caller) = self.callers.get_mut(id) {
            caller.waker = Some(waker.clone());
        }
    }

    pub fn take_waker(&mut self, id: CallerId) -> Option<Waker> {
        self.callers[id].waker.take()
    }

    pub fn set_ticket(&mut self, id: CallerId, ticket: Option<TicketId>) {
        self.callers[id].ticket = ticket;
    }

    /// Takes a caller out of its line. Returns its follower, which needs a ticket now if the caller had one.
    pub fn leave_line(&mut self, id: CallerId) -> Option<CallerId> {
        let follower = self.follower(id);
        self.lines.leave(&self.callers[id].claim.key, id);
        follower
    }

    /// The caller must have left its line.
    pub fn grant(&mut self, id: CallerId, ticket: TicketId, token: u64) -> Option<Waker> {
        self.enter(id, Phase::Holding { token }, Some(ticket), Time::NEVER)
    }

    pub fn downgrade(&mut self, id: CallerId) -> &Arc<Claim> {
        let claim = &mut self.callers[id].claim;
        Arc::make_mut(claim).mode = Mode::Shared;
        claim
    }

    pub fn begin_unlock(&mut self, id: CallerId, deadline: Time, now: Time) -> Option<Waker> {
        self.enter(id, Phase::Unlocking, self.ticket(id), answer_limit(deadline, now))
    }

    /// The caller must have left its line.
    pub fn finish(&mut self, id: CallerId, end: End) -> Option<Waker> {
        if let End::Failed(error) = end {
            self.callers[id].error = Some(error.into());
        }
        self.enter(id, Phase::Over, None, Time::NEVER)
    }

    fn enter(&mut self, id: CallerId, phase: Phase, ticket: Option<TicketId>, timer: Time) -> Option<Waker> {
        self.set_timer(id, timer);
        let caller = &mut self.callers[id];
        (caller.phase, caller.ticket) = (phase, ticket);
        caller.waker.take()
    }

    pub fn set_timer(&mut self, id: CallerId, at: Time) {
        self.timers.set(id, &mut self.callers[id].timer, at);
    }

    /// A caller whose timer has fired.
    pub fn take_due(&mut self, now: Time) -> Option<CallerId> {
        self.timers.due(now).inspect(|&id| self.set_timer(id, Time::NEVER))
    }

    pub fn next_timer(&self) -> Time {
        self.timers.soonest()
    }

    pub fn on_timer(&mut self, id: CallerId, progress: Progress, now: Time) -> Timeout {
        let Caller { phase, deadline, .. } = self.callers[id];
        let (timeout, timer) = match phase {
            Phase::Waiting if now < deadline => (Timeout::AskAgain, deadline),
            _ if progress.busy => (Timeout::Busy, Time::NEVER),
            Phase::Waiting if now < deadline + OVERTIME => (Timeout::NotYet, deadline + OVERTIME),
            Phase::Trying if now < deadline && progress.backlogged => (Timeout::NotYet, answer_limit(deadline, now)),
            _ => (Timeout::Failed, Time::NEVER),
        };
        self.set_timer(id, timer);
        timeout
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.callers.is_empty() && self.lines.is_empty()
    }
}
