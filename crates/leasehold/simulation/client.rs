//! A process: the real engine on a clock of its own, driven as `driver::task` drives it.

use std::rc::Rc;
use std::time::Duration;

use super::deployment::{Config, HOSTS, witnesses};
use super::network::{Message, Payload, Ways};
use super::world::{Event, Setup, World, ms, note};
use crate::Error;
use crate::engine::{Action, Engine, Reign};
use crate::store::Store;
use crate::time::Time;
use crate::topology::tally;

pub struct Client {
    pub engine: Engine,
    pub store: Store,
    pub channel: Rc<str>,
    rate: f64,
    /// Its connection to each of the engine's nodes.
    pub links: [Option<usize>; HOSTS],
    round: Option<Round>,
    rounds: u64,
    pub poll_at: Duration,
    pub paused_until: Duration,
    pub crashed: bool,
    pub cut_until: [Ways; HOSTS],
    pub pushes_held_until: Duration,
}

/// What each witness that has answered knows, or `None` for one that is down.
type Round = Vec<Option<Rc<Config>>>;

impl Client {
    pub fn new(setup: &Setup, index: usize, seed: u64) -> Self {
        let settings = setup.settings(setup.leases[index]);
        let store = Store::new(&settings, index as u64, 1, "host");
        Self {
            engine: Engine::new(&settings, seed),
            channel: store.channel().into(),
            store,
            rate: setup.rates[index],
            links: [None; HOSTS],
            round: None,
            rounds: 0,
            poll_at: Duration::MAX,
            paused_until: Duration::ZERO,
            crashed: false,
            cut_until: Default::default(),
            pushes_held_until: Duration::ZERO,
        }
    }

    pub fn clock(&self, now: Duration) -> Time {
        Time::ZERO + Duration::from_nanos(((now.as_nanos() as f64 + 1e12) * self.rate) as u64)
    }
}

impl World {
    /// Runs `action` on a client's engine, then wakes whoever it gave news.
    pub fn with_engine<T>(&mut self, index: usize, action: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let client = &mut self.clients[index];
        let now = client.clock(self.now);
        let result = action(&mut client.engine, now);
        let woken = client.engine.take_woken().into_iter().map(|waker| waker.wake()).count();
        client.engine.take_events();
        if client.engine.take_stirred() {
            self.poll_soon(index);
        }
        if woken > 0 {
            self.resume_woken_calls();
        }
        result
    }

    /// Not at once, so that requests share batches and can be cancelled before they are sent.
    pub fn poll_soon(&mut self, client: usize) {
        let soon = self.now + self.up_to(self.setup.latency / 4);
        self.clients[client].poll_at = self.clients[client].poll_at.min(soon);
    }

    pub fn poll(&mut self, index: usize) {
        let mut actions = Vec::new();
        let wait = self.with_engine(index, |engine, now| {
            Some(engine.poll(now, &mut actions)).filter(|&next| next != Time::NEVER).map(|next| next.since(now))
        });
        let client = &mut self.clients[index];
        let at = |wait: Duration| self.now + wait.div_f64(client.rate) + Duration::from_micros(1);
        client.poll_at = wait.map_or(Duration::MAX, at);
        for action in actions {
            match action {
                Action::Connect(node, timeout) => self.connect(index, node, timeout.div_f64(self.clients[index].rate)),
                Action::Disconnect(node) => {
                    if let Some(connection) = self.clients[index].links[node].take() {
                        note!(self, "client {index} drops its link to node {node}");
                        self.send(connection, Payload::Close);
                    }
                }
                Action::Send(batch) => self.send_batch(index, batch),
                Action::Round(timeout) => self.begin_round(index, timeout),
            }
        }
    }

    fn begin_round(&mut self, client: usize, timeout: Duration) {
        self.clients[client].round = Some(Round::new());
        self.clients[client].rounds += 1;
        let round = self.clients[client].rounds;
        for host in witnesses(self.setup.shape) {
            self.post(Message { client, host, connection: None, payload: Payload::Question(round) });
        }
        self.after(timeout * 2, Event::RoundOver(client, round));
    }

    fn votes_needed(&self) -> usize {
        if self.setup.trusting { 1 } else { witnesses(self.setup.shape).len() / 2 + 1 }
    }

    fn agreed(&self, round: &Round) -> Vec<Reign<usize>> {
        let votes: Vec<&[Reign<usize>]> = round.iter().flatten().map(|config| &config.reigns[..]).collect();
        if votes.len() < self.votes_needed() { Vec::new() } else { tally(&votes, self.votes_needed(), usize::eq) }
    }

    /// As in `Panel::hear`, a round ends once its outcome is clear, or soon after a majority has answered.
    pub fn on_testimony(&mut self, client: usize, number: u64, config: Option<Rc<Config>>) {
        let asker = &mut self.clients[client];
        let Some(mut round) = asker.round.take_if(|_| asker.rounds == number) else { return };
        round.push(config);
        let slots: u16 = self.agreed(&round).iter().map(|reign| reign.last - reign.first + 1).sum();
        let clear = slots == crate::store::SLOTS || round.len() == witnesses(self.setup.shape).len();
        let has_majority = round.iter().flatten().count() >= self.votes_needed();
        self.clients[client].round = Some(round);
        if clear {
            self.end_round(client, number);
        } else if has_majority {
            self.after(ms(50), Event::RoundOver(client, number));
        }
    }

    pub fn end_round(&mut self, client: usize, number: u64) {
        let asker = &mut self.clients[client];
        let Some(round) = asker.round.take_if(|_| asker.rounds == number) else { return };
        let agreed = self.agreed(&round);
        note!(
            self,
            "client {client} ends a round: {:?}",
            Vec::from_iter(agreed.iter().map(|r| (r.first, r.node, r.term)))
        );
        let result = if agreed.is_empty() { Err(Error::unreachable("no majority")) } else { Ok(agreed) };
        self.with_engine(client, |engine, now| engine.on_round(result, now));
        self.poll_soon(client);
    }
}
