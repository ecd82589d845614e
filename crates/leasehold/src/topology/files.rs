//! Files with secrets and certificates. They are replaced while clients run, so each connection reads them again.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Error;

/// It has room for a bundle of all public authorities.
const LONGEST_FILE: usize = 4 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub(super) struct Purpose {
    /// What errors call the file.
    pub name: &'static str,
    /// What it must hold.
    pub fix: &'static str,
}

#[derive(Clone)]
pub(super) struct UserFile {
    purpose: Purpose,
    path: PathBuf,
    last_read: Arc<Mutex<Vec<u8>>>,
}

impl UserFile {
    pub fn open(purpose: Purpose, path: &Path) -> Result<Self, Error> {
        let file = Self { purpose, path: path.to_owned(), last_read: Arc::default() };
        let first = read(path).map_err(|error| file.unusable(&error).caused_by(error))?;
        Ok(Self { last_read: Arc::new(first.into()), ..file })
    }

    /// What it holds now. What it last held stands in for a pipe, and for a file that is gone, empty or forbidden, as
    /// while it is replaced, or after the process has given up its privileges.
    pub fn contents(&self) -> Vec<u8> {
        let contents = self.path.is_file().then(|| read(&self.path).ok()).flatten();
        let mut last_read = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(contents) = contents {
            *last_read = contents;
        }
        last_read.clone()
    }

    pub fn unusable(&self, reason: impl fmt::Display) -> Error {
        Error::invalid(format!("cannot use {self:?}: {reason}; {}", self.purpose.fix))
    }
}

impl fmt::Debug for UserFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An address or a key may have been given in the place of the path.
        let is_secret = ["://", "password=", "-----"].iter().any(|mark| self.path.to_string_lossy().contains(mark));
        write!(f, "{} {:?}", self.purpose.name, if is_secret { Path::new("...") } else { &self.path })
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST_FILE as u64).read_to_end(&mut bytes)?;
    match bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes) {
        [] => Err(io::Error::other("it is empty")),
        _ if bytes.len() == LONGEST_FILE => Err(io::Error::other("it is too long")),
        contents => Ok(contents.to_vec()),
    }
}

/// For the error of a file that was usable at first. It is probably being replaced, so that is an outage, and ends no wait.
pub(super) fn may_be_half_written(error: Error) -> Error {
    Error::unreachable(error.to_string()).caused_by(error)
}
