//! What tickets, calls and the batcher may read of the rest of the engine.

use super::callers::Callers;
use super::changes::Changes;
use super::links::{Link, LinkId, Links};
use super::pace::Pace;
use super::witnesses::Witnesses;
use crate::Error;
use crate::settings::Topology;
use crate::time::Time;

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub now: Time,
    pub topology: Topology,
    pub pace: &'a Pace,
    pub callers: &'a Callers,
    pub links: &'a Links,
    pub witnesses: &'a Witnesses,
    pub changes: &'a Changes,
}

/// Borrows only those fields of an engine, so that the others can change meanwhile.
macro_rules! view {
    ($engine:expr, $now:expr) => {
        &$crate::engine::view::View {
            now: $now,
            topology: $engine.topology,
            pace: &$engine.pace,
            callers: &$engine.callers,
            links: &$engine.links,
            witnesses: &$engine.witnesses,
            changes: &$engine.changes,
        }
    };
}
pub(super) use view;

impl<'a> View<'a> {
    fn link_to(&self, copy: usize, slot: u16) -> Option<&'a Link> {
        self.witnesses.route(copy, slot).map(|primary| self.links.get(LinkId::locks(primary.node)))
    }

    /// The last thing that went wrong on the way to a copy, unless it has worked since.
    pub fn trouble(&self, copy: usize, slot: u16) -> Option<&'a Error> {
        self.witnesses.trouble().or_else(|| self.link_to(copy, slot)?.trouble())
    }

    /// Whether the link to a copy is up, and nothing is known to be wrong on the way there.
    pub fn works(&self, copy: usize, slot: u16) -> bool {
        self.trouble(copy, slot).is_none() && self.link_to(copy, slot).is_some_and(Link::is_up)
    }

    /// Whether it also has kept no request waiting for long.
    pub fn is_responsive(&self, copy: usize, slot: u16) -> bool {
        self.works(copy, slot) && self.link_to(copy, slot).is_some_and(|link| link.is_responsive(self.now))
    }
}
