//! How `run` takes its lock, and what it leaves in Redis as it lets go.

use std::time::Duration;

use leasehold::{Client, Error, Guard, Turn};

use crate::{args::Run, output::say};

pub enum Hold {
    Plain(Guard),
    Once(leasehold::Run),
    MinInterval(leasehold::Run),
}

impl Hold {
    /// Waits for up to `time`. `None` means busy. A `nested` run is a shared one inside another.
    pub async fn request(
        client: &Client,
        options: &Run,
        time: Duration,
        nested: bool,
    ) -> Result<Option<Turn<Self>>, Error> {
        let name = &options.name;
        if let Some(period) = options.once {
            let turn = client.once(name, period).try_begin_for(time).await?;
            return Ok(turn.map(|turn| if let Turn::Due(run) = turn { Turn::Due(Self::Once(run)) } else { Turn::Done }));
        }
        let guard = match (options.permits, options.permits_were) {
            (Some(now), Some(were)) => client.semaphore(name, now).changing_from(were).try_acquire_for(time).await,
            (Some(permits), None) => client.semaphore(name, permits).try_acquire_for(time).await,
            _ if nested => client.rwlock(name).with_nested_reads().try_read_for(time).await,
            _ if options.shared => client.rwlock(name).try_read_for(time).await,
            _ => client.mutex(name).try_lock_for(time).await,
        };
        let Some(guard) = guard? else { return Ok(None) };
        Ok(Some(Turn::Due(match options.min_interval.filter(|interval| !interval.is_zero()) {
            Some(interval) => Self::MinInterval(leasehold::Run::new(guard, interval)?),
            None => Self::Plain(guard),
        })))
    }

    pub fn guard(&self) -> &Guard {
        match self {
            Self::Plain(guard) => guard,
            Self::Once(run) | Self::MinInterval(run) => run,
        }
    }

    /// The command was not stopped for the lock's sake, so a failure here leaves its exit status alone.
    pub async fn release(self, exit_status: u8) {
        let name = self.guard().name();
        let (released, doubt) = match self {
            Self::Plain(guard) => (guard.unlock().await, "may stay busy until its lease runs out"),
            Self::Once(run) => (run.finish(exit_status.into()).await, "may have no record of that, and run again"),
            Self::MinInterval(run) => {
                (run.finish_and_stay_busy(exit_status.into()).await, "may not stay busy for its interval")
            }
        };
        match released {
            Ok(()) => {}
            Err(error @ Error::Lost { .. }) => say(format!("the command has ended, but {error}")),
            Err(error) => say(format!("the command has ended, but \"{name}\" {doubt}: {error}")),
        }
    }
}
