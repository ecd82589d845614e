//! The servers. Each site is a deployment of its own, started once and kept for the whole run.

use crate::clock::{MILLISECOND, Nanos, now};
use crate::plan::Site;
use crate::protocol::{Address, Topology};
use anyhow::{Context, Result};
use leasehold_testbed::{self as testbed, Deployment, Node};
use redis::Connection;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::task::JoinSet;

/// Long enough that a machine under full load is not taken for a dead primary.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(15);
const PINGING: Nanos = 10 * MILLISECOND;
const LEAST_PINGS: usize = 3;

pub struct Target {
    pub address: Address,
    primaries: Vec<Node>,
    _deployment: Deployment,
}

impl Target {
    fn start(Site { topology, delay_ms }: Site) -> Self {
        let builder = Deployment::builder(match topology {
            Topology::Single => testbed::Topology::Single,
            Topology::Sentinel => testbed::Topology::Sentinel,
            Topology::Cluster => testbed::Topology::Cluster,
            Topology::Quorum => testbed::Topology::Quorum(3),
        });
        let builder = builder.failover_timeout(FAILOVER_TIMEOUT);
        let deployment = if delay_ms == 0 {
            builder.start()
        } else {
            let deployment = builder.proxied().start();
            deployment.clients().set_delay(Duration::from_millis(delay_ms));
            deployment
        };
        let primaries = deployment.primaries();
        let seeds = if topology == Topology::Sentinel { deployment.sentinels() } else { &primaries };
        let servers = seeds.iter().map(|node| node.address().to_string()).collect();
        let address = Address { topology, servers, service: testbed::SERVICE.into() };
        Self { address, primaries, _deployment: deployment }
    }

    /// Connections that pass by the proxy.
    pub fn connect_to_primaries(&self) -> Result<Vec<Connection>> {
        self.primaries.iter().map(|node| Ok(node.connect()?)).collect()
    }

    /// The first primary, as if it stood alone.
    pub fn primary_address(&self) -> Address {
        let servers = vec![self.primaries[0].address().to_string()];
        Address { topology: Topology::Single, servers, ..self.address.clone() }
    }

    pub fn primary_pids(&self) -> Result<Vec<u32>> {
        self.primaries.iter().map(|node| node.pid().context("a primary is down")).collect()
    }

    /// The median of some pings along the path that clients take.
    pub fn round_trip(&self) -> Result<Nanos> {
        let mut connection = redis::Client::open(self.primaries[0].url())?.get_connection()?;
        let (end, mut trips) = (now() + PINGING, Vec::new());
        while trips.len() < LEAST_PINGS || now() < end {
            let sent = now();
            redis::cmd("PING").exec(&mut connection)?;
            trips.push(now() - sent);
        }
        trips.sort_unstable();
        Ok(trips[trips.len() / 2])
    }
}

pub struct Sites(BTreeMap<Site, Target>);

impl Sites {
    pub fn start(sites: impl Iterator<Item = Site>) -> Self {
        let start = |site| (site, std::thread::spawn(move || Target::start(site)));
        let starting: Vec<_> = BTreeSet::from_iter(sites).into_iter().map(start).collect();
        let started = starting.into_iter().map(|(site, thread)| (site, thread.join().expect("Redis starts")));
        Self(started.collect())
    }

    pub fn target(&self, site: Site) -> &Target {
        &self.0[&site]
    }

    /// Begins the grace period of all these sites at once. A task ends when its site has granted.
    pub fn begin_grace(&self, sites: impl Iterator<Item = Site>) -> JoinSet<Result<()>> {
        let mut graces = JoinSet::new();
        for site in BTreeSet::from_iter(sites) {
            let url = self.target(site).address.leasehold_url();
            graces.spawn(async move {
                let client = leasehold::Client::connect(&url).await?;
                client.mutex("bench:first").lock().await?.unlock().await?;
                client.close().await;
                Ok(())
            });
        }
        graces
    }

    pub fn server_version(&self) -> Result<String> {
        let node = &self.0.values().next().context("no site")?.primaries[0];
        let version = |name, field| Some(format!("{name} {}", node.info::<String>(field)?));
        version("Valkey", "valkey_version").or_else(|| version("Redis", "redis_version")).context("INFO has no version")
    }
}
