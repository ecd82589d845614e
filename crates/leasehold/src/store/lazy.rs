//! A static that is computed on first use, and that a fork cannot leave locked.

use std::ops::Deref;

use once_cell::race::OnceBox;

/// Threads that race each compute the value. With a `LazyLock` one would wait for another, which a forked child lacks.
pub(crate) struct Lazy<T> {
    value: OnceBox<T>,
    compute: fn() -> T,
}

impl<T> Lazy<T> {
    pub const fn new(compute: fn() -> T) -> Self {
        Self { value: OnceBox::new(), compute }
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.get_or_init(|| Box::new((self.compute)()))
    }
}
