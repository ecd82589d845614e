//! A scheduler that every replica of a service starts, and that runs in one of them at a time.
//!
//! ```sh
//! cargo run -p leasehold-examples --bin scheduler
//! ```
//!
//! Another replica takes over at once when the leader gets SIGTERM, and within one lease when it dies.

use std::time::Duration;

use leasehold::{Client, Error, Token};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(leasehold_examples::address()?).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        failure = lead_whenever_elected(&client) => failure?,
        _ = terminate.recv() => {}
    }
    // The work has been dropped by now, so the next leader may begin.
    client.close().await;
    Ok(())
}

async fn lead_whenever_elected(client: &Client) -> Result<(), Error> {
    let election = client.election("scheduler");
    loop {
        println!("standing by");
        let leadership = election.campaign(format!("replica {}", std::process::id())).await?;
        tokio::select! {
            // A process that wakes from a long pause must see its loss before it does any more work.
            biased;
            loss = leadership.lost() => println!("no longer leading: {loss}"),
            () = schedule(leadership.term()) => {}
        }
    }
}

async fn schedule(term: Token) {
    loop {
        println!("starting the jobs that are due, in term {term}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
