//! A private PostgreSQL, on a Unix socket in a temporary directory.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::program::Program;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    server: Program,
    programs: PathBuf,
    directory: TempDir,
}

/// Debian keeps the server's programs off the `PATH`, in a directory for each version.
fn find_programs() -> Option<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut places = debian.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
    places.find(|place| ["initdb", "postgres", "psql"].iter().all(|program| place.join(program).exists()))
}

impl Postgres {
    /// `None` if PostgreSQL is not installed.
    pub fn start() -> Option<Self> {
        let (programs, directory) = (find_programs()?, TempDir::new().unwrap());
        let owner = geteuid().is_root().then_some(NOBODY);
        chown(&directory, owner, owner).unwrap();
        let command = |program| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(&directory).env("LC_ALL", "C").env_remove("PGPORT").args(["-D", "data"]);
            if let Some(owner) = owner {
                command.uid(owner).gid(owner);
            }
            command
        };
        let created = command("initdb").args(["--no-sync", "--auth=trust", "--username=app"]).output().unwrap();
        assert!(created.status.success(), "{created:?}");
        let mut server = command("postgres");
        server.args(["-F", "-h", "", "-k"]).arg(directory.path());
        let postgres = Self { server: Program::start(server), programs, directory };
        postgres.server.wait_for("ready to accept connections");
        Some(postgres)
    }

    pub fn address(&self) -> String {
        format!("host={} port=5432 user=app dbname=postgres", self.directory.path().display())
    }

    pub fn query(&self, sql: &str) -> String {
        let output = Command::new(self.programs.join("psql")).args(["-XAtc", sql, &self.address()]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike SIGKILL, this ends its children and frees its shared memory.
        self.server.signal(Signal::QUIT);
        self.server.succeeds();
    }
}
