//! One Redis process, as a script sees it: its clock, its history in `INFO`, its channels and its Cluster slots.

use std::rc::Rc;
use std::time::Duration;

use redis::Value;

use super::deployment::Config;
use super::keyspace::{Keyspace, bulk, keys_of};
use crate::engine::Failure;
use crate::store::slot_of;

#[derive(Default)]
pub struct Server {
    pub host: usize,
    pub data: Keyspace,
    pub snapshot: Keyspace,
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
    pub life: Life,
    pub script: Invocation,
}

/// What a restart forgets.
#[derive(Default)]
pub struct Life {
    /// By its own clock.
    pub started: Duration,
    pub replid: u64,
    pub previous_replid: u64,
    pub flushed: bool,
    pub evicted_keys: u64,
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
        let Life { started, replid, previous_replid, flushed, evicted_keys } = self.life;
        match section {
            "replication" => {
                const REST: &str = "000000000000000000000000";
                format!(
                    "role:master\r\nmaster_replid:{replid:016x}{REST}\r\nmaster_replid2:{previous_replid:016x}{REST}\r\n"
                )
            }
            "stats" => format!("# Stats\r\nevicted_keys:{evicted_keys}\r\n"),
            // Whole seconds are subtracted, so it overstates by up to one.
            "server" => format!("uptime_in_seconds:{}\r\n", self.script.clock.as_secs() - started.as_secs()),
            "clients" => "\r\nblocked_clients:0\r\n".to_owned(),
            "commandstats" => if flushed { "cmdstat_flushall:calls=1\r\n" } else { "" }.to_owned(),
            _ => panic!("INFO {section} is not modelled"),
        }
    }
}
