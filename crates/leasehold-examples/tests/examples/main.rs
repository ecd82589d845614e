//! Runs each example as real processes, on real servers.

mod fencing;
mod postgres;
mod program;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use leasehold_testbed::{Deployment, Topology, eventually};
use program::{DEADLINE, Program, command};
use rustix::process::Signal;

/// Returns the status code and the body.
fn http(server: &str, request: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(server).unwrap(), String::new());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

#[test]
fn three_shops_sell_each_item_once() {
    let redis = Deployment::start(Topology::Single);
    let shops = [(); 3].map(|()| Program::start(command(env!("CARGO_BIN_EXE_sell-stock"), &redis)));
    let shops = shops.each_ref().map(|shop| shop.wait_for("listening on "));
    assert_eq!(http(&shops[0], "PUT /stock/kettle/20").0, 200);

    let mut answers: Vec<_> = thread::scope(|scope| {
        let buy = |shop| scope.spawn(move || http(shop, "POST /buy/kettle"));
        let customers: Vec<_> = shops.iter().map(String::as_str).cycle().take(45).map(buy).collect();
        customers.into_iter().map(|customer| customer.join().unwrap()).collect()
    });
    let mut expected: Vec<_> = (0..20).map(|left| (200, format!("{left} left\n"))).collect();
    expected.resize(45, (409, "sold out\n".into()));
    answers.sort();
    expected.sort();
    assert_eq!(answers, expected);
    assert_eq!(redis.query::<u64>("stock:kettle", &["GET", "stock:kettle"]), 0);
    assert_eq!(http(&shops[0], &format!("POST /buy/{}", "x".repeat(2000))).0, 400);
}

#[test]
fn one_scheduler_runs_and_the_others_take_over() {
    const WORKING: &str = "starting the jobs that are due, in term ";
    let redis = Deployment::start(Topology::Single);
    let start = || Program::start(command(env!("CARGO_BIN_EXE_scheduler"), &redis));
    let term = |replica: &Program| replica.wait_for(WORKING).parse::<u64>().unwrap();
    let standby = |leader: &Program| {
        let (replica, ticks) = (start(), || leader.output().matches(WORKING).count());
        replica.wait_for("standing by");
        let before = ticks();
        eventually(DEADLINE, || ticks() > before);
        assert!(!replica.output().contains(WORKING));
        replica
    };

    let mut first = start();
    let (first_term, second) = (term(&first), standby(&first));
    first.signal(Signal::TERM);
    assert!(first.succeeds() && term(&second) > first_term);

    let third = standby(&second);
    second.signal(Signal::STOP);
    assert!(term(&third) > term(&second));
    let before = second.output();
    second.signal(Signal::CONT);
    second.wait_for("no longer leading");
    assert!(second.output()[before.len()..].starts_with("no longer leading"), "{}", second.output());
}

#[test]
fn three_exports_run_at_once_and_no_more() {
    let redis = Deployment::start(Topology::Single);
    let log = redis.directory().join("exports.log");
    let machines = [(); 3].map(|()| {
        let output = File::options().create(true).append(true).open(&log).unwrap();
        command(env!("CARGO_BIN_EXE_exports"), &redis).args(["a", "b", "c", "d"]).stdout(output).spawn().unwrap()
    });
    for mut machine in machines {
        assert!(machine.wait().unwrap().success());
    }
    let log = fs::read_to_string(log).unwrap();
    let running = log.lines().scan(0, |running, line| {
        *running += if line.starts_with("began") { 1 } else { -1 };
        Some(*running)
    });
    assert_eq!((running.max(), log.matches("ended").count()), (Some(3), 12), "{log}");
}

#[test]
fn prometheus_gets_the_metrics_without_names() {
    let redis = Deployment::start(Topology::Single);
    let program = Program::start(command(env!("CARGO_BIN_EXE_prometheus"), &redis));
    let server = program.wait_for("listening on ");
    let scrape = || http(&server, "GET /metrics").1;
    eventually(DEADLINE, || scrape().contains("leasehold_hold_seconds_bucket{mode=\"exclusive\",le=\"0.1\"}"));
    eventually(DEADLINE, || scrape().contains("leasehold_wait_seconds_count{mode=\"exclusive\"}"));
    let page = scrape();
    assert!(
        page.contains("leasehold_grace_periods_total{reason=\"restart\"} 1") && !page.contains("invoices"),
        "{page}"
    );
}

#[test]
fn a_missing_address_is_explained() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_scheduler")).env_clear().output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("set LEASEHOLD_URL"));
}
