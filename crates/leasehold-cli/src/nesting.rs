//! A `run` never waits for a lock that a `run` around it holds.
//!
//! The environment lists the enclosing grants, and Redis is asked whether one of them holds the
//! name. So the same name on another server, or a variable that outlived its run, is no obstacle.

use std::env;

use leasehold::{Holder, Mode, Status};

use crate::exit::{Exit, Failure};

pub const VARIABLE: &str = "LEASEHOLD_ENCLOSING";

/// The variable's value for a command that runs under this grant.
pub fn with_grant(token: u64, wrapper_pid: u32) -> String {
    let outer = env::var(VARIABLE).unwrap_or_default();
    format!("{outer} {}", grant(token, wrapper_pid)).trim().into()
}

pub fn is_inside_a_run() -> bool {
    env::var_os(VARIABLE).is_some()
}

/// Fails if a `run` around this process is among the holders, unless both share the lock. Returns whether they do.
pub fn check(status: &Status, shared: bool) -> Result<bool, Failure> {
    let (name, enclosing) = (&status.name, env::var(VARIABLE).unwrap_or_default());
    let encloses = |holder: &&Holder| enclosing.split(' ').any(|outer| outer == grant(holder.token.get(), holder.pid));
    let Some(holder) = status.holders.iter().find(encloses) else { return Ok(false) };
    if shared && holder.mode == Mode::Shared {
        return Ok(true);
    }
    let message = format!(
        "\"{name}\" is already held by the enclosing `leasehold run` (pid {}), so a nested \
         run could wait forever; call the command directly, or use another name",
        holder.pid
    );
    Err(Failure::new(Exit::Usage, message))
}

fn grant(token: u64, pid: u32) -> String {
    format!("{token}@{pid}")
}
