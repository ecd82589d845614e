//! What a stretch of time cost Redis, summed over its primaries. Statistics are subtracted and
//! never reset, since leasehold reads them too.

use crate::clock::{Nanos, now, seconds};
use crate::results::{Metric, SLOW_CALL_MS, Sample};
use anyhow::{Context, Result};
use redis::{Connection, InfoDict, Value};

const SCRIPT_COMMANDS: [&str; 3] = ["eval", "evalsha", "fcall"];

#[derive(Default)]
struct Totals {
    /// Those that scripts run are counted too.
    commands: f64,
    script_calls: f64,
    script_us: f64,
    cpu_seconds: f64,
}

pub struct Meter {
    primaries: Vec<Connection>,
    before: Totals,
    pub started: Nanos,
}

impl Meter {
    pub fn start(mut primaries: Vec<Connection>) -> Result<Self> {
        for primary in &mut primaries {
            let threshold = ("slowlog-log-slower-than", (SLOW_CALL_MS * 1000.0) as u64);
            let mut log = redis::pipe();
            log.cmd("CONFIG").arg(("SET", threshold, "slowlog-max-len", 100_000));
            log.cmd("SLOWLOG").arg("RESET").exec(primary)?;
        }
        let before = totals(&mut primaries)?;
        Ok(Self { primaries, before, started: now() })
    }

    pub fn stop(mut self) -> Result<Cost> {
        let (after, before) = (totals(&mut self.primaries)?, self.before);
        let seconds = seconds(now() - self.started);
        let mut slow_scripts_us = Vec::new();
        for primary in &mut self.primaries {
            // Id, time, microseconds and arguments; then fields that differ between servers.
            for entry in redis::cmd("SLOWLOG").arg(("GET", -1)).query::<Vec<Vec<Value>>>(primary)? {
                let [_, _, micros, words] = entry.first_chunk().context("a short SLOWLOG entry")?;
                let words: Vec<Vec<u8>> = redis::from_redis_value_ref(words)?;
                let is = |name: &&str| words[0].eq_ignore_ascii_case(name.as_bytes());
                if SCRIPT_COMMANDS.iter().any(is) {
                    slow_scripts_us.push(redis::from_redis_value_ref(micros)?);
                }
            }
        }
        let spent = Totals {
            commands: after.commands - before.commands,
            script_calls: after.script_calls - before.script_calls,
            script_us: after.script_us - before.script_us,
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
        };
        Ok(Cost { spent, seconds, slow_scripts_us })
    }
}

pub struct Cost {
    spent: Totals,
    seconds: f64,
    slow_scripts_us: Vec<f64>,
}

impl Cost {
    pub fn sample(&self, grants: usize, tasks: usize) -> Sample {
        let Totals { commands, script_calls, script_us, cpu_seconds } = self.spent;
        let (grants, tasks) = (grants as f64, tasks as f64);
        let slow_ms = || self.slow_scripts_us.iter().map(|micros| micros / 1e3);
        let figures = [
            (Metric::CommandRate, commands / self.seconds),
            (Metric::RedisCpu, 100.0 * cpu_seconds / self.seconds),
            (Metric::LongestScript, slow_ms().fold(0.0, f64::max)),
            (Metric::ScriptsOver1Ms, 100.0 * slow_ms().filter(|ms| *ms > 1.0).count() as f64 / script_calls),
            (Metric::ScriptsPerTask, script_calls / self.seconds / tasks),
            (Metric::CommandsPerGrant, commands / grants),
            (Metric::ScriptPerGrant, script_us / grants),
            (Metric::RedisCpuPerGrant, 1e6 * cpu_seconds / grants),
        ];
        figures.into_iter().filter(|(_, figure)| figure.is_finite()).collect()
    }
}

fn totals(primaries: &mut [Connection]) -> Result<Totals> {
    let mut totals = Totals::default();
    for primary in primaries {
        let info: InfoDict = redis::cmd("INFO").arg(("stats", "cpu", "commandstats")).query(primary)?;
        let field = |name| info.get::<f64>(name).with_context(|| format!("INFO has no {name}"));
        totals.commands += field("total_commands_processed")?;
        totals.cpu_seconds += field("used_cpu_sys")? + field("used_cpu_user")?;
        for line in SCRIPT_COMMANDS.iter().filter_map(|name| info.get::<String>(&format!("cmdstat_{name}"))) {
            for pair in line.split(',') {
                match pair.split_once('=') {
                    Some(("calls", calls)) => totals.script_calls += calls.parse::<f64>()?,
                    Some(("usec", micros)) => totals.script_us += micros.parse::<f64>()?,
                    _ => {}
                }
            }
        }
    }
    Ok(totals)
}
