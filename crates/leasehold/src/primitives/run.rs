//! Running work under a lock: every primitive's `run`, async and blocking.

use std::pin::pin;

use futures_util::future::{Either, select};

use crate::{Error, Guard, Leadership, LossHandle, MultiGuard, Token};

/// Defines a primitive's three ways to run work, on the method `$acquire`, which waits for a guard for a time.
macro_rules! run_methods {
    ($what:literal, $acquire:ident($($argument:ident: $type:ty),*) -> $tokens:ty: $run:ident, $try:ident, $try_for:ident) => {
        #[doc = concat!("Waits for ", $what, ", runs `work`, and unlocks. On a loss, the work is dropped.")]
        ///
        /// # Errors
        ///
        /// Those of waiting, as in [`Mutex::lock`](crate::Mutex::lock), and [`Error::Lost`].
        ///
        /// # Cancel safety
        ///
        /// Dropping the future drops the work, and then releases.
        pub async fn $run<F: Future>(
            &self,
            $($argument: $type,)*
            work: impl FnOnce($tokens) -> F,
        ) -> Result<F::Output, Error> {
            self.$try_for($($argument,)* Duration::MAX, work).await?.ok_or(Error::Closed)
        }

        #[doc = concat!("Like [`", stringify!($run), "`](Self::", stringify!($run), "), with one attempt.")]
        /// `None` means busy, and `work` was not called.
        pub async fn $try<F: Future>(
            &self,
            $($argument: $type,)*
            work: impl FnOnce($tokens) -> F,
        ) -> Result<Option<F::Output>, Error> {
            self.$try_for($($argument,)* Duration::ZERO, work).await
        }

        #[doc = concat!("Like [`", stringify!($run), "`](Self::", stringify!($run), "), but waits as")]
        #[doc = concat!("[`", stringify!($acquire), "`](Self::", stringify!($acquire), ") does.")]
        /// `None` means busy. `wait` does not limit the work.
        pub async fn $try_for<F: Future>(
            &self,
            $($argument: $type,)*
            wait: Duration,
            work: impl FnOnce($tokens) -> F,
        ) -> Result<Option<F::Output>, Error> {
            let Some(guard) = self.$acquire($($argument,)* wait).await? else { return Ok(None) };
            $crate::primitives::run::run(guard, work).await.map(Some)
        }
    };
}
pub(super) use run_methods;

/// What running work needs of a guard.
pub(crate) trait Held {
    /// What the work is given.
    type Tokens;

    fn tokens(&self) -> Self::Tokens;
    fn loss_handle(&self) -> LossHandle;
    fn unlock(self) -> impl Future<Output = Result<(), Error>> + Send;
}

/// Awaits `work` and unlocks, or drops it on a loss.
pub(super) async fn run<G: Held, F: Future>(guard: G, work: impl FnOnce(G::Tokens) -> F) -> Result<F::Output, Error> {
    let value = watch_over(guard.loss_handle(), work(guard.tokens())).await?;
    finish(guard, value).await
}

/// Awaits `work`, or drops it on a loss. A loss is looked for before each step of the work.
pub(super) async fn watch_over<T>(handle: LossHandle, work: impl Future<Output = T>) -> Result<T, Error> {
    match select(pin!(handle.name_and_loss()), pin!(work)).await {
        Either::Left(((name, reason), _)) => Err(Error::Lost { name, reason }),
        Either::Right((value, _)) => Ok(value),
    }
}

/// Unlocks after work that has ended with `value`. Only a loss spoils that, and not a release that is slow.
pub(crate) async fn finish<T>(guard: impl Held, value: T) -> Result<T, Error> {
    match guard.unlock().await {
        Err(error @ Error::Lost { .. }) => Err(error),
        _ => Ok(value),
    }
}

impl Held for Guard {
    type Tokens = Token;

    fn tokens(&self) -> Self::Tokens {
        self.token()
    }

    fn loss_handle(&self) -> LossHandle {
        Guard::loss_handle(self)
    }

    fn unlock(self) -> impl Future<Output = Result<(), Error>> + Send {
        Guard::unlock(self)
    }
}

impl Held for Leadership {
    type Tokens = Token;

    fn tokens(&self) -> Self::Tokens {
        self.term()
    }

    fn loss_handle(&self) -> LossHandle {
        Guard::loss_handle(self)
    }

    fn unlock(self) -> impl Future<Output = Result<(), Error>> + Send {
        self.resign()
    }
}

impl Held for MultiGuard {
    type Tokens = Vec<(String, Token)>;

    fn tokens(&self) -> Self::Tokens {
        MultiGuard::tokens(self).collect()
    }

    fn loss_handle(&self) -> LossHandle {
        MultiGuard::loss_handle(self)
    }

    fn unlock(self) -> impl Future<Output = Result<(), Error>> + Send {
        MultiGuard::unlock(self)
    }
}
