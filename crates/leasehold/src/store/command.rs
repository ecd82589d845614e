//! Requests that hold no lock.

use redis::{Arg, Cmd, Value};

use super::inspect::INSPECT_SHA;
use super::{Inspection, PrimaryInfo, Store};

#[derive(Debug)]
pub(crate) enum Command {
    /// The inspection script's own arguments. Its header is written when it is sent.
    Inspect(Cmd),
    Read(Cmd),
    Write(Cmd),
}

impl Command {
    /// Whether it may be sent again when its reply is lost.
    pub fn may_repeat(&self) -> bool {
        !matches!(self, Self::Write(_))
    }

    /// Whether `reply` says that it came to the wrong node, or without a fresh round.
    pub fn must_be_repeated(&self, reply: &Value) -> bool {
        matches!(self, Self::Inspect(_)) && Inspection::is_refusal(reply)
    }
}

impl Store {
    pub fn encode_call(&self, command: &Command, primary: &PrimaryInfo) -> Cmd {
        match command {
            Command::Read(command) | Command::Write(command) => command.clone(),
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
