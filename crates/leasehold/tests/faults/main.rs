//! Every fault that leasehold must survive, against real servers, on each topology where it applies.
//!
//! | rows | file | faults |
//! | --- | --- | --- |
//! | 1 to 4, 10 | `holders` | a holder or waiter is killed, paused or cut off |
//! | 5, 6, 9 | `messages` | a message is lost, repeated or late; a wait is cancelled |
//! | 7, 8 | `runtimes` | the application panics, or blocks or ends its runtime |
//! | 11, 20 | `servers` | Redis cannot serve for a while; a key is foreign |
//! | 12 | `data_loss` | Redis restarts or is flushed |
//! | 21 | `eviction` | Redis is a cache that evicts |
//! | 22 to 26 | `maintenance` | planned failovers, resharding and backups |
//! | 28 | `mixed` | clients differ in lease or grace period |
//! | 13 to 16 | `failover` | a primary dies, is partitioned, is paused or comes back |
//! | 17 | `migration` | slots move |
//! | 18 | `quorum` | a quorum's servers die |
//! | 19 | `clocks` | wall clocks jump or differ |
//! | 27 | `evidence` | a loss leaves no trace in `INFO` |
//! | | `lasting` | a reservation or a run's record meets a failover, old data or eviction |
//! | | `deadlines` | a call must end, or wait, while Redis is frozen or fails over |
//! | 10 | `waiters` | a waiter is dead, half cut off or too far away to use its grant |
//!
//! A test that uses a [`crew::Crew`] covers a mutex, readers against a writer, a writer against a reader and permits
//! at once, and is judged by the testbed's history. The tests mostly wait, so run them with `--test-threads 8`.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod child;
mod crew;
mod scene;

mod clocks;
mod data_loss;
mod deadlines;
mod eviction;
mod evidence;
mod failover;
mod holders;
mod lasting;
mod maintenance;
mod messages;
mod migration;
mod mixed;
mod quorum;
mod runtimes;
mod servers;
mod waiters;
