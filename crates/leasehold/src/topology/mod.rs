//! Where the servers are, and how to talk to them: addresses, connections, and asking the witnesses.

mod address;
mod bulk;
mod cluster;
mod connector;
mod errors;
pub(crate) mod failover;
mod lane;
mod link;
mod panel;
mod sentinel;
mod tally;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use address::{Address, Endpoint};
pub use connector::Credentials;
pub(crate) use connector::{Connector, CredentialsCallback, Role};
pub(crate) use errors::{Refusal, is_denial, refusal};
pub(crate) use lane::{Cause, Failure};
pub(crate) use link::{Link, Load, Pump, ServerInfo};
pub(crate) use panel::Panel;
pub(crate) use tally::Testimony;
#[cfg(test)]
pub(crate) use tally::tally;

#[cfg(test)]
pub(crate) fn testimony_of(
    shape: crate::settings::Shape,
    asked: &Endpoint,
    answers: &[redis::Value],
) -> Result<Testimony, crate::Error> {
    match shape {
        crate::settings::Shape::Sentinel => sentinel::testimony(asked, "service", answers),
        _ => cluster::testimony(asked, true, answers),
    }
}
