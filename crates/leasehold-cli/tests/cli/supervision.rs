//! No process of the command's runs without the lock, whatever happens to the wrapper.

use std::{fs, time::Duration};

use leasehold_testbed::{Deployment, Topology, eventually};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{HOLD, Job, PATIENCE, Site, send};

/// Four processes that are hard to stop. Each writes its pid to `pids`.
const STUBBORN: &str = r#"
    deaf='trap "" TERM; echo $$ >> pids; exec sleep 100'
    sh -c "$deaf" &
    (sh -c "$deaf" &)
    setsid -f sh -c "$deaf"
    trap 'echo TERM >> got' TERM
    echo $PPID > keeper
    echo $$ >> pids
    while :; do sleep 100 & wait; done"#;

/// Fails if one of them still exists.
const ALL_GONE: &str = "for pid in $(cat pids); do [ ! -e /proc/$pid ] || exit 1; done";

fn start_stubborn(site: &Site, options: &[&str]) -> Job {
    let job = site.start(&[&["run"], options, &["job", "-c", STUBBORN]].concat());
    site.wait_for_lines("pids", 4);
    job
}

/// The next holder, whose command checks that it is alone.
fn successor(site: &Site) -> Job {
    site.queue("job", &["run", "job", "-c", ALL_GONE])
}

fn keeper(site: &Site) -> i32 {
    site.read("keeper").trim().parse().unwrap()
}

/// The state letter of a process, such as `T` for stopped and `Z` for ended, if it exists.
pub fn state(pid: impl std::fmt::Display) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

#[test]
fn the_lock_is_held_until_all_that_the_command_started_has_ended() {
    let site = Site::new();
    let line = format!("setsid -f sh -c 'echo $$ > child; {HOLD}'; exit 3");
    let mut job = Job::start(site.command("sh").args(["-c", r#"exec leasehold run job -c "$0" 2> said"#, &line]));
    site.wait_for_lines("holding", 1);
    let said = site.wait_for_lines("said", 1).remove(0);
    assert!(
        said.contains("left running") && said.contains(&format!("pid {} (sh)", site.read("child").trim())),
        "{said}"
    );
    assert!(site.is_busy("job") && job.is_running());
    site.let_go();
    job.finish().exits(3);
    assert!(!site.is_busy("job"));
}

#[test]
fn sigterm_also_reaches_what_the_command_leaves_behind() {
    let site = Site::new();
    let job = site.start(&["run", "job", "-c", "sleep 100 & echo $! > pids; wait"]);
    site.wait_for_lines("pids", 1);
    job.signal(Signal::TERM);
    job.finish().exits(143);
    site.run(&["run", "-n", "job", "-c", ALL_GONE]).exits(0);
}

#[test]
fn a_holder_that_is_cut_off_stops_before_its_successor_starts() {
    let redis = Deployment::builder(Topology::Single).proxied().start();
    let site = Site::with(redis, "grace=off");
    let host = site.redis.host("holder");
    let job = start_stubborn(&site, &["--url", &host.url_with("grace=off&lease=2s")]);
    let next = successor(&site);
    host.black_hole();
    next.finish().exits(0);
    job.finish().exits(76).says("lost the lock \"job\"");
}

#[test]
fn max_runtime_sends_sigterm_and_then_sigkill() {
    let site = Site::new();
    let job = start_stubborn(&site, &["--max-runtime", "2", "--kill-after", "0.5"]);
    site.run(&["run", "job", "-c", ALL_GONE]).exits(0);
    job.finish().exits(124).says("--max-runtime");
    assert_eq!(site.read("got"), "TERM\n");
}

#[test]
fn a_command_that_obeys_sigterm_is_not_waited_for_longer() {
    let args = ["run", "--max-runtime", "0.1", "--kill-after", "1h", "job", "sleep", "100"];
    Site::new().run(&args).exits(124);
}

#[test]
fn break_returns_once_the_whole_tree_is_gone() {
    let site = Site::new();
    let job = start_stubborn(&site, &["--kill-after", "0.5"]);
    site.shell(&format!("leasehold break job && {ALL_GONE}")).finish().exits(0);
    job.finish().exits(76).says("revoked");
    assert_eq!(site.read("got"), "TERM\n");
}

#[test]
fn a_deleted_key_stops_the_tree() {
    let site = Site::new();
    let job = start_stubborn(&site, &["--lease", "2s"]);
    site.redis.run("lock:job", &["SET", "lock:job", "theirs"]);
    job.finish().exits(76);
    site.shell(ALL_GONE).finish().exits(0);
}

#[test]
fn killing_the_wrapper_or_its_process_group_kills_the_tree_at_once() {
    for whole_group in [false, true] {
        let site = Site::new();
        // With this lease, no deadline can be what ends the tree.
        let job = start_stubborn(&site, &["--lease", "1h"]);
        if whole_group {
            kill_process_group(Pid::from_raw(job.pid()).unwrap(), Signal::KILL).unwrap();
        } else {
            job.signal(Signal::KILL);
        }
        eventually(PATIENCE, || site.read("pids").lines().all(|pid| state(pid).is_none()));
    }
}

#[test]
fn a_stopped_wrapper_loses_its_tree_before_its_lock() {
    let site = Site::new();
    let job = start_stubborn(&site, &["--lease", "2s"]);
    let next = successor(&site);
    job.signal(Signal::STOP);
    next.finish().exits(0);
    job.signal(Signal::CONT);
    job.finish().exits(76);
}

#[test]
fn killing_the_keeper_kills_the_tree_and_then_frees_the_lock() {
    let site = Site::new();
    let job = start_stubborn(&site, &["--lease", "1h"]);
    let next = successor(&site);
    send(keeper(&site), Signal::KILL);
    next.finish().exits(0);
    job.finish().exits(137).says("keeper");
}

#[test]
fn a_kill_by_name_or_by_command_line_would_spare_the_keeper() {
    let site = Site::new();
    let line = r"cat /proc/$PPID/comm; tr -d '\0' < /proc/$PPID/cmdline";
    assert_eq!(site.run(&["run", "job", "-c", line]).exits(0).stdout, "lease-keeper\nlease-keeper");
}

#[test]
fn a_stopped_keeper_is_continued() {
    let site = Site::new();
    let job = start_stubborn(&site, &["--kill-after", "0"]);
    send(keeper(&site), Signal::STOP);
    site.run(&["break", "job"]).exits(0);
    job.finish().exits(76);
}

#[test]
fn a_stopped_keeper_wakes_by_itself_if_the_wrapper_is_stopped_or_killed() {
    for kill_wrapper in [false, true] {
        let site = Site::new();
        let job = start_stubborn(&site, &["--lease", "2s"]);
        let next = successor(&site);
        for pid in [job.pid(), keeper(&site)] {
            send(pid, Signal::STOP);
            eventually(PATIENCE, || state(pid) == Some('T'));
        }
        if kill_wrapper {
            job.signal(Signal::KILL);
        }
        next.finish().exits(0);
    }
}

#[test]
fn the_callers_signal_settings_do_not_blind_the_keeper() {
    let site = Site::new();
    for setting in ["--block-signal", "--ignore-signal"] {
        // With this lease, no renewal wakes the keeper.
        let run = |rest| site.shell(&format!("env {setting}=CHLD,CONT leasehold run --lease 1h {rest}")).finish();
        run("job sleep 0.1").exits(0).silently();
        run("--max-runtime 0.1 job sleep 100").exits(124);
    }
}

#[test]
fn killing_wrapper_and_keeper_together_still_kills_the_command() {
    let site = Site::new();
    let line = "echo $PPID > keeper; echo $$ > pids; exec sleep 100";
    let job = site.start(&["run", "job", "-c", line]);
    let command = site.wait_for_lines("pids", 1).remove(0);
    job.signal(Signal::STOP);
    eventually(PATIENCE, || state(job.pid()) == Some('T'));
    send(keeper(&site), Signal::KILL);
    eventually(PATIENCE, || matches!(state(&command), None | Some('Z')));
}

#[test]
fn a_tree_that_keeps_forking_is_killed_too() {
    let site = Site::new();
    site.write("hop", "trap '' TERM; [ -e hop ] && setsid -f sh hop");
    let args = ["run", "--max-runtime", "0.3", "--kill-after", "0", "job", "sh", "hop"];
    site.run(&args).exits(124);
}

#[test]
fn children_from_before_the_exec_are_neither_awaited_nor_killed() {
    let site = Site::new();
    let line = format!("sh -c '{HOLD}; echo > spared' & exec leasehold run job -c 'kill -KILL $PPID; sleep 100'");
    site.shell(&line).finish().exits(137);
    site.let_go();
    site.wait_for_lines("spared", 1);
}

#[test]
fn it_works_as_pid_1() {
    let site = Site::new();
    let unshare = "unshare --user --map-root-user --pid --fork --kill-child";
    if site.shell(&format!("{unshare} --mount-proc true")).finish().code != Some(0) {
        assert!(std::env::var_os("CI").is_none(), "CI must allow PID namespaces");
        return eprintln!("skipped: no permission to create a PID namespace");
    }
    for own_proc in ["--mount-proc", ""] {
        let run = |rest| site.shell(&format!("{unshare} {own_proc} leasehold run {rest}")).finish();
        run("job -c '(sleep 0.05 &); exit 3'").exits(3).silently();
        run("job -c 'kill -TERM 1; sleep 100'").exits(143);
        run("--max-runtime 0.2 job -c 'setsid -f sleep 100; sleep 100'").exits(124);
    }
}

/// Row 30. The command fills the pipe that the wrapper's warning then goes to.
#[test]
fn a_full_stderr_delays_neither_renewals_nor_the_stop() {
    let site = Site::with(Deployment::start(Topology::Single), "grace=2s");
    let line = "trap 'echo > stopped; exit' TERM; echo > started; yes >&2 & wait";
    let _job = site.shell(&format!("leasehold -vv run job -c \"{line}\" 2>&1 | sleep 100"));
    site.wait_for_lines("started", 1);
    site.redis.kill_connections();
    std::thread::sleep(Duration::from_secs(3));
    assert!(site.is_busy("job") && site.read("stopped").is_empty());
    site.run(&["break", "--force", "job"]).exits(0);
    site.wait_for_lines("stopped", 1);
}
