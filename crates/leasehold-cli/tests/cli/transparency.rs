//! A wrapped command behaves as it would without the wrapper.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use rustix::process::Signal;

use crate::support::{HOLD, Site};

#[test]
fn a_clean_run_prints_nothing_and_leaves_no_lock() {
    let site = Site::new();
    site.run(&["run", "job", "true"]).exits(0).silently();
    assert!(!site.redis.keys().contains(&"lock:job".into()));
}

#[test]
fn the_exit_status_is_the_commands() {
    let site = Site::new();
    for (line, code) in [("exit 3", 3), ("exit 255", 255), ("kill -KILL $$", 137), ("kill -INT $$", 130)] {
        site.run(&["run", "job", "-c", line]).exits(code).silently();
    }
}

#[test]
fn a_command_that_cannot_start_is_named_and_does_not_count_as_a_run() {
    let site = Site::new();
    site.write("plain", "not executable");
    for (program, code) in [("no-such-program", 127), ("./plain", 126), ("/", 126)] {
        let outcome = site.run(&["run", "-n", "--min-interval", "1h", "job", program]);
        outcome.exits(code).says(program);
    }
    assert!(!site.is_busy("job"));
}

#[test]
fn streams_and_other_descriptors_pass_through() {
    let site = Site::new();
    let line = "echo in | leasehold run job -c 'cat; echo err >&2; echo three >&3' 3>extra | rev";
    let outcome = site.shell(line).finish().exits(0);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ni\n", "err\n"));
    assert_eq!(site.read("extra"), "three\n");
}

#[test]
fn a_closed_pipe_ends_the_command_as_usual() {
    let line = "leasehold run job yes | head -1 >/dev/null; exit ${PIPESTATUS[0]}";
    Site::new().shell(line).finish().exits(141).silently();
}

#[test]
fn arguments_arrive_byte_for_byte() {
    let site = Site::new();
    let args = ["run", "job", "sh", "-c", r#"printf '%s|' "$@" > got"#, "sh", "", "--", "-n", "a $b"];
    let mut args = args.map(OsStr::new).to_vec();
    args.push(OsStr::from_bytes(b"\xff\xfe"));
    site.run(&args).exits(0);
    assert_eq!(std::fs::read(site.path("got")).unwrap(), b"|--|-n|a $b|\xff\xfe|");
}

#[test]
fn the_command_is_told_the_name_and_a_rising_token() {
    let site = Site::new();
    let name = "it's $(a) *name* 锁";
    let token = || {
        let outcome = site.run(&["run", name, "-c", r#"echo "$LEASEHOLD_NAME/$LEASEHOLD_TOKEN""#]);
        let (told, token) = outcome.stdout.trim().split_once('/').unwrap();
        assert_eq!(told, name);
        token.parse::<u64>().unwrap()
    };
    assert!(token() < token());
}

#[test]
fn signals_are_forwarded() {
    let site = Site::new();
    let signals = [
        ("HUP", Signal::HUP),
        ("INT", Signal::INT),
        ("QUIT", Signal::QUIT),
        ("USR1", Signal::USR1),
        ("USR2", Signal::USR2),
        ("ALRM", Signal::ALARM),
        ("WINCH", Signal::WINCH),
        ("TERM", Signal::TERM),
    ];
    let traps = signals.map(|(name, _)| format!("trap 'echo {name} >> got' {name};"));
    let job = site.start(&["run", "job", "-c", &(traps.concat() + HOLD)]);
    site.wait_for_lines("holding", 1);
    for (index, (name, signal)) in signals.into_iter().enumerate() {
        job.signal(signal);
        assert_eq!(site.wait_for_lines("got", index + 1)[index..], [name]);
    }
    assert!(site.is_busy("job"));
    site.let_go();
    job.finish().exits(0).silently();
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    let site = Site::new();
    let line = "nohup leasehold run job -c 'kill -HUP $$; echo survived'";
    site.shell(line).finish().exits(0).prints("survived");
}

#[test]
fn a_wait_goes_on_after_a_signal_that_is_not_fatal() {
    let site = Site::new();
    let _holder = site.hold(&["job"]);
    let waiter = site.queue("job", &["run", "job", "true"]);
    for signal in [Signal::STOP, Signal::CONT, Signal::WINCH] {
        waiter.signal(signal);
    }
    site.let_go();
    waiter.finish().exits(0).silently();
}

#[test]
fn a_signal_during_the_wait_leaves_the_queue() {
    let site = Site::new();
    let _holder = site.hold(&["job"]);
    let waiter = site.queue("job", &["run", "job", "touch", "ran"]);
    waiter.signal(Signal::TERM);
    waiter.finish().exits(143).silently();
    assert_eq!(site.status("job")["waiters"], serde_json::json!([]));
    assert!(!site.path("ran").exists());
}
