//! Notices a task or thread that waits for a name which it holds itself.
//!
//! It is only a guess, as a guard can move to another task. So it gives a warning, and may forget a holder: it has a
//! fixed size, and costs a request one look-up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::callers::{CallerId, Callers, Phase};
use crate::Mode;
use crate::store::Claim;
use crate::time::Time;

const PLACES: usize = 4096;
/// A guard that was handed to another task is mostly gone by then.
const DELAY: Duration = Duration::from_millis(500);

struct Suspect {
    due: Time,
    waiter: CallerId,
    holder: CallerId,
}

#[derive(Default)]
pub(super) struct SelfWaits {
    /// Callers by their marks. A mark is a hash of the name, and of the task or thread that asked for it.
    marks: Vec<Option<(u64, CallerId)>>,
    suspects: VecDeque<Suspect>,
}

fn holds(callers: &Callers, id: CallerId) -> bool {
    matches!(callers.phase(id), Phase::Holding { .. })
}

impl SelfWaits {
    pub fn on_request(&mut self, id: CallerId, mark: u64, callers: &Callers, now: Time) {
        self.marks.resize(PLACES, None);
        let place = &mut self.marks[mark as usize % PLACES];
        match *place {
            Some((its_mark, holder)) if holds(callers, holder) => {
                // Readers and permits may be waiting for others' to end.
                let excludes = [id, holder].iter().any(|&caller| callers.claim(caller).mode == Mode::Exclusive);
                if its_mark == mark && excludes && self.suspects.len() < PLACES {
                    self.suspects.push_back(Suspect { due: now + DELAY, waiter: id, holder });
                }
            }
            _ => *place = Some((mark, id)),
        }
    }

    pub fn next_timer(&self) -> Time {
        self.suspects.front().map_or(Time::NEVER, |suspect| suspect.due)
    }

    /// The claim of a caller that still waits for its own hold.
    pub fn take_due(&mut self, callers: &Callers, now: Time) -> Option<Arc<Claim>> {
        while self.next_timer() <= now {
            let Suspect { waiter, holder, .. } = self.suspects.pop_front()?;
            if callers.phase(waiter) == Phase::Waiting && holds(callers, holder) {
                return Some(Arc::clone(callers.claim(waiter)));
            }
        }
        None
    }
}
