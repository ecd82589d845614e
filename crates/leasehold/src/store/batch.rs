//! Operations, and how a batch of them becomes one script call. `lua/batch.lua` reads this format.

use std::sync::Arc;
use std::time::Duration;

use redis::Cmd;

use super::{Claim, Site, Store, millis};
use crate::Mode;
use crate::settings::Shape;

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
    Release { linger: Duration },
}

#[derive(Clone, Debug)]
pub(crate) struct Op {
    /// The engine's own key for the ticket.
    pub ticket: u64,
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
    pub site: Site,
    /// One operation that failed in company. In Cluster its key is declared, so Redis redirects it.
    pub alone: bool,
    /// Follows an `ASK`, and must be sent after `ASKING`.
    pub visiting: bool,
    /// Repeats an operation whose earlier request may still arrive.
    pub repeats: bool,
    pub ops: Vec<Op>,
}

impl Batch {
    pub fn slots(&self) -> impl Iterator<Item = &[Op]> {
        self.ops.chunk_by(|a, b| a.claim.slot == b.claim.slot)
    }
}

/// What the operations of one run have in common.
#[derive(PartialEq)]
struct Terms<'a> {
    verb: &'static str,
    mode: Mode,
    time: Duration,
    span: u32,
    epoch: u64,
    value: Option<&'a str>,
}

impl Op {
    /// Its place in a batch.
    pub fn rank(&self) -> (u16, u8) {
        let step = match self.verb {
            Verb::Renew { .. } => 0,
            Verb::Commit { .. } => 1,
            Verb::Release { .. } => 2,
            Verb::Acquire { .. } => 3,
        };
        (self.claim.slot, step)
    }

    fn terms(&self) -> Terms<'_> {
        let Claim { mode, lease, .. } = *self.claim;
        let value = self.claim.value.as_deref();
        let terms = |verb, span, epoch| Terms { verb, mode, time: lease, span, epoch, value };
        match self.verb {
            Verb::Acquire { wait, span } => terms(if wait { "wait" } else { "try" }, span, 0),
            Verb::Commit { span, .. } => terms("commit", span, 0),
            Verb::Renew { span, epoch, .. } => terms("renew", span, epoch),
            Verb::Release { linger } => {
                Terms { verb: "release", mode: Mode::Exclusive, time: linger, span: 1, epoch: 0, value: None }
            }
        }
    }
}

impl Store {
    /// The `EVALSHA` that runs `batch`.
    pub fn encode(&self, script_sha: &str, batch: &Batch) -> Cmd {
        let cluster = self.shape == Shape::Cluster;
        let declared = !cluster || batch.alone;
        let write_keys = |command: &mut Cmd| {
            for op in &batch.ops {
                command.arg(op.claim.key.as_bytes());
            }
        };
        let mut command = Cmd::with_capacity(2 * batch.ops.len() + 24, 80 * batch.ops.len() + 256);
        command.arg("EVALSHA").arg(script_sha).arg(if declared { batch.ops.len() } else { 0 });
        if declared {
            write_keys(&mut command);
        }
        // Cluster has a marker for each slot, too many to remember every client in.
        self.write_header(&mut command, &batch.site, batch.request, !cluster || batch.repeats, batch.visiting);
        command.arg(batch.ops.len());
        let slots: Vec<Vec<&[Op]>> =
            batch.slots().map(|ops| ops.chunk_by(|a, b| a.terms() == b.terms()).collect()).collect();
        for run in slots.iter().flatten() {
            let mut previous = None;
            for op in *run {
                let token = match op.verb {
                    Verb::Commit { token, .. } | Verb::Renew { token, .. } => Some(token),
                    _ => None,
                };
                match token {
                    _ if previous.replace((op.serial, token)) == Some((op.serial, token)) => command.arg(""),
                    Some(token) => {
                        command.arg([&self.id(op.serial), itoa::Buffer::new().format(token).as_bytes()].concat())
                    }
                    None => command.arg(&self.id(op.serial)[..]),
                };
            }
        }
        if !declared {
            write_keys(&mut command);
        }
        for runs in slots {
            let slot = runs[0][0].claim.slot;
            command.arg(self.tag(slot)).arg(slot).arg(runs.len());
            for run in runs {
                let Terms { verb, mode, time, span, epoch, value } = run[0].terms();
                let (mode, label) = (mode.code(), value.unwrap_or(&self.label));
                command.arg(run.len()).arg(format!("{verb} {mode} {} {span} {epoch} {label}", millis(time)));
            }
        }
        command
    }
}
