//! The application: each call asks for a lock, perhaps gives up, holds it and lets go, through the library's own API.
//! A call's future is polled only when it is woken, so a lost wake-up shows as a stall.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::checks::Breach;
use super::world::{Event, World, note};
use crate::store::Claim;
use crate::{Client, Error, Guard, Mode, MultiGuard};

/// In Cluster the first two share a slot of the first shard, the third is on the second, and the last has another slot
/// of the first.
pub const NAMES: [&str; 4] = ["{b}1", "{b}2", "{a}3", "{c}4"];

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub client: usize,
    pub name: usize,
    /// With another name it is a multi-lock, which is exclusive, and neither downgrades nor lingers.
    pub second_name: Option<usize>,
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
        Self { client, name, second_name: None, mode, wait: Duration::MAX, cancel, downgrade, hold, linger, repeats: 0 }
    }

    pub fn names(&self) -> impl Iterator<Item = usize> + use<> {
        [Some(self.name), self.second_name].into_iter().flatten()
    }

    async fn acquire(self, client: Client) -> Result<Option<Held>, Error> {
        let name = NAMES[self.name];
        let guard = match self.mode {
            _ if self.second_name.is_some() => {
                let multi = client.multi(self.names().map(|name| NAMES[name]));
                return Ok(multi.try_lock_for(self.wait).await?.map(Held::Several));
            }
            Mode::Exclusive => client.mutex(name).try_lock_for(self.wait).await,
            Mode::Shared => client.rwlock(name).try_read_for(self.wait).await,
            Mode::Permits { taken, of } => client.semaphore(name, of).try_acquire_many_for(taken, self.wait).await,
        };
        Ok(guard?.map(Held::One))
    }
}

pub enum Held {
    One(Guard),
    Several(MultiGuard),
}

impl Held {
    pub fn check(&self) -> Result<(), Error> {
        match self {
            Self::One(guard) => guard.check(),
            Self::Several(guard) => guard.check(),
        }
    }

    pub fn trust_left(&self) -> Duration {
        match self {
            Self::One(guard) => guard.trust_left(),
            Self::Several(guard) => guard.trust_left(),
        }
    }

    fn token(&self, name: usize) -> u64 {
        match self {
            Self::One(guard) => guard.token().get(),
            Self::Several(guard) => guard.token(NAMES[name]).expect("it is one of the names").get(),
        }
    }

    async fn unlock(self, linger: Duration) -> Result<Option<Self>, Error> {
        match self {
            Self::One(guard) => guard.unlock_after(linger).await?,
            Self::Several(guard) => guard.unlock().await?,
        }
        Ok(None)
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
    Asking,
    Holding,
    Unlocking,
    Over,
}

pub struct Call {
    pub plan: Plan,
    pub phase: Phase,
    /// The planned one, until a downgrade.
    pub mode: Mode,
    pub began: Duration,
    /// When it got its guard, and the token of each name.
    pub grant: Option<(Duration, Vec<(usize, u64)>)>,
    pub guard: Option<Held>,
    /// The acquire or the unlock in progress.
    future: Option<LocalBoxFuture<'static, Result<Option<Held>, Error>>>,
    pub lost: bool,
    woken: Arc<Flag>,
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl World {
    pub fn claim(&self, plan: &Plan) -> Claim {
        let settings = self.setup.settings(plan.client);
        Claim::new(&settings, NAMES[plan.name], plan.mode).expect("the claim is valid")
    }

    /// Begins a call after `delay`, and returns its number.
    pub fn plan(&mut self, delay: Duration, plan: Plan) -> usize {
        let phase = if self.clients[plan.client].crashed { Phase::Over } else { Phase::Planned };
        let (began, woken) = (self.now, Arc::default());
        self.calls.push(Call {
            plan,
            phase,
            mode: plan.mode,
            began,
            grant: None,
            guard: None,
            future: None,
            lost: false,
            woken,
        });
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
            if self.calls[call].woken.take() {
                let delay = self.up_to(self.setup.latency / 4);
                self.cue(call, Some(delay), Cue::Resume);
            }
        }
    }

    pub fn on_cue(&mut self, call: usize, cue: Cue) {
        let Call { plan, phase, .. } = self.calls[call];
        if matches!((cue, phase), (Cue::LetGo, Phase::Holding)) && plan.repeats > 0 && !self.draining {
            self.plan(Duration::ZERO, Plan { repeats: plan.repeats - 1, ..plan });
        }
        match (cue, phase) {
            (Cue::Begin, Phase::Planned) => {
                note!(self, "call {call} begins: {plan:?}");
                self.cue(call, plan.cancel, Cue::Cancel);
                self.calls[call].began = self.now;
                self.start(call, Phase::Asking, Box::pin(plan.acquire(self.clients[plan.client].real.clone())));
            }
            (Cue::Resume, Phase::Asking | Phase::Unlocking) => self.resume(call),
            (Cue::Cancel, Phase::Asking) => self.end(call, "is cancelled"),
            (Cue::Downgrade, Phase::Holding) if plan.mode == Mode::Exclusive => {
                if let Some(Held::One(guard)) = &mut self.calls[call].guard
                    && guard.downgrade().is_ok()
                {
                    note!(self, "call {call} downgrades");
                    self.calls[call].mode = Mode::Shared;
                }
            }
            (Cue::LetGo, Phase::Holding) => match self.calls[call].guard.take().zip(plan.linger) {
                Some((guard, linger)) => {
                    note!(self, "call {call} unlocks");
                    self.start(call, Phase::Unlocking, Box::pin(guard.unlock(linger)));
                }
                None => self.end(call, "drops its guard"),
            },
            _ => {}
        }
        self.run_woken(plan.client);
    }

    fn start(&mut self, call: usize, phase: Phase, future: LocalBoxFuture<'static, Result<Option<Held>, Error>>) {
        (self.calls[call].phase, self.calls[call].future) = (phase, Some(future));
        self.resume(call);
    }

    fn resume(&mut self, call: usize) {
        let Call { plan, phase, future: Some(ref mut future), ref woken, .. } = self.calls[call] else { return };
        let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(woken))))
        else {
            return;
        };
        self.calls[call].future = None;
        match outcome {
            Ok(Some(guard)) => {
                let tokens: Vec<_> = plan.names().map(|name| (name, guard.token(name))).collect();
                note!(self, "call {call} HOLDS as {:?}, with names and tokens {tokens:?}", plan.mode);
                (self.calls[call].phase, self.calls[call].guard) = (Phase::Holding, Some(guard));
                self.check_guards();
                tokens.iter().for_each(|&(name, token)| self.check_token(call, name, token));
                self.calls[call].grant = Some((self.now, tokens));
                self.cue(call, plan.downgrade, Cue::Downgrade);
                self.cue(call, if self.draining { Some(Duration::ZERO) } else { plan.hold }, Cue::LetGo);
            }
            outcome => {
                let outcome = outcome.map(drop);
                let waits_for_ever = phase == Phase::Asking && plan.wait == Duration::MAX;
                let excused = match outcome {
                    _ if self.clients[plan.client].closed => true,
                    Err(Error::UnsafeMix { .. }) => self.setup.leases.iter().max() > self.setup.graces.iter().min(),
                    Err(Error::Lost { .. }) => !self.holders_must_survive,
                    _ => !waits_for_ever,
                };
                self.require(excused, Breach::Error, format_args!("call {call} ends with {outcome:?}"));
                self.end(call, format_args!("ends with {outcome:?}"));
            }
        }
    }

    fn end(&mut self, call: usize, how: impl std::fmt::Display) {
        note!(self, "call {call} {how}");
        let call = &mut self.calls[call];
        (call.phase, call.future, call.guard) = (Phase::Over, None, None);
    }
}
