//! Where the servers are, and how to talk to them: addresses, connections, and asking the witnesses.

mod address;
mod cluster;
mod connector;
mod credentials;
mod errors;
pub(crate) mod failover;
mod files;
mod foreign;
mod heartbeat;
mod link;
mod names;
mod opening;
mod round;
mod sentinel;
mod tally;
#[cfg(feature = "tls")]
mod tls;
mod transport;
#[cfg(feature = "tls")]
mod verifier;
mod witness_pool;

pub(crate) use address::{Address, Endpoint};
pub(crate) use connector::{Connector, Role};
pub use credentials::Credentials;
pub(crate) use credentials::{CredentialsCallback, PasswordFile};
pub(crate) use errors::{Refusal, fix_for_silent_witnesses, is_denial, refusal};
pub(crate) use link::{Link, Pump, ServerInfo};
pub(crate) use round::{Answers, Membership, Round};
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
