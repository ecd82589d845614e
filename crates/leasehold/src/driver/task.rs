//! The task that does a client's I/O. It makes no decisions: it feeds the engine events, and does what it is told.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};

use super::{Shared, lock};
use crate::engine::{Action, Failure, PATIENCE, Reign};
use crate::settings::Shape;
use crate::store::{Batch, News, Push, Reply};
use crate::time::Time;
use crate::topology::{Endpoint, Link, Panel, Pump, Refusal};
use crate::{Error, telemetry};

const LARGE_BATCH: usize = 64;

enum Event {
    Connected(usize, Result<(Link, Pump), Error>),
    Broken(usize),
    Replied(Batch, Result<Reply, Failure>),
    Pushed(usize, Push),
    RoundEnded(Box<Panel>, Result<Vec<Reign<Endpoint>>, Error>),
    Aborted,
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    /// Connection attempts, pumps, batches and the round, all on this one task so that none wakes another thread.
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Ends a node's connection attempt or pump.
    aborts: Vec<Option<AbortHandle>>,
    push_sender: mpsc::UnboundedSender<Event>,
    pushes: mpsc::UnboundedReceiver<Event>,
    /// Replies that wait for the next turn.
    postponed: Vec<Event>,
    panel: Option<Box<Panel>>,
    /// How many were in flight at the last send or reply.
    recent_operations: usize,
    operations_in_flight: usize,
    finished: bool,
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (push_sender, pushes) = mpsc::unbounded_channel();
        let panel = Panel::new(Arc::clone(&shared.connector), shared.settings.grace);
        let (pending, aborts) = Default::default();
        Self {
            shared,
            pending,
            aborts,
            push_sender,
            pushes,
            postponed: Vec::new(),
            panel: Some(panel.into()),
            recent_operations: 0,
            operations_in_flight: 0,
            finished: false,
        }
    }

    /// Runs until the client is closed, and its releases are confirmed or Redis has had its time.
    pub async fn run(mut self) {
        let mut alarm = pin!(sleep(Duration::ZERO));
        let (mut alarm_at, mut quit_at) = (Time::ZERO, Time::NEVER);
        let mut actions = Vec::new();
        let bell = Arc::clone(&self.shared.bell);
        let waker = Waker::from(Arc::clone(&bell));
        // A forked child may run the runtime that it inherited, but must leave the parent's sockets alone.
        while !self.shared.is_inherited() {
            let (next, now, closing) = self.shared.with_engine(|engine, now| {
                (engine.poll(now, &mut actions), now, engine.is_closed().then(|| engine.is_settled()))
            });
            if let Some(settled) = closing {
                quit_at = quit_at.min(now + PATIENCE);
                if settled || now >= quit_at {
                    break;
                }
            }
            actions.drain(..).for_each(|action| self.perform(action));
            // An alarm that is too early costs less than resetting it for every request.
            let next = next.min(quit_at).min(now + Duration::from_secs(3600));
            if next < alarm_at || alarm.is_elapsed() {
                alarm.as_mut().reset(Instant::now() + next.since(now));
                alarm_at = next;
            }
            if !self.handle_events(&waker, alarm.as_mut()) && next > now {
                poll_fn(|context| bell.poll_rung(context)).await;
                if self.shared.is_inherited() {
                    return;
                }
                self.handle_events(&waker, alarm.as_mut());
            }
            // Where there are several callers, all that are ready run first, so that their requests share a batch.
            if self.recent_operations > 2 * self.shared.settings.shape.copies() || next <= now {
                tokio::task::yield_now().await;
            } else {
                tokio::task::consume_budget().await;
            }
        }
        self.finished = true;
    }

    /// Returns whether anything happened.
    fn handle_events(&mut self, waker: &Waker, alarm: Pin<&mut Sleep>) -> bool {
        let context = &mut Context::from_waker(waker);
        let alarmed = alarm.poll(context).is_ready();
        let mut events = std::mem::take(&mut self.postponed);
        // Replies go first: a hand-off names a request whose reply may have come with it.
        while let Poll::Ready(Some(event)) = self.pending.poll_next_unpin(context) {
            events.push(event);
        }
        while let Poll::Ready(Some(event)) = self.pushes.poll_recv(context) {
            events.push(event);
        }
        let busy = alarmed || !events.is_empty();
        // A large reply's callers run and send before its node's next reply is handled. In step, client and Redis would
        // take turns to idle. A turn may be long in coming, so no renewal waits for one.
        let urgent = events.iter().any(|event| matches!(event, Event::Replied(batch, _) if batch.renews()));
        let mut served = Vec::new();
        for event in events {
            match &event {
                Event::Replied(batch, _) if served.contains(&batch.node) => self.postponed.push(event),
                Event::Replied(batch, _) if !urgent && batch.ops.len() >= LARGE_BATCH && batch.acquires() => {
                    served.push(batch.node);
                    self.handle(event);
                }
                _ => self.handle(event),
            }
        }
        busy
    }

    fn handle(&mut self, event: Event) {
        let shared = Arc::clone(&self.shared);
        match event {
            Event::Replied(batch, reply) => {
                self.recent_operations = self.operations_in_flight;
                self.operations_in_flight -= batch.ops.len();
                return shared.with_engine(|engine, now| engine.on_reply(&batch, reply, now));
            }
            Event::Pushed(_, Push { key, news: News::Changed }) => return drop(shared.changes.send(Some(key.into()))),
            Event::Pushed(node, push) => return shared.with_engine(|engine, now| engine.on_push(node, &push, now)),
            Event::Connected(node, opened) => match opened.and_then(|(link, pump)| self.adopt(node, link, pump)) {
                Ok(()) => shared.with_engine(|engine, now| engine.on_link_up(node, now)),
                Err(error) => {
                    shared.telemetry.report(telemetry::Event::ConnectFailed(error.clone()));
                    shared.with_engine(|engine, now| engine.on_link_down(node, Some(error), now));
                }
            },
            Event::Broken(node) => shared.with_engine(|engine, now| engine.on_link_down(node, None, now)),
            Event::RoundEnded(panel, reigns) => {
                self.panel = Some(panel);
                let number = |reign: Reign<Endpoint>| reign.map(|endpoint| shared.node_at(&endpoint));
                let reigns = reigns.map(|reigns| reigns.into_iter().map(number).collect());
                shared.with_engine(|engine, now| engine.on_round(reigns, now));
            }
            Event::Aborted => {}
        }
        shared.news.notify_waiters();
    }

    fn adopt(&mut self, node: usize, link: Link, pump: Pump) -> Result<(), Error> {
        let mut nodes = lock(&self.shared.nodes);
        if let Shape::Quorum(_) = self.shared.settings.shape
            && let Some(twin) =
                (0..nodes.len()).find(|&other| other != node && nodes[other].run_id == Some(link.run_id.clone()))
        {
            let (one, other) = (&nodes[twin].endpoint, &link.endpoint);
            return Err(Error::invalid(format!(
                "{one} and {other} are one server, which would vote twice; list it once"
            )));
        }
        self.shared.telemetry.report(telemetry::Event::Connected(Endpoint::clone(&link.endpoint)));
        (nodes[node].run_id, nodes[node].link) = (Some(Arc::clone(&link.run_id)), Some(link));
        drop(nodes);
        self.start(node, pump.map(move |()| Event::Broken(node)));
        Ok(())
    }

    fn start(&mut self, node: usize, work: impl Future<Output = Event> + Send + 'static) {
        let (abort, registration) = AbortHandle::new_pair();
        self.aborts.resize_with(self.aborts.len().max(node + 1), || None);
        self.aborts[node] = Some(abort);
        self.pending.push(Abortable::new(work, registration).map(|event| event.unwrap_or(Event::Aborted)).boxed());
    }

    fn perform(&mut self, action: Action) {
        let shared = Arc::clone(&self.shared);
        match action {
            Action::Connect(node, timeout) => {
                let endpoint = lock(&shared.nodes)[node].endpoint.clone();
                let pushes = self.push_sender.clone();
                let on_push = move |push| drop(pushes.send(Event::Pushed(node, push)));
                self.start(node, async move {
                    let opened = Link::open(&shared.connector, &endpoint, &shared.store, timeout, on_push).await;
                    Event::Connected(node, opened)
                });
            }
            Action::Disconnect(node) => {
                self.aborts.get_mut(node).and_then(Option::take).inspect(|work| work.abort());
                if let Some(link) = lock(&shared.nodes)[node].link.take() {
                    shared.telemetry.report(telemetry::Event::Disconnected(Endpoint::clone(&link.endpoint)));
                    let _ = shared.changes.send(None);
                }
            }
            Action::Send(batch) => {
                self.operations_in_flight += batch.ops.len();
                self.recent_operations = self.operations_in_flight;
                self.pending.push(Box::pin(async move {
                    let reply = send(&shared, &batch).await;
                    Event::Replied(batch, reply)
                }));
            }
            Action::Round(timeout) => {
                if let Some(mut panel) = self.panel.take() {
                    self.pending.push(Box::pin(async move {
                        let reigns = panel.round(timeout).await;
                        Event::RoundEnded(panel, reigns)
                    }));
                }
            }
        }
    }
}

async fn send(shared: &Shared, batch: &Batch) -> Result<Reply, Failure> {
    let mut link = shared.link(batch.node).ok_or(Failure::Node(None))?;
    let command = shared.store.encode(&link.script_sha, batch);
    match link.send(command, batch.visiting).await {
        Ok(value) => Reply::decode(batch, &value).ok_or(Failure::Node(Some(Error::odd_reply()))),
        Err(Refusal::Broken(_)) => Err(Failure::Node(None)),
        Err(Refusal::Node(error)) => Err(Failure::Node(Some(error))),
        Err(Refusal::Request(error)) => Err(Failure::Refused(error)),
        Err(Refusal::Misplaced) => Err(Failure::Misplaced),
        Err(Refusal::Ask(target)) => Err(Failure::Ask(shared.node_at(&target))),
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            return std::mem::forget((std::mem::take(&mut self.pending), self.panel.take()));
        }
        lock(&self.shared.nodes).iter_mut().for_each(|node| node.link = None);
        self.pending.clear();
        // Nobody renews any more. Guards stay in Redis until they are dropped, as their work may still be running.
        self.shared.with_engine(|engine, now| engine.close(false, now));
        if !self.finished && !self.shared.abandoned.swap(true, Ordering::AcqRel) {
            send_last_releases(&self.shared);
        }
        self.shared.telemetry.flush();
        self.shared.finished.send_replace(true);
        self.shared.news.notify_waiters();
        let _ = self.shared.changes.send(None);
    }
}

/// Sends the releases that the end of the runtime cut off, from a thread of its own, and waits briefly for that.
pub(super) fn send_last_releases(shared: &Arc<Shared>) {
    const LONGEST: Duration = Duration::from_millis(500);
    let unsettled = shared.with_engine(|engine, now| {
        engine.forget_links(now);
        !engine.is_settled()
    });
    let shared = Arc::clone(shared);
    let run = move || -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _ = runtime.block_on(async { tokio::time::timeout(LONGEST, Driver::new(shared).run()).await });
        runtime.shutdown_background();
        Ok(())
    };
    if unsettled {
        let _ = std::thread::Builder::new().spawn(run).map(std::thread::JoinHandle::join);
    }
}
