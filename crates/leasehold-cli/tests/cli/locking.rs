//! Who gets to run, and when.

use std::time::{Duration, Instant};

use leasehold_testbed::{Deployment, Topology, eventually};

use crate::support::{HOLD, Job, PATIENCE, Site, on_every_topology};

on_every_topology!(eight_processes_lose_no_update, a_shared_run_nests_in_a_shared_one_past_a_waiting_writer);

fn eight_processes_lose_no_update(topology: Topology) {
    let site = Site::on(topology);
    site.write("counter", "0");
    let raise = "n=$(cat counter); sleep 0.01; echo $((n + 1)) > counter; echo $LEASEHOLD_TOKEN >> tokens";
    let line = format!("for _ in 1 2 3 4 5; do leasehold run counter -c '{raise}' || exit; done");
    for job in [(); 8].map(|()| site.shell(&line)) {
        job.finish().exits(0);
    }
    assert_eq!(site.read("counter"), "40\n");
    let tokens = site.read("tokens");
    let tokens = tokens.lines().map(|token| token.parse::<u64>().unwrap());
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
}

fn a_shared_run_nests_in_a_shared_one_past_a_waiting_writer(topology: Topology) {
    let site = Site::on(topology);
    let line = format!("{HOLD}; leasehold run -s job leasehold run -s -n job echo ran && leasehold run job true");
    let outer = site.start(&["run", "-s", "job", "-c", &line]);
    site.wait_for_lines("holding", 1);
    let writer = site.queue("job", &["run", "job", "leasehold", "run", "-s", "job", "true"]);
    site.let_go();
    outer.finish().exits(64).prints("ran").says("nested");
    writer.finish().exits(64).says("nested");
}

#[test]
fn a_busy_lock_gives_75_or_the_status_asked_for() {
    let site = Site::new();
    let holder = site.hold(&["job"]);
    site.run(&["run", "-n", "job", "echo", "ran"]).exits(75).silently();
    site.run(&["run", "-w", "0", "-E", "0", "job", "echo", "ran"]).exits(0).silently();
    site.run(&["run", "-nv", "-E", "9", "job", "true"]).exits(9).says(&format!("pid {}", holder.pid()));

    let began = Instant::now();
    site.run(&["run", "-w", "0.3", "job", "echo", "ran"]).exits(75).silently();
    assert!(began.elapsed() >= Duration::from_millis(300));
}

#[test]
fn flocks_spellings_work() {
    let site = Site::new();
    let _reader = site.hold(&["-s", "job"]);
    for flags in ["-e -n", "--nb", "--nonblocking", "--timeout 0.001", "-n -n", "-w 1h -w 0", "-n -w 1h", "-n -s -x"] {
        site.shell(&format!("leasehold run {flags} job true")).finish().exits(75).silently();
    }
    site.run(&["run", "-n", "-x", "-s", "-s", "job", "true"]).exits(0);
}

#[test]
fn a_wait_ends_on_time_beside_a_frozen_server() {
    let site = Site::new();
    let _holder = site.hold(&["--lease", "1h", "job"]);
    let queued = site.queue("job", &["run", "-w", "3", "job", "true"]);
    site.redis.node(0).pause();
    // The connection's own timeout is longer, and has another message.
    site.run(&["run", "-w", "0.2", "job", "true"]).exits(69).says("within --wait");
    let outcome = queued.finish().exits(69);
    assert!(!outcome.stderr.contains("within --wait"), "it made another attempt: {outcome:?}");
}

#[test]
fn waiters_run_in_order_of_arrival() {
    let site = Site::new();
    let _holder = site.hold(&["job"]);
    let first = site.queue("job", &["run", "job", "-c", "echo first >> order"]);
    let second = site.queue("job", &["run", "-w", "2m", "job", "-c", "echo second >> order"]);
    site.let_go();
    first.finish().exits(0).silently();
    second.finish().exits(0).silently();
    assert_eq!(site.read("order"), "first\nsecond\n");
}

#[test]
fn shared_runs_overlap_and_keep_an_exclusive_one_out() {
    let site = Site::new();
    let readers = [site.hold(&["-s", "job"]), site.hold(&["--shared", "-n", "job"])];
    site.run(&["run", "-x", "-n", "job", "true"]).exits(75);
    site.let_go();
    for reader in readers {
        reader.finish().exits(0);
    }
    site.run(&["run", "-x", "-n", "job", "-c", "unset LEASEHOLD_ENCLOSING; leasehold run -s -n job true"]).exits(75);
}

#[test]
fn permits_cap_the_number_of_runs() {
    let site = Site::new();
    let _holders = [(); 2].map(|()| site.hold(&["--permits", "2", "job"]));
    site.run(&["run", "--permits", "2", "-n", "job", "true"]).exits(75);
    site.run(&["run", "--permits", "3", "-n", "job", "true"]).exits(64).says("permit");
    let changed = site.queue("job", &["run", "--permits", "3", "--permits-were", "2", "job", "true"]);
    let third = site.queue("job", &["run", "--permits", "2", "job", "true"]);
    site.let_go();
    changed.finish().exits(0);
    third.finish().exits(0);
}

#[test]
fn a_quorum_has_no_permits() {
    let outcome = Site::on(Topology::Quorum(3)).run(&["run", "--permits", "2", "job", "true"]);
    outcome.exits(64).says("independent servers");
}

#[test]
fn work_may_last_many_leases() {
    let line = "sleep 3; unset LEASEHOLD_ENCLOSING; leasehold run -n -E 42 job true";
    Site::new().run(&["run", "--lease", "1s", "job", "-c", line]).exits(42).silently();
}

#[test]
fn a_holder_outlives_a_restart_that_loses_all_data() {
    let site = Site::with(Deployment::start(Topology::Single), "grace=3s");
    let holder = site.hold(&["job"]);
    site.redis.node(0).restart();
    eventually(PATIENCE, || site.status("job")["holders"][0]["pid"] == holder.pid());
    assert!(site.is_busy("job"));
    site.let_go();
    holder.finish().exits(0);
}

#[test]
fn a_grace_period_is_waited_out_aloud_even_with_nonblock() {
    let site = Site::on(Topology::Single);
    site.redis.flush();
    let outcome = site.run(&["run", "-n", "job", "echo", "ran"]);
    outcome.exits(0).prints("ran").says("grace period");
}

#[test]
fn min_interval_keeps_the_name_busy_after_the_process_has_gone() {
    let site = Site::new();
    site.run(&["run", "--lease", "1s", "--min-interval", "1h", "hourly", "false"]).exits(1).silently();
    assert!(site.is_busy("hourly"));
    let left_ms: u64 = site.redis.query("lock:hourly", &["PTTL", "lock:hourly"]);
    assert!((3_500_000..=3_600_000).contains(&left_ms), "{left_ms}");
    let status = site.status("hourly");
    assert_eq!((&status["holders"], &status["last_run"]["exit_status"]), (&serde_json::json!([]), &1.into()));
    site.run(&["list"]).prints("finished");
    site.run(&["break", "hourly"]).exits(0).prints("finished run");
    assert!(!site.is_busy("hourly"));
}

#[test]
fn min_interval_applies_to_a_command_that_was_signalled_or_ran_too_long() {
    let site = Site::new();
    for (name, line, code) in [("signalled", "kill $$", 143), ("late", "sleep 100", 124)] {
        site.run(&["run", "--min-interval", "1h", "--max-runtime", "1", name, "-c", line]).exits(code);
        assert!(site.is_busy(name));
    }
}

#[test]
fn min_interval_counts_from_the_start_of_the_command() {
    let site = Site::new();
    site.run(&["run", "--min-interval", "0.5", "job", "sleep", "0.6"]).exits(0);
    assert!(!site.is_busy("job"));

    let began = Instant::now();
    site.run(&["run", "--min-interval", "0.5", "job", "true"]).exits(0);
    site.run(&["run", "job", "true"]).exits(0);
    assert!(began.elapsed() >= Duration::from_millis(500));
}

#[test]
fn a_nested_run_of_the_same_name_is_an_error() {
    let site = Site::new();
    let nested = |line| site.shell(line).finish();
    nested("leasehold run a leasehold run a true").exits(64).says("nested");
    nested("leasehold run a leasehold run b leasehold run a true").exits(64).says("nested");
    nested("leasehold run a leasehold run b true").exits(0).silently();
    nested(r#"leasehold run a leasehold --url "$LEASEHOLD_URL&prefix=other:" run a true"#).exits(0);
}

#[test]
fn a_nested_run_is_an_error_even_while_redis_has_forgotten_the_outer_one() {
    let site = Site::with(Deployment::start(Topology::Single), "grace=3s");
    let job = site.start(&["run", "job", "-c", &format!("{HOLD}; leasehold run job true")]);
    site.wait_for_lines("holding", 1);
    site.redis.flush();
    site.let_go();
    job.finish().exits(64).says("nested");
}

#[test]
fn a_loss_that_only_the_release_finds_is_reported() {
    let site = Site::new();
    let holder = site.hold(&["--lease", "1h", "job"]);
    site.redis.run("lock:job", &["SET", "lock:job", "theirs"]);
    site.let_go();
    let outcome = holder.finish().exits(0).says("was lost");
    assert!(!outcome.stderr.contains("busy"), "{outcome:?}");
}

#[test]
fn a_failed_release_is_reported_and_keeps_the_commands_status() {
    let site = Site::new();
    let holder = site.hold(&["job"]);
    site.redis.node(0).kill();
    site.let_go();
    holder.finish().exits(0).says("may stay busy");
}

#[test]
fn a_run_that_starts_during_a_failover_waits_for_it() {
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let site = Site::on(topology);
        site.redis.primary("lock:{job}").kill();
        let patiences = [&["-n", "{job}1"][..], &["-w", "0.1", "{job}2"], &["-w", "10m", "{job}3"], &["{job}4"]];
        let mut jobs = patiences.map(|patience| site.start(&[&["run"], patience, &["echo", "ran"]].concat()));
        site.run(&["status", "{job}1"]).exits(69);
        std::thread::sleep(Duration::from_secs(1));
        assert!(jobs.iter_mut().all(Job::is_running));
        site.redis.force_failover("lock:{job}");
        for job in jobs {
            job.finish().exits(0).prints("ran").says("waiting");
        }
    }
}

#[test]
fn too_few_files_give_71_at_every_limit() {
    for topology in [Topology::Single, Topology::Sentinel] {
        let site = Site::on(topology);
        let exit_at = |limit| site.shell(&format!("ulimit -n {limit}; exec leasehold run job true")).finish();
        let outcomes = Vec::from_iter((5..36).map(exit_at));
        assert!(outcomes.is_sorted_by_key(|outcome| outcome.code == Some(0)), "{outcomes:#?}");
        assert!(outcomes.iter().all(|outcome| matches!(outcome.code, Some(0 | 71))), "{outcomes:#?}");
        assert_eq!((outcomes[0].code, outcomes[outcomes.len() - 1].code), (Some(71), Some(0)));
    }
}
