//! The two values that describe a grant.

use std::fmt;

/// A fencing token. The tokens of one name strictly rise from grant to grant, even if Redis loses all its data.
///
/// The exception is a quorum, where readers that hold at once may have the same token.
///
/// Send it with every write, and let the resource refuse a token below the highest that it has seen. It stays
/// below 2^53, so it survives JSON and floating point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(transparent))]
pub struct Token(u64);

impl Token {
    /// All tokens are below this.
    pub(crate) const LIMIT: u64 = 1 << 53;

    /// The token as a number.
    #[must_use]
    pub fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for Token {
    /// Restores a token that came from another process, as `LEASEHOLD_TOKEN` does.
    fn from(token: u64) -> Self {
        Self(token)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a name is held or awaited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(into = "crate::serialize::ModeFields", try_from = "crate::serialize::ModeFields"))]
pub enum Mode {
    /// Alone: a mutex, a writer or a leader.
    Exclusive,
    /// Beside other readers.
    Shared,
    /// With some of a semaphore's permits.
    Permits {
        /// How many this holder takes.
        taken: u32,
        /// How many the semaphore has.
        of: u32,
    },
}

#[cfg(any(feature = "metrics", feature = "serde"))]
impl Mode {
    /// As metrics and JSON show it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Permits { .. } => "permits",
        }
    }
}
