//! Virtual time. Events run in order of time, then of creation, so a setup and a seed fix the whole schedule.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::calls::{Call, Cue};
use super::checks::{Breach, Violation};
use super::client::Client;
use super::deployment::{Config, HOSTS, Migration};
use super::network::{Connection, Message};
use super::scripts::Scripts;
use super::server::{Life, Server};
use super::traffic::Traffic;
use crate::settings::{DEFAULT_PREFIX, Settings, Topology};

pub const CLIENTS: usize = 4;
/// Longer than any schedule.
pub const FOR_GOOD: Duration = Duration::from_secs(3600);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Adds a line to the trace, if one is kept.
macro_rules! note {
    ($world:expr, $($line:tt)+) => {
        if $world.trace.is_some() {
            let line = format!("{:>11.6}  {}\n", $world.now.as_secs_f64(), format_args!($($line)+));
            $world.trace.get_or_insert_default().push_str(&line);
        }
    };
}
pub(super) use note;

#[derive(Clone, Debug)]
pub struct Setup {
    pub topology: Topology,
    pub grace: Duration,
    /// Each client's own, or zero for `grace=off`. `grace` sets the pace of the schedule.
    pub graces: [Duration; CLIENTS],
    pub leases: [Duration; CLIENTS],
    pub mirrors: [bool; CLIENTS],
    /// How fast each client's clock runs, beside the servers'.
    pub rates: [f64; CLIENTS],
    /// How far ahead each host's clock is.
    pub skews: [Duration; HOSTS],
    /// A message takes between half of this and all of it.
    pub latency: Duration,
    /// The chance that a request is duplicated, stalls its connection or breaks it.
    pub noise: f64,
    /// The chance that a server evicts a key before a script runs, and whether that may be one with no time to live.
    pub evictions: (f64, bool),
}

impl Setup {
    pub fn new(topology: Topology, grace: Duration) -> Self {
        let (leases, rates, skews) = ([grace; CLIENTS], [1.0; CLIENTS], Default::default());
        let (graces, mirrors, evictions) = ([grace; CLIENTS], [true; CLIENTS], (0.0, false));
        Self { topology, grace, graces, leases, mirrors, rates, skews, latency: ms(1), noise: 0.0, evictions }
    }

    pub fn settings(&self, client: usize) -> Settings {
        let (prefix, label) = (DEFAULT_PREFIX.to_owned(), String::new());
        Settings {
            topology: self.topology,
            prefix,
            label,
            lease: self.leases[client],
            grace: Some(self.graces[client]).filter(|grace| !grace.is_zero()),
            mirror: self.mirrors[client],
        }
    }
}

pub enum Event {
    Message(Message),
    Call(usize, Cue),
    /// A client's round, by number, may have had its time.
    RoundDue(usize, u64),
    Upkeep(usize),
    Replicate(usize),
    Learn(usize, Rc<Config>),
    Migrate,
    /// Something that held events back may have ended.
    Thaw,
}

pub struct World {
    pub setup: Setup,
    pub scripts: Rc<Scripts>,
    pub random: fastrand::Rng,
    /// Changed only by `advance_to`, which also sets the clients' clocks.
    pub now: Duration,
    now_ns: Arc<AtomicU64>,
    events: BTreeMap<(Duration, u64), Event>,
    /// Events that a partition or a pause keeps waiting, with their numbers.
    held: Vec<(u64, Event)>,
    last_event: u64,
    steps: u32,
    pub config: Rc<Config>,
    pub migration: Option<Migration>,
    /// Sentinel closes them, and Cluster does not.
    pub demotion_closes_connections: bool,
    pub servers: Vec<Server>,
    pub clients: Vec<Client>,
    pub connections: Vec<Connection>,
    pub calls: Vec<Call>,
    /// No guard may be lost, since no fault is to come that would excuse it.
    pub holders_must_survive: bool,
    /// The faults are over, and every guard is dropped at once.
    pub draining: bool,
    /// The first one ends the schedule.
    pub violation: Option<Violation>,
    pub traffic: Traffic,
    pub trace: Option<String>,
}

impl World {
    /// Its servers have been running for an hour.
    pub fn new(setup: Setup, scripts: &Rc<Scripts>, seed: u64, traced: bool) -> Self {
        let (mut random, config) = (fastrand::Rng::with_seed(seed), Config::first(setup.topology));
        let server = |host| {
            let started = Duration::from_secs(1_800_000_000) + setup.skews[host];
            Server {
                host,
                config: Rc::clone(&config),
                cluster: setup.topology == Topology::Cluster,
                clock_offset: started + Duration::from_secs(3600),
                life: Life::new(started, &mut random),
                ..Server::default()
            }
        };
        let now_ns = Arc::default();
        let mut world = Self {
            servers: (0..HOSTS).map(server).collect(),
            clients: (0..CLIENTS)
                .map(|index| Client::new(&setup, index, random.u64(..), Arc::clone(&now_ns)))
                .collect(),
            now_ns,
            trace: traced.then(|| format!("{setup:?}\n")),
            demotion_closes_connections: setup.topology != Topology::Cluster,
            scripts: Rc::clone(scripts),
            setup,
            random,
            config,
            now: Duration::ZERO,
            events: BTreeMap::new(),
            held: Vec::new(),
            last_event: 0,
            steps: 0,
            migration: None,
            connections: Vec::new(),
            calls: Vec::new(),
            holders_must_survive: false,
            draining: false,
            violation: None,
            traffic: Traffic::default(),
        };
        (0..CLIENTS).for_each(|client| world.run_upkeep(client));
        world
    }

    pub fn after(&mut self, delay: Duration, event: Event) {
        self.last_event += 1;
        self.events.insert((self.now + delay, self.last_event), event);
    }

    /// Between zero and `longest`.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.f64())
    }

    pub fn advance_to(&mut self, instant: Duration) {
        self.now = self.now.max(instant);
        self.now_ns.store(self.now.as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Returns whether `done` came true within `limit`.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        const MOST_STEPS: u32 = 1_000_000;
        let end = self.now + limit;
        while self.violation.is_none() && !done(self) {
            let event_at = self.events.first_key_value().map_or(Duration::MAX, |(&(at, _), _)| at);
            let polls = self.clients.iter().map(|client| client.poll_at.max(client.paused_until));
            let (poll_at, client) = polls.zip(0..).min().expect("there are clients");
            self.advance_to(event_at.min(poll_at).min(end));
            self.check_guards();
            if event_at.min(poll_at) > end {
                return false;
            } else if poll_at < event_at {
                self.poll(client);
            } else if let Some(((_, number), event)) = self.events.pop_first() {
                self.handle(number, event);
            }
            self.check_guards();
            self.steps += 1;
            self.require(self.steps < MOST_STEPS, Breach::Stall, "a client spins");
        }
        self.violation.is_none()
    }

    fn handle(&mut self, number: u64, event: Event) {
        let held_until = match &event {
            Event::Message(message) => self.blocked_until(message),
            Event::Call(call, _) => self.clients[self.calls[*call].plan.client].paused_until,
            Event::RoundDue(client, _) | Event::Upkeep(client) => self.clients[*client].paused_until,
            _ => Duration::ZERO,
        };
        match event {
            _ if held_until > self.now => self.held.push((number, event)),
            Event::Message(message) => self.deliver(message),
            Event::Call(call, cue) => self.on_cue(call, cue),
            Event::RoundDue(client, round) => self.continue_round(client, round),
            Event::Upkeep(client) => self.run_upkeep(client),
            Event::Replicate(shard) => self.replicate(shard),
            Event::Learn(host, config) => self.learn(host, config),
            Event::Migrate => self.migrate(),
            Event::Thaw => self.thaw(),
        }
    }

    /// Held events keep their numbers, and so their order.
    pub fn thaw(&mut self) {
        self.events.extend(self.held.drain(..).map(|(number, event)| ((self.now, number), event)));
    }

    /// The end of something that holds events back for `lasting`.
    pub fn thaw_after(&mut self, lasting: Duration) -> Duration {
        self.after(lasting, Event::Thaw);
        self.now + lasting
    }
}
