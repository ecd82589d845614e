//! Edits a Redis key under a lock, so that a holder that was paused cannot overwrite its successor.
//!
//! ```sh
//! cargo run -p leasehold-examples --bin fenced-redis
//! ```
//!
//! To see it, press Ctrl-Z at the question, let a second copy write, and then answer the first after `fg`.

use leasehold::Client;
use leasehold::redis::pipe;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(leasehold_examples::address()?).await?;

    let guard = client.mutex("editing:banner").lock().await?;
    let body = leasehold_examples::ask("What should the banner say?").await?;
    // `Error::Fenced` if a later holder has written.
    client.fenced::<()>("banner", guard.token(), pipe().set("banner", body)).await?;
    println!("written with token {}", guard.token());
    Ok(())
}
