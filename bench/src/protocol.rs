//! What the driver and its workers say to each other, as README.md describes it.
//! A worker only takes locks and notes times; the driver decides and judges everything else.

use crate::clock::Nanos;
use anyhow::{Context, Result};
use std::fmt;
use std::str::FromStr;
use strum::{Display, EnumString};

#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "lowercase")]
pub enum Topology {
    Single,
    Sentinel,
    Cluster,
    Quorum,
}

#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq)]
#[strum(serialize_all = "lowercase")]
pub enum Primitive {
    Mutex,
    RwLock,
    Semaphore,
    Multi,
    Election,
    /// A mutex, taken with one attempt.
    Try,
    /// A mutex with a new name for each turn.
    Fresh,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub topology: Topology,
    /// `host:port` of each server, or of each sentinel.
    pub servers: Vec<String>,
    /// The name under which sentinels know the primary.
    pub service: String,
}

impl Address {
    pub fn leasehold_url(&self) -> String {
        let servers = self.servers.join(",");
        match self.topology {
            Topology::Single => format!("redis://{servers}"),
            Topology::Sentinel => format!("redis+sentinel://{servers}/{}", self.service),
            topology => format!("redis+{topology}://{servers}"),
        }
    }

    pub fn plain_urls(&self) -> Vec<String> {
        self.servers.iter().map(|server| format!("redis://{server}")).collect()
    }
}

/// One round of one process.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub library: String,
    pub address: Address,
    pub primitive: Primitive,
    /// How often a poller tries again; zero leaves its default.
    pub retry: Nanos,
    pub hold: Nanos,
    /// From a release to the next acquire.
    pub pause: Nanos,
    /// One in this many turns on a read-write lock is a write; zero means none.
    pub write_every: usize,
    /// Of a semaphore; or how many names a multi-lock has.
    pub permits: u32,
    /// One task for each.
    pub names: Vec<String>,
}

impl Job {
    pub fn reads(&self, turn: usize) -> bool {
        self.primitive == Primitive::RwLock && turn.checked_rem(self.write_every) != Some(0)
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { library, address, primitive, retry, hold, pause, write_every, permits, names } = self;
        let Address { topology, servers, service } = address;
        write!(out, "{library} {topology} {} {service} {primitive} ", servers.join(","))?;
        write!(out, "{retry} {hold} {pause} {write_every} {permits} {}", names.join(" "))
    }
}

impl FromStr for Job {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let mut words = line.split_whitespace();
        let mut word = || words.next().context("the job line is too short");
        Ok(Self {
            library: word()?.into(),
            address: Address {
                topology: word()?.parse()?,
                servers: word()?.split(',').map(String::from).collect(),
                service: word()?.into(),
            },
            primitive: word()?.parse()?,
            retry: word()?.parse()?,
            hold: word()?.parse()?,
            pause: word()?.parse()?,
            write_every: word()?.parse()?,
            permits: word()?.parse()?,
            names: words.map(String::from).collect(),
        })
    }
}

/// One acquire and release. A time of zero did not come before the round ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cycle {
    pub asked: Nanos,
    pub granted: Nanos,
    /// Read just before the release is begun.
    pub released: Nanos,
    /// Whether it was a read lock.
    pub shared: bool,
}

impl Cycle {
    pub fn encode(cycles: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size_of_val(cycles));
        for cycle in cycles {
            let fields = [cycle.asked, cycle.granted, cycle.released, cycle.shared.into()];
            bytes.extend_from_slice(fields.map(i64::to_le_bytes).as_flattened());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Vec<Self> {
        let cycle = |fields: &[[u8; 8]; 4]| {
            let [asked, granted, released, shared] = fields.map(i64::from_le_bytes);
            Self { asked, granted, released, shared: shared != 0 }
        };
        bytes.as_chunks().0.as_chunks().0.iter().map(cycle).collect()
    }
}
