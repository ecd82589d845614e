//! A hold between the end of its guard and the change that takes its place in Redis.
//!
//! It is still renewed, so it comes through a failover or a loss of data as any hold does. Only the change removes its
//! record, which leaves no gap.

use std::sync::Arc;

use tokio::time::sleep;

use super::{PAUSE, Receipts};
use crate::driver::Session;
use crate::engine::{CallerId, PATIENCE};
use crate::store::{Change, Claim, Hold, Verdict};
use crate::time::Time;
use crate::{Error, Loss};

/// Dropping it releases whatever is left of the hold.
pub(crate) struct Parting {
    pub session: Arc<Session>,
    pub caller: CallerId,
    pub claim: Arc<Claim>,
    pub hold: Hold,
}

impl Parting {
    /// Makes the change and secures it, through an outage if the hold lasts.
    pub async fn make(&self, change: impl Fn(Time) -> Change<'static>) -> Result<(), Error> {
        let shared = &*self.session.shared;
        // Renewals get through a stalled migration, and this does not.
        let (give_up_at, mut trust) = (shared.now() + self.claim.lease.max(PATIENCE), Time::ZERO);
        loop {
            // The change itself may have ended the hold, with a reply that was lost. What trust it had still counts.
            trust = trust.max(shared.with_engine(|engine, now| now + engine.trust_left(self.caller, now)));
            let change = change(shared.now());
            let receipts = Receipts::of(shared, &self.claim, change).await;
            // It may then have found a record that came back from old data, after the name had moved on.
            let reserved_late = matches!(change, Change::Reserve { .. }) && shared.now() >= trust;
            let error = match receipts.and_then(|receipts| Ok((receipts.verdict()?, receipts))) {
                Ok((Verdict::Done, _)) if reserved_late => return Err(self.lost(Loss::Expired)),
                Ok((Verdict::Done, receipts)) if receipts.secure().await? => return Ok(()),
                Ok((Verdict::Lost, _)) => return Err(self.lost(Loss::Taken)),
                Ok(_) => {
                    shared.with_engine(|engine, now| engine.renew_now(self.caller, now));
                    self.lost(Loss::Expired)
                }
                Err(error) if error.is_lasting() => return Err(error),
                Err(error) => error,
            };
            if shared.now() >= trust.min(give_up_at) {
                return Err(error);
            }
            sleep(PAUSE).await;
        }
    }

    /// The error for a hold that has ended for `reason`, unless the engine knows of another.
    fn lost(&self, reason: Loss) -> Error {
        let known = self.session.shared.with_engine(|engine, now| engine.loss(self.caller, now));
        Error::lost(self.claim.name(), known.unwrap_or(reason))
    }
}

impl Drop for Parting {
    fn drop(&mut self) {
        self.session.shared.unless_forked(|engine, now| engine.end_parting(self.caller, now));
    }
}
