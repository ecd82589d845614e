//! From the global options to a client. No message here holds the address or the password.

use std::{ffi::OsStr, fs::File, io, io::Read};

use leasehold::{Builder, Client};

use crate::{
    args::Global,
    exit::{Exit, Failure},
    text,
};

const LONGEST_PASSWORD_FILE: usize = 64 * 1024;

/// A builder that does not wait for a grace period: `run` does that itself, and says so.
pub fn builder(global: &Global) -> Result<Builder, Failure> {
    let Some(url) = global.url.as_deref().filter(|url| !url.is_empty()) else {
        return Err(Failure::new(Exit::Usage, "no address; pass --url redis://HOST or set LEASEHOLD_URL"));
    };
    let builder = Client::builder(url).wait_out_grace(false);
    let Some(path) = global.password_file.as_deref().filter(|path| !path.is_empty()) else {
        return Ok(builder);
    };
    let password = read_password(path).map_err(|error| {
        let message = format!(
            "cannot use the password file {}: {error}; it must hold the password alone, \
             as one line of UTF-8",
            text::without_address(&path.to_string_lossy())
        );
        Failure::new(Exit::Usage, message)
    })?;
    Ok(builder.password(password))
}

pub async fn client(global: &Global) -> Result<Client, Failure> {
    Ok(builder(global)?.connect().await?)
}

fn read_password(path: &OsStr) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(LONGEST_PASSWORD_FILE as u64))?;
    if text.len() == LONGEST_PASSWORD_FILE {
        return Err(io::Error::other("it is too long"));
    }
    // Editors add a byte-order mark, line ends and blank lines. Spaces may be part of a password.
    let mut lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    match (lines.next(), lines.next()) {
        (Some(password), None) => Ok(password.to_owned()),
        (None, _) => Err(io::Error::other("it is empty")),
        _ => Err(io::Error::other("it has several lines")),
    }
}
