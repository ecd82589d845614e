//! Exports reports, of which the database can bear three at once, from however many machines.
//!
//! ```sh
//! cargo run -p leasehold-examples --bin exports january february march april may
//! ```
//!
//! The permit of an export that crashes comes back by itself, within one lease.

use std::time::Duration;

use leasehold::{Client, Error, Semaphore};
use tokio::task::JoinSet;

const AT_ONCE: u32 = 3;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(leasehold_examples::address()?).await?;
    let semaphore = client.semaphore("exports", AT_ONCE);
    let exports: JoinSet<_> =
        std::env::args().skip(1).map(|report| export_in_turn(semaphore.clone(), report)).collect();
    anyhow::ensure!(!exports.is_empty(), "name the reports to export, as `exports january february`");
    Ok(exports.join_all().await.into_iter().collect::<Result<(), Error>>()?)
}

async fn export_in_turn(semaphore: Semaphore, report: String) -> Result<(), Error> {
    let permit = semaphore.acquire().await?;
    tokio::select! {
        () = export(&report) => {}
        _ = permit.lost() => println!("abandoned {report}"),
    }
    // An error if the permit was lost.
    permit.unlock().await
}

/// Stands for a heavy query.
async fn export(report: &str) {
    println!("began {report}");
    tokio::time::sleep(Duration::from_millis(300)).await;
    println!("ended {report}");
}
