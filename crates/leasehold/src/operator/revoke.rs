//! Breaking a lock. It ends only once the holders are gone from an open epoch, to which none can come back.

use std::time::Duration;

use crate::store::Look;
use crate::{Client, Error, Holder, Mode};

const POLL: Duration = Duration::from_millis(25);

impl Client {
    /// Tells the present holders of `name` to stop, waits until they are gone, and returns who they were.
    ///
    /// Their guards are lost with [`Loss::Revoked`](crate::Loss::Revoked). The name stays blocked until each has
    /// dropped its guard or run out its lease, so exclusion holds. It carries on through an outage or a failover.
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
        let (mut status, mut ids) = self.look(Look::Read, &claim).await?;
        // A holder that Redis has forgotten may still come back.
        while ids.is_empty() && status.foreign.is_none() && status.grace_left.is_some() {
            tokio::time::sleep(POLL).await;
            (status, ids) = self.look(Look::Read, &claim).await?;
        }
        if status.foreign.is_some() && ids.is_empty() {
            return Err(Error::Foreign { name: name.to_owned() });
        }
        let mut left = ids.clone();
        while !ids.is_empty() {
            // In pages, so that thousands of readers do not stall Redis.
            let page = &left[..left.len().min(64)];
            match self.look(Look::Revoke { ids: page, force }, &claim).await {
                Ok((now, holding)) => {
                    let holding: foldhash::HashSet<&String> = holding.iter().collect();
                    let sent = page.len();
                    left.rotate_left(sent);
                    left.retain(|id| holding.contains(id));
                    if left.is_empty() && now.grace_left.is_none() {
                        break;
                    } else if left.is_empty() {
                        left = ids.clone();
                    } else if force {
                        continue;
                    }
                }
                Err(error) if error.is_lasting() => return Err(error),
                Err(_) => {}
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(status.holders)
    }
}
