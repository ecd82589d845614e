//! The task that does a client's I/O. It makes no decisions: it feeds the engine events, and does what it is told.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};

use super::{Shared, lock};
use crate::engine::{Action, Failure, LinkId, LinkKind, Next, SentCall, SlotRange};
use crate::settings::Topology;
use crate::store::{Batch, News, Push, Reply};
use crate::time::Time;
use crate::topology::{Endpoint, Link, Pump, Refusal, WitnessPool};
use crate::{Error, telemetry};

enum Event {
    Connected(LinkId, Result<(Link, Pump), Error>),
    /// With the number of its connection.
    Broken(u64),
    Replied(Batch, Result<Value, Refusal>),
    CallReplied(SentCall, Result<Value, Refusal>),
    RoundEnded(Box<WitnessPool>, Result<Vec<SlotRange<Endpoint>>, Error>),
    Aborted,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    /// Connection attempts, pumps, requests and the round, all on this one task so that none wakes another thread.
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
    /// What has come of them, and is not handled yet.
    events: VecDeque<Event>,
    /// Each with the number of its connection, which stays when it is retired.
    links: HashMap<LinkId, (u64, Link)>,
    connections: u64,
    /// Ends a link's connection attempt or pump.
    aborts: HashMap<LinkId, AbortHandle>,
    /// The server last found at each node.
    run_ids: HashMap<usize, Arc<str>>,
    push_sender: mpsc::UnboundedSender<(usize, Push)>,
    pushes: mpsc::UnboundedReceiver<(usize, Push)>,
    /// Away while a round runs.
    witnesses: Option<Box<WitnessPool>>,
    finished: bool,
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (push_sender, pushes) = mpsc::unbounded_channel();
        let witnesses = Some(WitnessPool::new(Arc::clone(&shared.connector), shared.settings.grace).into());
        let (pending, events, links, connections, aborts, run_ids) = Default::default();
        Self {
            shared,
            pending,
            events,
            links,
            connections,
            aborts,
            run_ids,
            push_sender,
            pushes,
            witnesses,
            finished: false,
        }
    }

    /// Runs until the engine has nothing more to do.
    pub async fn run(mut self) {
        let (mut alarm, mut alarm_at) = (pin!(sleep(Duration::ZERO)), Time::ZERO);
        let mut actions = Vec::new();
        let notified = Arc::clone(&self.shared.driver);
        let waker = Waker::from(Arc::clone(&notified));
        // A forked child may run the runtime that it inherited, but must leave the parent's sockets alone.
        while !self.shared.is_inherited() {
            let (next, now) = self.shared.with_engine(|engine, now| (engine.poll(now, &mut actions), now));
            let (Next::At(at) | Next::AfterOthers(at)) = next else { break };
            actions.drain(..).for_each(|action| self.perform(action));
            // An alarm that is too early costs less than resetting it for every request.
            if at < alarm_at || alarm.is_elapsed() {
                alarm_at = at.min(now + Duration::from_secs(3600));
                alarm.as_mut().reset(Instant::now() + alarm_at.since(now));
            }
            if !self.handle_events(&waker, alarm.as_mut()) && at > now {
                poll_fn(|context| notified.poll_notified(context)).await;
                if !self.shared.is_inherited() {
                    self.handle_events(&waker, alarm.as_mut());
                }
            }
            match next {
                Next::AfterOthers(_) => tokio::task::yield_now().await,
                _ => tokio::task::consume_budget().await,
            }
        }
        self.finished = true;
    }

    /// Returns whether anything happened.
    fn handle_events(&mut self, waker: &Waker, alarm: Pin<&mut Sleep>) -> bool {
        let context = &mut Context::from_waker(waker);
        let mut busy = alarm.poll(context).is_ready();
        // All sockets are served first, so that Redis has its next batch while a reply is handled.
        while let Poll::Ready(Some(event)) = self.pending.poll_next_unpin(context) {
            self.events.push_back(event);
        }
        // Replies go before messages: a hand-off names a request whose reply may have come with it.
        while let Some(event) = self.events.pop_front() {
            busy = true;
            if self.handle(event).is_break() && !self.events.is_empty() {
                return true;
            }
        }
        while let Poll::Ready(Some((node, push))) = self.pushes.poll_recv(context) {
            busy = true;
            match push.news {
                News::Changed => drop(self.shared.changes.send(Some(push.key.into()))),
                _ => self.shared.with_engine(|engine, now| engine.on_push(node, &push, now)),
            }
        }
        busy
    }

    /// Breaks if other tasks are to run first.
    fn handle(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::Replied(batch, reply) => {
                let decode =
                    |value| Reply::decode(&batch, &value).ok_or_else(|| Failure::Node(Some(Error::odd_reply())));
                let reply = reply.map_err(|refusal| self.failure(refusal)).and_then(decode);
                return self.shared.with_engine(|engine, now| {
                    engine.on_reply(&batch, reply, now);
                    if engine.callers_go_first(&batch, now) {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                });
            }
            Event::CallReplied(call, reply) => {
                let reply = reply.map_err(|refusal| self.failure(refusal));
                self.shared.with_engine(|engine, now| engine.on_call_reply(&call, reply, now));
            }
            Event::Connected(id, opened) => match opened.and_then(|(link, pump)| self.adopt(id, link, pump)) {
                Ok(()) => self.shared.with_engine(|engine, now| engine.on_link_up(id, now)),
                Err(error) => {
                    self.shared.telemetry.report(telemetry::Event::ConnectFailed(error.clone()));
                    self.shared.with_engine(|engine, now| engine.on_link_down(id, Some(error), now));
                }
            },
            Event::Broken(connection) => {
                if let Some((&id, _)) = self.links.iter().find(|(_, (number, _))| *number == connection) {
                    self.shared.with_engine(|engine, now| engine.on_link_down(id, None, now));
                }
            }
            Event::RoundEnded(witnesses, ranges) => {
                self.witnesses = Some(witnesses);
                let number = |range: SlotRange<Endpoint>| range.map(|endpoint| self.shared.node_at(&endpoint));
                let ranges = ranges.map(|ranges| ranges.into_iter().map(number).collect());
                self.shared.with_engine(|engine, now| engine.on_round(ranges, now));
            }
            Event::Aborted => {}
        }
        ControlFlow::Continue(())
    }

    fn failure(&self, refusal: Refusal) -> Failure {
        match refusal {
            Refusal::Broken(_) => Failure::Node(None),
            Refusal::NoScript => Failure::NoScript,
            Refusal::Demoted(_) => Failure::Demoted,
            Refusal::Node(error) => Failure::Node(Some(error)),
            Refusal::Request(error) => Failure::Refused(error),
            Refusal::Misplaced => Failure::Misplaced,
            Refusal::Ask(target) => Failure::Ask(self.shared.node_at(&target)),
        }
    }

    fn adopt(&mut self, id: LinkId, link: Link, pump: Pump) -> Result<(), Error> {
        if let Topology::Quorum(_) = self.shared.settings.topology
            && let Some((&twin, _)) =
                self.run_ids.iter().find(|(node, run_id)| **node != id.node && **run_id == link.run_id)
        {
            let (one, other) = (&lock(&self.shared.endpoints)[twin], &link.endpoint);
            return Err(Error::invalid(format!(
                "{one} and {other} are one server, which would vote twice; list it once"
            )));
        }
        self.shared.telemetry.report(telemetry::Event::Connected(Endpoint::clone(&link.endpoint)));
        self.run_ids.insert(id.node, Arc::clone(&link.run_id));
        self.connections += 1;
        let connection = self.connections;
        self.links.insert(id, (connection, link));
        self.start(id, pump.map(move |()| Event::Broken(connection)));
        Ok(())
    }

    fn start(&mut self, id: LinkId, work: impl Future<Output = Event> + Send + 'static) {
        let (abort, registration) = AbortHandle::new_pair();
        self.aborts.insert(id, abort);
        self.pending.push(Abortable::new(work, registration).map(|event| event.unwrap_or(Event::Aborted)).boxed());
    }

    fn take_link(&mut self, id: LinkId) -> Option<(u64, Link)> {
        let (connection, link) = self.links.remove(&id)?;
        if id.kind == LinkKind::Locks {
            self.shared.telemetry.report(telemetry::Event::Disconnected(Endpoint::clone(&link.endpoint)));
            let _ = self.shared.changes.send(None);
        }
        Some((connection, link))
    }

    /// The engine sends only on links that it has been told are up.
    fn perform(&mut self, action: Action) {
        match action {
            Action::Connect(id, timeout) => {
                let (shared, pushes) = (Arc::clone(&self.shared), self.push_sender.clone());
                let endpoint = lock(&shared.endpoints)[id.node].clone();
                let on_push = (id.kind == LinkKind::Locks).then_some(move |push| drop(pushes.send((id.node, push))));
                let run_id = self.run_ids.get(&id.node).cloned();
                self.start(id, async move {
                    let Shared { connector, store, .. } = &*shared;
                    Event::Connected(
                        id,
                        Link::open(connector, &endpoint, run_id.as_deref(), store, timeout, id.kind, on_push).await,
                    )
                });
            }
            Action::Disconnect(id) => {
                self.aborts.remove(&id).inspect(AbortHandle::abort);
                self.take_link(id);
            }
            Action::Retire(node) => {
                let (id, former) = (LinkId::locks(node), LinkId::former(node));
                self.perform(Action::Disconnect(former));
                self.aborts.remove(&id).map(|abort| self.aborts.insert(former, abort));
                self.take_link(id).map(|link| self.links.insert(former, link));
            }
            Action::Send(batch) => {
                let Some((_, link)) = self.links.get(&LinkId::locks(batch.node)) else { return };
                let reply = link.send(self.shared.store.encode(&batch), batch.asking);
                self.pending.push(reply.map(|reply| Event::Replied(batch, reply)).boxed());
            }
            Action::Call(call) => {
                let Some((_, link)) = self.links.get(&call.link) else { return };
                let reply = link.send(self.shared.store.encode_call(&call.command, &call.primary), false);
                self.pending.push(reply.map(|reply| Event::CallReplied(call, reply)).boxed());
            }
            Action::Round(timeout) => {
                let Some(mut witnesses) = self.witnesses.take() else { return };
                self.pending.push(Box::pin(async move {
                    let ranges = witnesses.round(timeout).await;
                    Event::RoundEnded(witnesses, ranges)
                }));
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let connections = (std::mem::take(&mut self.pending), std::mem::take(&mut self.links), self.witnesses.take());
        if self.shared.is_inherited() {
            return std::mem::forget(connections);
        }
        drop(connections);
        // Nobody renews any more. Guards stay in Redis until they are dropped, as their work may still be running.
        self.shared.with_engine(|engine, now| engine.close(false, now));
        if !self.finished && !self.shared.abandoned.swap(true, Ordering::AcqRel) {
            send_last_releases(&self.shared);
        }
        self.shared.telemetry.flush();
        self.shared.finished.send_replace(true);
        let _ = self.shared.changes.send(None);
    }
}

/// Sends the releases that the end of the runtime cut off, from a thread of its own, and waits briefly for that.
pub(super) fn send_last_releases(shared: &Arc<Shared>) {
    const LONGEST: Duration = Duration::from_millis(500);
    let awaits_releases = shared.with_engine(|engine, now| {
        engine.forget_links(now);
        engine.awaits_releases(now)
    });
    let shared = Arc::clone(shared);
    let run = move || -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _ = runtime.block_on(async { tokio::time::timeout(LONGEST, Driver::new(shared).run()).await });
        runtime.shutdown_background();
        Ok(())
    };
    if awaits_releases {
        let _ = std::thread::Builder::new().spawn(run).map(std::thread::JoinHandle::join);
    }
}
