//! Replication as `INFO` shows it. A replica gets all that its primary has at chosen moments, and nothing between them.

use super::server::Server;
use super::world::{World, note};

/// Which stream of writes a server's data is from, and how far along it. A snapshot keeps this too.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    pub replid: u64,
    pub offset: u64,
    /// The id before, and the offset up to which the two streams are one.
    pub previous: Option<(u64, u64)>,
}

impl History {
    pub fn new(replid: u64) -> Self {
        Self { replid, ..Self::default() }
    }

    pub fn shift(&mut self, replid: u64) {
        (self.previous, self.replid) = (Some((self.replid, self.offset)), replid);
    }

    /// Whether a `replica` has no write that this one lacks, so that `PSYNC` can go on from there.
    fn continues(&self, replica: &Self) -> bool {
        let same_until = |(replid, until)| replica.replid == replid && replica.offset <= until;
        same_until((self.replid, self.offset)) || self.previous.is_some_and(same_until)
    }
}

impl Server {
    pub fn count_write(&mut self) {
        self.life.history.offset += 1;
    }
}

impl World {
    /// Brings the replica of `shard` up to date.
    pub fn replicate(&mut self, shard: usize) {
        let (primary, host) = (self.config.primaries[shard], self.config.primaries[shard] ^ 1);
        if !self.is_up(primary) || !self.is_up(host) || self.servers[host].is_primary() {
            return;
        }
        let (data, theirs) = (self.servers[primary].data.clone(), self.servers[primary].life.history);
        let replica = &mut self.servers[host];
        let history = &mut replica.life.history;
        let is_partial = theirs.continues(history);
        if !is_partial {
            *history = History::new(theirs.replid);
        } else if history.replid != theirs.replid {
            history.shift(theirs.replid);
        }
        history.offset = theirs.offset;
        (replica.data, replica.life.is_linked) = (data, true);
        replica.life.replicated_bytes += 1;
        note!(self, "host {host} catches up, {}", if is_partial { "in part" } else { "in full" });
    }
}
