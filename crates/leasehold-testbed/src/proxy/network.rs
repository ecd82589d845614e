//! The rules in force on a set of proxies. Every chunk of bytes is judged by them as it leaves.

use super::pipe::{Direction, Pipe};
use parking_lot::{Mutex, RwLock};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// One machine of a simulated network: a [`Node`](crate::Node) or a [`Host`](crate::Host).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Member {
    /// The node with this [index](crate::Node::index).
    Node(usize),
    /// The client host with this name. Clients that name no host have the empty name.
    Host(String),
}

/// Who opened a connection, and to which port of which node.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub(crate) from: Member,
    pub(crate) to: usize,
    pub(crate) bus: bool,
}

/// A set of routes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    Everything,
    /// From one host or from all, to one node or to all.
    Clients {
        host: Option<String>,
        to: Option<usize>,
    },
    /// Between the data ports of two nodes, whichever of them called.
    Replication(usize, usize),
    /// Between this node and any other.
    Peers(usize),
}

impl Scope {
    fn covers(&self, route: &Route) -> bool {
        match (self, &route.from) {
            (Self::Everything, _) => true,
            (Self::Clients { host, to }, Member::Host(name)) => {
                host.as_ref().is_none_or(|host| host == name) && to.is_none_or(|to| to == route.to)
            }
            (&Self::Replication(a, b), &Member::Node(from)) => {
                !route.bus && [(a, b), (b, a)].contains(&(from, route.to))
            }
            (&Self::Peers(node), &Member::Node(from)) => node == from || node == route.to,
            _ => false,
        }
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Everything, _) => true,
            (Self::Clients { host, to }, Self::Clients { host: its_host, to: its_to }) => {
                (host.is_none() || host == its_host) && (to.is_none() || to == its_to)
            }
            _ => self == other,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub(super) holds: Vec<(Scope, Direction)>,
    /// Round trips. The last one that covers a route counts.
    pub(super) delays: Vec<(Scope, Duration)>,
    /// One side of the partition, if there is one.
    pub(super) side: Vec<Member>,
    pub(super) tapes: Vec<(Scope, Weak<super::replay::Tape>)>,
}

impl Rules {
    pub(super) fn blocks(&self, route: &Route, direction: Direction) -> bool {
        self.side.contains(&route.from) != self.side.contains(&Member::Node(route.to))
            || self.holds.iter().any(|(scope, held)| *held == direction && scope.covers(route))
    }

    pub(super) fn one_way_delay(&self, route: &Route) -> Duration {
        let rule = self.delays.iter().rfind(|(scope, _)| scope.covers(route));
        rule.map_or(Duration::ZERO, |(_, round_trip)| *round_trip / 2)
    }

    pub(super) fn record(&self, pipe: &Pipe, request: &[u8]) {
        let tapes = self.tapes.iter().filter(|(scope, _)| scope.covers(&pipe.route));
        for tape in tapes.filter_map(|(_, tape)| tape.upgrade()) {
            tape.append(pipe, request);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Network {
    pub(super) rules: RwLock<Rules>,
    pipes: Mutex<Vec<Weak<Pipe>>>,
}

impl Network {
    pub(crate) fn partition(&self, side: Vec<Member>) {
        self.rules.write().side = side;
    }

    pub(super) fn register(&self, pipe: &Arc<Pipe>) {
        let mut pipes = self.pipes.lock();
        pipes.retain(|pipe| pipe.strong_count() > 0);
        pipes.push(Arc::downgrade(pipe));
    }

    pub(super) fn pipes(&self, scope: &Scope) -> Vec<Arc<Pipe>> {
        let pipes = self.pipes.lock();
        pipes.iter().filter_map(Weak::upgrade).filter(|pipe| scope.covers(&pipe.route)).collect()
    }
}
