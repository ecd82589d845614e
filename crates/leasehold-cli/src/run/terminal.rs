//! A command that is killed does not leave the terminal broken.
//!
//! A shell repairs its terminal after a job that dies of a signal, but sees the wrapper exit in order.

use std::io::{self, IsTerminal};

use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal, killpg},
        termios::{SetArg, Termios, tcgetattr, tcsetattr},
    },
    unistd::{getpgrp, tcgetpgrp, tcsetpgrp},
};

pub struct Terminal(Termios);

impl Terminal {
    /// `None` in the background and in a pipeline, where the settings may be another program's.
    pub fn save() -> Option<Self> {
        let is_ours = io::stdout().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp());
        tcgetattr(io::stdin()).ok().filter(|_| is_ours).map(Self)
    }

    /// Does nothing if the job has moved to the background.
    pub fn restore(self) -> nix::Result<()> {
        let foreground = tcgetpgrp(io::stdin())?;
        if foreground != getpgrp() {
            if killpg(foreground, None) != Err(Errno::ESRCH) {
                return Ok(());
            }
            // The command took the foreground, as an interactive shell does, and died with it.
            SigSet::from(Signal::SIGTTOU).thread_block()?;
            tcsetpgrp(io::stdin(), getpgrp())?;
        }
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0)
    }
}
