//! `break`. Without `--force` it returns only once the revoked holders are gone.

use crate::{
    args::Global,
    connect,
    exit::{Exit, Failure},
    output::print,
    text::{self, escape},
};

pub async fn revoke(global: &Global, name: &str, force: bool) -> Result<Exit, Failure> {
    let client = connect::client(global).await?;
    let (holders, done) = if force {
        (client.force_release(name).await?, "taken by force from")
    } else {
        (client.revoke(name).await?, "revoked from")
    };
    if holders.is_empty() {
        print(&format!("\"{}\" is not held\n", escape(name)))?;
    }
    for holder in &holders {
        print(&(escape(&format!("\"{name}\" was {done} {}", text::holder(holder))) + "\n"))?;
    }
    Ok(Exit::Success)
}
