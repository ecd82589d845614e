//! A name that is held with no process behind it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::lasting::{PAUSE, Parting, Receipts, check_time};
use crate::request::Request;
use crate::store::{Change, Claim, Privilege, Verdict};
use crate::{Client, Error, Guard, Mode, Token};

/// A name that stays held until a set time, with no process behind it: for the steps of a pipeline, or a deploy freeze.
///
/// [`Guard::reserve`] makes one. This is only its name and token, so dropping it changes nothing, and any process that
/// has those two gets it from [`Mutex::reservation`](crate::Mutex::reservation).
///
/// # Durability
///
/// Nobody renews a reservation, or writes it back. It is reported only once the primary's replicas have it, and lasts
/// through a failover to one of them, a moved slot and eviction of expiring keys. **If Redis loses its data, the name is
/// free after one grace period**, and only the next call here, or a resource that checks the token, shows that.
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// # let client = leasehold::Client::builder(server.url()).grace_off().connect().await?;
/// let guard = client.mutex("deploy").lock().await?;
/// let token = guard.reserve(std::time::Duration::from_secs(7200)).await?.token();
///
/// // In a later step, and another process:
/// let guard = client.mutex("deploy").reservation(token).resume().await?;
/// guard.unlock().await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Reservation {
    /// What resumes it.
    pub(crate) request: Request,
    token: Token,
}

impl Guard {
    /// Turns an exclusive hold into a [`Reservation`] with the same token, which ends `time` from now. The name is never
    /// free in between. The guard reports [`Loss::Released`](crate::Loss::Released) from then on.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a hold that is not exclusive, or a time that is zero or over 100 years; the guard is then
    /// unchanged. After [`Error::Lost`], or [`Error::Unreachable`] from Redis or its replicas, nothing is held. If Redis
    /// stays out of reach, the name may be reserved all the same, and the guard's token releases it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the name either reserved or released.
    pub async fn reserve(&self, time: Duration) -> Result<Reservation, Error> {
        self.begin_reserve(time)?.await
    }

    /// Ends the guard, and returns the rest of the work.
    pub(crate) fn begin_reserve(
        &self,
        time: Duration,
    ) -> Result<impl Future<Output = Result<Reservation, Error>> + use<>, Error> {
        check_time("a reservation", time)?;
        if self.mode() != Mode::Exclusive {
            return Err(Error::invalid(format!(
                "only an exclusive hold can be reserved, and {:?} is shared; take its mutex or its write lock",
                self.name()
            )));
        }
        Ok(reserve(self.part()?, time))
    }
}

async fn reserve(parting: Parting, time: Duration) -> Result<Reservation, Error> {
    let (client, hold) = (Client { session: Arc::clone(&parting.session) }, parting.hold);
    let reservation = Reservation::new(Request { client, claim: Ok(Arc::clone(&parting.claim)) }, hold.token.into());
    let Err(error) = parting.make(|_| Change::Reserve { hold, time }).await else { return Ok(reservation) };
    reservation.clear().await;
    Err(error)
}

impl Reservation {
    pub(crate) fn new(request: Request, token: Token) -> Self {
        let resumes = |claim| match token.get() {
            token @ 1..Token::LIMIT => Ok(Claim { privilege: Some(Privilege::Resume { token }), ..claim }),
            _ => Err(Error::invalid(format!("{token} is not a token; give the one that came with the reservation"))),
        };
        Self { request: request.amend(resumes), token }
    }

    /// The fencing token, which stays the same until the reservation ends.
    #[must_use]
    pub fn token(&self) -> Token {
        self.token
    }

    /// Makes the reservation end `time` from now, which may be sooner than before. It waits out a grace period.
    ///
    /// # Errors
    ///
    /// [`Error::NotReserved`] or [`Error::Invalid`], which change nothing. After [`Error::Unreachable`], count only on the
    /// earlier of the two ends.
    pub async fn extend(&self, time: Duration) -> Result<(), Error> {
        check_time("a reservation", time)?;
        let (token, mut seen_ends_ms) = (self.token.get(), Vec::new());
        loop {
            let receipts = self.send(Change::Extend { token, time, seen_ends_ms: &seen_ends_ms }).await?;
            match receipts.verdict()? {
                Verdict::Done if receipts.secure().await? => return Ok(()),
                Verdict::Lost => {
                    self.clear().await;
                    return Err(self.claim()?.not_reserved(token));
                }
                _ => sleep(PAUSE).await,
            }
            seen_ends_ms = receipts.reservations(token).map(|record| record.expires_ms).collect();
        }
    }

    /// Ends the reservation, and hands the name to the next waiter.
    ///
    /// # Errors
    ///
    /// [`Error::NotReserved`] if it has ended already: whoever holds the name now keeps it. A release that
    /// had to be sent again, after a broken connection, may find its own work and say so too. Also [`Error::Invalid`] and
    /// [`Error::Unreachable`].
    pub async fn release(&self) -> Result<(), Error> {
        let (token, spare) = (self.token.get(), self.request.client.shared().settings.topology.spare());
        let mut removed = false;
        loop {
            let receipts = self.send(Change::Unreserve { token }).await?;
            removed |= receipts.count(Verdict::Done) > 0;
            // A quorum's server that is out of reach may have the rest of a majority. The next holder removes that.
            if removed && receipts.count(Verdict::Lost) + receipts.count(Verdict::Unsure) <= spare {
                // If the replicas lack this, a failover can only make it last to its end.
                if receipts.secure().await == Ok(false) {
                    let is_unsure = |receipts: Receipts<'_>| receipts.count(Verdict::Unsure) > spare;
                    while self.send(Change::Unreserve { token }).await.is_ok_and(is_unsure) {
                        sleep(PAUSE).await;
                    }
                }
                return Ok(());
            } else if receipts.verdict()? == Verdict::Lost {
                return Err(self.claim()?.not_reserved(token));
            }
            sleep(PAUSE).await;
        }
    }

    /// Takes the name over as a guard, ahead of all waiters and with no gap. That ends the reservation, so of several
    /// who try, one succeeds. Like every grant, the guard has a new and higher token.
    ///
    /// It waits through an outage or a grace period.
    ///
    /// # Errors
    ///
    /// [`Error::NotReserved`], and those of [`Mutex::lock`](crate::Mutex::lock).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the name reserved, or else as if the guard had been dropped.
    pub async fn resume(&self) -> Result<Guard, Error> {
        self.try_resume_for(Duration::MAX).await?.ok_or(Error::Closed)
    }

    /// Like [`resume`](Self::resume), but waits as [`Mutex::try_lock_for`](crate::Mutex::try_lock_for) does. `None`
    /// means that another is resuming it. That and an error leave the reservation as it was.
    pub async fn try_resume_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
        // The grant goes beside the reservation, which would otherwise be lost with a grant that nobody saw.
        let guard = self.request.within(wait).await?;
        if guard.is_some() {
            self.clear().await;
        }
        Ok(guard)
    }

    /// Removes whatever can be reached of a reservation that no longer counts. So does the next holder's renewal.
    async fn clear(&self) {
        let _ = self.send(Change::Unreserve { token: self.token.get() }).await;
    }

    async fn send<'a>(&'a self, change: Change<'a>) -> Result<Receipts<'a>, Error> {
        Receipts::of(self.request.client.shared(), self.claim()?, change).await
    }

    fn claim(&self) -> Result<&Claim, Error> {
        self.request.claim.as_deref().map_err(Error::clone)
    }
}
