//! Real Redis servers, real faults, and a checker that judges a lock from outside.
//!
//! | part | job |
//! | --- | --- |
//! | [`Deployment`], [`Node`] | start servers in any [`Topology`]; kill, pause, restart, fail over, migrate slots |
//! | [`Proxy`], [`Link`], [`Host`] | delay, silence, cut and replay traffic; partition nodes and clients |
//! | [`History`], [`Report`] | log who held what and when; find overlaps and tokens out of order |
//! | [`Nemesis`] | strike a deployment with seeded random faults |
//! | [`Cache`] | keep the servers full, so that they evict |
//! | [`Recipe`] | the usual `SET NX PX` lock, as a control that the checker must catch |
//!
//! The servers are `redis-server` from the `PATH`, or the binary that `LEASEHOLD_TEST_SERVER`
//! names: Redis 7.0 or later, or Valkey. No privileges are needed.
//!
//! Every call blocks, and proxies run on their own threads, so any test can use them. In an async
//! test, use a multi-threaded runtime if its tasks must go on meanwhile. As befits a test, a call
//! that cannot do its job panics and says why.
//!
//! # Example
//!
//! A primary dies with a write that its replicas never got, and the usual recipe has two holders:
//!
//! ```
//! use leasehold_testbed::{Deployment, History, Mode, Recipe, Topology, ViolationKind};
//! use std::time::Duration;
//!
//! let minute = Duration::from_secs(60);
//! let deployment = Deployment::builder(Topology::Sentinel).proxied().start();
//! let history = History::new();
//! let lock = |worker| {
//!     let attempt = history.attempt(worker, "job", Mode::Exclusive);
//!     let guard = Recipe::new(&deployment, minute).try_lock_for("job", minute).unwrap();
//!     (attempt.enter(None, || guard.is_valid()), guard)
//! };
//!
//! let primary = deployment.primary("job");
//! deployment.cut_replication(&primary);
//! let (stay, guard) = lock("first");
//! history.fault("kill primary", || primary.kill());
//! let _second = lock("second");
//! stay.leave(|| guard.is_valid());
//!
//! assert_eq!(history.check().count(ViolationKind::Overlap), 1);
//! ```

#![warn(missing_docs)]

mod cache;
mod deployment;
mod history;
mod nemesis;
mod node;
mod process;
mod program;
mod proxy;
mod recipe;
mod wait;

pub use cache::Cache;
pub use deployment::{Builder, Deployment, Host, Migration, SERVICE, Topology};
pub use history::{Attempt, Ending, FaultSpan, History, Hold, Mode, Report, Stay, Violation, ViolationKind, now};
pub use nemesis::{Fault, Nemesis};
pub use node::{Node, Snapshot};
pub use program::Program;
pub use proxy::{Link, Member, Proxy, Recorder, Recording};
pub use recipe::{Recipe, RecipeGuard};
pub use wait::{eventually, eventually_ok};
