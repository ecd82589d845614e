//! The real locks, guards, engine, rounds and scripts, run on a virtual clock against a model of Redis and of the network.
//!
//! [`checks`] judges every step from outside. [`random`] runs seeded schedules of faults, and [`rules`] has, for each
//! safety rule, one of the [`scenes`], [`evidence_scenes`] or [`quorum_scenes`] that breaks a promise when that rule
//! is taken out.
//!
//! The model leaves out sockets, calls that hold no lock, foreign clients, and Cluster's gossip: hosts learn one
//! sequence of configurations, each at its own pace.

mod calls;
mod checks;
mod client;
mod commands;
mod deployment;
mod evidence_scenes;
mod faults;
mod fuzz;
mod keyspace;
pub mod mutants;
mod network;
mod quorum_scenes;
mod random;
mod rules;
mod scenes;
mod scripts;
mod server;
mod steps;
mod traffic;
mod weather;
mod world;
