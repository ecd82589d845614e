//! Breaking a lock. It ends only once the holders are gone from an open epoch, to which none can come back.

use std::time::Duration;

use super::pages::{IDS_PER_CALL, Pages};
use crate::store::{Claim, Depth, Query};
use crate::{Client, Error, Holder, Mode, Status};

const POLL: Duration = Duration::from_millis(25);

impl Client {
    /// Tells the present holders of `name` to stop, waits until they are gone, and returns who they were.
    ///
    /// Their guards are lost with [`Loss::Revoked`](crate::Loss::Revoked). The name stays blocked until each has
    /// dropped its guard or run out its lease, so exclusion holds. It carries on through an outage or a failover.
    /// A reservation, or a finished run that keeps the name busy, ends at once.
    ///
    /// # Errors
    ///
    /// [`Error::Foreign`] if another kind of client holds the name.
    pub async fn revoke(&self, name: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        self.break_lock(name.as_ref(), false).await
    }

    /// Like [`revoke`](Self::revoke), but frees the name at once, so **its holders may overlap with the next**.
    pub async fn force_release(&self, name: impl AsRef<str>) -> Result<Vec<Holder>, Error> {
        self.break_lock(name.as_ref(), true).await
    }

    async fn break_lock(&self, name: &str, force: bool) -> Result<Vec<Holder>, Error> {
        let claim = self.claim(name, Mode::Exclusive)?;
        let (mut status, mut ids) = self.read(Depth::Holders, &claim).await?;
        // A holder that Redis has forgotten may still come back.
        while ids.is_empty() && status.foreign.is_none() && status.grace_left.is_some() {
            tokio::time::sleep(POLL).await;
            (status, ids) = self.read(Depth::Holders, &claim).await?;
        }
        if status.foreign.is_some() && ids.is_empty() {
            return Err(Error::Foreign { name: name.to_owned() });
        }
        let (mut left, mut asked) = (ids.clone(), ids.len());
        while !left.is_empty() {
            match self.revoke_each(&claim, &left[..asked], force).await {
                Ok(Some(holding)) => {
                    // While some of those asked about stay, so few are polled that the wait costs the same for any number.
                    let polled = if holding.is_empty() || force { usize::MAX } else { IDS_PER_CALL };
                    left.splice(..asked, holding);
                    asked = left.len().min(polled);
                }
                Ok(None) => (left, asked) = (ids.clone(), ids.len()),
                Err(error) if error.is_lasting() => return Err(error),
                Err(_) => asked = left.len(),
            }
            if !left.is_empty() {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok([status.holders, status.finished].concat())
    }

    /// Returns which of `ids` still held the name, or `None` in a grace period, when any of them may come back.
    async fn revoke_each(&self, claim: &Claim, ids: &[String], force: bool) -> Result<Option<Vec<String>>, Error> {
        let shared = self.shared();
        let revoke = |copy| Pages { shared, copy, claim }.for_ids(ids, move |ids| Query::Revoke { ids, force });
        let (snapshots, _) = shared.on_copies(revoke).await?;
        let (status, holding) = Status::merge(shared.settings.topology, claim, &snapshots);
        Ok(status.grace_left.is_none().then_some(holding))
    }
}
