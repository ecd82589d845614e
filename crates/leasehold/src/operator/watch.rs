//! Follows a name. Redis announces each change to those who watch; only expiry and foreign holders need a timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

use crate::store::{Claim, Look};
use crate::{Client, Error, Mode, Status, Token};

/// How long Redis remembers a watcher, which comes back well before that.
const LASTING: Duration = Duration::from_secs(3);
/// Also how long a foreign holder's coming or going may pass unnoticed.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What a change is a change of: the holders, a foreign holder, and a grace period.
type Outline = (Vec<(Token, Mode, bool)>, bool, bool);

/// The changes of one name's holders, from [`Client::watch`].
#[must_use]
#[derive(Debug)]
pub struct Watch {
    client: Client,
    claim: Result<Claim, Error>,
    id: u64,
    changes: broadcast::Receiver<Option<Arc<str>>>,
    look_at: Instant,
    last: Option<Outline>,
}

impl Client {
    /// Follows who holds `name`. It does no I/O until [`Watch::next`] is called.
    pub fn watch(&self, name: impl AsRef<str>) -> Watch {
        self.watch_claim(self.claim(name.as_ref(), Mode::Exclusive))
    }

    pub(crate) fn watch_claim(&self, claim: Result<Claim, Error>) -> Watch {
        // No ticket has an id this low.
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Watch {
            client: self.clone(),
            claim,
            id: LAST_ID.fetch_add(1, Ordering::Relaxed) % (1 << 32),
            changes: self.shared().changes.subscribe(),
            look_at: Instant::now(),
            last: None,
        }
    }
}

impl Watch {
    /// The present status at first, and then the next one with other holders, or as a grace period begins or ends.
    ///
    /// A holder that comes and goes within a round trip, or between two calls, may be skipped. It waits through
    /// outages, and is cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`], [`Error::Denied`] or [`Error::Closed`].
    pub async fn next(&mut self) -> Result<Status, Error> {
        let claim = self.claim.as_ref().map_err(Error::clone)?;
        loop {
            while let Ok(change) = timeout_at(self.look_at, self.changes.recv()).await {
                if !matches!(change, Ok(Some(key)) if key != claim.key) {
                    self.look_at = Instant::now();
                    break;
                }
            }
            // The look that follows covers all that has been announced so far.
            self.changes = self.changes.resubscribe();
            let status = match self.client.look(Look::Watch { watcher: self.id, lasting: LASTING }, claim).await {
                Ok((status, _)) => status,
                Err(error) if error.is_lasting() => return Err(error),
                Err(_) => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    continue;
                }
            };
            let expiries = status.holders.iter().map(|holder| holder.time_left).chain(status.grace_left);
            let soonest =
                expiries.chain(status.foreign.as_ref().map(|_| RETRY_PAUSE)).fold(LONGEST_SILENCE, Duration::min);
            self.look_at = Instant::now() + soonest + Duration::from_millis(2);
            let holders = status.holders.iter().map(|holder| (holder.token, holder.mode, holder.revoked)).collect();
            let outline = (holders, status.foreign.is_some(), status.grace_left.is_some());
            if self.last.as_ref() != Some(&outline) {
                self.last = Some(outline);
                return Ok(status);
            }
        }
    }
}
