//! The real locks, guards, engine, rounds and scripts, run on a virtual clock against a model of Redis and of the network.
//!
//! [`checks`] judges every step from outside. [`random`] runs seeded schedules of faults, and [`rules`] has, for each
//! safety rule, one of the [`scenes`] or their siblings that breaks a promise when that rule is taken out.
//!
//! The model leaves out sockets, operators' calls, and Cluster's gossip: hosts learn one
//! sequence of configurations, each at its own pace.

mod calls;
mod checks;
mod client;
mod commands;
mod copy_scenes;
mod deployment;
mod evidence_scenes;
mod faults;
mod fuzz;
mod keyspace;
mod mixed_scenes;
pub mod mutants;
mod network;
mod quorum_scenes;
mod random;
mod replication;
mod rules;
mod scenes;
mod scripts;
mod server;
mod steps;
mod table_scenes;
mod traffic;
mod upkeep;
mod vouch_scenes;
mod vouch_steps;
mod weather;
mod world;
