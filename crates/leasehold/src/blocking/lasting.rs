//! Reservations and jobs that run once, whose methods block. They need the timers of the client's runtime.

use std::ops::Deref;
use std::time::Duration;

use super::{Guard, LossHandle, Unblock, on_own_runtime};
use crate::{Error, Token, Turn};

/// Like [`Reservation`](crate::Reservation).
#[derive(Clone, Debug)]
pub struct Reservation(pub(super) crate::Reservation);

impl Reservation {
    #[doc = like!(Reservation::token)]
    #[must_use]
    pub fn token(&self) -> Token {
        self.0.token()
    }

    #[doc = like!(Reservation::extend)]
    pub fn extend(&self, time: Duration) -> Result<(), Error> {
        self.call(async move |reservation| reservation.extend(time).await)
    }

    #[doc = like!(Reservation::release)]
    pub fn release(&self) -> Result<(), Error> {
        self.call(async |reservation| reservation.release().await)
    }

    #[doc = like!(Reservation::resume)]
    pub fn resume(&self) -> Result<Guard, Error> {
        self.try_resume_for(Duration::MAX)?.ok_or(Error::Closed)
    }

    #[doc = like!(Reservation::try_resume_for)]
    pub fn try_resume_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        self.call(async move |reservation| reservation.try_resume_for(wait).await).map(Unblock::unblock)
    }

    fn call<T: Send + 'static, F>(&self, call: impl FnOnce(crate::Reservation) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        on_own_runtime(self.0.request.client.session(), call(self.0.clone()))
    }
}

/// Like [`Once`](crate::Once).
#[must_use]
#[derive(Clone, Debug)]
pub struct Once(pub(super) crate::Once);

options!(Once);

impl Once {
    #[doc = like!(Once::begin)]
    pub fn begin(&self) -> Result<Turn<Run>, Error> {
        self.try_begin_for(Duration::MAX)?.ok_or(Error::Closed)
    }

    #[doc = like!(Once::try_begin)]
    pub fn try_begin(&self) -> Result<Option<Turn<Run>>, Error> {
        self.try_begin_for(Duration::ZERO)
    }

    #[doc = like!(Once::try_begin_for)]
    pub fn try_begin_for(&self, wait: Duration) -> Result<Option<Turn<Run>>, Error> {
        let once = self.0.clone();
        let turn = on_own_runtime(self.0.request.client.session(), async move { once.try_begin_for(wait).await })?;
        Ok(turn.map(|turn| if let Turn::Due(run) = turn { Turn::Due(Run(run)) } else { Turn::Done }))
    }

    #[doc = like!(Once::run)]
    /// A loss is reported only once the work has ended.
    pub fn run<T, E>(&self, work: impl FnOnce(Token) -> Result<T, E>) -> Result<Option<Result<T, E>>, Error> {
        let Turn::Due(run) = self.begin()? else { return Ok(None) };
        let result = work(run.token());
        run.0.conclude(run.finish(result.is_err().into()), result)
    }
}

/// A run in progress, like [`Run`](crate::Run), whose `token`, `check` and `trust_left` it has.
#[must_use = "a run counts only once it is finished"]
#[derive(Debug)]
pub struct Run(crate::Run);

impl Run {
    #[doc = like!(Run::new)]
    pub fn new(guard: Guard, period: Duration) -> Result<Self, Error> {
        crate::Run::new(guard.0, period).map(Self)
    }

    #[doc = like!(Guard::loss_handle)]
    pub fn loss_handle(&self) -> LossHandle {
        self.0.loss_handle().unblock()
    }

    #[doc = like!(Run::finish)]
    pub fn finish(&self, exit_status: i32) -> Result<(), Error> {
        on_own_runtime(self.0.session(), self.0.begin_finish(exit_status, false)?)
    }

    #[doc = like!(Run::finish_and_stay_busy)]
    pub fn finish_and_stay_busy(&self, exit_status: i32) -> Result<(), Error> {
        on_own_runtime(self.0.session(), self.0.begin_finish(exit_status, true)?)
    }
}

impl Deref for Run {
    type Target = crate::Guard;

    fn deref(&self) -> &crate::Guard {
        &self.0
    }
}
