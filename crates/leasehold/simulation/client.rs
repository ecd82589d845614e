//! A process: a real client on a clock of its own. This file stands in for its driver's sockets, and decides nothing.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};
use std::time::Duration;

use super::deployment::{Config, HOSTS, witnesses};
use super::network::{Message, Payload, Ways};
use super::upkeep::Upkeep;
use super::world::{Event, Setup, World, note};
use crate::Error;
use crate::driver::{Session, Shared};
use crate::engine::{Action, Engine, LinkId, Next, SlotRange};
use crate::store::Store;
use crate::time::Time;
use crate::topology::{Address, Candidate, Connector, Endpoint, Membership, Report, Round};

/// Every client needs one, and none here uses it.
static CONNECTOR: LazyLock<Arc<Connector>> =
    LazyLock::new(|| Arc::new(Connector::new(Address::parse("redis://unused.invalid").unwrap(), None).unwrap()));

pub struct Client {
    pub real: crate::Client,
    pub channel: Rc<str>,
    rate: f64,
    /// The connection of each of the engine's links.
    pub links: BTreeMap<LinkId, usize>,
    pub upkeep: Upkeep,
    membership: Membership,
    round: Option<Round>,
    rounds: u64,
    pub poll_at: Duration,
    pub paused_until: Duration,
    pub crashed: bool,
    pub closed: bool,
    /// It was closed, and its driver has ended.
    pub finished: bool,
    pub cut_until: [Ways; HOSTS],
    pub pushes_held_until: Duration,
}

fn endpoint_of(host: usize) -> Endpoint {
    Endpoint::Tcp { host: String::new(), port: host as u16 }
}

fn host_at(endpoint: &Endpoint) -> usize {
    let Endpoint::Tcp { port, .. } = endpoint else { unreachable!("hosts have ports") };
    usize::from(*port)
}

impl Client {
    /// `now_ns` is the world's time.
    pub fn new(setup: &Setup, index: usize, seed: u64, now_ns: Arc<AtomicU64>) -> Self {
        let (settings, rate) = (setup.settings(index), setup.rates[index]);
        let store = Store::new(&settings, index as u64, 1, "host");
        let clock =
            move || Time::ZERO + Duration::from_nanos(((now_ns.load(Ordering::Relaxed) as f64 + 1e12) * rate) as u64);
        // In Cluster the last two witnesses have to be discovered.
        let seeds = witnesses(setup.topology).take(3).map(endpoint_of).collect();
        let channel = store.channel().into();
        let shared = Shared::new(settings, Arc::clone(&CONNECTOR), store, Box::new(clock), seed);
        Self {
            real: crate::Client { session: Session::of(shared) },
            channel,
            rate,
            links: BTreeMap::new(),
            upkeep: Upkeep::default(),
            membership: Membership::new(setup.topology, seeds, Some(setup.grace)),
            round: None,
            rounds: 0,
            poll_at: Duration::MAX,
            paused_until: Duration::ZERO,
            crashed: false,
            closed: false,
            finished: false,
            cut_until: Default::default(),
            pushes_held_until: Duration::ZERO,
        }
    }

    pub fn shared(&self) -> &Shared {
        self.real.shared()
    }

    /// How long it is until its clock shows `instant`.
    fn until(&self, instant: Time) -> Duration {
        instant.since(self.shared().now()).div_f64(self.rate) + Duration::from_micros(1)
    }
}

impl World {
    /// Runs `action` on a client's engine, as its driver would.
    pub fn with_engine<T>(&mut self, index: usize, action: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let result = self.clients[index].shared().with_engine(action);
        self.run_woken(index);
        result
    }

    /// Schedules the driver and the calls that a client has woken.
    pub fn run_woken(&mut self, index: usize) {
        if self.clients[index].shared().driver.poll_notified(&Context::from_waker(Waker::noop())).is_ready() {
            self.poll_soon(index);
        }
        self.resume_woken_calls();
        self.resume_woken_upkeep(index);
    }

    /// Not at once, so that requests share batches and can be cancelled before they are sent.
    pub fn poll_soon(&mut self, client: usize) {
        let soon = self.now + self.up_to(self.setup.latency / 4);
        if !self.clients[client].finished {
            self.clients[client].poll_at = self.clients[client].poll_at.min(soon);
        }
    }

    pub fn poll(&mut self, index: usize) {
        let mut actions = Vec::new();
        let client = &mut self.clients[index];
        match client.shared().with_engine(|engine, now| engine.poll(now, &mut actions)) {
            Next::At(Time::NEVER) | Next::AfterOthers(Time::NEVER) => client.poll_at = Duration::MAX,
            Next::At(at) | Next::AfterOthers(at) => client.poll_at = self.now + client.until(at),
            Next::Never => {
                (client.poll_at, client.finished) = (Duration::MAX, true);
                actions = client.links.keys().copied().map(Action::Disconnect).collect();
            }
        }
        self.run_woken(index);
        for action in actions {
            match action {
                Action::Connect(link, timeout) => {
                    self.connect(index, link, timeout.div_f64(self.clients[index].rate));
                }
                Action::Disconnect(link) => self.disconnect(index, link),
                Action::Retire(node) => {
                    self.disconnect(index, LinkId::former(node));
                    let links = &mut self.clients[index].links;
                    links.remove(&LinkId::locks(node)).map(|connection| links.insert(LinkId::former(node), connection));
                }
                Action::Send(batch) => self.send_batch(index, batch),
                Action::Call(call) => self.send_call(index, call),
                Action::Round(timeout) => {
                    let client = &mut self.clients[index];
                    client.round = Some(client.membership.begin_round(timeout, false, client.shared().now()));
                    client.rounds += 1;
                    self.continue_round(index, self.clients[index].rounds);
                }
            }
        }
    }

    fn disconnect(&mut self, index: usize, link: LinkId) {
        if let Some(connection) = self.clients[index].links.remove(&link) {
            note!(self, "client {index} drops {link:?}");
            self.send(connection, Payload::Close);
        }
    }

    /// `config` is what the witness knows, unless it is down.
    pub fn on_witness_answer(&mut self, index: usize, number: u64, host: usize, config: Option<Rc<Config>>) {
        let members = witnesses(self.setup.topology).map(|host| (host.to_string(), endpoint_of(host))).collect();
        let candidate = |host: usize| Candidate { id: host.to_string(), endpoint: endpoint_of(host) };
        let report = config.map(|config| {
            let ranges = config.primaries_by_slot.iter().map(|range| range.clone().map(candidate)).collect();
            Report { witness: host.to_string(), members, ranges, down_after: None, promoting: false }
        });
        let client = &mut self.clients[index];
        let now = client.shared().now();
        if let Some(round) = client.round.as_mut().filter(|_| client.rounds == number) {
            round.on_answer(endpoint_of(host), report.ok_or_else(|| Error::unreachable("it is down")), now);
            self.continue_round(index, number);
        }
    }

    /// Asks whom the round wants asked, or ends it if its time has come.
    pub fn continue_round(&mut self, index: usize, number: u64) {
        let client = &mut self.clients[index];
        let Some(mut round) = client.round.take_if(|_| client.rounds == number) else { return };
        let now = client.shared().now();
        if round.deadline() > now {
            let (unasked, left) = (round.take_unasked(), client.until(round.deadline()));
            client.round = Some(round);
            for host in unasked.iter().map(host_at) {
                self.post(Message { client: index, host, connection: None, payload: Payload::Question(number) });
            }
            return self.after(left, Event::RoundDue(index, number));
        }
        let by_host = |range: SlotRange<Endpoint>| range.map(|endpoint| host_at(&endpoint));
        let ranges =
            client.membership.end_round(&round, now).map(|ranges| Vec::from_iter(ranges.into_iter().map(by_host)));
        note!(self, "client {index} ends a round: {ranges:?}");
        self.with_engine(index, |engine, now| engine.on_round(ranges, now));
        self.poll_soon(index);
    }
}
