//! Edits a PostgreSQL row under a lock, so that a holder that was paused cannot overwrite its successor.
//!
//! ```sh
//! DATABASE_URL=postgresql://app@127.0.0.1/shop cargo run -p leasehold-examples --bin fenced-postgres
//! ```
//!
//! To see it, press Ctrl-Z at the question, let a second copy write, and then answer the first after `fg`. No lock
//! can stop that late write, since a pause may come right after any check. The row can: it keeps the highest token.

use anyhow::{Context, ensure};
use leasehold::Client;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS notices (name text PRIMARY KEY, body text, token bigint NOT NULL)";

/// The comparison and the write are one statement, so nothing can come between them.
const FENCED_WRITE: &str = "
    INSERT INTO notices (name, body, token) VALUES ('banner', $1, $2)
    ON CONFLICT (name) DO UPDATE SET body = excluded.body, token = excluded.token
    WHERE notices.token <= excluded.token";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::var("DATABASE_URL").context("set DATABASE_URL to the address of PostgreSQL")?;
    let (database, connection) = tokio_postgres::connect(&address, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let client = Client::connect(leasehold_examples::address()?).await?;

    let guard = client.mutex("notices:banner").lock().await?;
    database.batch_execute(SCHEMA).await?;
    let body = leasehold_examples::ask("What should the banner say?").await?;
    let token = i64::try_from(guard.token().get())?;
    let rows = database.execute(FENCED_WRITE, &[&body, &token]).await?;
    ensure!(rows == 1, "token {token} is stale, as a later holder has written; nothing was changed");
    println!("written with token {token}");
    Ok(())
}
