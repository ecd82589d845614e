//! Serves leasehold's metrics to Prometheus, while two workers take turns at a lock.
//!
//! ```sh
//! cargo run -p leasehold-examples --bin prometheus 127.0.0.1:9000
//! curl 127.0.0.1:9000/metrics
//! ```
//!
//! It needs leasehold's `metrics` feature and a recorder, and nothing else.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use leasehold::{Client, Mutex};
use metrics_exporter_prometheus::PrometheusBuilder;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let seconds = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0];
    let recorder = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;

    let client = Client::connect(leasehold_examples::address()?).await?;
    for _ in 0..2 {
        tokio::spawn(work(client.mutex("invoices")));
    }
    leasehold_examples::serve(Router::new().route("/metrics", get(async move || recorder.render()))).await
}

async fn work(mutex: Mutex) {
    loop {
        if let Err(error) = mutex.run(|_token| tokio::time::sleep(Duration::from_millis(50))).await {
            eprintln!("{error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
