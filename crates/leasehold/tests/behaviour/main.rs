//! What users can count on when nothing goes wrong. Each test is written once, and runs on every topology.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod blocking;
mod election;
mod errors;
mod fenced;
mod format;
mod guards;
mod labels;
mod longest_hold;
mod looking;
mod multi;
mod mutex;
mod once;
mod operator;
mod races;
mod reservations;
mod running;
mod rwlock;
mod semaphore;
#[cfg(feature = "serde")]
mod serialized;
mod sweeping;

use std::sync::Mutex;

use leasehold::{Error, Guard};
use tokio::task::JoinHandle;

/// Starts to wait in the background.
fn spawn<T: Send + 'static>(wait: impl Future<Output = Result<T, Error>> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(async { wait.await.unwrap() })
}

fn wait_for_mutex(client: &leasehold::Client, name: &str) -> JoinHandle<Guard> {
    let mutex = client.mutex(name);
    spawn(async move { mutex.lock().await })
}

async fn joined<T>(task: JoinHandle<T>) -> T {
    support::soon(task).await.unwrap()
}

/// Who is inside a critical section, and the last token seen there.
#[derive(Default)]
struct Room(Mutex<(u32, u64)>);

impl Room {
    /// Stays inside across a yield, and fails if that makes more than `capacity` or a sole holder's token falls.
    async fn visit(&self, token: u64, capacity: u32) {
        {
            let (inside, last_token) = &mut *self.0.lock().unwrap();
            assert!(*inside < capacity, "too many holders");
            assert!(capacity > 1 || token > *last_token, "token {token} came after {last_token}");
            (*inside, *last_token) = (*inside + 1, token);
        }
        tokio::task::yield_now().await;
        self.0.lock().unwrap().0 -= 1;
    }
}
