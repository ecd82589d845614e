//! From the global options to a client. No message here holds the address or the password.

use leasehold::{Builder, Client};

use crate::{
    args::Global,
    exit::{Exit, Failure},
};

/// A builder that does not wait for a grace period: `run` does that itself, and says so.
pub fn builder(global: &Global) -> Result<Builder, Failure> {
    let Some(url) = global.url.as_deref().filter(|url| !url.is_empty()) else {
        return Err(Failure::new(Exit::Usage, "no address; pass --url redis://HOST or set LEASEHOLD_URL"));
    };
    let builder = Client::builder(url).wait_out_grace(false);
    match global.password_file.as_deref().filter(|path| !path.is_empty()) {
        Some(path) => Ok(builder.password_file(path)),
        None => Ok(builder),
    }
}

pub async fn client(global: &Global) -> Result<Client, Failure> {
    Ok(builder(global)?.connect().await?)
}
