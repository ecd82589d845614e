//! The workers. Each takes one name over and over and logs what it saw. They rest between turns, so the machine's
//! time goes to the servers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use leasehold::Error;
use leasehold_testbed::{History, Mode, Topology};

use crate::locker::{Held, Locker};

/// How often a holder checks its guard, and so the shortest overlap that is sure to be seen.
const CHECK_EVERY: Duration = Duration::from_millis(5);
const LONGEST_SHORT_HOLD: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_millis(400);

/// A name, and what each host does with it.
pub struct Job {
    pub name: &'static str,
    /// One worker on each host for each of these.
    pub modes: &'static [Mode],
    /// The share of holds that last up to one and a half leases.
    long_share: f64,
    pub grants: AtomicU64,
}

/// The jobs that a lock can do on a topology.
pub fn jobs(topology: Topology, control: bool) -> Vec<Job> {
    let job = |name, modes, long_share| Job { name, modes, long_share, grants: AtomicU64::new(0) };
    let mut jobs = vec![job("orders", &[Mode::Exclusive; 2], 0.002), job("report", &[Mode::Exclusive], 1.0)];
    if !control {
        jobs.push(job("catalog", &[Mode::Shared, Mode::Exclusive], 0.1));
    }
    if !control && !matches!(topology, Topology::Quorum(_)) {
        jobs.push(job("exports", &[Mode::Permits { held: 1, of: 3 }, Mode::Permits { held: 2, of: 3 }], 0.1));
    }
    jobs
}

pub struct Worker<'a> {
    pub label: String,
    pub job: &'a Job,
    pub mode: Mode,
    pub locker: &'a Locker,
    pub lease: Duration,
    pub history: &'a History,
    pub stop: &'a AtomicBool,
    pub random: fastrand::Rng,
}

impl Worker<'_> {
    /// Works until it is told to stop.
    pub fn work(mut self) -> Result<(), Error> {
        loop {
            let attempt = self.history.attempt(&self.label, self.job.name, self.mode);
            let Some(held) = self.acquire()? else { return Ok(()) };
            let mut stay = attempt.enter(held.token(), || held.is_valid());
            self.job.grants.fetch_add(1, Relaxed);
            let long = self.random.f64() < self.job.long_share;
            let done = Instant::now() + self.up_to(if long { self.lease * 3 / 2 } else { LONGEST_SHORT_HOLD });
            while Instant::now() < done && !self.stop.load(Relaxed) && stay.confirm(|| held.is_valid()) {
                sleep(CHECK_EVERY);
            }
            stay.leave(|| held.is_valid());
            drop(held);
            // Coming straight back makes a client pass the lock among its own workers.
            if self.random.bool() {
                self.rest();
            }
        }
    }

    /// Mixes single attempts, waits that are given up early, and waits that outlast a fault.
    fn acquire(&mut self) -> Result<Option<Held>, Error> {
        while !self.stop.load(Relaxed) {
            let wait = match self.random.u8(..8) {
                0 => Duration::ZERO,
                1 => self.up_to(LONGEST_SHORT_HOLD),
                _ => self.lease * 3,
            };
            match self.locker.acquire(self.job.name, self.mode, wait)? {
                None => sleep(CHECK_EVERY),
                held => return Ok(held),
            }
        }
        Ok(None)
    }

    fn rest(&mut self) {
        sleep(self.up_to(LONGEST_REST));
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.f64())
    }
}
