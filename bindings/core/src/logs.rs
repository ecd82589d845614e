//! The library's logs, kept until a thread of the language comes for them. So a slow handler delays nothing.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Mutex, Once};

use serde::Serialize;
use tokio::sync::Notify;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::fork::PerProcess;
use crate::{Operation, Outcome, Queue, locked};

/// Beyond this, records are dropped and counted.
const MOST_KEPT: usize = 10_000;
const LEVELS: [LevelFilter; 6] = [
    LevelFilter::OFF,
    LevelFilter::ERROR,
    LevelFilter::WARN,
    LevelFilter::INFO,
    LevelFilter::DEBUG,
    LevelFilter::TRACE,
];

static VERBOSITY: AtomicU8 = AtomicU8::new(0);
static BACKLOG: LazyLock<PerProcess<Backlog>> = LazyLock::new(PerProcess::default);

#[derive(Serialize)]
struct Record {
    level: &'static str,
    message: String,
}

#[derive(Default)]
struct Backlog {
    /// With the number that did not fit.
    records: Mutex<(Vec<Record>, usize)>,
    arrived: Notify,
}

/// Chooses what is logged: 0 is nothing, as at first, and 1 to 5 add errors, warnings, info, debug and trace.
pub fn set_verbosity(verbosity: u8) {
    // A second subscriber, even a refused one, makes `tracing` use a lock that a fork could leave locked.
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        LazyLock::force(&BACKLOG);
        let _ = tracing::subscriber::set_global_default(Collector);
    });
    if VERBOSITY.swap(verbosity, Ordering::Relaxed) != verbosity {
        tracing::callsite::rebuild_interest_cache();
    }
}

/// Waits for records, and gives them as JSON: `[{"level": "WARN", "message": "…"}]`. One reader is expected.
///
/// The levels are `ERROR`, `WARN`, `INFO`, `DEBUG` and `TRACE`. Cancelling it loses nothing.
pub fn next() -> Operation {
    let backlog = BACKLOG.get();
    Operation::new(async move {
        loop {
            let (mut records, dropped) = std::mem::take(&mut *locked(&backlog.records));
            if dropped > 0 {
                let message = format!("{dropped} records were dropped, as the log was not read in time");
                records.push(Record { level: Level::WARN.as_str(), message });
            }
            if !records.is_empty() {
                return Outcome::json(&records);
            }
            backlog.arrived.notified().await;
        }
    })
}

fn filter() -> LevelFilter {
    LEVELS.get(usize::from(VERBOSITY.load(Ordering::Relaxed))).copied().unwrap_or(LevelFilter::TRACE)
}

/// Takes events and no spans. Unlike a ready-made subscriber, it has no lock that a fork could leave locked.
struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("leasehold") && *metadata.level() <= filter()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(filter())
    }

    fn event(&self, event: &Event<'_>) {
        // The library takes a thread for one caller, but a thread with a queue asks for many.
        if event.metadata().target() == "leasehold::self_wait" && Queue::is_in_use() {
            return;
        }
        let (mut line, backlog) = (Line::default(), BACKLOG.get());
        event.record(&mut line);
        let record = Record { level: event.metadata().level().as_str(), message: line.message + &line.fields };
        match &mut *locked(&backlog.records) {
            (records, _) if records.len() < MOST_KEPT => records.push(record),
            (_, dropped) => *dropped += 1,
        }
        backlog.arrived.notify_one();
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[derive(Default)]
struct Line {
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
