//! What operators hear of, as logs and, with the `metrics` feature, as metrics.
//!
//! A subscriber or a recorder may block, as when nobody reads a pipe. So events go to a thread of their own, and no
//! lock is held while a time is recorded. No metric has a lock's name as a label, since names are unbounded.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Level, dispatcher};

use crate::grace::Pause;
use crate::store::{Claim, Record};
use crate::time::Time;
use crate::topology::Endpoint;
use crate::vouch::Declined;
use crate::{Error, Loss, Mode};

/// Enough for 100,000 locks that are lost at once. Beyond it, events are dropped and counted.
const MOST_QUEUED: usize = 1 << 17;
/// How long a client that ends waits for its last events to be written.
const LONGEST_FLUSH: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) enum Event {
    Granted {
        claim: Arc<Claim>,
        token: u64,
        waited: Duration,
    },
    Released {
        claim: Arc<Claim>,
        held: Duration,
    },
    Waiting {
        claim: Arc<Claim>,
        foreign: bool,
        holder: String,
    },
    /// The task or thread that waits was given a guard of the same name, which still exists.
    WaitsForItself(Arc<Claim>),
    /// With what kept it from being renewed.
    Lost(Arc<Claim>, Loss, Option<Error>),
    /// A run has ended, and its record is not confirmed.
    Unrecorded(Arc<Claim>, Error),
    Reclaimed(Arc<Claim>),
    /// Redis refused a renewal or a release.
    Refused(Arc<Claim>, Error),
    GraceBegan(Pause),
    Vouched(Result<(), Declined>),
    RoundFailed(Error),
    NewPrimaries(String),
    Connected(Endpoint),
    ConnectFailed(Error),
    Disconnected(Endpoint),
}

impl Event {
    fn level(&self) -> Level {
        match self {
            Self::Granted { .. } | Self::Released { .. } => Level::TRACE,
            Self::Reclaimed(_) | Self::GraceBegan(_) | Self::Vouched(Err(_)) => Level::INFO,
            Self::Lost(..) | Self::Refused(..) | Self::WaitsForItself(_) | Self::Unrecorded(..) => Level::WARN,
            _ => Level::DEBUG,
        }
    }

    /// The counter that it adds to, and the reason to label it with.
    fn counter(&self) -> Option<(&'static str, Option<&'static str>)> {
        match self {
            _ if cfg!(not(feature = "metrics")) => None,
            Self::Lost(_, loss, _) => Some(("leasehold_losses_total", Some(loss.code()))),
            Self::Reclaimed(_) => Some(("leasehold_reclaims_total", None)),
            Self::GraceBegan(pause) => Some(("leasehold_grace_periods_total", Some(pause.cause.code()))),
            _ => None,
        }
    }

    fn write(self) {
        #[cfg(feature = "metrics")]
        if let Some((metric, reason)) = self.counter() {
            metrics::counter!(metric, &Vec::from_iter(reason.map(|reason| ("reason", reason)))).increment(1);
        }
        match self {
            Self::Granted { claim, token, waited } => tracing::trace!(name = ?claim.name(), token, ?waited, "granted"),
            Self::Released { claim, held } => tracing::trace!(name = ?claim.name(), ?held, "released"),
            Self::Waiting { claim, foreign, holder } => {
                tracing::debug!(name = ?claim.name(), holder = ?describe(foreign, &holder), "waiting for the lock");
            }
            Self::Lost(claim, loss, cause) => {
                let cause = cause.map(tracing::field::display);
                tracing::warn!(name = ?claim.name(), reason = loss.code(), cause, "lost the lock: {loss}");
            }
            Self::WaitsForItself(claim) => tracing::warn!(
                target: "leasehold::self_wait",
                name = ?claim.name(),
                "this task or thread waits for a lock that it holds itself, and locks are not reentrant; unless it has \
                 handed that guard on, drop the guard first or share it"
            ),
            Self::Unrecorded(claim, error) => {
                tracing::warn!(name = ?claim.name(), %error, "the record of a run is not confirmed, so it may run again");
            }
            Self::Reclaimed(claim) => {
                tracing::info!(name = ?claim.name(), "kept the lock through a restart, failover or loss of data");
            }
            Self::Refused(claim, error) => {
                tracing::warn!(name = ?claim.name(), %error, "Redis refused a renewal or a release");
            }
            Self::GraceBegan(Pause { left, cause }) => tracing::info!(
                opens_in = ?left,
                reason = cause.code(),
                "after {cause}, new grants wait for earlier holders to come back"
            ),
            Self::Vouched(Ok(())) => tracing::debug!("the old primary's evidence has reached the new one"),
            Self::Vouched(Err(why)) => tracing::info!("cannot show that the change of primary lost no lock: {why}"),
            Self::RoundFailed(error) => tracing::debug!(%error, "the witnesses did not agree on a primary"),
            Self::NewPrimaries(primaries) => tracing::debug!(%primaries, "the witnesses name new primaries"),
            Self::Connected(endpoint) => tracing::debug!(%endpoint, "connected"),
            Self::ConnectFailed(error) => tracing::debug!(%error, "could not connect"),
            Self::Disconnected(endpoint) => tracing::debug!(%endpoint, "disconnected"),
        }
    }
}

fn describe(foreign: bool, holder: &str) -> String {
    match Record::decode(holder) {
        Some(Record { host, pid, label, token, .. }) => format!("host {host}, pid {pid}, token {token} {label}"),
        None if foreign => "another kind of client".to_owned(),
        None => "shared holders or earlier waiters".to_owned(),
    }
}

/// When a wait or a hold began. The clock is not read if nobody is told of the time.
#[derive(Clone, Copy)]
pub(crate) struct Timing(Option<Time>);

enum Message {
    /// With the subscriber of the thread on which it happened.
    Event(Event, Dispatch),
    Flush(std::sync::mpsc::Sender<()>),
}

/// A client's way to its log thread, which starts with the first event that anybody listens for.
#[derive(Default)]
pub(crate) struct Telemetry {
    queue: OnceLock<mpsc::Sender<Message>>,
    dropped: Arc<AtomicU64>,
}

impl Telemetry {
    /// Never blocks.
    pub fn report(&self, event: Event) {
        if event.level() <= LevelFilter::current() || event.counter().is_some() {
            let message = Message::Event(event, dispatcher::get_default(Dispatch::clone));
            if self.queue.get_or_init(|| self.start()).try_send(message).is_err() {
                self.dropped.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    pub fn start_timing(&self) -> Timing {
        Timing((cfg!(feature = "metrics") || Level::TRACE <= LevelFilter::current()).then(Time::now))
    }

    pub fn granted(&self, claim: &Arc<Claim>, token: u64, asked: Timing) {
        let Some(waited) = asked.0.map(|asked| Time::now().since(asked)) else { return };
        if Level::TRACE <= LevelFilter::current() {
            self.report(Event::Granted { claim: Arc::clone(claim), token, waited });
        }
        record("leasehold_wait_seconds", claim.mode, waited);
        adjust("leasehold_held", claim.mode, 1.0);
    }

    pub fn released(&self, claim: &Arc<Claim>, granted: Timing) {
        let Some(held) = granted.0.map(|granted| Time::now().since(granted)) else { return };
        if Level::TRACE <= LevelFilter::current() {
            self.report(Event::Released { claim: Arc::clone(claim), held });
        }
        record("leasehold_hold_seconds", claim.mode, held);
        adjust("leasehold_held", claim.mode, -1.0);
    }

    /// Waits briefly until all that was reported has been written.
    pub fn flush(&self) {
        let (done, flushed) = std::sync::mpsc::channel();
        if self.queue.get().is_some_and(|queue| queue.try_send(Message::Flush(done)).is_ok()) {
            let _ = flushed.recv_timeout(LONGEST_FLUSH);
        }
    }

    fn start(&self) -> mpsc::Sender<Message> {
        let (queue, mut messages) = mpsc::channel(MOST_QUEUED);
        let dropped = Arc::clone(&self.dropped);
        let write_all = move || {
            while let Some(message) = messages.blocking_recv() {
                match message {
                    Message::Event(event, subscriber) => dispatcher::with_default(&subscriber, || {
                        event.write();
                        if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
                            tracing::warn!(count, "events were dropped, as the log was not read");
                        }
                    }),
                    Message::Flush(done) => drop(done.send(())),
                }
            }
        };
        // Without the thread there are no logs, and locks work all the same.
        let _ = std::thread::Builder::new().name("leasehold-log".into()).spawn(write_all);
        queue
    }
}

/// Counts a caller as waiting until it is dropped.
pub(crate) struct Waiting(Mode);

pub(crate) fn waiting(mode: Mode) -> Waiting {
    adjust("leasehold_waiting", mode, 1.0);
    Waiting(mode)
}

impl Drop for Waiting {
    fn drop(&mut self) {
        adjust("leasehold_waiting", self.0, -1.0);
    }
}

/// Counts an attempt or a wait that has ended with no grant.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn refused(reason: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("leasehold_refusals_total", "reason" => reason).increment(1);
}

/// Gauges are never set, since several clients may share one.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
fn adjust(metric: &'static str, mode: Mode, change: f64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!(metric, "mode" => mode.name()).increment(change);
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
fn record(metric: &'static str, mode: Mode, time: Duration) {
    #[cfg(feature = "metrics")]
    metrics::histogram!(metric, "mode" => mode.name()).record(time);
}
