//! The `leasehold` binary, run as users run it, against real servers.

mod jobs;
mod locking;
mod operators;
mod recipes;
mod support;
mod transparency;
mod upgrade;
mod usage;

// These check what only Linux promises, or need its `setsid`.
#[cfg(target_os = "linux")]
mod supervision;
#[cfg(target_os = "linux")]
mod terminal;
