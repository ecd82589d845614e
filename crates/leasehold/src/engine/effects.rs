//! What the engine wants done. It does none of it, so nothing that can block runs under its mutex.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

use super::{CallId, LinkId};
use crate::Error;
use crate::store::{Batch, Command, PrimaryInfo};
use crate::telemetry::Event;
use crate::time::Time;

/// What follows from any use of the engine.
#[derive(Default)]
pub(crate) struct Effects {
    pub wake: SmallVec<[Waker; 1]>,
    pub log: Vec<Event>,
    /// `poll` has something to do before the time that it last returned.
    pub poll: bool,
    /// A deadline has been set that is earlier than the time that `expire` last returned.
    pub expire: bool,
}

/// I/O, which only `poll` asks for.
#[derive(Debug)]
pub(crate) enum Action {
    /// Open a link, and answer within the timeout with `on_link_up` or `on_link_down`.
    Connect(LinkId, Duration),
    /// Drop the link or the attempt to open it, and report nothing more of it.
    Disconnect(LinkId),
    /// Make the connection of a node's link for locks that of its link of the kind `Former`.
    Retire(usize),
    /// Answer with `on_reply`.
    Send(Batch),
    /// Answer with `on_call_reply`.
    Call(SentCall),
    /// Ask the witnesses, giving each this long, and answer with `on_round`.
    Round(Duration),
}

#[derive(Debug)]
pub(crate) struct SentCall {
    pub id: CallId,
    pub link: LinkId,
    pub request: u64,
    pub command: Arc<Command>,
    pub primary: PrimaryInfo,
}

/// Why a request has no reply.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The link broke (`None`), or the node cannot serve.
    Node(Option<Error>),
    /// Redis has forgotten the script, which a new link loads.
    NoScript,
    /// It is no longer the primary, which a new link may lead to.
    Demoted,
    /// Redis refused this request, perhaps because of a single key in it.
    Refused(Error),
    /// `MOVED` or `TRYAGAIN`.
    Misplaced,
    /// `ASK`: the key has migrated to this node, ahead of its slot.
    Ask(usize),
}

impl Failure {
    /// Whether it is about the connection or its node, and not about one request.
    pub(super) fn ends_link(&self) -> bool {
        matches!(self, Self::Node(_) | Self::NoScript | Self::Demoted)
    }
}

/// When to call `poll` again, unless [`Effects::poll`] asks sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    At(Time),
    /// The same, but all tasks that are ready should run first, so that their requests share a batch.
    AfterOthers(Time),
    /// The client is closed, and its releases are confirmed or Redis has had its time.
    Never,
}
