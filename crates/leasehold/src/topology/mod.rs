//! Where the servers are, and how to talk to them: addresses, connections, and asking the witnesses.

mod address;
mod cluster;
mod connector;
mod errors;
pub(crate) mod failover;
mod link;
mod round;
mod sentinel;
mod tally;
#[cfg(feature = "tls")]
mod tls;
mod witness_pool;

pub(crate) use address::{Address, Endpoint};
pub use connector::Credentials;
pub(crate) use connector::{Connector, CredentialsCallback, Role};
pub(crate) use errors::{Refusal, is_denial, refusal};
pub(crate) use link::{Link, Pump, ServerInfo};
pub(crate) use round::{Membership, Round};
#[cfg(test)]
pub(crate) use tally::Candidate;
pub(crate) use tally::Report;
pub(crate) use witness_pool::WitnessPool;

#[cfg(test)]
pub(crate) fn report_of(
    topology: crate::settings::Topology,
    asked: &Endpoint,
    answers: &[redis::Value],
) -> Result<Report, crate::Error> {
    match topology {
        crate::settings::Topology::Sentinel => sentinel::report(asked, "service", answers),
        _ => cluster::report(asked, true, answers),
    }
}
