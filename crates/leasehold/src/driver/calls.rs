//! Awaits calls that hold no lock, on one copy of a lock or on all.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use tokio::time::timeout;

use super::{Shared, lock};
use crate::Error;
use crate::engine::{Call, CallId, CallReply, LinkKind, Primary, Target};
use crate::store::{Claim, Command, Inspection, Query, Snapshot};
use crate::topology::Endpoint;

/// How long a quorum's other nodes are waited for once a majority has answered.
const STRAGGLERS: Duration = Duration::from_millis(100);

/// Cancels a call whose future is dropped.
struct Pending<'a>(&'a Shared, CallId);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.unless_forked(|engine, _| engine.cancel_call(self.1));
    }
}

impl Shared {
    async fn reply_to(&self, call: Call) -> Result<CallReply, Error> {
        let is_write = call.command.as_ref().is_some_and(|command| !command.may_repeat());
        // A forked child cannot learn what becomes of its parent's call.
        let inherited =
            || Poll::Ready(Err(if is_write { Error::outcome_unknown(&Error::Closed) } else { Error::Closed }));
        let pending = Pending(self, self.with_engine(|engine, now| engine.call(call, now))?);
        let reply = poll_fn(|context| {
            self.unless_forked(|engine, _| engine.call_outcome(pending.1, context.waker())).unwrap_or_else(inherited)
        })
        .await;
        std::mem::forget(pending); // the engine has forgotten the call
        reply
    }

    /// The lowest slot of each primary. Outside Cluster there is only zero.
    pub async fn shards(&self) -> Result<Vec<u16>, Error> {
        self.reply_to(Call { target: Target::Slot { copy: 0, slot: 0, link: LinkKind::Locks }, command: None }).await?;
        Ok(self.with_engine(|engine, _| engine.shards()))
    }

    /// Runs a command whose reply may be large, on the `copy`th copy of `slot`.
    pub async fn call(&self, copy: usize, slot: u16, command: Command) -> Result<Value, Error> {
        let target = Target::Slot { copy, slot, link: LinkKind::Bulk };
        Ok(self.reply_to(Call { target, command: Some(Arc::new(command)) }).await?.1)
    }

    /// Runs a command on a node that was the primary, whatever it is now.
    pub async fn call_former(&self, former: Primary, command: Command) -> Result<Value, Error> {
        Ok(self.reply_to(Call { target: Target::Former(former), command: Some(Arc::new(command)) }).await?.1)
    }

    /// Where the `copy`th copy of a lock is, once that server has answered.
    pub async fn endpoint_of(&self, copy: usize, claim: &Claim) -> Result<Endpoint, Error> {
        let (node, _) = self.inspect(copy, Query::Probe, &[claim]).await?;
        Ok(lock(&self.endpoints)[node].clone())
    }

    async fn inspect(&self, copy: usize, query: Query<'_>, claims: &[&Claim]) -> Result<CallReply, Error> {
        let paged = claims.len() > 1 || matches!(query, Query::Ids { .. } | Query::Entries { .. });
        // The `WAIT` that follows a change must be on the same link, and must delay no renewal.
        let link = if paged || matches!(query, Query::Change(_)) { LinkKind::Bulk } else { LinkKind::Locks };
        let command = Some(Arc::new(self.store.encode_query(query, claims)));
        let slot = claims.first().map_or(0, |claim| claim.slot);
        self.reply_to(Call { target: Target::Slot { copy, slot, link }, command }).await
    }

    /// What one copy shows of each claim. Of several, those in another shard or beyond one call's work give `None`.
    pub async fn query(
        &self,
        copy: usize,
        query: Query<'_>,
        claims: &[&Claim],
    ) -> Result<Vec<Option<Snapshot>>, Error> {
        match Inspection::decode(&self.inspect(copy, query, claims).await?.1) {
            Some(Inspection(snapshots)) if snapshots.len() == claims.len() => Ok(snapshots),
            _ => Err(Error::odd_reply()),
        }
    }

    /// What one copy shows of one name.
    pub async fn query_one(&self, copy: usize, query: Query<'_>, claim: &Claim) -> Result<Snapshot, Error> {
        self.query(copy, query, &[claim]).await?.pop().flatten().ok_or_else(Error::odd_reply)
    }

    /// What a majority or more of the copies show of one name.
    pub async fn snapshots(&self, query: Query<'_>, claim: &Claim) -> Result<(Vec<Snapshot>, Vec<Error>), Error> {
        let claims = [claim];
        let (snapshots, errors) = self.on_copies(|copy| self.query(copy, query, &claims)).await?;
        Ok((snapshots.into_iter().flatten().flatten().collect(), errors))
    }

    /// Runs `call` for each copy of a lock. Returns the answers of a majority or more, and the others' errors.
    pub async fn on_copies<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl FnMut(usize) -> F,
    ) -> Result<(Vec<T>, Vec<Error>), Error> {
        let topology = self.settings.topology;
        let mut calls: FuturesUnordered<F> = (0..topology.copies()).map(call).collect();
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        loop {
            let patience = if answers.len() < topology.majority() { Duration::MAX } else { STRAGGLERS };
            match timeout(patience, calls.next()).await {
                Ok(Some(Ok(answer))) => answers.push(answer),
                Ok(Some(Err(error))) => errors.push(error),
                _ if answers.len() >= topology.majority() => return Ok((answers, errors)),
                _ => return Err(Error::of_nodes(&errors.iter().collect::<Vec<_>>())),
            }
        }
    }
}
