//! A distributed lock on Redis that stays exclusive through crashes, pauses, restarts and failovers.
//!
//! A lease is renewed for as long as the work runs, waiters queue and are woken, a holder hears of a loss before
//! anyone else is granted, and grants have rising fencing [`Token`]s.
//!
//! ```
//! # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
//! # let address = server.url_with("grace=off");
//! # async fn ship(_: leasehold::Token) {}
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! let client = leasehold::Client::connect(&address).await?;
//!
//! let guard = client.mutex("orders:42").lock().await?;
//! tokio::select! {
//!     () = ship(guard.token()) => guard.unlock().await?,
//!     loss = guard.lost() => eprintln!("stopped shipping: {loss}"),
//! }
//! # Ok::<(), leasehold::Error>(()) }).unwrap();
//! ```
//!
//! A [`Client`] gives a [`Mutex`], an [`RwLock`], a [`Semaphore`], a [`MultiLock`] and an [`Election`], on one server,
//! Sentinel, Cluster or a quorum of servers. A [`Once`] runs a job once in a period, and a [`Reservation`] holds a
//! name with no process behind it. [`blocking`] has the same without `async`.
//!
//! Where Redis may have lost locks, as in a restart, a flush or an unplanned failover, and at the first use of Sentinel
//! or Cluster, new grants wait one grace period (15 s by default), in which earlier holders come back or run out.
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `tls` | `rediss` addresses, with rustls |
//! | `metrics` | holders, waiters, their times, refusals, losses, reclaims and grace periods, through the `metrics` crate |
//! | `serde` | `Serialize` for statuses, findings, tokens and errors, in the form of the command's JSON |

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

pub mod blocking;
mod builder;
mod client;
mod driver;
mod engine;
mod error;
mod fence;
mod grace;
mod guard;
mod lasting;
mod loss;
mod operator;
mod primitives;
mod request;
#[cfg(feature = "serde")]
mod serialize;
mod settings;
#[cfg(test)]
#[path = "../simulation/mod.rs"]
mod simulation;
mod store;
mod telemetry;
mod time;
mod token;
mod topology;
mod upkeep;
mod vouch;

pub use builder::Builder;
pub use client::Client;
pub use error::{Error, Loss, Source};
pub use grace::GraceCause;
pub use guard::Guard;
pub use loss::LossHandle;
pub use operator::{Finding, Foreign, Glance, Holder, HolderState, LastRun, Severity, Status, Waiter, Watch};
pub use primitives::{
    Election, Leader, Leadership, MultiGuard, MultiLock, Mutex, Observer, Once, Reservation, Run, RwLock, Semaphore,
    Turn,
};
/// The `redis` crate, in which [`Client::fenced`] takes its writes.
pub use redis;
pub use token::{Mode, Token};
pub use topology::Credentials;
