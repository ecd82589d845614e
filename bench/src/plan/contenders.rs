//! Who takes part. A peer runs as its README shows, apart from more connections.

use crate::clock::{MILLISECOND, Nanos};
use crate::protocol::Topology::{self, Cluster, Quorum, Sentinel, Single};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    Rust,
    Go,
    Java,
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Ours,
    /// A peer at its defaults, on tasks. Only the two kinds of peer count as "the best peer".
    TaskPeer,
    ThreadPeer,
    /// A peer away from its defaults, shown for comparison.
    Tuned,
    Limit,
}

impl Role {
    pub fn is_peer(self) -> bool {
        matches!(self, Self::TaskPeer | Self::ThreadPeer)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Contender {
    /// What its worker calls it.
    pub library: &'static str,
    pub label: &'static str,
    pub language: Language,
    pub role: Role,
    pub topologies: &'static [Topology],
    /// Zero leaves a poller's default.
    pub retry: Nanos,
}

impl Contender {
    /// The name that `--contenders` selects it by.
    pub fn id(&self) -> String {
        format!("{}{}", self.library, if self.retry > 0 { "-1ms" } else { "" })
    }
}

const ALL: &[Topology] = &[Single, Sentinel, Cluster, Quorum];
const REPLICATED: &[Topology] = &[Single, Sentinel, Cluster];

const fn ours(library: &'static str, label: &'static str) -> Contender {
    Contender { library, label, language: Language::Rust, role: Role::Ours, topologies: ALL, retry: 0 }
}

const fn peer(
    language: Language,
    library: &'static str,
    label: &'static str,
    topologies: &'static [Topology],
) -> Contender {
    let role = match language {
        Language::Rust | Language::Go => Role::TaskPeer,
        Language::Java | Language::Python => Role::ThreadPeer,
    };
    Contender { library, label, language, role, topologies, retry: 0 }
}

const fn eager(poller: Contender, label: &'static str) -> Contender {
    Contender { label, role: Role::Tuned, retry: MILLISECOND, ..poller }
}

pub const LEASEHOLD: Contender = ours("leasehold", "leasehold");
pub const UNLOCK: Contender = ours("leasehold-unlock", "leasehold, awaited unlock");
pub const BLOCKING: Contender = ours("leasehold-blocking", "leasehold, blocking");
pub const BLOCKING_UNLOCK: Contender = ours("leasehold-blocking-unlock", "leasehold, blocking, awaited unlock");
pub const CLIENT_PER_TASK: Contender = ours("leasehold-clients", "leasehold, a client per task");
pub const UNWITNESSED: Contender = ours("leasehold-primary", "leasehold, primary addressed directly");
pub const JVM: Contender = Contender { language: Language::Java, ..ours("leasehold-jvm", "leasehold for Java") };
pub const JVM_FUTURES: Contender =
    Contender { library: "leasehold-jvm-futures", label: "leasehold for Java, futures", ..JVM };
pub const COMMAND: Contender = ours("leasehold-run", "leasehold run");
pub const PYTHON: Contender = Contender { language: Language::Python, ..ours("leasehold-py", "leasehold for Python") };
pub const PYTHON_ASYNCIO: Contender =
    Contender { library: "leasehold-py-asyncio", label: "leasehold for Python, asyncio", ..PYTHON };

pub const REDISSON: Contender = peer(Language::Java, "redisson", "Redisson RLock", REPLICATED);
pub const REDISSON_FAIR: Contender = peer(Language::Java, "redisson-fair", "Redisson fair lock", &[Single]);
pub const REDISSON_FENCED: Contender = peer(Language::Java, "redisson-fenced", "Redisson fenced lock", &[Single]);
pub const REDISSON_FUTURES: Contender = Contender {
    role: Role::TaskPeer,
    ..peer(Language::Java, "redisson-futures", "Redisson RLock, futures", &[Single])
};
pub const REDSYNC: Contender = peer(Language::Go, "redsync", "redsync", ALL);
/// Its driver pipelines, which pays only when many tasks run at once.
pub const REDSYNC_RUEIDIS: Contender = peer(Language::Go, "redsync-rueidis", "redsync on rueidis", REPLICATED);
pub const RUEIDISLOCK: Contender = peer(Language::Go, "rueidislock", "rueidislock", REPLICATED);
pub const RSLOCK: Contender = peer(Language::Rust, "rslock", "rslock", &[Single, Cluster, Quorum]);
pub const REDIS_PY: Contender = peer(Language::Python, "redis-py", "redis-py Lock", REPLICATED);
pub const REDIS_PY_ASYNCIO: Contender = Contender {
    role: Role::TaskPeer,
    ..peer(Language::Python, "redis-py-asyncio", "redis-py Lock, asyncio", &[Single])
};
pub const PYTHON_REDIS_LOCK: Contender =
    peer(Language::Python, "python-redis-lock", "python-redis-lock", &[Single, Sentinel]);
pub const RECIPE: Contender = peer(Language::Rust, "recipe", "plain recipe", &[Single]);
pub const REDIS_CLI: Contender = peer(Language::Rust, "redis-cli", "redis-cli SET NX, true, redis-cli DEL", &[Single]);

pub const PEERS: [Contender; 9] =
    [REDISSON, REDISSON_FAIR, REDISSON_FENCED, REDSYNC, RUEIDISLOCK, RSLOCK, REDIS_PY, PYTHON_REDIS_LOCK, RECIPE];

/// The fastest where many tasks run, and what bounds them.
pub const PIPELINING: [Contender; 5] = [REDSYNC_RUEIDIS, RUEIDISLOCK, RSLOCK, RECIPE, BARE];

pub const EAGER_POLLERS: [Contender; 4] = [
    eager(REDSYNC, "redsync, 1 ms retry"),
    eager(RSLOCK, "rslock, 1 ms retry"),
    eager(REDIS_PY, "redis-py Lock, 1 ms retry"),
    eager(RECIPE, "plain recipe, 1 ms retry"),
];

pub const REDISSON_ASYNC_UNLOCK: Contender =
    Contender { library: "redisson-async-unlock", label: "Redisson RLock, unlockAsync", role: Role::Tuned, ..REDISSON };

pub const BARE: Contender =
    Contender { library: "bare", label: "limit: pipelined SET NX and DEL", role: Role::Limit, ..RECIPE };
pub const NO_LOCK: Contender = Contender { library: "no-lock", label: "no lock", ..BARE };
