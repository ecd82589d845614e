//! The requests that take time, each of which is an [`Operation`] of the shared layer.

use std::time::Duration;

use leasehold_bindings::{Error, Kind, Lock, Operation};
use serde::Deserialize;

use crate::handles::{CLIENTS, HOLDS, OBSERVERS};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Connect { client: u64, wait_out_grace: bool },
    Close { client: u64 },
    Acquire { client: u64, target: Target, terms: Terms, wait: Nanos },
    Status { client: u64, name: String },
    Revoke { client: u64, name: String },
    Leader { client: u64, name: String },
    NextLeader { observer: u64 },
    ExtendReservation { client: u64, name: String, token: u64, time: Nanos },
    ReleaseReservation { client: u64, name: String, token: u64 },

    Lost { hold: u64 },
    Release { hold: u64 },
    ReleaseAfter { hold: u64, linger: Nanos },
    Finish { hold: u64, exit_status: i32 },
    Reserve { hold: u64, time: Nanos },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Mutex { name: String },
    Read { name: String },
    Permits { name: String, taken: u32, of: u32, changing_from: Option<u32> },
    Multi { names: Vec<String> },
    Lead { name: String },
    Once { name: String, period: Nanos },
    Reserved { name: String, token: u64 },
}

#[derive(Deserialize)]
pub struct Terms {
    lease: Option<Nanos>,
    label: Option<String>,
    longest_hold: Option<Nanos>,
}

/// `Long.MAX_VALUE` is for ever.
#[derive(Clone, Copy, Deserialize)]
pub struct Nanos(i64);

impl From<Nanos> for Duration {
    fn from(Nanos(nanos): Nanos) -> Self {
        if nanos == i64::MAX { Self::MAX } else { Self::from_nanos(nanos.try_into().unwrap_or(0)) }
    }
}

impl Work {
    pub fn into_operation(self) -> Result<Operation, Error> {
        Ok(match self {
            Self::Connect { client, wait_out_grace } => CLIENTS.get(client)?.connect(wait_out_grace),
            Self::Close { client } => CLIENTS.get(client)?.close(),
            Self::Acquire { client, target, terms, wait } => {
                CLIENTS.get(client)?.acquire(target.on(terms), wait.into())
            }
            Self::Status { client, name } => CLIENTS.get(client)?.status(name),
            Self::Revoke { client, name } => CLIENTS.get(client)?.revoke(name),
            Self::Leader { client, name } => CLIENTS.get(client)?.leader(name),
            Self::NextLeader { observer } => OBSERVERS.get(observer)?.next(),
            Self::ExtendReservation { client, name, token, time } => {
                CLIENTS.get(client)?.extend_reservation(name, token, time.into())
            }
            Self::ReleaseReservation { client, name, token } => CLIENTS.get(client)?.release_reservation(name, token),

            Self::Lost { hold } => HOLDS.get(hold)?.lost(),
            Self::Release { hold } => HOLDS.remove(hold)?.release(),
            Self::ReleaseAfter { hold, linger } => HOLDS.remove(hold)?.release_after(linger.into()),
            Self::Finish { hold, exit_status } => HOLDS.remove(hold)?.finish(exit_status),
            Self::Reserve { hold, time } => HOLDS.get(hold)?.reserve(time.into()),
        })
    }
}

impl Target {
    fn on(self, terms: Terms) -> Lock {
        let kind = match self {
            Self::Mutex { name } => Kind::Mutex(name),
            Self::Read { name } => Kind::Read(name),
            Self::Permits { name, taken, of, changing_from } => Kind::Permits { name, taken, of, changing_from },
            Self::Multi { names } => Kind::Multi(names),
            Self::Lead { name } => Kind::Lead(name),
            Self::Once { name, period } => Kind::Once { name, period: period.into() },
            Self::Reserved { name, token } => Kind::Reserved { name, token },
        };
        let Terms { lease, label, longest_hold } = terms;
        Lock { kind, lease: lease.map(Duration::from), label, longest_hold: longest_hold.map(Duration::from) }
    }
}
