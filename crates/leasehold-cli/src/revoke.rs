//! `break`. Without `--force` it returns only once the revoked holders are gone.

use leasehold::Client;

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
        refuse_pattern(&client, name).await?;
        print(&format!("\"{}\" is not held\n", escape(name)))?;
    }
    for holder in &holders {
        print(&(escape(&format!("\"{name}\" was {done} {}", text::holder(holder))) + "\n"))?;
    }
    Ok(Exit::Success)
}

/// A name may have a pattern's characters. But if it is free while names that it matches are held, "not held" misleads.
async fn refuse_pattern(client: &Client, name: &str) -> Result<(), Failure> {
    if !name.contains(['*', '?', '[']) {
        return Ok(());
    }
    // A user who may break a lock need not be allowed to list them.
    let matches = client.list(name).await.unwrap_or_default();
    let Some(example) = matches.iter().find(|status| status.name != name) else { return Ok(()) };
    let message = format!(
        "`break` takes one name, not a pattern, and nothing was broken. \"{name}\" matches {} in use, such as \"{}\"; \
         see them with `leasehold list`, and break each by its name",
        matches.len(),
        example.name
    );
    Err(Failure::new(Exit::Usage, message))
}
