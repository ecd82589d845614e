//! A forked child has its parent's memory but not its threads, so a mutex in there may be locked for good.

use once_cell::race::OnceBox;

/// A value that only the process that made it can reach, or drop.
pub(crate) struct NotInherited<T> {
    fork: forkguard::Guard,
    value: Option<T>,
}

impl<T> NotInherited<T> {
    pub fn new(value: T) -> Self {
        Self { fork: forkguard::new(), value: Some(value) }
    }

    fn is_inherited(&self) -> bool {
        self.fork.clone().detected_fork()
    }

    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| !self.is_inherited())
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_inherited() { None } else { self.value.as_mut() }
    }
}

impl<T> Drop for NotInherited<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A value of which each process has its own.
pub(crate) struct PerProcess<T> {
    value: NotInherited<T>,
    after_fork: OnceBox<Self>,
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self { value: NotInherited::new(T::default()), after_fork: OnceBox::new() }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        self.value.get().unwrap_or_else(|| self.after_fork.get_or_init(Box::default).get())
    }
}
