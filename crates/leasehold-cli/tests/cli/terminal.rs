//! What a person at a terminal sees. These tests type into an interactive bash.

use std::{
    fs::File,
    io::{Read, Write},
    process::Child,
};

use leasehold_testbed::{eventually, eventually_ok};
use rustix::{
    process::Signal,
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
};

use crate::{
    supervision::state,
    support::{HOLD, PATIENCE, Site, send},
};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PROMPT: &str = "ready> ";

struct Terminal {
    master: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    fn open(site: &Site) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let shell = site
            .command("setsid")
            .args(["--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"])
            .envs([("PS1", PROMPT), ("TERM", "xterm")])
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .spawn()
            .unwrap();
        let mut terminal = Self { master: master.into(), shell, unread: String::new() };
        terminal.expect(PROMPT);
        terminal.enter("stty -echo");
        terminal.expect(PROMPT);
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// Waits for `text`, and returns what was shown before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        let (before, after) = eventually_ok(PATIENCE, || {
            let _ = self.master.read_to_string(&mut self.unread);
            let parts = self.unread.split_once(text);
            let parts = parts.map(|(before, after)| (before.to_owned(), after.to_owned()));
            parts.ok_or_else(|| format!("no {text:?} in {:?}", self.unread))
        });
        self.unread = after;
        before
    }

    #[track_caller]
    fn expect_status(&mut self, status: i32) {
        self.expect(PROMPT);
        self.enter("echo status=$?");
        assert_eq!(self.expect(PROMPT).trim(), format!("status={status}"));
    }

    fn suspend(&mut self) {
        self.press(CTRL_Z);
        self.expect("Stopped");
        self.expect(PROMPT);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn the_command_and_the_rest_of_its_pipeline_can_both_use_the_terminal() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("leasehold run job -c 'test -t 0 && read a && echo $a' | (read a; read b </dev/tty; echo $a-$b)");
    terminal.enter("one");
    terminal.enter("two");
    terminal.expect("one-two");
    terminal.expect_status(0);
}

#[test]
fn ctrl_c_ends_the_command_and_the_script_around_it() {
    // `timeout` leaves the foreground process group, so the terminal does not reach it.
    for command in ["exec sleep 100", "sleep 100 & wait", "exec timeout 100 sleep 100"] {
        let site = Site::new();
        site.write("script", &format!("leasehold run job -c 'echo $$ > pid; {command}'\ntouch went-on"));
        let mut terminal = Terminal::open(&site);
        terminal.enter("bash script");
        wait_until_blocked(&site);
        terminal.press(CTRL_C);
        terminal.expect_status(130);
        assert!(!site.path("went-on").exists() && !site.is_busy("job"));
    }
}

/// Waits until the shell that wrote the file `pid` blocks, as only then does a signal interrupt it.
fn wait_until_blocked(site: &Site) -> String {
    let pid = site.wait_for_lines("pid", 1).remove(0);
    eventually(PATIENCE, || state(&pid) == Some('S'));
    pid
}

#[test]
fn ctrl_c_arrives_once() {
    let site = Site::new();
    let script = "trap 'echo INT' INT; trap 'echo end' USR1; echo $$ > pid; while :; do read a; done";
    site.write("script", script);
    let mut terminal = Terminal::open(&site);
    terminal.enter("leasehold run job sh script");
    wait_until_blocked(&site);
    let wrapper = site.status("job")["holders"][0]["pid"].as_i64().unwrap();
    for _ in 0..10 {
        wait_until_blocked(&site);
        terminal.press(CTRL_C);
        terminal.expect("INT");
        wait_until_blocked(&site);
        // This takes the path of a forwarded signal, so a second SIGINT would come before it.
        send(wrapper.try_into().unwrap(), Signal::USR1);
        assert_eq!(terminal.expect("end").trim(), "");
    }
}

#[test]
fn fg_after_a_short_stop_just_works() {
    // The second handles the signal and then stops itself, as full-screen programs do.
    for prelude in ["", "trap 'kill -STOP $$' TSTP;"] {
        let site = Site::new();
        site.write("script", &format!("{prelude} echo $$ > pid; until read a; do :; done; exit $a"));
        let mut terminal = Terminal::open(&site);
        terminal.enter("leasehold run job sh script");
        wait_until_blocked(&site);
        terminal.suspend();
        assert!(site.is_busy("job"));
        terminal.enter("fg");
        terminal.enter("7");
        terminal.expect_status(7);
    }
}

#[test]
fn a_job_stopped_past_its_lease_never_runs_again() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("leasehold run --lease 2s job -c 'trap \"touch woke\" CONT TERM; echo $$ > pid; read a'");
    let pid = wait_until_blocked(&site);
    terminal.suspend();
    site.run(&["run", "job", "test", "!", "-e", &format!("/proc/{pid}")]).exits(0);
    terminal.expect("lost the lock");
    terminal.enter("wait %1");
    terminal.expect_status(76);
    assert!(!site.path("woke").exists());
}

#[test]
fn a_command_that_ignores_ctrl_z_keeps_the_terminal_and_the_lock() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("leasehold run --lease 1s job -c 'trap \"\" TSTP; echo up; sleep 1.5'");
    terminal.expect("up");
    terminal.press(CTRL_Z);
    terminal.expect_status(0);
}

#[test]
fn closing_the_terminal_ends_the_command_and_frees_the_lock() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter(&format!("leasehold run --lease 1h job -c '{HOLD}'"));
    site.wait_for_lines("holding", 1);
    drop(terminal);
    site.run(&["run", "job", "true"]).exits(0);
}

#[test]
fn a_command_that_is_killed_leaves_the_terminal_as_it_found_it() {
    let site = Site::new();
    // The second shell takes the foreground. The script can use the terminal only if it gets that back.
    for (shell, pids) in [("sh -c", 1), ("bash --norc -ic", 2)] {
        let command = format!("{shell} 'stty raw; echo $$ >> pid; read a'");
        let script = format!("old=$(stty -g); leasehold run --kill-after 0 job {command}; stty -g | grep -x $old");
        site.write("script", &format!("{script} > /dev/null && echo intact && read line && echo got-$line"));
        let mut terminal = Terminal::open(&site);
        terminal.enter("sh script");
        site.wait_for_lines("pid", pids);
        site.run(&["break", "job"]).exits(0);
        terminal.expect("intact");
        terminal.enter("input");
        terminal.expect("got-input");
    }
}

#[test]
fn settings_that_a_command_means_to_leave_are_kept() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter("leasehold run job stty intr ^B; stty -a");
    terminal.expect("intr = ^B");
}

#[test]
fn a_mistake_is_quoted_without_its_control_characters() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    terminal.enter(r"leasehold run -w $'\e]0;title\a' job true");
    terminal.expect(r"\u{1b}]0;title\u{7}");
    terminal.expect_status(64);
}

#[test]
fn a_wait_shows_the_holder_and_our_place_until_ctrl_c() {
    let site = Site::new();
    let holder = site.hold(&["--label", "backup\x1b[2J", "job"]);
    let ahead = site.queue("job", &["run", "job", "true"]);
    let mut terminal = Terminal::open(&site);
    terminal.enter("leasehold run job true");
    let line = terminal.expect("place 2 of 2");
    assert!(line.contains(&format!("pid {} (backup\\u{{1b}}[2J, ", holder.pid())), "{line}");
    assert!(line.contains(") for "), "{line}");
    ahead.signal(Signal::TERM);
    terminal.expect("place 1 of 1");
    terminal.press(CTRL_C);
    terminal.expect_status(130);
    assert_eq!(site.status("job")["waiters"], serde_json::json!([]));
}

#[test]
fn no_color_turns_styles_off() {
    let site = Site::new();
    let mut terminal = Terminal::open(&site);
    for command in ["leasehold list", "leasehold --help"] {
        terminal.enter(command);
        assert!(terminal.expect(PROMPT).contains('\x1b'));
        terminal.enter(&format!("NO_COLOR=1 {command}"));
        assert!(!terminal.expect(PROMPT).contains('\x1b'));
    }
}
