//! Errors. Busy is never one, and no message or source holds a password.

use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;

use crate::{GraceCause, Token};

/// Why a call failed. Match on the variant or its [`code`](Self::code); the message names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address, an option, a name or a lease is not acceptable. Nothing was sent to Redis for it.
    #[error("{message}")]
    Invalid {
        /// What is wrong, and what would be right.
        message: String,
        /// The error behind it, if there is one.
        source: Option<Source>,
    },

    /// This topology cannot provide what was asked for.
    #[error("{message}")]
    Unsupported {
        /// What it cannot provide, and what can.
        message: String,
    },

    /// A semaphore was opened with another number of permits than its holders use.
    #[error(
        "semaphore {name:?} is in use with {in_use} permits, not {asked}; \
         give it the same count everywhere, or to change it, name the former count with `changing_from` or \
         --permits-were"
    )]
    PermitMismatch {
        /// The semaphore's name.
        name: String,
        /// The count that this caller gave.
        asked: u32,
        /// The count that its holders gave.
        in_use: u32,
    },

    /// Redis, or a majority of its witnesses, did not answer or cannot serve just now. A fenced write was not applied.
    #[error("{message}")]
    Unreachable {
        /// Which server, and what happened.
        message: String,
        /// The error behind it, if there is one.
        source: Option<Source>,
    },

    /// The server answers, but cannot keep locks: it is too old, a replica, or of another topology.
    #[error("{message}")]
    Unfit {
        /// Which server, why, and what to use instead.
        message: String,
    },

    /// Clients of this prefix use a lease that is longer than another's grace period, so a loss of data could give two
    /// holders. Locks that are held are kept.
    #[error(
        "this prefix would have a lease of {lease_text} beside a grace period of {grace_text}, which could give two holders after a \
         failover; set `grace` to {lease_text} or more on every client first, or give the long lease a `prefix` of its \
         own. A setting is forgotten a little over its own length after its last use",
        lease_text = format_duration(*lease),
        grace_text = format_duration(*grace)
    )]
    UnsafeMix {
        /// The longest lease: this call's, or one in recent use.
        lease: Duration,
        /// The shortest grace period: this client's, or one in recent use.
        grace: Duration,
    },

    /// Redis refused the credentials, or the user lacks a permission.
    #[error("{message}")]
    Denied {
        /// What was refused, and the ACL rule that allows it.
        message: String,
    },

    /// A grace period is in progress: Redis may have forgotten locks, and their holders get time to come back.
    #[error(
        "after {cause}, Redis grants nothing for another {}; try again then, or use a call that waits",
        format_duration(Duration::from_millis(opens_in.as_millis() as u64))
    )]
    Recovering {
        /// How long the grace period still lasts. It ends sooner if a client shows that nothing was lost.
        opens_in: Duration,
        /// Why it began.
        cause: GraceCause,
    },

    /// The lock is no longer held. Stop the work that it protected.
    #[error("lock {name:?} was lost: {reason}")]
    Lost {
        /// The lock's name.
        name: String,
        /// How it was lost.
        reason: Loss,
    },

    /// No reservation of this name has the token. Nothing was changed.
    #[error(
        "{name:?} is not reserved under token {token}; that reservation has run out or was released, resumed or broken, \
         Redis has lost it, or the token is not one of this name. Stop its work, and acquire the name again"
    )]
    NotReserved {
        /// The lock's name.
        name: String,
        /// The token that was given.
        token: Token,
    },

    /// The name is held by a key that leasehold did not write, and never deletes.
    #[error("{name:?} is held by another kind of client, which cannot be told to stop; stop it, or delete its key")]
    Foreign {
        /// The lock's name.
        name: String,
    },

    /// A fenced write was refused, and nothing of it was applied.
    #[error("token {token} is stale, as {resource:?} has seen token {seen}; the lock has moved on, so stop writing")]
    Fenced {
        /// The fenced key.
        resource: String,
        /// The token that was given.
        token: Token,
        /// The higher token that has written since.
        seen: Token,
    },

    /// A command among fenced writes failed, as on a key of the wrong type. Redis has no rollback.
    #[error("{message}")]
    WriteFailed {
        /// The first command that failed, from 0. With the pipeline's `ignore_errors`, the replies show them all.
        index: usize,
        /// Redis's code for its error, such as `WRONGTYPE`.
        code: String,
        /// How many commands were applied: all that did not fail, or none if an atomic pipeline was refused.
        applied: usize,
        /// Redis's error, and what stands.
        message: String,
    },

    /// Fenced writes were applied, but their replies do not fit the type asked for, or cannot be carried exactly.
    #[error("{message}")]
    ReplyUnreadable {
        /// What is wrong with the replies.
        message: String,
        /// The error behind it, if there is one.
        source: Option<Source>,
    },

    /// Fenced writes were sent, and no answer came. They may have been applied, or may yet be.
    #[error("{message}")]
    OutcomeUnknown {
        /// Which server, and what happened.
        message: String,
        /// The error behind it, if there is one.
        source: Option<Source>,
    },

    /// The client has too many guards and pending calls.
    #[error("this client already has {limit} guards and pending calls; bound the number of tasks that take locks")]
    Overloaded {
        /// How many one client may have.
        limit: usize,
    },

    /// This process may not open another connection or start another thread.
    #[error("{message}")]
    Exhausted {
        /// What failed, and which limit to raise.
        message: String,
        /// The error behind it, if there is one.
        source: Option<Source>,
    },

    /// The client was closed, or the runtime that it ran on has ended.
    #[error("the client is closed, or the runtime that it was connected on has ended; connect a new one")]
    Closed,
}

impl Error {
    /// The variant's name in snake case, such as `permit_mismatch`, for logs and other languages. It never changes.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid { .. } => "invalid",
            Self::Unsupported { .. } => "unsupported",
            Self::PermitMismatch { .. } => "permit_mismatch",
            Self::Unreachable { .. } => "unreachable",
            Self::Unfit { .. } => "unfit",
            Self::UnsafeMix { .. } => "unsafe_mix",
            Self::Denied { .. } => "denied",
            Self::Recovering { .. } => "recovering",
            Self::Lost { .. } => "lost",
            Self::NotReserved { .. } => "not_reserved",
            Self::Foreign { .. } => "foreign",
            Self::Fenced { .. } => "fenced",
            Self::WriteFailed { .. } => "write_failed",
            Self::ReplyUnreadable { .. } => "reply_unreadable",
            Self::OutcomeUnknown { .. } => "outcome_unknown",
            Self::Overloaded { .. } => "overloaded",
            Self::Exhausted { .. } => "exhausted",
            Self::Closed => "closed",
        }
    }

    /// Gives `cause` as the source of an error that was made without one. Neither its text nor its `Debug` may hold a password.
    pub(crate) fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        if let Self::Invalid { source, .. } | Self::Unreachable { source, .. } | Self::ReplyUnreadable { source, .. } =
            &mut self
        {
            *source = Some(Source::new(cause));
        }
        self
    }

    pub(crate) fn lost(name: &str, reason: Loss) -> Self {
        Self::Lost { name: name.to_owned(), reason }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid { message: message.into(), source: None }
    }

    pub(crate) fn unreachable(message: impl Into<String>) -> Self {
        Self::Unreachable { message: message.into(), source: None }
    }

    pub(crate) fn unfit(message: impl Into<String>) -> Self {
        Self::Unfit { message: message.into() }
    }

    pub(crate) fn outcome_unknown(cause: &Self) -> Self {
        let message = format!("{cause}, so the writes may or may not have been applied; read the data to find out");
        Self::OutcomeUnknown { message, source: Some(Source::new(cause.clone())) }
    }

    pub(crate) fn exhausted(action: &str, error: std::io::Error) -> Self {
        let fix = "raise the limit on open files (`ulimit -n`) or on threads (`ulimit -u`)";
        Self::Exhausted { message: format!("cannot {action}: {error}; {fix}"), source: Some(Source::new(error)) }
    }

    pub(crate) fn silence() -> Self {
        Self::unreachable("Redis did not answer in time; check that it is running and can be reached")
    }

    pub(crate) fn no_answer(timed_out: bool) -> Self {
        if timed_out { Self::silence() } else { Self::unreachable("the connection to Redis broke") }
    }

    pub(crate) fn misplaced() -> Self {
        Self::unreachable("the key's slot is migrating or failing over; try again when that has finished")
    }

    pub(crate) fn odd_reply() -> Self {
        Self::unfit("Redis sent a reply that leasehold cannot read; connect to Redis 7.0 or later, without a proxy")
    }

    /// One error for the nodes that stood in the way, or for silence if none said why.
    pub(crate) fn of_nodes(errors: &[&Self]) -> Self {
        let is_wrong =
            |error: &&Self| error.is_lasting() || matches!(error, Self::Unfit { .. } | Self::Exhausted { .. });
        match errors {
            [] => Self::silence(),
            [first, rest @ ..] if rest.is_empty() || errors.iter().all(is_wrong) => (*first).clone(),
            _ => {
                let reasons: Vec<String> = errors.iter().map(ToString::to_string).collect();
                Self::unreachable(format!("no majority of the servers can serve: {}", reasons.join("; ")))
                    .caused_by(errors[0].clone())
            }
        }
    }

    /// Whether waiting cannot help. A replica or an unreadable server may be a failover in progress.
    pub(crate) fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::Unreachable { .. } | Self::Unfit { .. } | Self::Recovering { .. } | Self::Exhausted { .. }
        )
    }
}

/// The error behind an [`Error`], which [`source`](std::error::Error::source) gives as its own type, such as
/// [`std::io::Error`]. Two are equal if they read the same.
#[derive(Clone, Debug)]
pub struct Source(Arc<dyn std::error::Error + Send + Sync>);

impl Source {
    fn new(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(error))
    }
}

impl Deref for Source {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Source {}

// It is never changed, so a panic cannot leave it half changed.
impl UnwindSafe for Source {}
impl RefUnwindSafe for Source {}

/// Why a lock is no longer held. Loss is final: the guard never becomes valid again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// No renewal was confirmed in time.
    #[error("Redis confirmed no renewal within the lease, after an outage or a pause of this process")]
    Expired,
    /// Its record was removed, as by a forced release, or another kind of client has taken its key.
    #[error("its record in Redis was removed, or another kind of client took its key")]
    Taken,
    /// An operator revoked it. The name stays blocked until the guard is released or dropped, or its lease runs out.
    #[error("an operator revoked it")]
    Revoked,
    /// Its longest hold ended. It is no longer renewed, and the name stays blocked as after [`Revoked`](Self::Revoked).
    #[error("it was held for as long as its longest hold allows")]
    Overtime,
    /// The client was closed, or its runtime ended.
    #[error("its client was closed, or its runtime ended")]
    Closed,
    /// This is a forked child's copy of the guard. The parent's is unharmed.
    #[error("this process was forked from its holder, which keeps it")]
    Forked,
    /// Its holder released it while it was valid. Only a [`LossHandle`](crate::LossHandle), or a guard after
    /// [`release`](crate::Guard::release), reports this.
    #[error("its holder released it")]
    Released,
}

impl Loss {
    /// The variant's name in lower case, such as `expired`, as logs and metrics show it. It never changes.
    #[must_use]
    pub fn code(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Taken => "taken",
            Self::Revoked => "revoked",
            Self::Overtime => "overtime",
            Self::Closed => "closed",
            Self::Forked => "forked",
            Self::Released => "released",
        }
    }
}
