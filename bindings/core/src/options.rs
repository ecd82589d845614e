//! What a client is made with, beside its address.

use std::path::PathBuf;
use std::time::Duration;

use leasehold::{Builder, Credentials};
use serde::Deserialize;

use crate::{Error, invalid};

/// The options of the library's [`Builder`]. What is set here overrides the address.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "the builder describes them")]
pub struct Options {
    pub prefix: Option<String>,
    pub lease_ms: Option<u64>,
    pub grace_ms: Option<u64>,
    pub grace_off: bool,
    pub mirror_off: bool,
    pub label: Option<String>,
    /// It needs `password`, and allows [`Client::set_credentials`](crate::Client::set_credentials).
    pub username: Option<String>,
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    pub sentinel_username: Option<String>,
    pub sentinel_password: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub tls_server_name: Option<String>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Options {
    /// Reads an object with any of the fields. `null` is the same as leaving out one that is optional.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        // The parser's own message quotes the value, which may be a password.
        serde_json::from_str(json).map_err(|_| invalid("an option is unknown or of the wrong type; check each one"))
    }

    pub(crate) fn credentials(&self) -> Result<Option<Credentials>, Error> {
        match (&self.username, &self.password) {
            (Some(username), Some(password)) => Ok(Some(Credentials::new(username, password))),
            (Some(_), None) => Err(invalid("`username` needs `password`; give both, or put the user in the address")),
            (None, _) => Ok(None),
        }
    }

    pub(crate) fn builder(self, address: &str) -> Result<Builder, Error> {
        fn set<T>(builder: Builder, value: Option<T>, setter: impl FnOnce(Builder, T) -> Builder) -> Builder {
            if let Some(value) = value { setter(builder, value) } else { builder }
        }
        let sentinel = match (self.sentinel_username, self.sentinel_password) {
            (Some(_), None) => return Err(invalid("`sentinel_username` needs `sentinel_password`; give both")),
            (user, password) => password.map(|password| Credentials::new(user.unwrap_or("default".into()), password)),
        };
        let mut builder = leasehold::Client::builder(address);
        builder = match (self.cert_file, self.key_file) {
            (Some(cert_file), Some(key_file)) => builder.client_certificate(cert_file, key_file),
            (None, None) => builder,
            _ => return Err(invalid("a client certificate needs both `cert_file` and `key_file`")),
        };
        builder = set(builder, self.prefix, Builder::prefix);
        builder = set(builder, self.lease_ms.map(Duration::from_millis), Builder::lease);
        builder = set(builder, self.grace_ms.map(Duration::from_millis), Builder::grace);
        builder = set(builder, self.label, Builder::label);
        builder = set(builder, self.password, Builder::password);
        builder = set(builder, self.password_file, Builder::password_file);
        builder = set(builder, self.tls_server_name, Builder::tls_server_name);
        builder = set(builder, sentinel, Builder::sentinel_credentials);
        builder = set(builder, self.ca_file, Builder::ca_file);
        builder = if self.grace_off { builder.grace_off() } else { builder };
        Ok(if self.mirror_off { builder.mirror_off() } else { builder })
    }
}
