//! `run --once`, and reservations.

use leasehold_testbed::{Topology, eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{HOLD, PATIENCE, Site, on_every_topology};

on_every_topology!(the_next_takes_over_until_one_succeeds, a_pipeline_holds_a_name_from_step_to_step);

fn the_next_takes_over_until_one_succeeds(topology: Topology) {
    let site = Site::on(topology);
    site.run(&["run", "job", "true"]).exits(0); // the first grace period is announced
    // Each says which wrapper runs it, and ends as the test tells it to.
    let line = r#"trap "exit 0" TERM INT; echo ${LEASEHOLD_ENCLOSING#*@} >> runs
        until [ -s status ]; do sleep 0.02; done; status=$(cat status); rm status; exit $status"#;
    let mut machines = Vec::from([(); 7].map(|()| site.start(&["run", "--once", "1y", "job", "-c", line])));
    let mut runner = |run: usize| {
        let pid = site.wait_for_lines("runs", run).remove(run - 1);
        machines.remove(machines.iter().position(|machine| machine.pid().to_string() == pid).unwrap())
    };
    let last_status = || site.status("job")["last_run"]["exit_status"].take();

    let fails = runner(1);
    site.run(&["run", "-n", "--once", "1y", "job", "true"]).exits(75);
    assert_eq!(site.status("job")["last_run"], json!(null));
    site.write("status", "3");
    fails.finish().exits(3).silently();
    assert_eq!(last_status(), 3);

    let terminated = runner(2);
    terminated.signal(Signal::TERM);
    terminated.finish().exits(0);
    assert_eq!(last_status(), 143);

    let interrupted = runner(3);
    interrupted.signal(Signal::INT);
    interrupted.finish().exits(0);
    assert_eq!(last_status(), 130);

    runner(4).signal(Signal::KILL);
    let succeeds = runner(5);
    let token = site.status("job")["holders"][0]["token"].take();
    site.write("status", "0");
    succeeds.finish().exits(0).silently();
    for machine in machines {
        machine.finish().exits(0).silently();
    }
    site.run(&["run", "-v", "--once", "1y", "job", "false"]).exits(0).says("skipped");
    assert_eq!(site.read("runs").lines().count(), 5);

    let status = site.status("job");
    let (run, host) = (&status["last_run"], rustix::system::uname().nodename().to_str().unwrap().to_owned());
    assert_eq!((&run["exit_status"], &run["token"], &run["host"]), (&json!(0), &token, &json!(host)));
    assert!(run["duration_ms"].is_u64() && humantime::parse_rfc3339(run["began"].as_str().unwrap()).is_ok(), "{run}");
    assert_eq!(status["holders"], json!([]));
    site.run(&["status", "job"]).prints("free").prints("last run: succeeded");
}

#[test]
fn a_run_that_did_not_end_well_is_no_success() {
    let site = Site::new();
    for (command, status) in [(&["./missing"][..], 127), (&["--max-runtime", "0.1", "sleep", "100"], 124)] {
        site.run(&[&["run", "--once", "1h", "job"], command].concat()).exits(status);
        assert_eq!(site.status("job")["last_run"]["exit_status"], status);
    }
    // Its command succeeds while it is frozen, and by then it holds nothing.
    let frozen = site.start(&["run", "--once", "1h", "--lease", "1h", "job", "-c", &format!("{HOLD}; echo > ended")]);
    site.wait_for_lines("holding", 1);
    frozen.signal(Signal::STOP);
    site.run(&["break", "--force", "job"]).exits(0);
    site.let_go();
    site.wait_for_lines("ended", 1);
    frozen.signal(Signal::CONT);
    frozen.finish().says("lost");
    site.run(&["run", "--once", "1h", "job", "echo", "ran"]).exits(0).prints("ran");
}

fn a_pipeline_holds_a_name_from_step_to_step(topology: Topology) {
    let site = Site::on(topology);
    let token = site.run(&["acquire", "--for", "2h", "--label", "build 7", "deploy"]).exits(0).stdout;
    let token = token.strip_suffix('\n').unwrap();
    assert!(site.is_busy("deploy"));
    site.run(&["acquire", "-n", "--for", "1h", "deploy"]).exits(75).silently();
    site.run(&["acquire", "-w", "0.1", "-E", "9", "--for", "1h", "deploy"]).exits(9).silently();
    site.run(&["status", "deploy"]).prints("reserved").prints(token).prints("build 7");

    let killed = site.queue("deploy", &["acquire", "--for", "1h", "deploy"]);
    let next = site.queue("deploy", &["acquire", "--for", "1h", "deploy"]);
    killed.signal(Signal::KILL);
    killed.finish();
    site.run(&["extend", "--for", "3h", "deploy", token]).exits(0).silently();
    assert!(site.status("deploy")["holders"][0]["time_left_ms"].as_u64().unwrap() > 7_200_000);
    site.run(&["release", "other", token]).exits(76).says("not reserved");
    site.run(&["release", "deploy", token]).exits(0).silently();

    let next = next.finish().exits(0).stdout;
    site.run(&["release", "deploy", token]).exits(76).says("not reserved");
    site.run(&["extend", "--for", "1ms", "deploy", token]).exits(76);
    assert_eq!(site.status("deploy")["holders"][0]["token"].to_string(), next.trim());
    site.run(&["extend", "--for", "0.2", "deploy", next.trim()]).exits(0);
    eventually(PATIENCE, || !site.is_busy("deploy"));
}

#[test]
fn a_token_that_cannot_be_printed_is_given_back() {
    let site = Site::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = site.command("leasehold").args(["acquire", "--for", "1h", "deploy"]).stdout(writer).output().unwrap();
    assert_eq!(output.status.code(), Some(71));
    assert!(!site.is_busy("deploy"));
}
