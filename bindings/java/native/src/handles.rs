//! The objects that Java knows by number.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use leasehold_bindings::{Client, Error, Hold, Observer};

pub static CLIENTS: Handles<Client> = Handles::new();
pub static HOLDS: Handles<Hold> = Handles::new();
pub static OBSERVERS: Handles<Observer> = Handles::new();

/// A number is never used again, and one that was removed gives [`Error::Closed`].
pub struct Handles<T> {
    next: AtomicU64,
    objects: LazyLock<Mutex<HashMap<u64, Arc<T>>>>,
}

impl<T> Handles<T> {
    const fn new() -> Self {
        Self { next: AtomicU64::new(0), objects: LazyLock::new(Mutex::default) }
    }

    pub fn insert(&self, object: T) -> u64 {
        let (handle, object) = (self.next.fetch_add(1, Ordering::Relaxed), Arc::new(object));
        self.objects().insert(handle, object);
        handle
    }

    pub fn get(&self, handle: u64) -> Result<Arc<T>, Error> {
        self.objects().get(&handle).cloned().ok_or(Error::Closed)
    }

    pub fn remove(&self, handle: u64) -> Result<Arc<T>, Error> {
        self.objects().remove(&handle).ok_or(Error::Closed)
    }

    fn objects(&self) -> MutexGuard<'_, HashMap<u64, Arc<T>>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
