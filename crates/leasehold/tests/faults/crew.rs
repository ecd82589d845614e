//! Workers that hold or await one name in each mode. A holder logs, every few milliseconds, that its guard is valid.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::{Client, Error, Guard, Token};
use leasehold_testbed::{History, Mode, Stay};
use tokio::task::JoinHandle;

use crate::support::{soon, until};

/// The mutex. All names share its hash tag, so that a fault in its shard or slot strikes them all.
pub const NAME: &str = "{job}mutex";
pub const KEY: &str = "lock:{job}mutex";

/// A name, the holders that fill it, and a rival that must then wait.
pub struct Part {
    pub name: &'static str,
    pub holders: &'static [Mode],
    rival: Mode,
}

const fn permits(held: u32) -> Mode {
    Mode::Permits { held, of: 3 }
}

static PARTS: [Part; 4] = [
    Part { name: NAME, holders: &[Mode::Exclusive], rival: Mode::Exclusive },
    Part { name: "{job}readers", holders: &[Mode::Shared, Mode::Shared], rival: Mode::Exclusive },
    Part { name: "{job}writer", holders: &[Mode::Exclusive], rival: Mode::Shared },
    Part { name: "{job}permits", holders: &[permits(1), permits(2)], rival: permits(1) },
];

/// A quorum has no semaphore.
pub fn parts(quorum: bool) -> &'static [Part] {
    &PARTS[..PARTS.len() - usize::from(quorum)]
}

type Outcome = Option<Result<(Guard, Stay), Error>>;

struct Worker {
    label: String,
    outcome: Arc<Mutex<Outcome>>,
    task: JoinHandle<()>,
}

impl Worker {
    fn start(client: &Client, history: &History, label: String, name: &'static str, mode: Mode) -> Self {
        let (client, attempt) = (client.clone(), history.attempt(&label, name, mode));
        let outcome = Arc::new(Mutex::new(None));
        let shared = Arc::clone(&outcome);
        let task = tokio::spawn(async move {
            let granted = match mode {
                Mode::Exclusive => client.mutex(name).lock().await,
                Mode::Shared => client.rwlock(name).read().await,
                Mode::Permits { held, of } => client.semaphore(name, of).acquire_many(held).await,
            };
            *shared.lock().unwrap() = Some(granted.map(|guard| {
                let stay = attempt.enter(Some(guard.token().get()), || guard.check().is_ok());
                (guard, stay)
            }));
            while matches!(confirm(&shared), Some(Ok(_))) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        Self { label: format!("{label} of {name}"), outcome, task }
    }

    /// `None` while it waits, then its token for as long as it holds. An error other than a loss fails the test.
    fn state(&self) -> Option<Result<Token, Error>> {
        let state = confirm(&self.outcome);
        assert!(matches!(state, None | Some(Ok(_) | Err(Error::Lost { .. }))), "{}: {state:?}", self.label);
        state
    }
}

fn confirm(outcome: &Mutex<Outcome>) -> Option<Result<Token, Error>> {
    Some(match outcome.lock().unwrap().as_mut()? {
        Ok((guard, stay)) => {
            stay.confirm(|| guard.check().is_ok());
            guard.check().map(|()| guard.token())
        }
        Err(error) => Err(error.clone()),
    })
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The workers of one client. They keep their guards, lost or not, until they leave.
pub struct Crew {
    pub client: Client,
    workers: Vec<Worker>,
}

impl Crew {
    /// Takes each name in full.
    pub async fn holders(client: Client, history: &History, label: &str, parts: &[Part]) -> Self {
        let roles = parts.iter().flat_map(|part| part.holders.iter().map(|&mode| (part.name, mode)));
        let crew = Self::start(client, history, label, roles);
        crew.until_holding().await;
        crew
    }

    /// Waits for each name, and returns once Redis has it in each queue.
    pub async fn rivals(client: Client, history: &History, label: &str, parts: &[Part]) -> Self {
        let crew = Self::start(client, history, label, parts.iter().map(|part| (part.name, part.rival)));
        for part in parts {
            until(async || {
                crew.assert_waiting();
                let status = crew.client.status(part.name).await;
                status.is_ok_and(|status| status.waiters.iter().any(|waiter| waiter.label == label))
            })
            .await;
        }
        crew
    }

    fn start(
        client: Client,
        history: &History,
        label: &str,
        roles: impl Iterator<Item = (&'static str, Mode)>,
    ) -> Self {
        let start = |(index, (name, mode))| Worker::start(&client, history, format!("{label} {index}"), name, mode);
        Self { workers: roles.enumerate().map(start).collect(), client }
    }

    pub async fn until_holding(&self) {
        until(async || self.workers.iter().all(|worker| worker.state().is_some())).await;
        self.tokens();
    }

    /// Each worker's token. All must be holding.
    #[track_caller]
    pub fn tokens(&self) -> Vec<Token> {
        self.assert_all("hold", |state| matches!(state, Some(Ok(_))));
        self.workers.iter().filter_map(|worker| worker.state()?.ok()).collect()
    }

    #[track_caller]
    pub fn assert_waiting(&self) {
        self.assert_all("wait", |state| state.is_none());
    }

    pub fn has_lost(&self) -> bool {
        self.workers.iter().all(|worker| matches!(worker.state(), Some(Err(_))))
    }

    #[track_caller]
    fn assert_all(&self, what: &str, expected: impl Fn(&Option<Result<Token, Error>>) -> bool) {
        let states = self.workers.iter().map(|worker| (&worker.label, worker.state()));
        let others: Vec<_> = states.filter(|(_, state)| !expected(state)).collect();
        assert!(others.is_empty(), "these should {what}: {others:?}");
    }

    /// Unlocks every guard, and returns what each unlock said.
    pub async fn unlock(self) -> Vec<Result<(), Error>> {
        let mut results = Vec::new();
        for worker in &self.workers {
            let (guard, stay) = worker.outcome.lock().unwrap().take().expect("a grant").unwrap();
            stay.leave(|| guard.check().is_ok());
            results.push(soon(guard.unlock()).await);
        }
        results
    }

    /// Unlocks guards that must have been held to the end.
    pub async fn leave(self) {
        self.tokens();
        let results = self.unlock().await;
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    }
}
