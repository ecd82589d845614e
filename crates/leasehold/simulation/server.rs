//! One Redis process, as a script sees it: its clock, its history in `INFO`, its channels and its Cluster slots.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use redis::Value;

use super::deployment::Config;
use super::keyspace::{Keyspace, bulk, keys_of};
use super::replication::History;
use crate::engine::Failure;
use crate::store::slot_of;

#[derive(Default)]
pub struct Server {
    pub host: usize,
    pub data: Keyspace,
    pub snapshot: (Keyspace, History),
    /// The latest configuration that it has heard of. It keeps this over a restart.
    pub config: Rc<Config>,
    pub cluster: bool,
    /// A slot on its way out, and the host that it goes to.
    pub migrating: Option<(u16, usize)>,
    pub importing: Option<u16>,
    /// Its wall clock when the schedule began.
    pub clock_offset: Duration,
    pub down_until: Duration,
    pub frozen_until: Duration,
    /// `replica-read-only no`.
    pub writable_as_replica: bool,
    /// Its users may not run `HINCRBYFLOAT`.
    pub denies_counting: bool,
    pub life: Life,
    pub script: Invocation,
}

/// What a restart forgets.
#[derive(Default)]
pub struct Life {
    /// By its own clock.
    pub started: Duration,
    pub run_id: u64,
    pub history: History,
    /// As a replica, it has caught up with its primary.
    pub is_linked: bool,
    pub evicted_keys: u64,
    /// What it has received as a replica.
    pub replicated_bytes: u64,
    /// Only the commands whose counts a script reads.
    pub commands: BTreeMap<&'static str, Calls>,
}

#[derive(Default)]
pub struct Calls {
    run: u64,
    rejected: u64,
}

impl Life {
    pub fn new(started: Duration, random: &mut fastrand::Rng) -> Self {
        let id = random.u64(1..);
        Self { started, run_id: !id, history: History::new(id), ..Self::default() }
    }

    pub fn count(&mut self, command: &'static str) {
        self.commands.entry(command).or_default().run += 1;
    }

    /// `CONFIG RESETSTAT`, which then counts itself.
    pub fn reset_statistics(&mut self) {
        (self.evicted_keys, self.replicated_bytes, self.commands) = Default::default();
        self.count("config|resetstat");
    }
}

/// The script call in progress.
#[derive(Default)]
pub struct Invocation {
    pub clock: Duration,
    pub asking: bool,
    pub subscribed: Vec<Rc<str>>,
    pub published: Vec<(String, String)>,
}

impl Server {
    pub fn is_primary(&self) -> bool {
        self.config.primaries.contains(&self.host)
    }

    pub fn owns(&self, slot: u16) -> bool {
        self.config.primary_of(slot) == self.host
    }

    pub fn clock_ms(&self, now: Duration) -> i64 {
        (self.clock_offset + now).as_millis() as i64
    }

    /// Cluster's `MOVED`, `ASK` or `TRYAGAIN` for a command on `keys`.
    pub fn redirect(&self, keys: &[&str]) -> Option<Failure> {
        let slot = slot_of(keys.first().filter(|_| self.cluster)?.as_bytes());
        assert!(keys.iter().all(|key| slot_of(key.as_bytes()) == slot), "CROSSSLOT: {keys:?}");
        let missing = keys.iter().filter(|key| !self.data.0.contains_key(**key)).count();
        let served = match self.migrating {
            Some((leaving, target)) if leaving == slot && missing == keys.len() => return Some(Failure::Ask(target)),
            Some((leaving, _)) if leaving == slot => missing == 0,
            _ if self.importing == Some(slot) && self.script.asking => keys.len() == 1 || missing == 0,
            _ => self.owns(slot),
        };
        (!served).then_some(Failure::Misplaced)
    }

    /// A `redis.call`.
    pub fn call(&mut self, command: &str, arguments: &[&str]) -> Result<Value, String> {
        let clock = self.script.clock;
        match command {
            "TIME" => self.life.count("time"),
            "HINCRBYFLOAT" if self.denies_counting => {
                self.life.commands.entry("hincrbyfloat").or_default().rejected += 1;
                return Err("ERR ACL failure in script".into());
            }
            "HINCRBYFLOAT" => self.life.count("hincrbyfloat"),
            "HSET" | "HDEL" | "SET" | "ZADD" | "ZREM" | "PEXPIREAT" => self.count_write(),
            _ => {}
        }
        Ok(match (command, arguments) {
            ("TIME", []) => {
                Value::Array(vec![bulk(clock.as_secs().to_string()), bulk(clock.subsec_micros().to_string())])
            }
            ("INFO", sections) => bulk(sections.iter().map(|section| self.info(section)).collect::<String>()),
            ("CLUSTER", ["INFO"]) => bulk(format!("cluster_my_epoch:{}\r\n", self.config.terms[self.host / 2])),
            ("PUBLISH", &[channel, message]) => {
                self.script.published.push((channel.to_owned(), message.to_owned()));
                Value::Int(self.subscribers(channel))
            }
            ("PUBSUB", &["NUMSUB", channel]) => {
                Value::Array(vec![bulk(channel), Value::Int(self.subscribers(channel))])
            }
            _ if self.redirect(keys_of(command, arguments)).is_some() => {
                return Err("ERR Script attempted to access a non local key in a cluster node".into());
            }
            _ => self.data.run(command, arguments, clock.as_millis() as i64)?,
        })
    }

    fn subscribers(&self, channel: &str) -> i64 {
        self.script.subscribed.iter().filter(|subscribed| ***subscribed == *channel).count() as i64
    }

    fn info(&self, section: &str) -> String {
        let Life { started, run_id, history, evicted_keys, replicated_bytes, .. } = self.life;
        match section {
            "replication" => {
                let role = match (self.is_primary(), self.life.is_linked) {
                    (true, _) => "master",
                    (false, true) => "slave\r\nmaster_link_status:up",
                    (false, false) => "slave\r\nmaster_link_status:down",
                };
                let [id, previous] =
                    [history.replid, history.previous.unwrap_or_default().0].map(|id| format!("{id:016x}{:024}", 0));
                format!("role:{role}\r\nmaster_replid:{id}\r\nmaster_replid2:{previous}\r\n")
            }
            "stats" => format!("total_net_repl_input_bytes:{replicated_bytes}\r\nevicted_keys:{evicted_keys}\r\n"),
            // Whole seconds are subtracted, so it overstates by up to one.
            "server" => {
                let uptime = self.script.clock.as_secs() - started.as_secs();
                let clock = self.script.clock.as_micros();
                format!("run_id:{run_id:040x}\r\nserver_time_usec:{clock}\r\nuptime_in_seconds:{uptime}\r\n")
            }
            "commandstats" => {
                let line = |(command, Calls { run, rejected }): (_, &Calls)| {
                    format!("cmdstat_{command}:calls={run},rejected_calls={rejected},failed_calls=0\r\n")
                };
                self.life.commands.iter().map(line).collect()
            }
            _ => panic!("INFO {section} is not modelled"),
        }
    }
}
