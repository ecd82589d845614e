//! What workers saw, on one clock. A hold covers only instants at which its guard was valid, so
//! an overlap in a history is a real one, however the workers were scheduled.

mod check;
mod lines;
mod svg;

pub use check::{Report, Violation, ViolationKind};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// The time on this machine's monotonic clock, which all its processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("a time after the clock's start")
}

/// How a name is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Beside nobody.
    Exclusive,
    /// Beside anyone who is not exclusive.
    Shared,
    /// Some of a semaphore's permits.
    Permits {
        /// How many this holder took.
        held: u32,
        /// How many exist.
        of: u32,
    },
}

/// How a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It has not, or its worker was killed.
    Open,
    /// The worker left while its guard was valid.
    Released,
    /// The worker found its guard invalid.
    Lost,
}

/// One grant. Times are readings of [`now`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// Who held it.
    pub worker: String,
    /// The lock's name.
    pub name: String,
    /// How it was held.
    pub mode: Mode,
    /// The fencing token, if the lock gives one.
    pub token: Option<u64>,
    /// When the worker began to wait.
    pub asked: Duration,
    /// When it had the guard.
    pub entered: Duration,
    /// The last instant at which it knew the guard valid. `None` if it never did.
    pub valid_until: Option<Duration>,
    /// How it ended.
    pub ending: Ending,
}

/// One fault, from its injection until all was well again. Times are readings of [`now`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultSpan {
    /// What was done.
    pub label: String,
    /// When it began.
    pub began: Duration,
    /// When it was over.
    pub ended: Duration,
}

#[derive(Debug, Default)]
struct Log {
    holds: Vec<Hold>,
    faults: Vec<FaultSpan>,
    file: Option<File>,
}

/// A log of holds and faults. Clones share it.
///
/// ```
/// use leasehold_testbed::{History, Mode};
///
/// let history = History::new();
/// let attempt = history.attempt("worker-1", "orders:42", Mode::Exclusive);
/// let (token, guard_is_valid) = (7, || true); // take the lock here
/// let mut stay = attempt.enter(Some(token), guard_is_valid);
/// stay.confirm(guard_is_valid); // as often as the work allows
/// stay.leave(guard_is_valid); // and only then release the lock
///
/// history.check().assert_ok();
/// ```
///
/// # File format
///
/// Processes append lines to one file, each line in one write. Fields are separated by spaces,
/// times are nanoseconds of `CLOCK_MONOTONIC`, text is percent-encoded, and `-` is an absent
/// number. A line replaces an earlier one with the same worker, name and time of entry.
///
/// ```text
/// hold WORKER NAME exclusive|shared|HELD/OF TOKEN ASKED ENTERED VALID_UNTIL open|released|lost
/// fault LABEL BEGAN ENDED
/// ```
#[derive(Clone, Debug, Default)]
pub struct History(Arc<Mutex<Log>>);

impl History {
    /// An empty history in memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty history that also appends every change to a file, so that a killed worker loses
    /// nothing. To judge all who wrote to the file, [`load`](Self::load) it.
    pub fn append_to(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = Some(File::options().create(true).append(true).open(path)?);
        Ok(Self(Arc::new(Mutex::new(Log { file, ..Log::default() }))))
    }

    /// Reads a file. A line that cannot be understood is an error that gives its number.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let log = lines::parse(BufReader::new(File::open(path)?).lines())?;
        Ok(Self(Arc::new(Mutex::new(log))))
    }

    /// Writes a file that [`load`](Self::load) reads.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let (log, mut file) = (self.0.lock(), BufWriter::new(File::create(path)?));
        let holds = log.holds.iter().map(lines::of_hold);
        for line in holds.chain(log.faults.iter().map(lines::of_fault)) {
            file.write_all(line.as_bytes())?;
        }
        file.flush()
    }

    /// Notes that a worker begins to wait. Call it before asking for the lock.
    pub fn attempt(&self, worker: &str, name: &str, mode: Mode) -> Attempt {
        Attempt { history: self.clone(), worker: worker.into(), name: name.into(), mode, asked: now() }
    }

    /// Adds a hold that the caller timed.
    pub fn push(&self, hold: Hold) {
        self.0.lock().push(hold);
    }

    /// Runs `inject`, and logs a fault that lasts as long.
    pub fn fault<T>(&self, label: &str, inject: impl FnOnce() -> T) -> T {
        let began = now();
        let outcome = inject();
        self.push_fault(FaultSpan { label: label.into(), began, ended: now() });
        outcome
    }

    /// Adds a fault that the caller timed.
    pub fn push_fault(&self, fault: FaultSpan) {
        let mut log = self.0.lock();
        log.append(|| lines::of_fault(&fault));
        log.faults.push(fault);
    }

    /// How many grants it holds so far.
    pub fn grants(&self) -> usize {
        self.0.lock().holds.len()
    }

    /// A copy of all holds.
    pub fn holds(&self) -> Vec<Hold> {
        self.0.lock().holds.clone()
    }

    /// A copy of all faults.
    pub fn faults(&self) -> Vec<FaultSpan> {
        self.0.lock().faults.clone()
    }

    /// Judges exclusion and token order, in O(n log n).
    pub fn check(&self) -> Report {
        let log = self.0.lock();
        check::check(&log.holds, &log.faults)
    }

    /// Draws holders and faults over time, with a lane for each worker and violations in red.
    /// The size of the drawing does not grow with the number of grants.
    pub fn to_svg(&self) -> String {
        let log = self.0.lock();
        let report = check::check(&log.holds, &log.faults);
        svg::Picture::new(&log.holds, &log.faults, &report).to_string()
    }
}

impl Log {
    fn push(&mut self, hold: Hold) -> usize {
        self.append(|| lines::of_hold(&hold));
        self.holds.push(hold);
        self.holds.len() - 1
    }

    fn append(&self, line: impl FnOnce() -> String) {
        if let Some(mut file) = self.file.as_ref() {
            file.write_all(line().as_bytes()).expect("a writable history file");
        }
    }
}

/// A worker that is waiting for a lock. Dropping it logs nothing.
#[derive(Debug)]
#[must_use]
pub struct Attempt {
    history: History,
    worker: String,
    name: String,
    mode: Mode,
    asked: Duration,
}

impl Attempt {
    /// Logs the grant. `is_valid` asks the guard, here and in [`Stay`].
    pub fn enter(self, token: Option<u64>, is_valid: impl FnOnce() -> bool) -> Stay {
        let Self { history, worker, name, mode, asked } = self;
        let entered = now();
        let valid_until = is_valid().then_some(entered);
        let ending = valid_until.map_or(Ending::Lost, |_| Ending::Open);
        let hold = Hold { worker, name, mode, token, asked, entered, valid_until, ending };
        let index = history.0.lock().push(hold);
        Stay { history, index }
    }
}

/// A worker inside a lock. Dropping it leaves the hold [open](Ending::Open), as a crash would.
#[derive(Debug)]
#[must_use = "a hold that is never confirmed covers a single instant"]
pub struct Stay {
    history: History,
    index: usize,
}

impl Stay {
    /// Extends the hold to this instant if the guard is valid, and logs the loss if it is not.
    /// Returns which.
    pub fn confirm(&mut self, is_valid: impl FnOnce() -> bool) -> bool {
        self.observe(is_valid, Ending::Open)
    }

    /// Confirms one last time and ends the hold. Call it before releasing the lock.
    pub fn leave(mut self, is_valid: impl FnOnce() -> bool) -> bool {
        self.observe(is_valid, Ending::Released)
    }

    fn observe(&mut self, is_valid: impl FnOnce() -> bool, if_valid: Ending) -> bool {
        // The clock is read first: a pause between the two then shortens the hold.
        let (instant, valid) = (now(), is_valid());
        let mut log = self.history.0.lock();
        let hold = &mut log.holds[self.index];
        hold.ending = if valid { if_valid } else { Ending::Lost };
        if valid {
            hold.valid_until = Some(instant);
        }
        log.append(|| lines::of_hold(&log.holds[self.index]));
        valid
    }
}
