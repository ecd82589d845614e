//! The lock under test, or the control, behind the same three questions: granted, which token, still valid.

use std::time::Duration;

use leasehold::{Error, blocking};
use leasehold_testbed::{Deployment, Host, Mode, Recipe, RecipeGuard, eventually_ok};

/// A name's key in Redis.
pub fn key_of(name: &str) -> String {
    format!("lock:{name}")
}

/// One host's client.
pub enum Locker {
    Leasehold(blocking::Client),
    Control(Recipe),
}

pub enum Held {
    Leasehold(blocking::Guard),
    Control(RecipeGuard),
}

impl Locker {
    pub fn connect(deployment: &Deployment, host: &Host, lease: Duration, control: bool) -> Self {
        if control {
            return Self::Control(Recipe::on_host(deployment, host, lease));
        }
        let builder = blocking::Client::builder(host.url()).lease(lease).grace(lease).label(host.name());
        Self::Leasehold(eventually_ok(Duration::from_secs(60), || builder.clone().connect_blocking()))
    }

    /// `None` if the name stays busy or Redis stays out of service. An error is one that no fault should cause.
    pub fn acquire(&self, name: &str, mode: Mode, wait: Duration) -> Result<Option<Held>, Error> {
        let client = match self {
            Self::Leasehold(client) => client,
            Self::Control(recipe) => return Ok(recipe.try_lock_for(&key_of(name), wait).map(Held::Control)),
        };
        let outcome = match mode {
            Mode::Exclusive => client.mutex(name).try_lock_for(wait),
            Mode::Shared => client.rwlock(name).try_read_for(wait),
            Mode::Permits { held, of } => client.semaphore(name, of).try_acquire_many_for(held, wait),
        };
        match outcome {
            Err(Error::Unreachable { .. } | Error::Recovering { .. } | Error::Unfit { .. }) => Ok(None),
            outcome => outcome.map(|guard| guard.map(Held::Leasehold)),
        }
    }
}

impl Held {
    pub fn token(&self) -> Option<u64> {
        match self {
            Self::Leasehold(guard) => Some(guard.token().get()),
            Self::Control(_) => None,
        }
    }

    pub fn is_valid(&self) -> bool {
        match self {
            Self::Leasehold(guard) => guard.check().is_ok(),
            Self::Control(guard) => guard.is_valid(),
        }
    }
}
