//! The rules that a client runs under, once they have passed every limit.

use std::time::Duration;

use humantime::format_duration;

use crate::Error;

pub(crate) const DEFAULT_PREFIX: &str = "lock:";
pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(15);
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(15);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);
const LONGEST_LABEL: usize = 4096;
const LONGEST_PREFIX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    Sentinel,
    Cluster,
    Quorum(usize),
}

impl Topology {
    /// How many nodes keep each lock.
    pub fn copies(self) -> usize {
        if let Self::Quorum(nodes) = self { nodes } else { 1 }
    }

    pub fn majority(self) -> usize {
        self.copies() / 2 + 1
    }

    /// How many copies a lock can do without.
    pub fn spare(self) -> usize {
        self.copies() - self.majority()
    }

    /// Whether the primary has to be asked for.
    pub fn fails_over(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub topology: Topology,
    pub prefix: String,
    pub label: String,
    pub lease: Duration,
    /// `None` is `grace=off`.
    pub grace: Option<Duration>,
    /// Whether a held lock also has the plain key that other kinds of client know.
    pub mirror: bool,
}

impl Settings {
    pub fn check(&self) -> Result<(), Error> {
        if let Some(grace) = self.grace {
            check_range("grace period", grace)?;
        }
        self.check_lease(self.lease)
    }

    pub fn check_lease(&self, lease: Duration) -> Result<(), Error> {
        check_range("lease", lease)?;
        match self.grace {
            Some(grace) if lease > grace => Err(Error::invalid(format!(
                "a lease of {} is longer than the grace period of {}, which is all that other clients wait after \
                 a failover; shorten the lease, which is renewed for as long as the work runs, or give this lock a \
                 `prefix` of its own with a longer `grace`, or raise `grace` in the address of every client",
                format_duration(lease),
                format_duration(grace)
            ))),
            _ => Ok(()),
        }
    }
}

pub(crate) fn check_texts(prefix: &str, label: &str) -> Result<(), Error> {
    if prefix.len() > LONGEST_PREFIX {
        return Err(Error::invalid(format!("the prefix is longer than {LONGEST_PREFIX} bytes; shorten it")));
    }
    check_label("a label", label)
}

fn check_range(what: &str, duration: Duration) -> Result<(), Error> {
    if (SHORTEST_LEASE..=LONGEST_LEASE).contains(&duration) {
        return Ok(());
    }
    Err(Error::invalid(format!("a {what} of {} is out of range; use 100ms to 24h", format_duration(duration))))
}

pub(crate) fn check_label(what: &str, text: &str) -> Result<(), Error> {
    if text.len() <= LONGEST_LABEL {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what} may have up to {LONGEST_LABEL} bytes, and this one has {}; store a reference to it instead",
        text.len()
    )))
}
