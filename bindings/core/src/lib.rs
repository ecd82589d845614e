//! What the packages for other languages share. No Rust thread ever calls into such a language.
//!
//! Whatever takes time is an [`Operation`]: connecting, acquiring, releasing, hearing of a loss, the next log records.
//! A language waits for one with [`Operation::wait_for`], or starts many in a [`Queue`] and drains their outcomes.
//! Either way its own thread does the polling, so an answer from Redis crosses threads only once.
//!
//! Dropping an operation cancels it, and dropping a [`Hold`] releases it, so a grant that nobody takes goes back.
//!
//! In a forked child a [`Client`] connects anew, inherited holds are lost, and inherited operations fail.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod client;
mod connection;
mod fork;
mod hold;
mod lock;
pub mod logs;
mod operation;
mod options;
mod queue;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Client, Observer};
pub use connection::close_all;
pub use hold::Hold;
pub use leasehold::{Error, Loss};
pub use lock::{Kind, Lock};
pub use operation::{Operation, Outcome};
pub use options::Options;
pub use queue::Queue;

/// No mutex here is held across code that could leave its data half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::Invalid { message: message.into(), source: None }
}

fn exhausted(error: std::io::Error) -> Error {
    let fix = "raise the limit on open files (`ulimit -n`) or on threads (`ulimit -u`)";
    Error::Exhausted { message: format!("cannot open a file or start a thread: {error}; {fix}"), source: None }
}
