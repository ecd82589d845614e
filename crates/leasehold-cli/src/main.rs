//! The `leasehold` command. `main` only turns a result into a message and an exit status.

#![deny(unsafe_code)]

mod acquire;
mod args;
mod connect;
mod doctor;
mod exit;
mod inspect;
mod json;
mod manual;
mod nesting;
mod output;
mod progress;
mod reserve;
mod revoke;
mod run;
mod table;
mod text;

use std::process::ExitCode;

use args::{Action, Args};
use exit::{Exit, Failure};

fn main() -> ExitCode {
    let exit = Args::from_command_line().and_then(dispatch).unwrap_or_else(Failure::report);
    exit.finish()
}

fn dispatch(Args { global, action }: Args) -> Result<Exit, Failure> {
    output::log_to_stderr(global.verbose);
    match action {
        Action::Run(options) => run::run(&global, &options),
        Action::Acquire(options) => block_on(reserve::acquire(&global, &options)),
        Action::Extend { time, reserved } => block_on(reserve::extend(&global, &reserved, time)),
        Action::Release(reserved) => block_on(reserve::release(&global, &reserved)),
        Action::Status { name, format } => block_on(inspect::status(&global, &name, format)),
        Action::List { glob, format } => block_on(inspect::list(&global, &glob, format)),
        Action::Watch { name, format } => block_on(inspect::watch(&global, &name, format)),
        Action::Break { name, force } => block_on(revoke::revoke(&global, &name, force)),
        Action::Doctor { format } => block_on(doctor::doctor(&global, format)),
        Action::Completions { shell } => manual::completions(shell),
        Action::Man => manual::man_page(),
    }
}

fn block_on(work: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A host-name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}
