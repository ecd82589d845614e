//! The processes below this one. On Linux none can leave, because this process adopts orphans.

use std::{collections::HashMap, fs::File, io, time::Duration};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};

use super::platform;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Numbers here are those of the process table, which [`platform::pid`] translates.
pub struct Tree {
    root: i32,
    /// Children from before the `exec` of leasehold, such as the `tee` in `exec > >(tee log)`.
    strangers: Vec<i32>,
    /// Where orphans are not adopted: the members last seen, which may have lost their parent.
    seen: Vec<i32>,
    childless: bool,
    last_killed: Vec<Pid>,
    pause: Duration,
    /// Closed while the process table is read, which would look empty at the limit on open files.
    spare_files: Vec<File>,
}

impl Tree {
    /// To be called before the first fork.
    pub fn new() -> io::Result<Self> {
        platform::adopt_orphans()?;
        let mut tree = Self {
            root: platform::own_number()?,
            strangers: Vec::new(),
            seen: Vec::new(),
            childless: false,
            last_killed: Vec::new(),
            pause: SHORTEST_PAUSE,
            spare_files: spare_files()?,
        };
        tree.reap();
        if !tree.childless {
            tree.strangers = tree.walk();
        }
        Ok(tree)
    }

    /// Keeps track of a process even if its parent dies.
    pub fn follow(&mut self, pid: i32) {
        if !platform::ADOPTS_ORPHANS {
            self.seen.push(pid);
        }
    }

    /// Collects the children that have ended, stopped or continued.
    pub fn reap(&mut self) -> Vec<(Pid, WaitStatus)> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let mut changes = Vec::new();
        loop {
            match wait(options) {
                Ok(Some(change)) => changes.push(change),
                rest => {
                    self.childless = matches!(rest, Err(rustix::io::Errno::CHILD));
                    return changes;
                }
            }
        }
    }

    /// Whether all had ended at the last `reap`.
    pub fn is_gone(&mut self) -> bool {
        // A walk can miss a process that is forking. Having no child is proof.
        if self.strangers.is_empty() && self.seen.is_empty() { self.childless } else { self.walk().is_empty() }
    }

    /// Parents come first, so that a shell is signalled before it can react to its child's end.
    pub fn members(&mut self) -> Vec<Pid> {
        let members = self.walk();
        self.with_spare_files(|| members.into_iter().filter_map(platform::pid).collect())
    }

    /// The first few members, for a person.
    pub fn describe(&mut self) -> String {
        const NAMED: usize = 5;
        let members = self.walk();
        let name = |&number: &i32| Some(format!("pid {} ({})", platform::pid(number)?, platform::program(number)?));
        let mut named: Vec<_> = self.with_spare_files(|| members.iter().filter_map(name).take(NAMED).collect());
        if members.len() > NAMED {
            named.push(format!("{} more", members.len() - NAMED));
        }
        named.join(", ")
    }

    pub fn signal(&mut self, signal: Signal) {
        for pid in self.members() {
            send(pid, signal);
        }
    }

    /// Sends SIGKILL to all but `spared`, and returns how soon to repeat that: at once while new
    /// processes turn up, and ever more rarely for ones that cannot be killed.
    pub fn kill(&mut self, spared: Option<Pid>) -> Duration {
        let mut members = self.members();
        members.retain(|pid| Some(*pid) != spared);
        for pid in &members {
            send(*pid, Signal::KILL);
        }
        self.pause = if !members.is_empty() && members == self.last_killed {
            LONGEST_PAUSE.min(2 * self.pause)
        } else {
            SHORTEST_PAUSE
        };
        self.last_killed = members;
        self.pause
    }

    fn with_spare_files<T>(&mut self, read: impl FnOnce() -> T) -> T {
        self.spare_files.clear();
        let result = read();
        self.spare_files = spare_files().unwrap_or_default();
        result
    }

    fn walk(&mut self) -> Vec<i32> {
        let mut children = HashMap::<i32, Vec<i32>>::new();
        for (number, parent) in self.with_spare_files(platform::process_table) {
            if !self.strangers.contains(&number) {
                let seen = self.seen.contains(&number);
                let parent = if seen { self.root } else { parent };
                children.entry(parent).or_default().push(number);
            }
        }
        let mut members = children.remove(&self.root).unwrap_or_default();
        let mut visited = 0;
        while let Some(parent) = members.get(visited) {
            members.extend(children.remove(parent).unwrap_or_default());
            visited += 1;
        }
        if !platform::ADOPTS_ORPHANS {
            self.seen.clone_from(&members);
        }
        members
    }
}

fn spare_files() -> io::Result<Vec<File>> {
    Ok(vec![File::open("/")?, File::open("/")?])
}

/// A process that has just ended needs no signal. One that we may not signal is waited for.
pub fn send(pid: Pid, signal: Signal) {
    let _ = kill_process(pid, signal);
}
