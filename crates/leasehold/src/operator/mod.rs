//! What operators ask of a client: who holds what, breaking a lock, and whether the deployment is sound.

mod diagnose;
mod list;
mod pages;
mod revoke;
mod status;
mod tables;
mod watch;

pub use diagnose::{Finding, Severity};
pub(crate) use status::majority_pause;
pub use status::{Foreign, Glance, Holder, HolderState, LastRun, Status, Waiter};
pub(crate) use tables::{Tables, tend_on_request};
pub use watch::Watch;
