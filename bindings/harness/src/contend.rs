//! Contenders in several languages, judged on this process's clock.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use leasehold_testbed::{Deployment, History, Mode};

const NAME: &str = "contended";
/// All go on until each has had the lock this often, so a program that is slow to start meets the others too.
const GRANTS_EACH: usize = 25;
const STAY: Duration = Duration::from_millis(3);
const COMMAND_LOOP: &str = r#"
    while "$LEASEHOLD" run contended sh -c 'echo "$LEASEHOLD_TOKEN"; read -r _ || exit 42'; status=$?; [ $status = 0 ]
    do :; done
    [ $status = 42 ]"#;

struct Contest {
    history: History,
    contenders: Vec<String>,
}

impl Contest {
    /// Logs a stay under the lock that `acquire` takes, and returns the guard, or `None` once the contest is over.
    fn stay<G>(&self, contender: &str, acquire: impl FnOnce() -> (u64, G)) -> Option<G> {
        let attempt = self.history.attempt(contender, NAME, Mode::Exclusive);
        let (token, guard) = acquire();
        let stay = attempt.enter(Some(token), || true);
        thread::sleep(STAY);
        stay.leave(|| true);
        let holds = self.history.holds();
        let is_behind = |name: &String| holds.iter().filter(|hold| hold.worker == *name).count() < GRANTS_EACH;
        self.contenders.iter().any(is_behind).then_some(guard)
    }

    fn join_from_rust(&self, url: &str) {
        let mutex = leasehold::blocking::Client::connect(url).expect("a connection").mutex(NAME);
        let acquire = || mutex.lock().map(|guard| (guard.token().get(), guard)).expect("a grant");
        while let Some(guard) = self.stay("Rust", acquire) {
            guard.unlock().expect("a lock that was held to the end");
        }
    }

    fn join_from_program(&self, contender: &str, program: &mut Command) {
        let mut child = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a shell");
        let mut input = child.stdin.take().expect("a pipe");
        let mut lines = BufReader::new(child.stdout.take().expect("a pipe")).lines().map_while(Result::ok);
        let mut next_token = || lines.next().and_then(|line| line.parse().ok());
        while self
            .stay(contender, || (next_token().unwrap_or_else(|| panic!("{contender} gave no token")), ()))
            .is_some()
        {
            writeln!(input).expect("a contender that reads");
        }
        drop(input);
        assert!(child.wait().expect("an exit status").success(), "{contender} failed");
    }
}

pub fn run(deployment: &Deployment, command: &Path, programs: &[String]) {
    // The others would wait for ever for a contender that has failed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let url = deployment.url_with("grace=3s");
    let mut scripts = vec![("the command", COMMAND_LOOP)];
    scripts.extend(programs.iter().map(|program| (program.as_str(), program.as_str())));
    let contenders = scripts.iter().map(|(name, _)| *name).chain(["Rust"]).map(String::from).collect();
    let contest = &Contest { history: History::new(), contenders };
    thread::scope(|scope| {
        for (name, script) in scripts {
            let mut shell = Command::new("sh");
            shell.args(["-c", script]).env("LEASEHOLD", command).env("LEASEHOLD_URL", &url);
            scope.spawn(move || contest.join_from_program(name, &mut shell));
        }
        contest.join_from_rust(&url);
    });
    contest.history.check().assert_ok();
    println!("{} grants to {} contenders, and no overlap", contest.history.grants(), contest.contenders.len());
}
