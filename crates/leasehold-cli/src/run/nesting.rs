//! A `run` never waits for a lock that a `run` around it holds.
//!
//! The environment lists the enclosing grants, and Redis is asked whether one of them holds the
//! name. So the same name on another server, or a variable that outlived its run, is no obstacle.

use std::env;

use leasehold::{Client, Error};

use crate::exit::{Exit, Failure};

pub const VARIABLE: &str = "LEASEHOLD_ENCLOSING";

/// The variable's value for a command that runs under this grant.
pub fn with_grant(token: u64, wrapper_pid: u32) -> String {
    let outer = env::var(VARIABLE).unwrap_or_default();
    format!("{outer} {}", grant(token, wrapper_pid)).trim().into()
}

pub async fn refuse_same_name(client: &Client, name: &str) -> Result<(), Failure> {
    let Ok(enclosing) = env::var(VARIABLE) else {
        return Ok(());
    };
    let status = match client.status(name).await {
        Err(Error::Unreachable { .. }) => {
            client.ready().await?;
            client.status(name).await
        }
        status => status,
    };
    for holder in status?.holders {
        let held = grant(holder.token.get(), holder.pid);
        if enclosing.split(' ').any(|grant| grant == held) {
            let message = format!(
                "\"{name}\" is already held by the enclosing `leasehold run` (pid {}), so a nested \
                 run could wait forever; call the command directly, or use another name",
                holder.pid
            );
            return Err(Failure::new(Exit::Usage, message));
        }
    }
    Ok(())
}

fn grant(token: u64, pid: u32) -> String {
    format!("{token}@{pid}")
}
