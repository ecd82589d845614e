//! Operations, and how a batch of them becomes one script call. `lua/batch.lua` reads this format.

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Script};

use super::lazy::Lazy;
use super::{BATCH_SCRIPT, Claim, PrimaryInfo, Privilege, Store, millis};
use crate::Mode;
use crate::engine::TicketId;
use crate::settings::Topology;

static BATCH_SHA: Lazy<String> = Lazy::new(|| Script::new(BATCH_SCRIPT).get_hash().to_owned());

/// `span` is the number of tokens that a hold reserves for its passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// Takes the name, or else joins its queue if `wait`.
    Acquire { wait: bool, span: u32 },
    /// Writes a quorum's token back to a node that offered the name.
    Commit { token: u64, span: u32 },
    /// Extends a hold last confirmed in `epoch` (zero: never), reclaiming it in any other.
    Renew { token: u64, span: u32, epoch: u64 },
    /// Ends a hold or a wait. A hold stays in Redis for `linger` more.
    /// On a quorum, `agreed_token` is for the next holder.
    Release { linger: Duration, agreed_token: Option<NonZeroU64> },
}

#[derive(Clone, Debug)]
pub(crate) struct Op {
    pub ticket: TicketId,
    /// What tells it apart, in Redis, from this client's other tickets for the same name.
    pub serial: u64,
    pub claim: Arc<Claim>,
    pub verb: Verb,
}

/// The operations for one node, in the order of their [`Op::rank`].
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub node: usize,
    /// Rises with every batch of a client.
    pub request: u64,
    pub primary: PrimaryInfo,
    /// One operation that failed in company. In Cluster its table is declared, so Redis redirects it.
    pub alone: bool,
    /// Follows an `ASK`, and must be sent after `ASKING`.
    pub asking: bool,
    /// Repeats an operation whose earlier request may still arrive.
    pub repeats: bool,
    pub ops: Vec<Op>,
}

/// What the operations of one run have in common.
#[derive(PartialEq)]
struct Terms<'a> {
    verb: &'static str,
    mode: Mode,
    time: Duration,
    span: u32,
    epoch: u64,
    privilege: Option<Privilege>,
    value: Option<&'a str>,
}

impl Op {
    /// Its place in a batch.
    pub fn rank(&self) -> u8 {
        match self.verb {
            Verb::Renew { .. } => 0,
            Verb::Commit { .. } => 1,
            Verb::Release { .. } => 2,
            Verb::Acquire { .. } => 3,
        }
    }

    fn token(&self) -> Option<u64> {
        match self.verb {
            Verb::Commit { token, .. } | Verb::Renew { token, .. } => Some(token),
            Verb::Release { agreed_token, .. } => agreed_token.map(NonZeroU64::get),
            Verb::Acquire { .. } => None,
        }
    }

    fn terms(&self) -> Terms<'_> {
        let Claim { mode, lease, privilege, .. } = *self.claim;
        let value = self.claim.label.as_deref();
        let terms = |verb, span, epoch| Terms { verb, mode, time: lease, span, epoch, privilege: None, value };
        match self.verb {
            Verb::Acquire { wait, span } => Terms { privilege, ..terms(if wait { "wait" } else { "try" }, span, 0) },
            Verb::Commit { span, .. } => terms("commit", span, 0),
            Verb::Renew { span, epoch, .. } => terms("renew", span, epoch),
            Verb::Release { linger, .. } => {
                Terms { mode: Mode::Exclusive, time: linger, value: None, ..terms("release", 1, 0) }
            }
        }
    }
}

impl Store {
    /// The `EVALSHA` that runs `batch`.
    pub fn encode(&self, batch: &Batch) -> Cmd {
        let cluster = self.topology == Topology::Cluster;
        let runs = || batch.ops.chunk_by(|a, b| a.terms() == b.terms());
        let key_bytes: usize = batch.ops.iter().map(|op| op.claim.key.len() + 12).sum();
        let mut command = Cmd::with_capacity(2 * batch.ops.len() + 32, key_bytes + 512);
        command.arg("EVALSHA").arg(&*BATCH_SHA);
        match batch.ops.first().filter(|_| !cluster || batch.alone) {
            Some(op) => command.arg(1).arg(self.table_key(op.claim.slot)),
            None => command.arg(0),
        };
        // Cluster has a table for each slot, too many to remember every client in.
        self.write_header(&mut command, &batch.primary, batch.request, !cluster || batch.repeats, batch.asking);
        command.arg(batch.ops.len()).arg(runs().count());
        for op in &batch.ops {
            command.arg(op.claim.key.as_bytes());
        }
        for op in batch.ops.iter().filter(|_| cluster) {
            command.arg(self.tag(op.claim.slot));
        }
        for run in runs() {
            let Terms { verb, mode, time, span, epoch, privilege, value } = run[0].terms();
            let (mode, label) = (mode.code(), value.unwrap_or(&self.label));
            let privilege: Cow<'_, str> = match privilege {
                None => "-".into(),
                Some(Privilege::Resume { token }) => format!("r{token}").into(),
                Some(Privilege::ChangeCount { former }) => format!("c{former}").into(),
                Some(Privilege::JoinReaders) => "j".into(),
            };
            command.arg(run.len()).arg(format!("{verb} {mode} {} {span} {epoch} {privilege} {label}", millis(time)));
        }
        for alike in batch.ops.chunk_by(|a, b| (a.serial, a.token()) == (b.serial, b.token())) {
            let id = self.id(alike[0].serial);
            match alike[0].token() {
                Some(token) => {
                    command.arg(alike.len()).arg([&id, itoa::Buffer::new().format(token).as_bytes()].concat())
                }
                None => command.arg(alike.len()).arg(&id[..]),
            };
        }
        command
    }
}
