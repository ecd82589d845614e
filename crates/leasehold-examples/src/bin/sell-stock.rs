//! A shop that never sells more than it has, however many copies of it run.
//!
//! ```sh
//! cargo run -p leasehold-examples --bin sell-stock 127.0.0.1:3000
//! curl -X PUT 127.0.0.1:3000/stock/kettle/5
//! curl -X POST 127.0.0.1:3000/buy/kettle
//! ```
//!
//! A sale reads the stock, takes the payment and then writes the stock, so it needs a lock around all three.

use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{post, put};
use leasehold::redis::pipe;
use leasehold::{Client, Error, Guard};

type Refusal = (StatusCode, String);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(leasehold_examples::address()?).await?;
    let routes = Router::new().route("/stock/{item}/{count}", put(restock)).route("/buy/{item}", post(buy));
    leasehold_examples::serve(routes.with_state(client)).await
}

async fn restock(State(client): State<Client>, Path((item, count)): Path<(String, u64)>) -> Result<String, Refusal> {
    let key = format!("stock:{item}");
    let guard = lock(&client, &item).await?;
    client.fenced::<()>(&key, guard.token(), pipe().set(&key, count)).await.map_err(refusal)?;
    Ok(format!("{count} left\n"))
}

async fn buy(State(client): State<Client>, Path(item): Path<String>) -> Result<String, Refusal> {
    let key = format!("stock:{item}");
    // Dropping the guard releases the lock, also on an early return or when the customer hangs up.
    let guard = lock(&client, &item).await?;
    // Reading through the fence shuts out a late write of the previous holder, which would outdate what is read.
    let (stock,): (Option<u64>,) = client.fenced(&key, guard.token(), pipe().get(&key)).await.map_err(refusal)?;
    let Some(left) = stock.unwrap_or(0).checked_sub(1) else {
        return Err((StatusCode::CONFLICT, "sold out\n".into()));
    };
    take_payment().await;
    client.fenced::<()>(&key, guard.token(), pipe().set(&key, left)).await.map_err(refusal)?;
    Ok(format!("{left} left\n"))
}

async fn lock(client: &Client, item: &str) -> Result<Guard, Refusal> {
    let guard = client.mutex(format!("selling:{item}")).try_lock_for(Duration::from_secs(10)).await.map_err(refusal)?;
    guard.ok_or((StatusCode::TOO_MANY_REQUESTS, "many want this item; try again\n".into()))
}

/// Stands for a call to a payment service.
async fn take_payment() {
    tokio::time::sleep(Duration::from_millis(5)).await;
}

fn refusal(error: Error) -> Refusal {
    eprintln!("{error}");
    match error {
        Error::Invalid { .. } => (StatusCode::BAD_REQUEST, "no item has such a name\n".into()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "try again later\n".into()),
    }
}
