//! What running in production asks for: secure connections, clear refusals, bounded memory, logs and metrics.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod acl;
mod bad_input;
#[cfg(feature = "tls")]
mod certificates;
mod connections;
mod credentials;
mod features;
mod fork;
mod idle;
mod isolation;
mod limits;
mod memory;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod names;
mod other_servers;
mod outages;
mod pasted;
mod refusals;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod resolver;
mod secrets;
#[cfg(feature = "tls")]
mod tls;
mod tracing;
