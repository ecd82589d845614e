//! A server that is no part of a deployment, and need not be Redis.

use crate::process::{self, Port};
use crate::wait::{PATIENCE, eventually_ok};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// Any program that listens on loopback, stopped on drop.
#[derive(Debug)]
pub struct Program {
    child: Child,
    port: Port,
    _directory: TempDir,
}

impl Program {
    /// Runs what `command` makes of a free address and an empty directory, and waits until it listens there.
    ///
    /// # Panics
    ///
    /// If it cannot be run, or ends first.
    #[track_caller]
    pub fn start(command: impl FnOnce(SocketAddr, &Path) -> Command) -> Self {
        let directory = TempDir::with_prefix("testbed-").expect("a temporary directory");
        let (port, log_path) = (Port::reserve(Ipv4Addr::LOCALHOST.into()), directory.path().join("log"));
        let log = fs::File::create(&log_path).expect("a log file");
        let mut command = command(port.address, directory.path());
        let name = command.get_program().to_owned();
        command.current_dir(&directory).stdin(Stdio::null()).stdout(log.try_clone().expect("a log file")).stderr(log);
        let child = process::spawn(command).unwrap_or_else(|error| panic!("cannot run {name:?}: {error}"));
        let mut program = Self { child, port, _directory: directory };
        eventually_ok(PATIENCE, || {
            if let Ok(Some(status)) = program.child.try_wait() {
                panic!("{name:?} ended with {status}:\n{}", fs::read_to_string(&log_path).unwrap_or_default());
            }
            TcpStream::connect(program.address())
        });
        program
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
