//! The command's process. It executes nothing until it is given a token.
//!
//! It is forked before any signal handler is installed and before the keeper leaves the session.
//! So it has the caller's signal settings, process group and terminal, and is never unwatched.

use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    path::Path,
    process::Command,
};

use rustix::process::Pid;

use super::platform;
use crate::{
    args::Run,
    exit::{Exit, Failure},
    nesting, text,
};

pub struct Launch {
    pub pid: Pid,
    /// Carries the token one way, and a byte the other way if `exec` fails.
    gate: UnixStream,
}

impl Launch {
    pub fn fork(options: &Run, wrapper: Pid) -> io::Result<Self> {
        let (gate, mut inside) = UnixStream::pair()?;
        let (pid, gate) = super::fork(gate, move || {
            platform::die_with_parent();
            let mut token = [0; 8];
            if inside.read_exact(&mut token).is_err() {
                return Exit::Success;
            }
            let failure = exec(options, u64::from_ne_bytes(token), wrapper);
            let _ = inside.write_all(b"!");
            failure.report()
        })?;
        gate.set_nonblocking(true)?;
        Ok(Self { pid, gate })
    }

    pub fn start(&mut self, token: u64) {
        // If a signal has killed the process meanwhile, its exit status will tell.
        let _ = self.gate.write_all(&token.to_ne_bytes());
    }

    /// To be asked once, after the process has ended.
    pub fn exec_failed(&mut self) -> bool {
        matches!(self.gate.read(&mut [0]), Ok(1))
    }
}

/// By default the program's name alone: its arguments may hold secrets, and anyone can read a label.
pub fn label(options: &Run) -> String {
    let name = Path::new(program(options)).file_name().unwrap_or_default();
    let label = options.label.clone();
    label.unwrap_or_else(|| name.to_string_lossy().into())
}

fn program(options: &Run) -> &OsStr {
    options.command.first().map_or("/bin/sh".as_ref(), AsRef::as_ref)
}

fn exec(options: &Run, token: u64, wrapper: Pid) -> Failure {
    let program = program(options);
    let mut command = Command::new(program);
    match &options.shell_line {
        Some(line) => command.arg("-c").arg(line),
        None => command.args(options.command.iter().skip(1)),
    };
    let enclosing = nesting::with_grant(token, wrapper.as_raw_pid().unsigned_abs());
    let error = command
        .env("LEASEHOLD_NAME", &options.name)
        .env("LEASEHOLD_TOKEN", token.to_string())
        .env(nesting::VARIABLE, enclosing)
        .exec();
    let (exit, fix) = match error.kind() {
        io::ErrorKind::NotFound => (Exit::NotFound, "check PATH, or use -c for a shell line"),
        _ => (Exit::NotRunnable, "it must be an executable file"),
    };
    let program = text::without_address(&program.to_string_lossy());
    Failure::new(exit, format!("cannot run \"{program}\": {error}; {fix}"))
}
