//! A holder is paused past its lease, its successor writes, and its own late write is refused.

use std::io::Write;

use leasehold_testbed::{Deployment, Topology};
use rustix::process::Signal;

use crate::postgres::Postgres;
use crate::program::{DEADLINE, Program, command};

fn a_late_write_is_refused(start: impl Fn() -> Program, stored: impl Fn() -> String) {
    let holder = || {
        let holder = start();
        holder.wait_for("What should the banner say?");
        holder
    };
    let write = |text| {
        let mut holder = holder();
        holder.answer(text);
        assert!(holder.succeeds(), "{}", holder.output());
        assert_eq!(stored(), text);
    };
    write("first");

    let mut paused = holder();
    paused.signal(Signal::STOP);
    write("successor");
    paused.answer("late");
    paused.signal(Signal::CONT);
    assert!(!paused.succeeds() && paused.output().contains("is stale"), "{}", paused.output());
    assert_eq!(stored(), "successor");
    write("last");
}

fn by_redis(topology: Topology) {
    let redis = Deployment::builder(topology).failover_timeout(DEADLINE).start();
    a_late_write_is_refused(
        || Program::start(command(env!("CARGO_BIN_EXE_fenced-redis"), &redis)),
        || redis.query("banner", &["GET", "banner"]),
    );
}

#[test]
fn by_one_server() {
    by_redis(Topology::Single);
}

#[test]
fn by_sentinel() {
    by_redis(Topology::Sentinel);
}

#[test]
fn by_cluster() {
    by_redis(Topology::Cluster);
}

#[test]
fn by_postgres() {
    let Some(postgres) = Postgres::start() else {
        let missing = "PostgreSQL is missing (apt install postgresql)";
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{missing}");
        // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
        return writeln!(std::io::stderr(), "skipped the fenced write to PostgreSQL: {missing}").unwrap();
    };
    let redis = Deployment::start(Topology::Single);
    let start = || {
        let mut command = command(env!("CARGO_BIN_EXE_fenced-postgres"), &redis);
        command.env("DATABASE_URL", postgres.address());
        Program::start(command)
    };
    a_late_write_is_refused(start, || postgres.query("SELECT body FROM notices"));
}
