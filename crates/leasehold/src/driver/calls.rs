//! Calls that hold no lock, and so bypass the engine. They use its links and its knowledge of the primaries.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, Value};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Shared;
use crate::Error;
use crate::engine::{Engine, PATIENCE};
use crate::store::{Claim, Inspection, Look, Sight, Site};
use crate::time::Time;
use crate::topology::{Cause, Failure, Link, Load, Refusal};

/// How long a quorum's other nodes are waited for once a majority has answered.
const STRAGGLERS: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Whether a call may be sent again when its reply is lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    Freely,
    OnlyIfRefused,
}

impl Shared {
    /// Asks the engine each time that there is news, until it has an answer or an error.
    async fn await_engine<T>(
        &self,
        ask: impl Fn(&mut Engine, Time, Time) -> Result<T, Option<Error>>,
    ) -> Result<T, Error> {
        let (began, deadline) = (Time::now(), Instant::now() + PATIENCE * 2);
        loop {
            let news = pin!(self.news.notified());
            let ask = |engine: &mut Engine, now| {
                if engine.is_closed() { Err(Some(Error::Closed)) } else { ask(engine, began, now) }
            };
            match self.with_engine(ask) {
                Ok(answer) => return Ok(answer),
                Err(Some(error)) => return Err(error),
                Err(None) => timeout_at(deadline, news).await.map_err(|_| Error::of_nodes(&[]))?,
            }
        }
    }

    /// The lowest slot of each primary. Outside Cluster there is only zero.
    pub async fn shards(&self) -> Result<Vec<u16>, Error> {
        self.await_engine(Engine::shards).await
    }

    pub async fn reach(&self, copy: usize, slot: u16) -> Result<(usize, Link, Site), Error> {
        self.await_engine(|engine, began, now| {
            let (node, site) = engine.reach(copy, slot, began, now)?;
            Ok((node, self.link(node).ok_or(None)?, site))
        })
        .await
    }

    /// Sends a command to the `copy`th copy of `slot`, and again if `read` returns `None` or Redis redirects it.
    pub async fn call<T>(
        &self,
        (copy, slot): (usize, u16),
        (load, retry): (Load, Retry),
        command: impl Fn(&Site) -> Cmd,
        read: impl Fn(Value) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let mut deadline = None;
        loop {
            let (node, link, _) = self.reach(copy, slot).await?;
            let reply = match link.place(load, &self.connector, PATIENCE).await {
                // The wait may have been long, and a script relies on what the witnesses have said just now.
                Ok(place) => match self.reach(copy, slot).await? {
                    (_, current, site) if current.is(&link) => place.call(command(&site), PATIENCE).await,
                    _ => Err(Failure::Unsent(Cause::Broken)),
                },
                Err(failure) => Err(failure),
            };
            let failure = match reply.map(&read) {
                Ok(Ok(Some(answer))) => return Ok(answer),
                Ok(Ok(None)) => Failure::Refused(Refusal::Misplaced),
                Ok(Err(error)) => return Err(error),
                Err(failure) => failure,
            };
            self.report(node, &link, load, &failure);
            let error = match failure {
                Failure::Refused(Refusal::Request(error) | Refusal::Node(error)) => return Err(error),
                Failure::Refused(refusal) => refusal.into_error(),
                Failure::Unanswered { cause, .. } if retry == Retry::OnlyIfRefused => {
                    return Err(Error::outcome_unknown(&cause.at(&link.endpoint)));
                }
                Failure::Unanswered { cause, .. } | Failure::Unsent(cause) => match cause {
                    Cause::Silent => return Err(cause.at(&link.endpoint)),
                    Cause::Broken => cause.at(&link.endpoint),
                },
            };
            if Instant::now() >= *deadline.get_or_insert(Instant::now() + PATIENCE) {
                return Err(error);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Tells the engine what a call has found out. The locks' connection is not dropped for a fault of the other one.
    fn report(&self, node: usize, link: &Link, load: Load, failure: &Failure) {
        let in_use = self.link(node).is_some_and(|current| current.is(link));
        self.with_engine(|engine, now| match failure {
            Failure::Refused(Refusal::Request(_)) => {}
            Failure::Refused(Refusal::Node(error)) if in_use => engine.on_link_down(node, Some(error.clone()), now),
            Failure::Unanswered { first: true, .. } if in_use && load == Load::Light => {
                engine.on_link_down(node, None, now);
            }
            _ => engine.want_round(),
        });
    }

    /// Runs `call` for each copy of a lock. Returns the answers of a majority or more, and the others' errors.
    pub async fn on_copies<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl FnMut(usize) -> F,
    ) -> Result<(Vec<T>, Vec<Error>), Error> {
        let shape = self.settings.shape;
        let mut calls: FuturesUnordered<F> = (0..shape.copies()).map(call).collect();
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        loop {
            let patience = if answers.len() < shape.majority() { Duration::MAX } else { STRAGGLERS };
            match timeout(patience, calls.next()).await {
                Ok(Some(Ok(answer))) => answers.push(answer),
                Ok(Some(Err(error))) => errors.push(error),
                _ if answers.len() >= shape.majority() => return Ok((answers, errors)),
                _ => return Err(Error::of_nodes(&errors.iter().collect::<Vec<_>>())),
            }
        }
    }

    /// What one copy shows of each claim. Of several, those in another shard or beyond one call's work give `None`.
    pub async fn look(&self, copy: usize, look: Look<'_>, claims: &[&Claim]) -> Result<Vec<Option<Sight>>, Error> {
        let read = |value| match Inspection::decode(&value) {
            Some(Inspection(sights)) if sights.len() == claims.len() => Ok((sights != [None]).then_some(sights)),
            _ => Err(Error::odd_reply()),
        };
        let slot = claims.first().map_or(0, |claim| claim.slot);
        let paged = claims.len() > 1 || matches!(look, Look::Ids { .. } | Look::Entries { .. });
        let load = if paged { Load::Bulk } else { Load::Light };
        self.call((copy, slot), (load, Retry::Freely), |site| self.store.encode_look(site, look, claims), read).await
    }

    /// What a majority or more of the copies show of one name.
    pub async fn sights(&self, look: Look<'_>, claim: &Claim) -> Result<(Vec<Sight>, Vec<Error>), Error> {
        let claims = [claim];
        let (sights, errors) = self.on_copies(|copy| self.look(copy, look, &claims)).await?;
        Ok((sights.into_iter().flatten().flatten().collect(), errors))
    }
}
