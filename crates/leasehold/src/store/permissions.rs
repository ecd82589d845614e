//! What a user must be allowed. It is checked on every new link, so that no lock breaks later for want of it.

use redis::Cmd;

use super::Store;
use crate::settings::Topology;

/// Names the least ACL rule under which everything works.
pub(crate) const ACL_FIX: &str = "give the user the lock keys, as ~lock:*, and this rule: \
    ~leasehold:* &leasehold:* +info +time +script|load +evalsha +eval +subscribe \
    +publish +pubsub|numsub +get +mget +set +del +exists +pttl +pexpireat +hget +hmget +hset +hdel \
    +hrandfield +hincrbyfloat +zadd +zrem +zscore +zrange +zremrangebyscore +scan +hscan +wait +select \
    +asking +cluster|nodes +cluster|info";

/// Each must be whole: up to 7.4 at least, Redis looks for their keys without checking the number of arguments.
const COMMANDS: &str = "TIME, EVALSHA sha 0, PUBSUB NUMSUB, PUBLISH channel text, GET key, MGET key, SET key text, \
    DEL key, EXISTS key, PTTL key, PEXPIREAT key 0, HGET key field, HMGET key field, \
    HSET key field text, HDEL key field, HRANDFIELD key, ZADD key 0 id, ZREM key id, ZSCORE key id, ZRANGE key 0 0, \
    ZREMRANGEBYSCORE key 0 0";

impl Store {
    /// The `EVAL` that fails if a permission is missing.
    pub fn encode_permission_check(&self) -> Cmd {
        let (key, channel) = (self.table_key(0), self.channel());
        let mut check = redis::cmd("EVAL");
        check.arg(include_str!("lua/permissions.lua")).arg(0);
        let in_cluster = ["ASKING", "CLUSTER INFO"].into_iter().filter(|_| self.topology == Topology::Cluster);
        for command in COMMANDS.split(", ").chain(in_cluster) {
            check.arg(command.split(' ').count());
            for word in command.split(' ') {
                check.arg(match word {
                    "key" => &key,
                    "channel" => &channel,
                    word => word,
                });
            }
        }
        check
    }
}
