//! Connections, as TCP gives them: in order, however late. What is in flight on one that a client has given up on
//! can still arrive, after requests that were sent later on another.

use std::rc::Rc;
use std::time::Duration;

use redis::{Cmd, Value};

use super::checks::Breach;
use super::deployment::Config;
use super::scripts::words;
use super::server::Invocation;
use super::world::{Event, World, ms, note};
use crate::Error;
use crate::engine::{Failure, LinkId, LinkKind, SentCall};
use crate::store::{Batch, Command, News, Push, Reply, slot_of_table};

/// A time for each direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ways {
    pub out: Duration,
    pub back: Duration,
}

pub struct Connection {
    pub client: usize,
    /// The one that it was opened as.
    link: LinkId,
    pub host: usize,
    pub stalled_until: Ways,
    last_arrival: Ways,
    /// The server has it open.
    accepted: bool,
    /// The client has heard how its attempt to connect ended.
    decided: bool,
}

pub struct Message {
    pub client: usize,
    pub host: usize,
    pub connection: Option<usize>,
    pub payload: Payload,
}

pub enum Request {
    Batch(Batch),
    Call(SentCall),
}

pub enum Payload {
    Connect,
    Connected(bool),
    /// Half a second of an attempt to connect has passed, and this much of its timeout is left.
    ConnectTick(Duration),
    Request(Rc<(Request, Cmd)>),
    Reply(Rc<(Request, Cmd)>, Result<Value, Failure>),
    Push(usize, Push),
    Close,
    Closed,
    Question(u64),
    Report(u64, Option<Rc<Config>>),
}

impl Payload {
    fn goes_out(&self) -> bool {
        matches!(self, Self::Connect | Self::Request(_) | Self::Close | Self::Question(_))
    }
}

impl Connection {
    pub fn new(client: usize, link: LinkId, host: usize) -> Self {
        let (stalled_until, last_arrival) = Default::default();
        Self { client, link, host, stalled_until, last_arrival, accepted: false, decided: false }
    }

    fn is_subscribed(&self) -> bool {
        self.accepted && self.link.kind == LinkKind::Locks
    }

    pub fn message(&self, index: usize, payload: Payload) -> Message {
        Message { client: self.client, host: self.host, connection: Some(index), payload }
    }
}

impl World {
    pub fn connect(&mut self, client: usize, link: LinkId, timeout: Duration) {
        let connection = self.connections.len();
        self.connections.push(Connection::new(client, link, self.host_of(link.node)));
        self.clients[client].links.insert(link, connection);
        self.send(connection, Payload::Connect);
        self.await_connection(connection, timeout);
    }

    fn await_connection(&mut self, index: usize, timeout: Duration) {
        let step = timeout.min(ms(500));
        self.after(step, Event::Message(self.connections[index].message(index, Payload::ConnectTick(timeout - step))));
    }

    pub fn send(&mut self, connection: usize, payload: Payload) {
        self.post(self.connections[connection].message(connection, payload));
    }

    pub fn post(&mut self, message: Message) {
        let mut arrival = self.now + self.setup.latency - self.up_to(self.setup.latency / 2);
        if let Some(connection) = message.connection {
            let ways = &mut self.connections[connection].last_arrival;
            let last = if message.payload.goes_out() { &mut ways.out } else { &mut ways.back };
            arrival = arrival.max(*last);
            *last = arrival;
        }
        self.after(arrival - self.now, Event::Message(message));
    }

    pub fn send_batch(&mut self, client: usize, batch: Batch) {
        let command = self.clients[client].shared().store.encode(&batch);
        self.send_request(client, LinkId::locks(batch.node), Rc::new((Request::Batch(batch), command)));
    }

    pub fn send_call(&mut self, client: usize, call: SentCall) {
        let command = self.clients[client].shared().store.encode_call(&call.command, &call.primary);
        self.send_request(client, call.link, Rc::new((Request::Call(call), command)));
    }

    fn send_request(&mut self, client: usize, link: LinkId, request: Rc<(Request, Cmd)>) {
        let connection = *self.clients[client].links.get(&link).expect("the engine sends only on an open link");
        let host = self.connections[connection].host;
        self.send(connection, Payload::Request(Rc::clone(&request)));
        if self.random.f64() < self.setup.noise {
            let lasting = self.some_time();
            match self.random.u8(..4) {
                0 => {
                    let until = self.thaw_after(lasting);
                    let mut duplicate = Connection::new(client, link, host);
                    (duplicate.accepted, duplicate.stalled_until.out) = (self.connections[connection].accepted, until);
                    self.connections.push(duplicate);
                    self.send(self.connections.len() - 1, Payload::Request(request));
                    self.send(self.connections.len() - 1, Payload::Close);
                }
                1 => self.connections[connection].stalled_until.out = self.thaw_after(lasting),
                2 => self.connections[connection].stalled_until.back = self.thaw_after(lasting),
                _ => self.send(connection, Payload::Closed),
            }
        }
    }

    /// The servers' side of each chosen connection closes.
    pub fn close_connections(&mut self, chosen: impl Fn(&Connection) -> bool) {
        for index in 0..self.connections.len() {
            if chosen(&self.connections[index]) && std::mem::take(&mut self.connections[index].accepted) {
                self.send(index, Payload::Closed);
            }
        }
    }

    pub fn blocked_until(&self, message: &Message) -> Duration {
        let client = &self.clients[message.client];
        let cut = client.cut_until[message.host];
        let stall = message.connection.map_or(Ways::default(), |index| self.connections[index].stalled_until);
        let back = cut.back.max(stall.back).max(client.paused_until);
        match &message.payload {
            payload if payload.goes_out() => cut.out.max(stall.out).max(self.servers[message.host].frozen_until),
            Payload::ConnectTick(_) => client.paused_until,
            Payload::Push(..) => back.max(client.pushes_held_until),
            _ => back,
        }
    }

    pub fn deliver(&mut self, message: Message) {
        let Message { client, host, connection, payload } = message;
        match (payload, connection) {
            (Payload::Question(round), _) => {
                let config = self.is_up(host).then(|| Rc::clone(&self.servers[host].config));
                self.post(Message { client, host, connection, payload: Payload::Report(round, config) });
            }
            (Payload::Report(round, config), _) => self.on_witness_answer(client, round, host, config),
            (Payload::Push(_, Push { key, news: News::Changed }), _) => {
                self.tend(client, slot_of_table(self.setup.topology, &key).expect("nobody watches a name"));
            }
            // The driver queues pushes apart from replies, so one can outlive its connection.
            (Payload::Push(node, push), _) => {
                note!(self, "client {client} hears from node {node}: {push:x?}");
                self.with_engine(client, |engine, now| engine.on_push(node, &push, now));
                self.poll_soon(client);
            }
            (payload, Some(connection)) if payload.goes_out() => self.reach_server(connection, payload),
            (payload, Some(connection)) => self.reach_client(connection, payload),
            (_, None) => unreachable!("only rounds go without a connection"),
        }
    }

    fn reach_server(&mut self, index: usize, payload: Payload) {
        let Connection { client, link, host, accepted, .. } = self.connections[index];
        match payload {
            Payload::Connect => {
                self.connections[index].accepted =
                    self.is_up(host) && (self.servers[host].is_primary() || link.kind == LinkKind::Former);
                self.send(index, Payload::Connected(self.connections[index].accepted));
            }
            Payload::Request(request) if accepted => {
                let reply = match &*request {
                    (Request::Batch(batch), command) => {
                        let reply = self.run_script(host, command, batch.asking);
                        let decoded = decode(batch, reply.clone());
                        note!(self, "host {host} runs client {client}'s {}", describe(batch, &decoded));
                        decoded.iter().for_each(|decoded| self.traffic.count(batch, decoded));
                        reply
                    }
                    (Request::Call(call), command) => {
                        let reply = self.run_script(host, command, false);
                        note!(self, "host {host} runs client {client}'s {}: {reply:?}", describe_call(call));
                        self.traffic.calls += 1;
                        reply
                    }
                };
                if let Err(Failure::Refused(error)) = &reply {
                    let excused = error.to_string().contains("non local key");
                    self.require(excused, Breach::Error, format_args!("a script failed: {error}"));
                }
                // Redis 7.0 sends a push to the caller before the reply, and later versions after it.
                if self.random.bool() {
                    self.publish(host);
                }
                self.send(index, Payload::Reply(request, reply));
                self.publish(host);
            }
            _ => self.connections[index].accepted = false,
        }
    }

    pub fn run_script(&mut self, host: usize, command: &Cmd, asking: bool) -> Result<Value, Failure> {
        self.evict_by_chance(host);
        let open = self.connections.iter().filter(|connection| connection.is_subscribed() && connection.host == host);
        let subscribed = open.map(|connection| Rc::clone(&self.clients[connection.client].channel)).collect();
        let server = &mut self.servers[host];
        server.script = Invocation { clock: server.clock_offset + self.now, asking, subscribed, published: Vec::new() };
        self.scripts.run(server, command)
    }

    /// Sends what the last script published. Cluster delivers it on every node.
    pub fn publish(&mut self, host: usize) {
        for (channel, message) in std::mem::take(&mut self.servers[host].script.published) {
            let push = Push::decode(message.as_bytes()).expect("the message decodes");
            self.traffic.agreed_tokens += usize::from(matches!(push.news, News::Granted { agreed: true, .. }));
            for index in 0..self.connections.len() {
                let Connection { client, link, host: at, .. } = self.connections[index];
                let hears = self.connections[index].is_subscribed() && (at == host || self.servers[host].cluster);
                if hears && *self.clients[client].channel == channel {
                    self.send(index, Payload::Push(link.node, push.clone()));
                }
            }
        }
    }

    fn reach_client(&mut self, index: usize, payload: Payload) {
        let Connection { client, host, decided, .. } = self.connections[index];
        let Some((&link, _)) = self.clients[client].links.iter().find(|(_, its)| **its == index) else { return };
        if decided && matches!(payload, Payload::ConnectTick(_)) {
            return;
        }
        match &payload {
            // The connector starts another attempt at each tick, which matters once the address leads elsewhere.
            &Payload::ConnectTick(left) if !left.is_zero() && self.host_of(link.node) != host => {
                self.send(index, Payload::Close);
                return self.connect(client, link, left);
            }
            &Payload::ConnectTick(left) if !left.is_zero() => return self.await_connection(index, left),
            Payload::Reply(request, _) => note!(self, "client {client} has the reply to #{}", request.0.number()),
            Payload::Connected(true) => note!(self, "client {client} is connected on {link:?}"),
            _ => {}
        }
        self.connections[index].decided = true;
        self.with_engine(client, |engine, now| match payload {
            Payload::Reply(request, reply) => match &request.0 {
                Request::Batch(batch) => engine.on_reply(batch, decode(batch, reply), now),
                Request::Call(call) => engine.on_call_reply(call, reply, now),
            },
            Payload::Connected(true) => engine.on_link_up(link, now),
            Payload::Closed => engine.on_link_down(link, None, now),
            _ => engine.on_link_down(link, Some(Error::unreachable("cannot connect")), now),
        });
        self.poll_soon(client);
    }
}

impl Request {
    fn number(&self) -> u64 {
        match self {
            Self::Batch(batch) => batch.request,
            Self::Call(call) => call.request,
        }
    }
}

fn decode(batch: &Batch, reply: Result<Value, Failure>) -> Result<Reply, Failure> {
    reply.map(|value| Reply::decode(batch, &value).expect("the reply decodes"))
}

fn describe_call(call: &SentCall) -> String {
    match &*call.command {
        Command::Inspect(command) | Command::Read(command) => format!("#{} {:?}", call.request, words(command)),
        other => format!("#{} {other:?}", call.request),
    }
}

fn describe(batch: &Batch, reply: &Result<Reply, Failure>) -> String {
    let mut line = format!("#{}{}", batch.request, if batch.asking { " (after ASK)" } else { "" });
    for (index, op) in batch.ops.iter().enumerate() {
        let answer = reply.as_ref().map(|reply| (&reply.answers[index].outcome, reply.answers[index].epoch));
        line +=
            &format!("\n{:15}{} {:x} {:?} {:?} -> {answer:?}", "", op.claim.name(), op.serial, op.claim.mode, op.verb);
    }
    line
}
