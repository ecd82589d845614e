//! A grace period in progress, and why it began.

use std::fmt;
use std::time::Duration;

/// Why Redis may have forgotten locks, and so grants nothing for a grace period.
///
/// It is Redis's best guess from its statistics. The pause does not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum GraceCause {
    /// Redis does not show which.
    #[default]
    Unknown,
    /// The prefix has no data there. To a client that connects after it, a restart with no data looks the same.
    FirstUse,
    /// The server started again.
    Restart,
    /// Its data was deleted.
    Flush,
    /// It evicted the table of holders, under an `allkeys-*` policy.
    Eviction,
    /// It replaced another primary, and no client could show that nothing was lost.
    Failover,
    /// A Cluster slot came to it from another node.
    MovedSlot,
}

impl GraceCause {
    const KNOWN: [Self; 6] =
        [Self::FirstUse, Self::Restart, Self::Flush, Self::Eviction, Self::Failover, Self::MovedSlot];

    /// The variant's name in snake case, such as `moved_slot`, as logs, metrics and JSON show it. It never changes.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::FirstUse => "first_use",
            Self::Restart => "restart",
            Self::Flush => "flush",
            Self::Eviction => "eviction",
            Self::Failover => "failover",
            Self::MovedSlot => "moved_slot",
        }
    }

    pub(crate) fn from_code(code: &str) -> Self {
        Self::KNOWN.into_iter().find(|cause| cause.code() == code).unwrap_or_default()
    }
}

impl fmt::Display for GraceCause {
    /// As it follows "after", such as "a failover".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "a possible loss of data",
            Self::FirstUse => "the first use of this prefix since it was empty",
            Self::Restart => "a restart",
            Self::Flush => "a flush",
            Self::Eviction => "the eviction of its table of holders",
            Self::Failover => "a failover",
            Self::MovedSlot => "a moved slot",
        })
    }
}

/// How long a table still grants nothing, and why. The longer is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pause {
    pub left: Duration,
    pub cause: GraceCause,
}
