//! The engine's safety rules, by name, so that the simulation can take one out and show that it is needed.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Trust is shorter than the lease by what clocks may drift.
    Drift,
    /// Trust counts from when a request was sent, not from when it was confirmed.
    SendTime,
    /// A confirmation that comes after trust has ended revives nothing.
    FinalLoss,
    /// A hand-off counts only if it names the request that last found the ticket queued.
    NamedRequest,
    /// Trust ends a grace period after the last round that named the confirming node.
    WitnessCap,
    /// A round that names another primary extends no trust in this one.
    SamePrimary,
    /// A grant needs a fresh round that names its node.
    FreshRound,
    /// A holder moves to a new primary only with `freshness` of trust left.
    MoveMargin,
    /// A quorum's token is written back to a majority before the caller sees it.
    WriteBack,
    /// A release names the next token only to a node that was sent no renewal.
    NoTokenAfterRenewal,
}

#[cfg(test)]
thread_local! {
    pub(crate) static TAKEN_OUT: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    #[cfg(not(test))]
    pub const fn applies(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn applies(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }
}
