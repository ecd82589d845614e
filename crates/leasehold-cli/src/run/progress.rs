//! The line that tells a person what a wait is for.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use leasehold::{Client, Status};
use tokio::time::sleep;

use crate::{output::say, text};

pub fn someone_is_reading() -> bool {
    io::stderr().is_terminal() || tracing::enabled!(tracing::Level::INFO)
}

/// Prints a line whenever the holders or our place in the queue have changed.
pub async fn show_progress(client: &Client, name: &str) -> Infallible {
    if !someone_is_reading() {
        return std::future::pending().await;
    }
    // A wait that is over in a blink needs no comment.
    sleep(Duration::from_millis(200)).await;
    let mut shown = None;
    loop {
        // The wait itself reports the errors that matter.
        if let Ok(status) = client.status(name).await {
            let place = place_in_queue(&status);
            let tokens = Vec::from_iter(status.holders.iter().map(|holder| holder.token.get()));
            let state = Some((tokens, place, status.grace_left.is_some()));
            if state != shown {
                shown = state;
                let mut line = format!("waiting for \"{name}\", {}", text::occupancy(&status));
                if let Some(place) = place {
                    line += &format!("; place {place} of {} in the queue", status.waiters.len());
                }
                if let Some(left) = status.grace_left {
                    line += &format!("; {}", text::grace(left));
                }
                say(line);
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

fn place_in_queue(status: &Status) -> Option<usize> {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let mut waiters = status.waiters.iter();
    let index = waiters.position(|waiter| waiter.pid == std::process::id() && waiter.host == host);
    index.map(|index| index + 1)
}
