//! A client in a process of its own, which can be killed, paused and given another clock. It is this test binary run
//! again, takes one order for each line of its input, and ends when that does.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use leasehold::redis::pipe;
use leasehold::{Error, Loss};
use leasehold_testbed::History;
use rustix::process::{Pid, Signal, kill_process};

use crate::crew::{Crew, parts};
use crate::scene::{Scene, connect};
use crate::support::{loss_of, run};

/// What fenced writes go to.
pub const RESOURCE: &str = "resource";
const ANSWER: &str = "answer: ";

pub struct Child {
    process: std::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn start(scene: &Scene, environment: &[(&str, &str)]) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["child::obey", "--exact", "--ignored", "--nocapture"])
            .env("CHILD_ADDRESS", scene.address("child"))
            .env("CHILD_HISTORY", scene.history_file())
            .envs(environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Gives one of the orders that [`obey`] knows, and waits until it is carried out.
    pub fn ask(&mut self, order: &str) -> String {
        self.tell(order);
        self.answer()
    }

    pub fn tell(&mut self, order: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    pub fn answer(&mut self) -> String {
        let answer = self.output.find_map(|line| Some(line.ok()?.split_once(ANSWER)?.1.to_owned()));
        answer.expect("the child failed, and has said why")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "other tests run it as their child process"]
fn obey() {
    let Ok(address) = std::env::var("CHILD_ADDRESS") else { return };
    let history = History::append_to(std::env::var("CHILD_HISTORY").unwrap()).unwrap();
    let parts = parts(address.contains("+quorum"));
    run(async {
        let mut crews = Vec::new();
        for order in std::io::stdin().lines() {
            let (label, mut answer) = (format!("child {}", crews.len()), String::new());
            match order.unwrap().split(' ').collect::<Vec<_>>()[..] {
                ["hold"] => crews.push(Crew::holders(connect(&address, &label).await, &history, &label, parts).await),
                ["queue"] => crews.push(Crew::rivals(connect(&address, &label).await, &history, &label, parts).await),
                ["leave"] => crews.pop().unwrap().leave().await,
                ["clock"] => answer = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string(),
                ["token"] => answer = crews[0].tokens()[0].to_string(),
                ["wake", token, store] => wake(crews.pop().unwrap(), token.parse().unwrap(), store).await,
                ref unknown => panic!("unknown order {unknown:?}"),
            }
            println!("{ANSWER}{answer}");
        }
    });
}

/// Acts as a holder that was paused just before it wrote to `store`.
async fn wake(crew: Crew, token: u64, store: &str) {
    assert!(crew.has_lost(), "a guard was valid after the pause");
    let store = connect(store, "child").await;
    let written = store.fenced::<()>(RESOURCE, token.into(), pipe().set(RESOURCE, "paused holder")).await;
    assert!(matches!(written, Err(Error::Fenced { .. })), "{written:?}");
    let client = crew.client.clone();
    for unlocked in crew.unlock().await {
        assert_eq!(loss_of(unlocked), Loss::Expired);
    }
    // Waits until Redis has seen the releases.
    client.close().await;
}
