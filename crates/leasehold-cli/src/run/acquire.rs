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
    output::{aside, say},
    text,
};

/// A failover may look over while the old primary still answers, but a name that stays out of reach is an error.
const MOST_OUTAGES: u32 = 3;
/// A shorter wait may end before Redis can answer, and the attempt's answer then stands.
const BRIEF: Duration = Duration::from_millis(500);

pub async fn acquire(client: &Client, options: &Run) -> Result<Guard, Failure> {
    let patience = options.nonblock.then_some(Duration::ZERO).or(options.wait);
    let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
    let time_left = || deadline.map(|at| at.saturating_duration_since(Instant::now()));
    let (mut grace_announced, mut outages) = (false, 0);
    loop {
        // Asked again after a grace period, during which Redis may not have known the enclosing run.
        nesting::refuse_same_name(client, &options.name).await?;
        // A single attempt comes first, because a wait would sit through a grace period in silence.
        let mut outcome = request(client, options, Some(Duration::ZERO)).await;
        // A failover is waited out like a grace period, or a nightly job would be skipped on every machine.
        if let Err(error @ Error::Unreachable { .. }) = &outcome
            && outages < MOST_OUTAGES
        {
            if outages == 0 {
                announce(format!("{error}; waiting")).await;
            }
            outages += 1;
            match client.ready().await {
                Ok(()) => continue,
                Err(error) => outcome = Err(error),
            }
        }
        let may_clear = matches!(outcome, Ok(None) | Err(Error::Unreachable { .. }));
        if may_clear && time_left() != Some(Duration::ZERO) {
            let too_brief = time_left().is_some_and(|left| left < BRIEF);
            let waited = tokio::select! {
                outcome = request(client, options, time_left()) => outcome,
                never = show_progress(client, &options.name) => match never {},
            };
            if !(too_brief && matches!(waited, Err(Error::Unreachable { .. }))) {
                outcome = waited;
            }
        }
        match outcome {
            Ok(Some(guard)) => return Ok(guard),
            Ok(None) => return Err(busy(client, options).await),
            Err(Error::Recovering { opens_in, .. }) => {
                if !std::mem::replace(&mut grace_announced, true) {
                    announce(format!("{}; waiting", text::grace(opens_in))).await;
                }
                sleep(opens_in.max(Duration::from_millis(10))).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn announce(message: String) {
    aside(|| say(message)).await;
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
