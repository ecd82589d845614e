//! The plumbing that the examples in `src/bin` share.

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

/// The address of Redis.
pub fn address() -> Result<String> {
    std::env::var("LEASEHOLD_URL").context("set LEASEHOLD_URL to the address of Redis, as redis://127.0.0.1")
}

/// Serves `routes` at the first argument, or else on a free port of this machine, and prints where.
pub async fn serve(routes: axum::Router) -> Result<()> {
    let wanted = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:0".into());
    let listener =
        tokio::net::TcpListener::bind(&wanted).await.with_context(|| format!("cannot listen on {wanted}"))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

/// Prints `question`, and waits for a line of input.
pub async fn ask(question: &str) -> Result<String> {
    println!("{question}");
    BufReader::new(stdin()).lines().next_line().await?.context("the input has ended")
}
