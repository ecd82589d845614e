//! Waiting for the lock. "Busy" means that somebody holds it, and never a grace period or an outage.

use std::time::Duration;

use leasehold::{Client, Error, Guard};
use tokio::time::{Instant, sleep};

use super::{
    nesting,
    progress::{show_progress, someone_is_reading},
};
use crate::{
    args::Run,
    exit::{Exit, Failure},
    output::say,
    text,
};

pub async fn acquire(client: &Client, options: &Run) -> Result<Guard, Failure> {
    let patience = options.nonblock.then_some(Duration::ZERO).or(options.wait);
    let deadline = patience.map(|patience| Instant::now() + patience);
    let time_left = || deadline.map(|at| at.saturating_duration_since(Instant::now()));
    let mut grace_announced = false;
    loop {
        // Asked again after a grace period, during which Redis may not have known the enclosing run.
        nesting::refuse_same_name(client, &options.name).await?;
        // A single attempt comes first, because a wait would sit through a grace period in silence.
        let mut outcome = request(client, options, Some(Duration::ZERO)).await;
        let may_clear = matches!(outcome, Ok(None) | Err(Error::Unreachable { .. }));
        if may_clear && time_left() != Some(Duration::ZERO) {
            outcome = tokio::select! {
                outcome = request(client, options, time_left()) => outcome,
                never = show_progress(client, &options.name) => match never {},
            };
        }
        match outcome {
            Ok(Some(guard)) => return Ok(guard),
            Ok(None) => return Err(busy(client, options).await),
            Err(Error::Recovering { opens_in, .. }) => {
                if !std::mem::replace(&mut grace_announced, true) {
                    say(format!("{}; waiting", text::grace(opens_in)));
                }
                sleep(opens_in.max(Duration::from_millis(10))).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn request(client: &Client, options: &Run, patience: Option<Duration>) -> Result<Option<Guard>, Error> {
    let name = options.name.as_str();
    match (options.permits, options.shared, patience) {
        (Some(permits), _, Some(limit)) => client.semaphore(name, permits).try_acquire_for(limit).await,
        (Some(permits), _, None) => client.semaphore(name, permits).acquire().await.map(Some),
        (None, true, Some(limit)) => client.rwlock(name).try_read_for(limit).await,
        (None, true, None) => client.rwlock(name).read().await.map(Some),
        (None, false, Some(limit)) => client.mutex(name).try_lock_for(limit).await,
        (None, false, None) => client.mutex(name).lock().await.map(Some),
    }
}

/// Being second is routine under cron, which mails any output, so only a person is told.
async fn busy(client: &Client, options: &Run) -> Failure {
    let name = &options.name;
    let exit = options.conflict_exit_code.map_or(Exit::Busy, Exit::Code);
    if !someone_is_reading() {
        return Failure::quiet(exit);
    }
    let holders = client.glance(name).await;
    let holders =
        holders.map_or_else(|error| error.to_string(), |lock| text::occupancy(&lock.status, lock.holder_count));
    Failure::new(exit, format!("\"{name}\" is busy: {holders}"))
}
