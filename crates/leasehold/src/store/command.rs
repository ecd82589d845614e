//! Requests that hold no lock.

use redis::{Arg, Cmd, Value};

use super::inspect::INSPECT_SHA;
use super::{Inspection, PrimaryInfo, ProcessState, Role, Store};

#[derive(Debug)]
pub(crate) enum Command {
    /// The inspection script's own arguments. Its header is written when it is sent.
    Inspect(Cmd),
    Read(Cmd),
    Write(Cmd),
    /// Asks a process for its [`ProcessState`], until it has one of these roles.
    AwaitRole(&'static [Role]),
}

impl Command {
    /// Whether it may be sent again when its reply is lost.
    pub fn may_repeat(&self) -> bool {
        !matches!(self, Self::Write(_))
    }

    /// Whether `reply` says that it came to the wrong node, without a fresh round, or too early.
    pub fn must_be_repeated(&self, reply: &Value) -> bool {
        match self {
            Self::Inspect(_) => Inspection::is_refusal(reply),
            Self::AwaitRole(roles) => ProcessState::decode(reply).is_some_and(|state| !roles.contains(&state.role)),
            Self::Read(_) | Self::Write(_) => false,
        }
    }
}

impl Store {
    pub fn encode_call(&self, command: &Command, primary: &PrimaryInfo) -> Cmd {
        match command {
            Command::Read(command) | Command::Write(command) => command.clone(),
            Command::AwaitRole(_) => redis::cmd("INFO").arg("server").arg("replication").take(),
            Command::Inspect(arguments) => {
                let mut call = redis::cmd("EVALSHA");
                self.write_header(call.arg(&*INSPECT_SHA).arg(0), primary, 0, false, false);
                for argument in arguments.args_iter() {
                    if let Arg::Simple(bytes) = argument {
                        call.arg(bytes);
                    }
                }
                call
            }
        }
    }
}
