//! Every kind of lock as plain data, and the library's call for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold::Turn;

use crate::connection::Connection;
use crate::hold::AnyGuard;
use crate::{Error, Hold, Outcome};

/// A lock to ask for. Bad input is reported when it is acquired.
#[derive(Clone, Debug)]
pub struct Lock {
    /// Which lock.
    pub kind: Kind,
    /// Another lease than the client's.
    pub lease: Option<Duration>,
    /// How long a hold may last, after which it is lost.
    pub longest_hold: Option<Duration>,
    /// Another label than the client's. In an election it is the candidate's value.
    pub label: Option<String>,
}

/// The primitives, each with its name.
#[derive(Clone, Debug)]
pub enum Kind {
    /// A mutex, which is also the write lock of that name.
    Mutex(String),
    /// The read lock.
    Read(String),
    /// Some of a semaphore's permits.
    Permits {
        /// The semaphore's name.
        name: String,
        /// How many to take.
        taken: u32,
        /// How many it has.
        of: u32,
        /// How many it had, while that is being changed on purpose.
        changing_from: Option<u32>,
    },
    /// Several mutexes, all or none.
    Multi(Vec<String>),
    /// The lead in an election.
    Lead(String),
    /// A job that is due unless a run that succeeded began within its period. End it with [`Hold::finish`].
    Once {
        /// The job's name.
        name: String,
        /// Its period.
        period: Duration,
    },
    /// A mutex that takes over from a reservation.
    Reserved {
        /// The reserved name.
        name: String,
        /// The reservation's token.
        token: u64,
    },
}

/// Applies an optional setting. The primitives have the same setters, but no trait in common.
macro_rules! with {
    ($primitive:expr $(, $setter:ident: $value:expr)*) => {{
        let mut primitive = $primitive;
        $(if let Some(value) = $value {
            primitive = primitive.$setter(value);
        })*
        primitive
    }};
}

impl Lock {
    /// That lock on the client's terms.
    pub fn new(kind: Kind) -> Self {
        Self { kind, lease: None, longest_hold: None, label: None }
    }

    pub(crate) async fn acquire(self, connection: Arc<Connection>, wait: Duration) -> Result<Outcome, Error> {
        macro_rules! on_terms {
            ($primitive:expr) => {
                with!($primitive, with_lease: self.lease, with_longest_hold: self.longest_hold, with_label: &self.label)
            };
        }
        let began = Instant::now();
        let client = connection.client().await?;
        let wait = if wait == Duration::MAX { wait } else { wait.saturating_sub(began.elapsed()) };
        let guard = match &self.kind {
            Kind::Mutex(name) => on_terms!(client.mutex(name)).try_lock_for(wait).await?.map(AnyGuard::One),
            Kind::Read(name) => on_terms!(client.rwlock(name)).try_read_for(wait).await?.map(AnyGuard::One),
            Kind::Permits { name, taken, of, changing_from } => {
                let semaphore = with!(on_terms!(client.semaphore(name, *of)), changing_from: *changing_from);
                semaphore.try_acquire_many_for(*taken, wait).await?.map(AnyGuard::One)
            }
            Kind::Multi(names) => on_terms!(client.multi(names)).try_lock_for(wait).await?.map(AnyGuard::Multi),
            Kind::Lead(name) => {
                let election =
                    with!(client.election(name), with_lease: self.lease, with_longest_hold: self.longest_hold);
                election.try_campaign_for(self.label.unwrap_or_default(), wait).await?.map(AnyGuard::Lead)
            }
            Kind::Once { name, period } => {
                let once = on_terms!(client.once(name, *period));
                match connection.spawn(async move { once.try_begin_for(wait).await }).await? {
                    Some(Turn::Due(run)) => Some(AnyGuard::Run(run)),
                    Some(Turn::Done) => return Ok(Outcome::Done),
                    None => None,
                }
            }
            Kind::Reserved { name, token } => {
                let reservation = on_terms!(client.mutex(name)).reservation((*token).into());
                connection.spawn(async move { reservation.try_resume_for(wait).await }).await?.map(AnyGuard::One)
            }
        };
        Ok(guard.map_or(Outcome::Busy, |guard| Outcome::Held(Hold::new(guard, connection))))
    }
}
