//! leasehold through its public API, async and blocking, with every option at its default.

use super::{Clients, Lock, run_tasks, run_threads};
use crate::protocol::{Cycle, Job, Primitive};
use anyhow::{Context, Result, bail};
use leasehold::{Client, Guard, blocking};
use std::sync::Arc;

const BUSY: &str = "a name that nobody else uses was busy";
const CANDIDATE: &str = "10.1.2.3:80";

#[derive(Default)]
pub struct Libraries {
    async_clients: Clients<Client>,
    blocking_clients: Clients<blocking::Client>,
}

impl Libraries {
    /// Spreads the tasks over `count` clients. A guard is dropped unless it is to be `unlocked`.
    pub async fn run_async(&mut self, job: &Arc<Job>, count: usize, unlocked: bool) -> Result<Vec<Cycle>> {
        let connect = async || Ok(Client::connect(&job.address.leasehold_url()).await?);
        let clients: Arc<[Client]> = self.async_clients.get(job, count, connect).await?.into();
        let permits = job.permits;
        macro_rules! run {
            (|$client:ident, $name:ident| $lock:expr) => {
                run_tasks(job, move |task, $name| {
                    let $client = &clients[task % count];
                    Ours { lock: $lock, unlocked }
                })
                .await
            };
        }
        match job.primitive {
            Primitive::Mutex | Primitive::Fresh => run!(|client, name| client.mutex(name)),
            Primitive::Try => run!(|client, name| Attempt(client.mutex(name))),
            Primitive::RwLock => run!(|client, name| client.rwlock(name)),
            Primitive::Semaphore => run!(|client, name| client.semaphore(name, permits)),
            Primitive::Multi => run!(|client, name| client.multi(parts(name, permits))),
            Primitive::Election => run!(|client, name| client.election(name)),
        }
    }

    pub async fn run_blocking(&mut self, job: &Job, unlocked: bool) -> Result<Vec<Cycle>> {
        let url = job.address.leasehold_url();
        let connect = async || Ok(tokio::task::block_in_place(|| blocking::Client::connect(&url))?);
        let client = &self.blocking_clients.get(job, 1, connect).await?[0];
        macro_rules! run {
            ($name:ident => $open:expr, |$lock:ident, $shared:pat_param| $acquire:expr, $release:ident) => {
                run_threads(job, |$name| {
                    let $lock = $open;
                    move |$shared: bool, hold: &mut dyn FnMut()| {
                        let guard = $acquire?;
                        hold();
                        if unlocked {
                            guard.$release()?;
                        }
                        Ok(())
                    }
                })
            };
        }
        match job.primitive {
            Primitive::Mutex => run!(name => client.mutex(name), |lock, _| lock.lock(), unlock),
            Primitive::Try => run!(name => client.mutex(name), |lock, _| lock.try_lock()?.context(BUSY), unlock),
            Primitive::Fresh => bail!("threads keep their names"),
            Primitive::RwLock => {
                run!(name => client.rwlock(name), |lock, shared| if shared { lock.read() } else { lock.write() }, unlock)
            }
            Primitive::Semaphore => {
                run!(name => client.semaphore(name, job.permits), |lock, _| lock.acquire(), unlock)
            }
            Primitive::Multi => run!(name => client.multi(parts(name, job.permits)), |lock, _| lock.lock(), unlock),
            Primitive::Election => {
                run!(name => client.election(name), |lock, _| lock.campaign(CANDIDATE), resign)
            }
        }
    }
}

fn parts(name: &str, count: u32) -> impl Iterator<Item = String> {
    (0..count).map(move |part| format!("{name}:{part}"))
}

struct Attempt(leasehold::Mutex);

struct Ours<L> {
    lock: L,
    unlocked: bool,
}

macro_rules! impl_lock {
    ($kind:ty, $guard:ty, $release:ident, |$lock:ident, $shared:pat_param| $acquire:expr) => {
        impl Lock for Ours<$kind> {
            type Guard = $guard;

            async fn acquire(&self, $shared: bool) -> Result<$guard> {
                let $lock = &self.lock;
                Ok($acquire?)
            }

            async fn release(&self, guard: $guard) -> Result<()> {
                if self.unlocked {
                    guard.$release().await?;
                }
                Ok(())
            }
        }
    };
}

impl_lock!(leasehold::Mutex, Guard, unlock, |lock, _| lock.lock().await);
impl_lock!(Attempt, Guard, unlock, |lock, _| lock.0.try_lock().await?.context(BUSY));
impl_lock!(leasehold::RwLock, Guard, unlock, |lock, shared| match shared {
    true => lock.read().await,
    false => lock.write().await,
});
impl_lock!(leasehold::Semaphore, Guard, unlock, |lock, _| lock.acquire().await);
impl_lock!(leasehold::MultiLock, leasehold::MultiGuard, unlock, |lock, _| lock.lock().await);
impl_lock!(leasehold::Election, leasehold::Leadership, resign, |lock, _| lock.campaign(CANDIDATE).await);
