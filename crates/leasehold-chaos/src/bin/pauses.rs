//! What each event costs a service that locks a new name 50 times a second, with default settings.

use std::sync::Arc;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use futures_util::future::try_join_all;
use leasehold::Client;
use leasehold_testbed::{Deployment, Node, Proxy, Topology, eventually};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, interval, sleep};

const BETWEEN_REQUESTS: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(30);
/// The event strikes the primary of this key.
const KEY: &str = "lock:event";
const MOVED_SLOTS: usize = 500;

/// Measures how long grants pause through each event, on servers that it starts.
#[derive(Parser)]
#[command(name = "scripts/pauses")]
struct Options {
    /// The events to measure, one after another [default: all]
    events: Vec<Event>,

    /// Hold this many other locks meanwhile
    #[arg(long, default_value_t = 0)]
    held: usize,

    /// The grace period, where it is not the default
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    grace: Duration,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Event {
    /// SENTINEL FAILOVER
    SentinelFailover,
    /// CLUSTER FAILOVER
    ClusterFailover,
    /// FAILOVER behind a plain address, which then leads to the new primary
    ManagedFailover,
    /// 500 slots move to another shard
    Reshard,
    /// A first replica attaches, beside a BRPOP client
    FirstReplica,
    /// One server restarts empty
    Restart,
    /// One server is flushed
    Flush,
    /// Sentinel's primary is killed
    Crash,
}

/// The servers, and one more with an address in front of it for the events that need those.
struct Site {
    deployment: Deployment,
    spare: Deployment,
    endpoint: Proxy,
}

impl Site {
    fn start(event: Event) -> Self {
        let topology = match event {
            Event::SentinelFailover | Event::Crash => Topology::Sentinel,
            Event::ClusterFailover | Event::Reshard => Topology::Cluster,
            _ => Topology::Single,
        };
        let builder = Deployment::builder(topology).config("slowlog-log-slower-than 100\nslowlog-max-len 100000");
        let deployment = builder.failover_timeout(Duration::from_secs(5)).start();
        for sentinel in deployment.sentinels() {
            sentinel.run(&["SENTINEL", "DEBUG", "publish-period", "2000"]); // the default
        }
        let (spare, endpoint) = (Deployment::start(Topology::Single), Proxy::start(deployment.node(0).address()));
        let site = Self { deployment, spare, endpoint };
        if let Event::ManagedFailover = event {
            site.attach_replica();
        } else if let Event::Reshard = event {
            // The target's term then has to rise, which touches all its slots.
            site.deployment.primary(KEY).run(&["CLUSTER", "BUMPEPOCH"]);
            site.deployment.wait_until_healthy();
        }
        site
    }

    fn url(&self, event: Event) -> String {
        if let Event::ManagedFailover = event { self.endpoint.url() } else { self.deployment.url() }
    }

    fn attach_replica(&self) {
        let (primary, replica) = (self.deployment.node(0), self.spare.node(0));
        replica.run(&["REPLICAOF", &primary.address().ip().to_string(), &primary.address().port().to_string()]);
        eventually(PATIENCE, || replica.replicates(primary));
    }

    fn strike(&self, event: Event) {
        let (deployment, primary) = (&self.deployment, self.deployment.primary(KEY));
        match event {
            Event::SentinelFailover => drop(deployment.force_failover(KEY)),
            Event::ClusterFailover => deployment.replicas(&primary)[0].run(&["CLUSTER", "FAILOVER"]),
            Event::ManagedFailover => {
                primary.run(&["FAILOVER"]);
                eventually(PATIENCE, || self.spare.node(0).is_primary());
                self.endpoint.retarget(self.spare.node(0).address());
            }
            Event::Reshard => {
                let target = deployment.primaries().into_iter().find(|node| *node != primary);
                deployment.reshard(KEY, MOVED_SLOTS, &target.expect("a Cluster has several shards"));
            }
            Event::FirstReplica => {
                let mut blocked = primary.connect().expect("the server is up");
                blocked.send_packed_command(b"BRPOP jobs 0\r\n").expect("the server is up");
                self.attach_replica();
            }
            Event::Restart => {
                primary.kill();
                primary.restart();
            }
            Event::Flush => primary.flush(),
            Event::Crash => primary.kill(),
        }
    }

    fn servers(&self) -> impl Iterator<Item = &Node> {
        self.deployment.nodes().iter().chain(self.spare.nodes()).filter(|node| node.is_up())
    }

    /// In microseconds, from the shortest. SLOWLOG also counts the time for which Redis was off the processor.
    fn slow_scripts(&self) -> Vec<u64> {
        type Entry = (u64, u64, u64, Vec<Vec<u8>>, String, String);
        let entries = self.servers().flat_map(|node| node.query::<Vec<Entry>>(&["SLOWLOG", "GET", "-1"]));
        let is_ours = |words: &[Vec<u8>]| matches!(&words[0][..], b"EVALSHA" | b"HSCAN");
        let mut times: Vec<u64> = entries.filter(|entry| is_ours(&entry.3)).map(|entry| entry.2).collect();
        times.sort_unstable();
        times
    }
}

/// When a request began, how long it took, and whether it was granted.
type Request = (Instant, Duration, bool);

async fn serve(client: &Client, lasting: Duration) -> Vec<Request> {
    let (mut requests, mut ticks) = (JoinSet::new(), interval(BETWEEN_REQUESTS));
    for number in 0..lasting.div_duration_f64(BETWEEN_REQUESTS) as usize {
        let (began, lock) = (ticks.tick().await, client.mutex(format!("request {number}")));
        requests.spawn(async move {
            let is_granted = matches!(lock.try_lock().await, Ok(Some(_)));
            (began, began.elapsed(), is_granted)
        });
    }
    requests.join_all().await
}

async fn measure(event: Event, options: &Options) -> Result<String, leasehold::Error> {
    let site = Arc::new(Site::start(event));
    let client = Client::connect(format!("{}?grace={}ms", site.url(event), options.grace.as_millis())).await?;
    let locks: Vec<_> = (0..options.held).map(|number| client.mutex(format!("held {number}"))).collect();
    let guards = try_join_all(locks.iter().map(|lock| lock.lock())).await?;
    sleep(Duration::from_secs(2)).await;
    site.servers().for_each(|node| node.run(&["SLOWLOG", "RESET"]));

    let struck = Arc::clone(&site);
    let striking = spawn_blocking(move || {
        std::thread::sleep(Duration::from_secs(1));
        struck.strike(event);
    });
    let requests = serve(&client, Duration::from_secs(25)).await;
    striking.await.expect("the testbed works");

    let refused: Vec<&Request> = requests.iter().filter(|(.., is_granted)| !is_granted).collect();
    let ends = refused.iter().map(|(began, took, _)| *began + *took).max();
    let span = ends.zip(refused.iter().map(|request| request.0).min()).map_or(Duration::ZERO, |(to, from)| to - from);
    let slowest = requests.iter().filter(|request| request.2).map(|request| request.1).max().unwrap_or_default();
    let (lost, scripts) = (guards.iter().filter(|guard| guard.check().is_err()).count(), site.slow_scripts());
    Ok(format!(
        "{} of {} refused, over {span:.2?}; slowest grant {slowest:.0?}; {lost} of {} held locks lost; \
         of {} scripts over 0.1 ms, {} were over 1 ms, and the longest took {} µs",
        refused.len(),
        requests.len(),
        guards.len(),
        scripts.len(),
        scripts.iter().filter(|&&micros| micros > 1000).count(),
        scripts.last().unwrap_or(&0),
    ))
}

#[tokio::main]
async fn main() -> Result<(), leasehold::Error> {
    let options = Options::parse();
    let events = if options.events.is_empty() { Event::value_variants() } else { &options.events };
    for &event in events {
        println!("{event:?}: {}", measure(event, &options).await?);
    }
    Ok(())
}
