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
use crate::topology::{Link, Refusal};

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
        retry: Retry,
        command: impl Fn(&Site) -> Cmd,
        read: impl Fn(Value) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (node, link, site) = self.reach(copy, slot).await?;
            let refusal = match timeout(PATIENCE, link.call(|| command(&site))).await {
                Ok(Ok(value)) => match read(value)? {
                    Some(answer) => return Ok(answer),
                    None => Refusal::Misplaced,
                },
                Ok(Err(refusal)) => refusal,
                Err(_) => {
                    self.with_engine(|engine, now| engine.on_link_down(node, None, now));
                    Refusal::Broken(Error::unreachable(format!("{} did not answer in time", link.endpoint)))
                }
            };
            match refusal {
                Refusal::Broken(error) if retry == Retry::OnlyIfRefused => {
                    return Err(Error::unreachable(format!("{error}; the write may or may not have been applied")));
                }
                Refusal::Request(error) => return Err(error),
                Refusal::Node(error) => {
                    self.with_engine(|engine, now| engine.on_link_down(node, Some(error.clone()), now));
                    return Err(error);
                }
                refusal if Instant::now() >= deadline => return Err(refusal.into_error()),
                _ => self.with_engine(|engine, _| engine.want_round()),
            }
            sleep(RETRY_PAUSE).await;
        }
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

    /// What one copy shows of each claim. Of several, those that are not in the first one's shard give `None`.
    pub async fn look(&self, copy: usize, look: Look<'_>, claims: &[&Claim]) -> Result<Vec<Option<Sight>>, Error> {
        let read = |value| match Inspection::decode(&value) {
            Some(Inspection(sights)) if sights.len() == claims.len() => Ok((sights != [None]).then_some(sights)),
            _ => Err(Error::odd_reply()),
        };
        let slot = claims.first().map_or(0, |claim| claim.slot);
        self.call((copy, slot), Retry::Freely, |site| self.store.encode_look(site, look, claims), read).await
    }

    /// What a majority or more of the copies show of one name.
    pub async fn sights(&self, look: Look<'_>, claim: &Claim) -> Result<(Vec<Sight>, Vec<Error>), Error> {
        let claims = [claim];
        let (sights, errors) = self.on_copies(|copy| self.look(copy, look, &claims)).await?;
        Ok((sights.into_iter().flatten().flatten().collect(), errors))
    }
}
