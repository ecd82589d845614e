//! Users and passwords, and where each connection gets them from.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::files::{Purpose, UserFile};
use crate::Error;

const PASSWORD_FILE: Purpose =
    Purpose { name: "the password file", fix: "it must hold the password alone, as one line of UTF-8" };

/// A Redis user and password. `Debug` hides both, as a mistyped address can put one in the other's place.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
}

impl Credentials {
    /// The credentials of an ACL user. A server with only `requirepass` has the user `default`.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), password: Some(password.into()) }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(crate) type CredentialsCallback = Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

#[derive(Clone, Debug)]
pub(crate) struct PasswordFile(UserFile);

impl PasswordFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = Self(UserFile::open(PASSWORD_FILE, path)?);
        file.password()?;
        Ok(file)
    }

    pub(super) fn password(&self) -> Result<String, Error> {
        let text = String::from_utf8(self.0.contents()).map_err(|_| self.0.unusable("it is not UTF-8"))?;
        // Editors add line ends and blank lines. Spaces may be part of a password.
        let mut lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
        match (lines.next(), lines.next()) {
            (Some(password), None) => Ok(password.to_owned()),
            (None, _) => Err(self.0.unusable("it is empty")),
            _ => Err(self.0.unusable("it has several lines")),
        }
    }

    /// What to do when Redis refuses the password.
    pub(super) fn fix(&self) -> String {
        if self.password().is_ok_and(|password| password.trim() != password) {
            return format!("{:?} has spaces around the password, which count as part of it; remove them", self.0);
        }
        format!("check the user in the address, and that {:?} has the current password and can be read", self.0)
    }
}
