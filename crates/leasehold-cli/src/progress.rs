//! The line that tells a person what a wait is for.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use leasehold::{Client, Glance};
use tokio::time::sleep;

use crate::{
    output::{aside, say},
    text,
};

/// A wait that is over by then needs no comment.
pub const BLINK: Duration = Duration::from_millis(200);
/// Those far back in a long queue ask less often, as all of them may be asking.
const PAUSE_PER_PLACE: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub fn someone_is_reading() -> bool {
    io::stderr().is_terminal() || tracing::enabled!(tracing::Level::INFO)
}

/// Prints a line whenever the holders or our place in the queue have changed.
pub async fn show_progress(client: &Client, name: &str) -> Infallible {
    if !someone_is_reading() {
        return std::future::pending().await;
    }
    let mut shown = None;
    loop {
        let mut pause = SHORTEST_PAUSE;
        // The wait itself reports the errors that matter.
        if let Ok(Glance { status, holder_count, place, .. }) = client.glance(name).await {
            // Which few of many holders are listed changes with their renewals.
            let all_listed = status.holders.len() == holder_count;
            let tokens = all_listed.then(|| Vec::from_iter(status.holders.iter().map(|holder| holder.token)));
            let state = Some((tokens, holder_count, place, status.grace_left.is_some()));
            if state != shown {
                shown = state;
                let mut line = format!("waiting for \"{name}\", {}", text::occupancy(&status, holder_count));
                if let Some(place) = place {
                    line += &format!("; place {place} of {} in the queue", status.waiter_count);
                }
                if let Some(grace) = text::grace_of(&status) {
                    line += &format!("; {grace}");
                }
                aside(|| say(line)).await;
            }
            pause = PAUSE_PER_PLACE.mul_f64(place.unwrap_or(0) as f64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        sleep(pause).await;
    }
}
