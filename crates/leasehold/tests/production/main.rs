//! What running in production asks for: secure connections, clear refusals, bounded memory, logs and metrics.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod acl;
mod bad_input;
mod connections;
mod credentials;
mod features;
mod fork;
mod isolation;
mod limits;
mod memory;
#[cfg(feature = "metrics")]
mod metrics;
mod refusals;
mod secrets;
#[cfg(feature = "tls")]
mod tls;
mod tracing;
