//! The other clients. Each makes one attempt at a time, and holds for 30 s, so no test sees a lock of theirs expire.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use leasehold_testbed::{Deployment, Node};
use rslock::{Lock, LockError, LockManager};
use tokio::runtime::Runtime;

/// Where `run` builds the peers.
const BUILT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target");

pub trait Peer: Send {
    fn try_lock(&mut self) -> Result<bool, String>;
    fn unlock(&mut self) -> Result<(), String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Jedis,
    RedisPy,
    Redisson,
    Redsync,
    Rslock,
}

impl Kind {
    pub fn start(self, redis: &Deployment, key: &str) -> Box<dyn Peer> {
        let (program, arguments) = match self {
            Self::Rslock => return Box::new(Rslock::new(redis, key)),
            Self::Redsync => (format!("{BUILT}/redsync"), Vec::new()),
            Self::RedisPy => (
                format!("{BUILT}/python/bin/python"),
                vec![format!("{}/peers/python/peer.py", env!("CARGO_MANIFEST_DIR"))],
            ),
            Self::Jedis | Self::Redisson => {
                let (classes, client) = (format!("{BUILT}/java:{BUILT}/java/*"), format!("{self:?}").to_lowercase());
                ("java".into(), vec!["-cp".into(), classes, "Peer".into(), client])
            }
        };
        let servers: Vec<String> = redis.nodes().iter().map(|node| node.address().to_string()).collect();
        let mut command = Command::new(program);
        command.args(arguments).args([&servers.join(","), key]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().expect("a peer, which crates/leasehold-interop/run builds");
        Box::new(Process { answers: BufReader::new(child.stdout.take().unwrap()), child })
    }
}

struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Process {
    fn order(&mut self, order: &str) -> Result<String, String> {
        let mut answer = String::new();
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.answers.read_line(&mut answer).unwrap();
        match answer.trim() {
            word @ ("held" | "busy" | "done") => Ok(word.to_owned()),
            _ if answer.starts_with("error") => Err(answer),
            _ => panic!("the peer ended, or said {answer:?}"),
        }
    }
}

impl Peer for Process {
    fn try_lock(&mut self) -> Result<bool, String> {
        Ok(self.order("try")? == "held")
    }

    fn unlock(&mut self) -> Result<(), String> {
        self.order("unlock").map(drop)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

struct Rslock {
    runtime: Runtime,
    manager: LockManager,
    key: String,
    lock: Option<Lock>,
}

impl Rslock {
    fn new(redis: &Deployment, key: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut manager = LockManager::new(redis.nodes().iter().map(Node::url).collect());
        manager.set_retry(1, Duration::from_millis(1));
        Self { runtime, manager, key: key.to_owned(), lock: None }
    }
}

impl Peer for Rslock {
    fn try_lock(&mut self) -> Result<bool, String> {
        self.lock = match self.runtime.block_on(self.manager.lock(self.key.as_str(), Duration::from_secs(30))) {
            Ok(lock) => Some(lock),
            Err(LockError::Unavailable) => None,
            Err(error) => return Err(error.to_string()),
        };
        Ok(self.lock.is_some())
    }

    fn unlock(&mut self) -> Result<(), String> {
        self.runtime.block_on(self.manager.unlock(&self.lock.take().ok_or("not held")?));
        Ok(())
    }
}
