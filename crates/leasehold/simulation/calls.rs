//! The application: each call asks for a lock, perhaps gives up, holds it and lets go, as `guard.rs` would have it.
//! It looks at the engine only when woken, so a lost wake-up shows as a stall.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::checks::Breach;
use super::world::{Event, World, note};
use crate::engine::{CallerId, Patience};
use crate::store::Claim;
use crate::time::Time;
use crate::{Error, Mode};

/// In Cluster the first two share a slot of the first shard, the third is on the second, and the last has another slot
/// of the first.
pub const NAMES: [&str; 4] = ["{b}1", "{b}2", "{a}3", "{c}4"];

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub client: usize,
    pub name: usize,
    pub mode: Mode,
    pub wait: Duration,
    /// When the call is dropped, if it has no guard by then.
    pub cancel: Option<Duration>,
    pub downgrade: Option<Duration>,
    pub hold: Option<Duration>,
    /// The guard ends with `unlock_after`. Otherwise it is dropped.
    pub linger: Option<Duration>,
    /// How many more calls like it follow, each as the guard before it ends.
    pub repeats: u8,
}

impl Plan {
    /// Waits for as long as it takes, and holds until told to let go.
    pub fn new(client: usize, name: usize, mode: Mode) -> Self {
        let (cancel, downgrade, hold, linger) = Default::default();
        Self { client, name, mode, wait: Duration::MAX, cancel, downgrade, hold, linger, repeats: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Cue {
    Begin,
    Resume,
    Cancel,
    Downgrade,
    LetGo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Planned,
    Asking(CallerId),
    Holding(CallerId),
    Unlocking(CallerId),
    Over,
}

pub struct Call {
    pub plan: Plan,
    pub phase: Phase,
    /// The planned one, until a downgrade.
    pub mode: Mode,
    pub began: Duration,
    /// When it got its guard, and the token.
    pub grant: Option<(Duration, u64)>,
    pub lost: bool,
    woken: Arc<Flag>,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl World {
    pub fn claim(&self, plan: &Plan) -> Claim {
        let settings = self.setup.settings(self.setup.leases[plan.client]);
        Claim::new(&settings, NAMES[plan.name], plan.mode).expect("the claim is valid")
    }

    /// Begins a call after `delay`, and returns its number.
    pub fn plan(&mut self, delay: Duration, plan: Plan) -> usize {
        let phase = if self.clients[plan.client].crashed { Phase::Over } else { Phase::Planned };
        let (began, woken) = (self.now, Arc::default());
        self.calls.push(Call { plan, phase, mode: plan.mode, began, grant: None, lost: false, woken });
        self.cue(self.calls.len() - 1, Some(delay), Cue::Begin);
        self.calls.len() - 1
    }

    pub fn cue(&mut self, call: usize, delay: Option<Duration>, cue: Cue) {
        if let Some(delay) = delay {
            self.after(delay, Event::Call(call, cue));
        }
    }

    pub fn resume_woken_calls(&mut self) {
        for call in 0..self.calls.len() {
            if self.calls[call].woken.0.swap(false, Ordering::Relaxed) {
                let delay = self.up_to(self.setup.latency / 4);
                self.cue(call, Some(delay), Cue::Resume);
            }
        }
    }

    pub fn on_cue(&mut self, call: usize, cue: Cue) {
        let Call { plan, phase, .. } = self.calls[call];
        if matches!((cue, phase), (Cue::LetGo, Phase::Holding(_))) && plan.repeats > 0 && !self.draining {
            self.plan(Duration::ZERO, Plan { repeats: plan.repeats - 1, ..plan });
        }
        match (cue, phase) {
            (Cue::Begin, Phase::Planned) => {
                note!(self, "call {call} begins: {plan:?}");
                self.cue(call, plan.cancel, Cue::Cancel);
                self.ask(call);
            }
            (Cue::Resume, Phase::Asking(id) | Phase::Unlocking(id)) => self.resume(call, id),
            (Cue::Cancel, Phase::Asking(id)) => self.end(call, id, "is cancelled"),
            (Cue::Downgrade, Phase::Holding(id)) if plan.mode == Mode::Exclusive => {
                let result = self.with_engine(plan.client, |engine, now| engine.downgrade(id, now));
                note!(self, "call {call} downgrades: {result:?}");
                if result.is_ok() {
                    self.calls[call].mode = Mode::Shared;
                }
            }
            (Cue::LetGo, Phase::Holding(id)) => match plan.linger {
                Some(linger)
                    if self
                        .with_engine(plan.client, |engine, now| engine.unlock(id, linger, Time::NEVER, now))
                        .is_ok() =>
                {
                    note!(self, "call {call} unlocks");
                    self.calls[call].phase = Phase::Unlocking(id);
                    self.resume(call, id);
                }
                _ => self.end(call, id, "drops its guard"),
            },
            _ => {}
        }
    }

    fn ask(&mut self, call: usize) {
        let plan = self.calls[call].plan;
        let claim = Arc::new(self.claim(&plan));
        let id = self.with_engine(plan.client, |engine, now| engine.request(claim, Patience::of(plan.wait, now), now));
        let id = id.expect("the client is open");
        (self.calls[call].phase, self.calls[call].began) = (Phase::Asking(id), self.now);
        self.resume(call, id);
    }

    fn resume(&mut self, call: usize, id: CallerId) {
        let Call { plan, phase, .. } = self.calls[call];
        let waker = Waker::from(Arc::clone(&self.calls[call].woken));
        let Poll::Ready(outcome) = self.with_engine(plan.client, |engine, _| engine.outcome(id, &waker)) else {
            return;
        };
        match outcome {
            Ok(Some(_)) if self.with_engine(plan.client, |engine, now| engine.loss(id, now).is_some()) => {
                self.end(call, id, "finds that its grant has run out");
                self.ask(call);
            }
            Ok(Some(token)) => {
                note!(self, "call {call} HOLDS {} as {:?} with token {token}", NAMES[plan.name], plan.mode);
                self.calls[call].phase = Phase::Holding(id);
                self.check_guards();
                self.check_token(call, token);
                self.calls[call].grant = Some((self.now, token));
                self.cue(call, plan.downgrade, Cue::Downgrade);
                self.cue(call, if self.draining { Some(Duration::ZERO) } else { plan.hold }, Cue::LetGo);
            }
            outcome => {
                let waits_for_ever = phase == Phase::Asking(id) && plan.wait == Duration::MAX;
                let excused = match outcome {
                    Err(Error::Evicting) => true,
                    Err(Error::Lost { .. }) => !self.holders_must_survive,
                    _ => !waits_for_ever,
                };
                self.require(excused, Breach::Error, format_args!("call {call} ends with {outcome:?}"));
                self.end(call, id, format_args!("ends with {outcome:?}"));
            }
        }
    }

    fn end(&mut self, call: usize, id: CallerId, how: impl std::fmt::Display) {
        note!(self, "call {call} {how}");
        self.calls[call].phase = Phase::Over;
        self.with_engine(self.calls[call].plan.client, |engine, now| engine.dismiss(id, now));
    }
}
