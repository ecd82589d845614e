//! Waiting for a lock. "Busy" means that somebody holds it, and never a grace period or an outage.

use std::{cell::Cell, convert::Infallible, time::Duration};

use leasehold::{Client, Error};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    args::{Global, Waiting},
    exit::{Exit, Failure},
    nesting,
    output::{aside, say},
    progress::{BLINK, show_progress, someone_is_reading},
    text,
};

/// How long Redis has to answer once the time of `-w` is up, or nearly so.
const LAST_ANSWER: Duration = Duration::from_secs(1);
/// Between attempts in a grace period or a failover, either of which may end at any moment.
const PAUSE: Duration = Duration::from_millis(100);
const FAREWELL: Duration = Duration::from_secs(2);

/// One wait for a name. Its time counts from when this is made.
pub struct Wait<'a> {
    name: &'a str,
    options: &'a Waiting,
    began: Instant,
    /// Whether an outage may be a failover. That is waited out, or a nightly job would be skipped on every machine.
    fails_over: bool,
    told_of_outage: Cell<bool>,
    told_of_grace: Cell<bool>,
}

impl<'a> Wait<'a> {
    pub fn new(global: &Global, name: &'a str, options: &'a Waiting) -> Self {
        let scheme = global.url.as_deref().and_then(|url| url.split_once("://")).unwrap_or_default().0.to_lowercase();
        let fails_over = scheme.ends_with("+sentinel") || scheme.ends_with("+cluster");
        let (told_of_outage, told_of_grace) = Default::default();
        Self { name, options, began: Instant::now(), fails_over, told_of_outage, told_of_grace }
    }

    /// Awaits something that needs Redis's answer, without letting a silent server stretch `-w`.
    pub async fn answer<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if self.fails_over || self.options.limit().is_none_or(|limit| limit.is_zero()) {
            return call.await;
        }
        timeout(self.time_left().max(LAST_ANSWER), call).await.unwrap_or_else(|_| {
            let message = "Redis did not answer within --wait; check that it is running and can be reached".into();
            Err(Error::Unreachable { message, source: None })
        })
    }

    /// Gets the lock through `request`, which gives `None` for busy. That is told how long to wait, and whether this is a
    /// shared run inside another.
    pub async fn acquire<T>(
        &self,
        client: &Client,
        shared: bool,
        request: impl AsyncFn(Duration, bool) -> Result<Option<T>, Error>,
    ) -> Result<T, Failure> {
        let acquire = async {
            let nested = self.is_nested(client, shared).await?;
            let time_left = self.time_left();
            if !time_left.is_zero() {
                match request(time_left, nested).await {
                    // These are waited out, and a short wait may end before a healthy server can answer.
                    Err(Error::Recovering { .. }) => {}
                    Err(Error::Unreachable { .. }) if self.fails_over || time_left < LAST_ANSWER => {}
                    answer => return Ok(answer?),
                }
            }
            Ok::<_, Failure>(self.persist(client, async || request(Duration::ZERO, nested).await).await?)
        };
        let granted = tokio::select! {
            granted = acquire => granted?,
            never = self.comment(client) => match never {},
        };
        match granted {
            Some(granted) => Ok(granted),
            None => Err(self.busy(client).await),
        }
    }

    async fn is_nested(&self, client: &Client, shared: bool) -> Result<bool, Failure> {
        while nesting::is_inside_a_run() {
            let status = self.persist(client, async || client.status(self.name).await).await?;
            match (nesting::check(&status, shared)?, status.grace_left) {
                // Redis may not know the enclosing run again yet.
                (false, Some(_)) => sleep(PAUSE).await,
                (nested, _) => return Ok(nested),
            }
        }
        Ok(false)
    }

    fn time_left(&self) -> Duration {
        self.options.limit().map_or(Duration::MAX, |limit| limit.saturating_sub(self.began.elapsed()))
    }

    /// Repeats an attempt through a grace period or a failover.
    async fn persist<T>(&self, client: &Client, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        let mut ready_since = None;
        loop {
            match self.answer(attempt()).await {
                Err(Error::Recovering { opens_in, cause }) => self.tell_of_grace(text::grace(opens_in, cause)).await,
                // A failover can look over while the old primary still answers, but not for a whole lease.
                Err(error @ Error::Unreachable { .. })
                    if self.fails_over && ready_since.is_none_or(|since: Instant| since.elapsed() < client.lease()) =>
                {
                    self.tell_of_outage(&error).await;
                    client.ready().await?;
                    ready_since.get_or_insert_with(Instant::now);
                }
                answer => return answer,
            }
            sleep(PAUSE).await;
        }
    }

    /// Says what a wait is for, as the library sits through an outage or a grace period in silence.
    async fn comment(&self, client: &Client) -> Infallible {
        sleep(BLINK).await;
        match client.glance(self.name).await.map(|glance| text::grace_of(&glance.status)) {
            Ok(Some(grace)) => self.tell_of_grace(grace).await,
            Err(error @ Error::Unreachable { .. }) => self.tell_of_outage(&error).await,
            _ => {}
        }
        show_progress(client, self.name).await
    }

    async fn tell_of_grace(&self, grace: String) {
        tell_once(&self.told_of_grace, grace).await;
    }

    async fn tell_of_outage(&self, error: &Error) {
        tell_once(&self.told_of_outage, error.to_string()).await;
    }

    /// Being second is routine under cron, which mails any output, so only a person is told.
    async fn busy(&self, client: &Client) -> Failure {
        let exit = self.options.conflict_exit_code.map_or(Exit::Busy, Exit::Code);
        if !someone_is_reading() {
            return Failure::quiet(exit);
        }
        let holders = self.answer(client.glance(self.name)).await;
        let holders =
            holders.map_or_else(|error| error.to_string(), |lock| text::occupancy(&lock.status, lock.holder_count));
        Failure::new(exit, format!("\"{}\" is busy: {holders}", self.name))
    }
}

/// Waits until Redis has confirmed the last releases, unless it is out of reach anyway. What is not released expires.
pub async fn close(client: &Client, exit: &Result<Exit, Failure>) {
    if !exit.as_ref().is_err_and(|failure| failure.exit == Exit::Unavailable) {
        let _ = timeout(FAREWELL, client.close()).await;
    }
}

async fn tell_once(told: &Cell<bool>, cause: String) {
    if !told.replace(true) {
        aside(move || say(format!("{cause}; waiting"))).await;
    }
}
