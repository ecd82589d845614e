//! `status`, `list`, `watch`, `break` and `doctor`.

use std::time::Duration;

use leasehold_testbed::{Deployment, Topology, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Job, PATIENCE, Site, on_every_topology};

on_every_topology!(
    status_and_list_show_holders_waiters_and_foreign_keys,
    watch_follows_a_holder_until_it_is_broken,
    a_grace_period_is_shown_and_not_waited_for,
    doctor_fails_only_for_a_serious_finding,
);

fn column(rows: &Value, field: &str) -> Vec<Value> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}

fn status_and_list_show_holders_waiters_and_foreign_keys(topology: Topology) {
    let site = Site::on(topology);
    let holder = site.hold(&["--label", "nightly", "job:a"]);
    let token: u64 = site.read("holding").trim().parse().unwrap();
    let _reader = site.hold(&["-s", "job:{b}"]);
    site.redis.run("lock:other", &["SET", "lock:other", "theirs"]);

    let status = site.status("job:a");
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!((&status["name"], &status["prefix"]), (&json!("job:a"), &json!("lock:")));
    site.run(&["status", "job:a"]).prints("prefix: \"lock:\"");
    assert_eq!(column(&status["holders"], "token"), [token]);
    assert_eq!(column(&status["holders"], "pid"), [holder.pid()]);
    assert_eq!(column(&status["holders"], "host"), [host]);
    assert_eq!(status["waiters"], json!([]));
    assert_eq!(site.status("other")["foreign"], json!({ "time_left_ms": null }));
    assert_eq!(site.status("idle")["holders"], json!([]));

    let names = |args: &[&str]| column(&site.run(args).json(), "name");
    assert_eq!(names(&["list", "--json"]), ["job:a", "job:{b}", "other"]);
    assert_eq!(names(&["list", "job:*", "--json"]), ["job:a", "job:{b}"]);
    assert_eq!(site.run(&["list", "none*", "--json"]).json(), json!([]));

    let table = site.run(&["list"]).exits(0).stdout;
    let rows: Vec<_> = table.lines().collect();
    let under = |header, row: usize| rows[row][rows[0].find(header).unwrap()..].split(' ').next().unwrap();
    assert_eq!([1, 2, 3].map(|row| under("STATE", row)), ["exclusive", "shared", "foreign"]);
    assert_eq!(under("TOKEN", 1), token.to_string());
    assert_eq!(under("LABEL", 1), "nightly");

    // A quorum keeps no queue.
    if !matches!(topology, Topology::Quorum(_)) {
        let waiter = site.queue("job:a", &["run", "job:a", "true"]);
        site.run(&["status", "job:a"]).prints("WAITED").prints(&waiter.pid().to_string()).prints("counts places");
        // Longer than between two of its renewals.
        eventually(PATIENCE, || site.status("job:a")["waiters"][0]["waited_ms"].as_u64() > Some(1000));
    }
}

fn watch_follows_a_holder_until_it_is_broken(topology: Topology) {
    let site = Site::on(topology);
    site.run(&["run", "job", "true"]).exits(0);
    let (text, json) = (site.start(&["watch", "job"]), site.start(&["watch", "job", "--json"]));
    let last_line = |job: &Job| job.stdout_so_far().lines().last().unwrap_or("").to_owned();
    let both_show = |words: &str, pids: &[i32]| {
        eventually(PATIENCE, || {
            let status = serde_json::from_str::<Value>(&last_line(&json));
            last_line(&text).contains(words) && status.is_ok_and(|status| column(&status["holders"], "pid") == pids)
        });
    };
    both_show("free", &[]);
    let holder = site.hold(&["job"]);
    let pid = format!("pid {}", holder.pid());
    both_show(&pid, &[holder.pid()]);
    site.run(&["break", "job"]).exits(0).prints(&pid);
    assert!(!site.is_busy("job"));
    holder.finish().exits(76).says("revoked");
    both_show("free", &[]);
}

fn a_grace_period_is_shown_and_not_waited_for(topology: Topology) {
    let site = Site::with(Deployment::start(topology), "grace=1h");
    assert!(site.status("job")["grace_left_ms"].as_u64().unwrap() > 3_000_000);
    site.run(&["status", "job"]).exits(0).prints("grace period");
    site.run(&["list"]).exits(0).prints("grace period");
    site.redis.run("lock:job", &["SET", "lock:job", "theirs"]);
    site.run(&["list"]).exits(0).prints("grace period");
    let watch = site.start(&["watch", "job"]);
    eventually(PATIENCE, || watch.stdout_so_far().contains("grace period"));
    site.run(&["doctor"]).prints("CHECK");
}

fn doctor_fails_only_for_a_serious_finding(topology: Topology) {
    let site = Site::with(Deployment::start(topology), "");
    let findings = site.run(&["doctor", "--json"]).json();
    assert!(column(&findings, "check").contains(&"version".into()), "{findings}");

    site.redis.run_on_primaries(&["ACL", "SETUSER", "default", "-evalsha", "-eval"]);
    let outcome = site.run(&["doctor"]).prints("serious");
    assert!(matches!(outcome.code, Some(69 | 77)), "{outcome:?}");
}

#[tokio::test]
async fn watch_and_the_wait_line_count_a_long_queue_without_reading_it() {
    let site = Site::new();
    let _holder = site.hold(&["--lease", "1h", "job"]);
    let client = leasehold::Client::builder(&site.url).lease(Duration::from_secs(3600)).connect().await.unwrap();
    for _ in 0..500 {
        let job = client.rwlock("job");
        tokio::spawn(async move { job.read().await });
    }
    while client.status("job").await.unwrap().waiters.len() < 500 {}
    site.redis.node(0).run(&["CONFIG", "RESETSTAT"]);

    let waiter = site.shell("exec leasehold run -v job true 2>&1");
    eventually(PATIENCE, || waiter.stdout_so_far().contains("place 501 of 501"));
    let watch = site.start(&["watch", "job", "--json"]);
    eventually(PATIENCE, || watch.stdout_so_far().ends_with('\n'));
    let stats: String = site.redis.node(0).info("cmdstat_hget").unwrap();
    assert!(stats.split(['=', ',']).nth(1).unwrap().parse::<u32>().unwrap() < 500, "{stats}");
    let status: Value = serde_json::from_str(&watch.stdout_so_far()).unwrap();
    assert_eq!((&status["waiter_count"], column(&status["waiters"], "mode")), (&json!(501), vec![json!("shared"); 8]));
}

#[test]
fn doctor_gives_the_fix_for_a_sentinels_primary_behind_a_plain_address() {
    let site = Site::on(Topology::Sentinel);
    let outcome = site.run(&["doctor", "--url", &site.redis.primary("job").url()]);
    outcome.exits(69).prints("fix: ").prints("redis+sentinel://");
}

#[test]
fn doctor_reports_an_unreachable_server_as_a_finding() {
    let site = Site::new();
    site.redis.node(0).kill();
    site.run(&["doctor", "--json"]).exits(69).prints(r#""severity":"serious""#);
}

#[test]
fn run_and_doctor_say_what_to_do_about_sentinels_that_are_gone() {
    let site = Site::on(Topology::Sentinel);
    site.redis.sentinels()[..2].iter().for_each(|sentinel| sentinel.kill());
    site.run(&["run", "job", "true"]).exits(69).says("SENTINEL RESET");
    site.run(&["doctor"]).exits(69).prints("1 of 3 witnesses").prints("SENTINEL RESET").prints("eviction");
}

#[test]
fn force_frees_the_name_while_its_holder_is_frozen() {
    let site = Site::new();
    let holder = site.hold(&["--lease", "1h", "job"]);
    holder.signal(Signal::STOP);
    site.run(&["break", "job", "--force"]).exits(0).prints("force");
    assert!(!site.is_busy("job"));
}

#[test]
fn break_leaves_a_free_name_and_a_foreign_key_alone() {
    let site = Site::new();
    site.run(&["break", "job"]).exits(0).prints("not held");
    site.redis.run("lock:job", &["SET", "lock:job", "theirs"]);
    site.run(&["break", "job"]).exits(75);
    site.run(&["break", "job", "--force"]).exits(75);
    assert_eq!(site.redis.query::<String>("lock:job", &["GET", "lock:job"]), "theirs");
}

#[test]
fn break_says_that_it_takes_one_name() {
    let site = Site::new();
    site.run(&["break", "orders:*"]).exits(0).prints("not held");
    let _holder = site.hold(&["orders:7"]);
    site.run(&["break", "orders:*"]).exits(64).says("one name").says("orders:7");
    let _starred = site.hold(&["orders:*"]);
    site.run(&["break", "orders:*"]).exits(0).prints("revoked");
    assert!(site.is_busy("orders:7"));
}

#[test]
fn control_characters_never_reach_the_output() {
    let site = Site::new();
    let name = "a\nb\x1b]0;title\x07\u{9b}\x7f";
    let _holder = site.hold(&["--label", name, name]);
    assert_eq!(site.status(name)["holders"][0]["label"], name);
    for args in
        [&["status", name][..], &["list"], &["list", "--json"], &["run", "-vvn", name, "true"], &["break", name]]
    {
        let outcome = site.run(args);
        let output = outcome.stdout + &outcome.stderr;
        assert!(output.contains("a\\nb"), "{output:?}");
        assert!(!output.contains("a\nb"), "{output:?}");
        assert!(!output.contains(['\x1b', '\x07', '\u{9b}', '\x7f']), "{output:?}");
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let site = Site::new();
    for args in [&["list"][..], &["watch", "job"], &["completions", "bash"], &["man"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = site.command("leasehold").args(args).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn watch_ends_with_its_reader_though_nothing_changes() {
    let line = "set -o pipefail; leasehold watch job | head -1";
    Site::new().shell(line).finish().exits(0).prints("free");
}
