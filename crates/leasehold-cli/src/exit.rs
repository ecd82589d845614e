//! Every way in which the process can end. The numbers are part of the interface.

use std::{fmt::Display, io, process::ExitCode};

use leasehold::Error;

use crate::output;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success,
    Usage,
    Unavailable,
    System,
    Busy,
    Lost,
    Denied,
    Overtime,
    NotRunnable,
    NotFound,
    /// The command's own status, or the one given with `-E`.
    Code(u8),
    Signal(i32),
    /// Ctrl-C. A shell leaves its loop or script only if the child dies of the signal.
    Interrupt,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Usage => 64,
            Self::Unavailable => 69,
            Self::System => 71,
            Self::Busy => 75,
            Self::Lost => 76,
            Self::Denied => 77,
            Self::Overtime => 124,
            Self::NotRunnable => 126,
            Self::NotFound => 127,
            Self::Code(code) => code,
            Self::Signal(signal) => 128 | signal as u8,
            Self::Interrupt => Self::Signal(libc::SIGINT).code(),
        }
    }

    pub fn finish(self) -> ExitCode {
        // PID 1 cannot die of its own signal.
        if self == Self::Interrupt && std::process::id() != 1 {
            let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
        }
        self.code().into()
    }
}

/// An early end, with what to tell the user.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: Option<String>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        let message = Some(message.to_string());
        Self { exit, message }
    }

    pub fn quiet(exit: Exit) -> Self {
        let message = None;
        Self { exit, message }
    }

    pub fn report(self) -> Exit {
        if let Some(message) = self.message {
            output::say(message);
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error {
            Error::Invalid { .. }
            | Error::Unsupported { .. }
            | Error::PermitMismatch { .. }
            | Error::UnsafeMix { .. } => Exit::Usage,
            Error::Denied { .. } => Exit::Denied,
            Error::Lost { .. } | Error::NotReserved { .. } => Exit::Lost,
            Error::Exhausted { .. } => Exit::System,
            Error::Foreign { .. } => Exit::Busy,
            _ => Exit::Unavailable,
        };
        Self::new(exit, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Exit::System, format!("a system call failed: {error}"))
    }
}
