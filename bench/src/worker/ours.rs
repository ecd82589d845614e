//! leasehold through its public API, async and blocking, with every option at its default.

use super::{Clients, Lock, run_tasks, run_threads};
use crate::protocol::{Cycle, Job, Primitive};
use anyhow::Result;
use leasehold::{Client, Guard, blocking};
use std::sync::Arc;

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
        let clients = self.async_clients.get(job, count, connect).await?;
        macro_rules! run {
            (|$client:ident, $name:ident| $lock:expr) => {
                run_tasks(job, |task, $name| {
                    let $client = &clients[task % count];
                    Ours { lock: $lock, unlocked }
                })
                .await
            };
        }
        match job.primitive {
            Primitive::Mutex => run!(|client, name| client.mutex(name)),
            Primitive::RwLock => run!(|client, name| client.rwlock(name)),
            Primitive::Semaphore => run!(|client, name| client.semaphore(name, job.permits)),
            Primitive::Multi => run!(|client, name| client.multi(pair(name))),
            Primitive::Election => run!(|client, name| client.election(name)),
        }
    }

    pub async fn run_blocking(&mut self, job: &Job, unlocked: bool) -> Result<Vec<Cycle>> {
        let url = job.address.leasehold_url();
        let connect = async || Ok(tokio::task::block_in_place(|| blocking::Client::connect(&url))?);
        let client = &self.blocking_clients.get(job, 1, connect).await?[0];
        macro_rules! run {
            ($name:ident => $open:expr, $lock:ident => $acquire:expr, $release:ident) => {
                run_threads(job, |$name| {
                    let $lock = $open;
                    move || {
                        let guard = $acquire?;
                        if unlocked {
                            guard.$release()?;
                        }
                        Ok(())
                    }
                })
            };
        }
        match job.primitive {
            Primitive::Mutex => run!(name => client.mutex(name), lock => lock.lock(), unlock),
            Primitive::RwLock if job.write_every == 0 => {
                run!(name => client.rwlock(name), lock => lock.read(), unlock)
            }
            Primitive::RwLock => run!(name => client.rwlock(name), lock => lock.write(), unlock),
            Primitive::Semaphore => {
                run!(name => client.semaphore(name, job.permits), lock => lock.acquire(), unlock)
            }
            Primitive::Multi => run!(name => client.multi(pair(name)), lock => lock.lock(), unlock),
            Primitive::Election => {
                run!(name => client.election(name), lock => lock.campaign(CANDIDATE), resign)
            }
        }
    }
}

fn pair(name: &str) -> [String; 2] {
    ["a", "b"].map(|part| format!("{name}:{part}"))
}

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
impl_lock!(leasehold::RwLock, Guard, unlock, |lock, shared| match shared {
    true => lock.read().await,
    false => lock.write().await,
});
impl_lock!(leasehold::Semaphore, Guard, unlock, |lock, _| lock.acquire().await);
impl_lock!(leasehold::MultiLock, leasehold::MultiGuard, unlock, |lock, _| lock.lock().await);
impl_lock!(leasehold::Election, leasehold::Leadership, resign, |lock, _| lock.campaign(CANDIDATE).await);
