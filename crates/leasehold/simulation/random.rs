//! Seeded schedules. The seed picks the topology, the clocks, the workload and the faults.
//!
//! `LEASEHOLD_SCHEDULES` says how many to run, and `LEASEHOLD_SEED` the first.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use super::calls::{Call, Cue, Phase, Plan};
use super::checks::Breach;
use super::faults::Fault;
use super::scripts::Scripts;
use super::world::{CLIENTS, Setup, World, ms};
use crate::Mode;
use crate::settings::{DEFAULT_GRACE, Topology};

const TOPOLOGIES: [Topology; 8] = {
    use Topology::{Cluster, Quorum, Sentinel, Single};
    [Single, Sentinel, Cluster, Quorum(3), Sentinel, Cluster, Quorum(5), Cluster]
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weather {
    /// No fault: no guard is lost, and no key outlasts the last release.
    Calm,
    /// One outage that holders are promised to survive, under the default settings.
    Outage,
    Storm,
}

pub fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn setup(seed: u64) -> (Setup, Weather) {
    let mut random = fastrand::Rng::with_seed(!seed);
    let weather = match random.u8(..10) {
        0 => Weather::Calm,
        1 | 2 => Weather::Outage,
        _ => Weather::Storm,
    };
    let grace = if weather == Weather::Outage { DEFAULT_GRACE } else { ms(pick(&mut random, &[2000, 5000, 15_000])) };
    let mut setup = Setup::new(TOPOLOGIES[seed as usize % TOPOLOGIES.len()], grace);
    setup.rates = setup.rates.map(|_| pick(&mut random, &[0.99, 0.99, 1.0, 1.01]));
    setup.latency = Duration::from_micros(pick(&mut random, &[20, 1000, 1000, 10_000]));
    if random.bool() {
        setup.skews = setup.skews.map(|_| grace.mul_f64(0.49 * pick(&mut random.fork(), &[0.0, 1.0, random.f64()])));
    }
    if weather != Weather::Outage && random.bool() {
        setup.leases = setup.leases.map(|_| grace / pick(&mut random, &[1, 2, 3]));
    }
    // Any mix in which no lease is longer than a grace period.
    let longest_lease = setup.leases.into_iter().max().unwrap_or(grace);
    setup.graces = setup.graces.map(|_| pick(&mut random, &[grace, grace, longest_lease]));
    if setup.graces.contains(&longest_lease) {
        setup.skews = setup.skews.map(|skew| skew.mul_f64(longest_lease.div_duration_f64(grace)));
    }
    let off = pick(&mut random, &[0.0, 0.0, 0.5, 1.0]);
    setup.mirrors = setup.mirrors.map(|_| random.f64() >= off);
    // Holders must survive the eviction of every key that has a time to live.
    setup.evictions = match weather {
        Weather::Storm if random.bool() => (pick(&mut random, &[0.003, 0.02, 0.2]), true),
        _ => (pick(&mut random, &[0.0, 0.0, 0.05, 0.6]), false),
    };
    (setup, weather)
}

impl World {
    /// From about a round trip to two grace periods, with every scale between them.
    pub fn some_time(&mut self) -> Duration {
        let grace = self.setup.grace;
        let longest = pick(&mut self.random, &[self.setup.latency * 6, grace / 20, grace / 3, grace, grace * 2]);
        self.up_to(longest)
    }

    pub fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }

    pub fn sometimes(&mut self, chances: u8) -> Option<Duration> {
        self.one_in(chances).then(|| self.some_time())
    }

    fn some_plan(&mut self, names: usize, modes: &[Mode]) -> Plan {
        let (client, name) = (self.random.usize(..CLIENTS), [0, 2, 1][self.random.usize(..names)]);
        let (timed, short) = (self.some_time(), self.up_to(self.setup.grace / 10));
        let mode = pick(&mut self.random, modes);
        let second_name = Some([0, 2, 1, 3][self.random.usize(..=names)]);
        Plan {
            second_name: second_name.filter(|&second| mode == Mode::Exclusive && second != name && self.one_in(4)),
            wait: pick(&mut self.random, &[Duration::ZERO, timed, Duration::MAX, Duration::MAX]),
            cancel: self.sometimes(5),
            downgrade: self.sometimes(6),
            hold: (!self.one_in(5)).then(|| self.some_time()),
            linger: pick(
                &mut self.random,
                &[None, None, None, Some(Duration::ZERO), Some(Duration::ZERO), Some(short)],
            ),
            ..Plan::new(client, name, mode)
        }
    }

    fn some_modes(&mut self) -> Vec<Mode> {
        let [one, two] = [1, 2].map(|taken| Mode::Permits { taken, of: 3 });
        let (writer, reader) = (Mode::Exclusive, Mode::Shared);
        let mixes: [&[Mode]; 4] = [&[writer], &[writer, reader, reader], &[one, one, two], &[writer, reader, one, two]];
        mixes[self.random.usize(..if self.setup.topology.copies() > 1 { 2 } else { 4 })].to_vec()
    }

    fn plan_workload(&mut self, names: usize, modes: &[Mode], lasting: Duration) {
        for burst in 0..self.random.usize(2..6) {
            let start = if burst == 0 { Duration::ZERO } else { self.up_to(lasting) };
            let (first, turns) = (self.some_plan(names, modes), self.one_in(4));
            for _ in 0..self.random.usize(1..5) {
                let mut plan = self.some_plan(names, modes);
                // Quick calls of one process, which pass the lock among themselves.
                if turns {
                    let hold = Some(self.up_to(self.setup.latency));
                    let Plan { client, name, .. } = first;
                    plan = Plan { client, name, second_name: None, wait: Duration::MAX, hold, ..plan };
                }
                let delay = start + self.up_to(self.setup.latency * 4);
                self.plan(delay, plan);
            }
        }
    }

    /// Processes that lock and unlock in a loop, each on two names whose Cluster slots are on one node.
    fn plan_loops(&mut self, modes: &[Mode], lasting: Duration) {
        let start = self.up_to(lasting / 2);
        for client in 0..self.random.usize(1..=CLIENTS) {
            let (delay, hold) = (start + self.up_to(self.setup.latency * 8), Some(self.up_to(self.setup.latency)));
            for name in [3, 0] {
                let (mode, repeats) = (pick(&mut self.random, modes), self.random.u8(1..4));
                self.plan(delay, Plan { hold, repeats, ..Plan::new(client, name, mode) });
            }
        }
    }

    fn play(&mut self, weather: Weather, loops: bool) {
        let (grace, names) = (self.setup.grace, pick(&mut self.random, &[1, 1, 2, 3]));
        if !self.one_in(8) {
            self.warm_up();
        }
        self.holders_must_survive = weather != Weather::Storm;
        let lasting = if weather == Weather::Calm { grace } else { grace * 2 };
        let modes = self.some_modes();
        self.plan_workload(names, &modes, lasting);
        if loops {
            self.plan_loops(&modes, lasting);
        }
        match weather {
            Weather::Calm => {
                let closing = self.up_to(lasting);
                self.run_for(closing);
                if self.random.bool() {
                    self.inject(Fault::Close(0));
                }
                self.run_for(lasting - closing + grace / 10);
                self.draining = true;
                (0..self.calls.len()).for_each(|call| self.cue(call, Some(Duration::ZERO), Cue::LetGo));
                self.run_until(grace * 2, |world| world.calls.iter().all(|call| call.phase == Phase::Over));
                self.run_for(grace / 10 + self.setup.latency * 10);
                // A parked record stays until it is swept. So may what an eviction or a client without mirrors leaves.
                let parks = |call: &Call| call.plan.linger > Some(Duration::ZERO);
                let alike = self.setup.mirrors.iter().all(|&mirror| mirror == self.setup.mirrors[0]);
                if !self.calls.iter().any(parks) && self.setup.evictions.0 == 0.0 && alike {
                    self.require_no_names(Breach::Ghost);
                }
            }
            Weather::Outage => {
                let gap = self.up_to(grace / 2);
                self.run_for(gap);
                self.outage();
                self.run_until(lasting, |world| world.calls.iter().all(|call| call.phase != Phase::Planned));
            }
            Weather::Storm => self.storm(lasting + grace, &modes),
        }
        self.finish();
    }

    /// Serves the grace period of first use, where there is one.
    pub fn warm_up(&mut self) {
        if self.setup.topology.fails_over() {
            for name in [0, 2] {
                let plan = Plan::new(CLIENTS - 1, name, Mode::Exclusive);
                self.plan(Duration::ZERO, Plan { wait: Duration::ZERO, hold: Some(Duration::ZERO), ..plan });
            }
            self.run_for(self.setup.graces.into_iter().max().unwrap_or_default() + ms(1000));
        }
    }
}

/// A panic, in the engine or in the model, is a violation too.
pub fn schedule(scripts: &Rc<Scripts>, seed: u64, traced: bool) -> World {
    let (setup, weather) = setup(seed);
    let mut world = World::new(setup, scripts, seed, traced);
    let loops = seed as usize / TOPOLOGIES.len() % 2 == 1;
    let ran = catch_unwind(AssertUnwindSafe(|| world.play(weather, loops)));
    world.require(ran.is_ok(), Breach::Error, "a panic");
    world
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn seeded_schedules_keep_every_promise() {
    let (first, count) = (variable("LEASEHOLD_SEED").unwrap_or(0), variable("LEASEHOLD_SCHEDULES").unwrap_or(400));
    let scripts = Scripts::new();
    let (mut grants, mut losses, mut failed) = (0, 0, Vec::new());
    let (mut multi_locks, mut over_slots, mut agreed_tokens) = (0, 0, 0);
    for seed in first..first + count {
        let world = schedule(&scripts, seed, false);
        grants += world.calls.iter().filter(|call| call.grant.is_some()).count();
        losses += world.calls.iter().filter(|call| call.lost).count();
        multi_locks +=
            world.calls.iter().filter(|call| call.grant.is_some() && call.plan.second_name.is_some()).count();
        over_slots += world.traffic.grants_over_slots;
        agreed_tokens += world.traffic.agreed_tokens;
        if let Some(violation) = world.violation {
            println!("seed {seed}, {:?}: {:?}: {}", world.setup.topology, violation.breach, violation.what);
            failed.push(seed);
        }
    }
    println!("{count} schedules: {grants} grants, {losses} guards lost, {} violations", failed.len());
    println!(
        "{multi_locks} multi-locks, {over_slots} calls that granted in several slots, {agreed_tokens} agreed tokens"
    );
    if let Some(&seed) = failed.first() {
        println!("{}", schedule(&scripts, seed, true).trace.unwrap_or_default());
        panic!("a promise is broken; repeat it with LEASEHOLD_SEED={seed} LEASEHOLD_SCHEDULES=1");
    }
    assert!(count < 400 || multi_locks.min(over_slots).min(agreed_tokens) > 20, "the workload hardly reaches a path");
}

#[test]
fn a_seed_gives_the_same_schedule_every_time() {
    let scripts = Scripts::new();
    for seed in 0..TOPOLOGIES.len() as u64 {
        assert!(schedule(&scripts, seed, true).trace == schedule(&scripts, seed, true).trace, "seed {seed}");
    }
}
