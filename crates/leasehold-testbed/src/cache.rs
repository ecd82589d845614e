//! An application that uses the same servers as its cache, and keeps them full.

use crate::deployment::Deployment;
use crate::node::Node;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Each primary gets this many values at each step, so a full cache turns over in about ten seconds.
const VALUES_PER_STEP: usize = 32;
const STEP: Duration = Duration::from_millis(200);
const VALUE_BYTES: usize = 8000;

/// Writes values with a time to live to every primary, until it is dropped. A server that has room, as after a restart,
/// is filled at once. Give the deployment [`Cache::CONFIG`], and a `maxmemory-policy`.
#[derive(Debug)]
#[must_use]
pub struct Cache {
    stop: Arc<AtomicBool>,
    writers: Vec<JoinHandle<()>>,
}

impl Cache {
    /// The line of configuration that limits each server's memory.
    pub const CONFIG: &str = "maxmemory 16mb";

    /// Starts filling.
    pub fn fill(deployment: &Deployment) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let start = |node: &Node| {
            let (node, stop) = (node.clone(), Arc::clone(&stop));
            thread::spawn(move || {
                while !stop.load(Relaxed) {
                    // Faults make it fail, and it goes on after them.
                    let _ = write_values(&node);
                    thread::sleep(STEP);
                }
            })
        };
        Self { writers: deployment.nodes().iter().map(start).collect(), stop }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.writers.drain(..).for_each(|writer| drop(writer.join()));
    }
}

/// It skips the keys that a node refuses, as a replica or for their slot. `SETRANGE` makes a large value of a short command,
/// which spares the replication links.
fn write_values(node: &Node) -> redis::RedisResult<()> {
    const SCRIPT: &str = "
        local memory = redis.call('INFO', 'memory')
        local room = memory:match('maxmemory:(%d+)') - memory:match('used_memory:(%d+)')
        local left = tonumber(ARGV[2]) * (room > 2 ^ 21 and 8 or 1)
        for number = 1, left * 4 do
          local key = 'cache:' .. ARGV[1] .. ':' .. number
          if left > 0 and type(redis.pcall('SETRANGE', key, ARGV[3], 'x')) == 'number' then
            left = left - redis.call('EXPIRE', key, 600)
          end
        end";
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(0).arg(fastrand::u64(..)).arg(VALUES_PER_STEP).arg(VALUE_BYTES);
    command.exec(&mut node.connect()?)
}
