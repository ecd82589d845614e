//! Every kind of lock as plain data, and the library's call for each.

use std::time::Duration;

use crate::Error;
use crate::hold::AnyGuard;

/// A lock to ask for. Bad input is reported when it is acquired.
#[derive(Clone, Debug)]
pub struct Lock {
    /// Which lock.
    pub kind: Kind,
    /// Another lease than the client's.
    pub lease: Option<Duration>,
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
    },
    /// Several mutexes, all or none.
    Multi(Vec<String>),
    /// The lead in an election.
    Lead(String),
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
        Self { kind, lease: None, label: None }
    }

    pub(crate) async fn acquire(&self, client: &leasehold::Client, wait: Duration) -> Result<Option<AnyGuard>, Error> {
        macro_rules! on_terms {
            ($primitive:expr) => {
                with!($primitive, with_lease: self.lease, with_label: &self.label)
            };
        }
        Ok(match &self.kind {
            Kind::Mutex(name) => on_terms!(client.mutex(name)).try_lock_for(wait).await?.map(AnyGuard::One),
            Kind::Read(name) => on_terms!(client.rwlock(name)).try_read_for(wait).await?.map(AnyGuard::One),
            Kind::Permits { name, taken, of } => {
                on_terms!(client.semaphore(name, *of)).try_acquire_many_for(*taken, wait).await?.map(AnyGuard::One)
            }
            Kind::Multi(names) => on_terms!(client.multi(names)).try_lock_for(wait).await?.map(AnyGuard::Multi),
            Kind::Lead(name) => {
                let (election, value) = (with!(client.election(name), with_lease: self.lease), self.label.as_deref());
                election.try_campaign_for(value.unwrap_or_default(), wait).await?.map(AnyGuard::Lead)
            }
        })
    }
}
