//! The `metrics` feature counts what happened, under labels that do not grow with the number of names.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold_testbed::Topology;
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

use crate::isolation::alone;
use crate::support::{World, soon, until, until_waiters};

/// Every sample, by its metric's name and labels.
static SAMPLES: Mutex<BTreeMap<String, Vec<f64>>> = Mutex::new(BTreeMap::new());

struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels: String = key.labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        Arc::new(Self(format!("{}{labels}", key.name())))
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        SAMPLES.lock().unwrap().entry(self.0.clone()).or_default().push(value);
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, _: u64) {
        panic!("{} would overwrite the counts of other clients", self.0);
    }
}

impl GaugeFn for Series {
    fn increment(&self, value: f64) {
        self.record(value);
    }

    fn decrement(&self, value: f64) {
        self.record(-value);
    }

    fn set(&self, _: f64) {
        panic!("{} would overwrite the counts of other clients", self.0);
    }
}

struct Samples;

impl Recorder for Samples {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Series::of(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

fn samples(series: &str) -> Vec<f64> {
    SAMPLES.lock().unwrap().get(series).cloned().unwrap_or_default()
}

#[test]
fn waits_holds_losses_reclaims_and_grace_are_measured() {
    const WORK: Duration = Duration::from_millis(50);
    alone(async {
        metrics::set_global_recorder(Samples).ok().unwrap();
        let world = World::steady(Topology::Single);
        let client = world.client().await;
        // The server has only just started.
        until(async || samples("leasehold_grace_periods_total reason=restart") == [1.0]).await;

        let other = world.client().await;
        let (guard, mutex) = (client.mutex("job").lock().await.unwrap(), other.mutex("job"));
        let waiter = tokio::spawn(async move { mutex.lock().await?.unlock().await });
        until_waiters(&client, "job", 1).await;
        let gauges =
            || ["held", "waiting"].map(|name| samples(&format!("leasehold_{name} mode=exclusive")).iter().sum::<f64>());
        assert!(client.mutex("job").try_lock().await.unwrap().is_none());
        tokio::time::timeout(WORK, client.mutex("job").lock()).await.unwrap_err();
        assert_eq!((gauges(), samples("leasehold_refusals_total reason=busy")), ([1.0, 1.0], vec![1.0]));
        guard.unlock().await.unwrap();
        soon(waiter).await.unwrap().unwrap();
        let (waits, holds) =
            (samples("leasehold_wait_seconds mode=exclusive"), samples("leasehold_hold_seconds mode=exclusive"));
        assert_eq!((waits.len(), holds.len(), gauges()), (2, 2, [0.0; 2]));
        assert!([waits[1], holds[0]].iter().all(|time| (WORK.as_secs_f64()..30.0).contains(time)), "{waits:?}");

        drop(client.semaphore("exports", 2).acquire().await.unwrap());
        let guard = client.rwlock("catalog").read().await.unwrap();
        world.flush();
        until(async || samples("leasehold_reclaims_total") == [1.0]).await;
        assert_eq!(samples("leasehold_grace_periods_total reason=flush"), [1.0]);
        client.mutex("job").try_lock().await.unwrap_err();
        assert_eq!(samples("leasehold_refusals_total reason=recovering"), [1.0]);
        world.run("lock:catalog", &["SET", "lock:catalog", "theirs"]);
        soon(guard.lost()).await;
        drop(guard);
        until(async || samples("leasehold_losses_total reason=taken") == [1.0]).await;

        let series: Vec<String> = SAMPLES.lock().unwrap().keys().cloned().collect();
        assert_eq!(series.len(), 18, "three modes for each time and gauge, and six counters: {series:?}");
        for series in series {
            assert!(["job", "exports", "catalog"].iter().all(|name| !series.contains(name)), "{series}");
            let metric = series.split(' ').next().unwrap();
            assert!(include_str!("../../../../docs/deployment.md").contains(metric), "{metric} is not documented");
        }
    });
}
