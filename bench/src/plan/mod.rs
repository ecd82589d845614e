//! What is measured and what it should show. Nothing here does any I/O.

pub mod contenders;
pub mod goals;
mod sizes;
pub mod workloads;

use crate::clock::Nanos;
use crate::protocol::{Primitive, Topology};
use crate::results::Metric;
use contenders::Contender;
use goals::Goal;
use std::time::Duration;

/// A deployment, and the delay that a proxy adds to each round trip to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub topology: Topology,
    pub delay_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub site: Site,
    pub processes: usize,
    /// In each process.
    pub tasks: usize,
    /// All tasks want one name, instead of each having its own.
    pub contended: bool,
    /// Shorter names are padded to this.
    pub name_bytes: usize,
    pub primitive: Primitive,
    pub hold: Nanos,
    pub pause: Nanos,
    /// One in this many turns on a read-write lock is a write; zero means none.
    pub write_every: usize,
    /// Of a semaphore; or how many names a multi-lock has.
    pub permits: u32,
    /// Readers that hold the name all through the round.
    pub readers_holding: usize,
    /// Locks that are kept all through a run of [`Method::Held`], beside its tasks.
    pub held: usize,
}

impl Shape {
    pub const SOLO: Self = Self {
        site: Site { topology: Topology::Single, delay_ms: 0 },
        processes: 1,
        tasks: 1,
        contended: false,
        name_bytes: 0,
        primitive: Primitive::Mutex,
        hold: 0,
        pause: 0,
        write_every: 0,
        permits: 8,
        readers_holding: 0,
        held: 0,
    };

    pub fn wide(tasks: usize) -> Self {
        Self { tasks, ..Self::SOLO }
    }

    pub fn contended(processes: usize, tasks: usize) -> Self {
        Self { processes, tasks, contended: true, ..Self::SOLO }
    }

    pub fn delayed(self, delay_ms: u64) -> Self {
        Self { site: Site { delay_ms, ..self.site }, ..self }
    }

    pub fn on(self, topology: Topology) -> Self {
        Self { site: Site { topology, ..self.site }, ..self }
    }
}

/// One row of a table.
#[derive(Clone, Debug)]
pub struct Entry {
    pub label: String,
    pub contender: Contender,
    pub shape: Shape,
}

/// A row that physics gives: a grant takes the hold and this many round trips.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub label: &'static str,
    pub round_trips: f64,
    pub hold: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Workers take and release locks, for this multiple of `--seconds` in each round.
    Cycles(f64),
    /// One client keeps many locks, and each lease is a round. `None` is the default lease.
    Held(Option<Duration>),
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub about: String,
    pub method: Method,
    pub entries: Vec<Entry>,
    pub columns: Vec<Metric>,
    pub limits: Vec<Limit>,
    pub goals: Vec<Goal>,
}

impl Workload {
    fn new(name: impl Into<String>, about: impl Into<String>, columns: &[Metric]) -> Self {
        Self {
            name: name.into(),
            about: about.into(),
            method: Method::Cycles(1.0),
            entries: Vec::new(),
            columns: columns.to_vec(),
            limits: Vec::new(),
            goals: Vec::new(),
        }
    }

    fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    fn row(mut self, label: impl Into<String>, contender: Contender, shape: Shape) -> Self {
        self.entries.push(Entry { label: label.into(), contender, shape });
        self
    }

    /// Adds those of `contenders` that support the shape's topology.
    fn rows(self, shape: Shape, contenders: &[Contender]) -> Self {
        let able = contenders.iter().filter(|one| one.topologies.contains(&shape.site.topology));
        able.fold(self, |workload, one| workload.row(one.label, *one, shape))
    }

    fn limit(mut self, label: &'static str, round_trips: f64, hold: Nanos) -> Self {
        self.limits.push(Limit { label, round_trips, hold });
        self
    }

    fn goals(mut self, goals: impl IntoIterator<Item = Goal>) -> Self {
        self.goals.extend(goals);
        self
    }
}
