//! Redis's errors in our terms. They are told apart by code, as the wording differs between servers.

use std::io;

use redis::{ErrorKind, RedisError, RedisResult, Value};
use rustix::io::Errno;

use super::{Endpoint, Role};
use crate::Error;
use crate::store::ACL_FIX;

/// Why a request on an open connection failed.
pub(crate) enum Refusal {
    Broken(Error),
    NoScript,
    /// The node cannot serve just now.
    Node(Error),
    /// It is about this request.
    Request(Error),
    /// `MOVED` or `TRYAGAIN`.
    Misplaced,
    Ask(Endpoint),
}

impl Refusal {
    pub fn into_error(self) -> Error {
        match self {
            Self::Broken(error) | Self::Node(error) | Self::Request(error) => error,
            Self::NoScript => Error::no_answer(false),
            Self::Misplaced | Self::Ask(_) => Error::misplaced(),
        }
    }
}

/// A reply, unless it is an error. One that is nested in it is left there.
pub(super) fn checked(endpoint: &Endpoint, reply: RedisResult<Value>) -> Result<Value, Refusal> {
    match reply {
        Ok(Value::ServerError(error)) => Err(refusal(endpoint, &error.into())),
        reply => reply.map_err(|error| refusal(endpoint, &error)),
    }
}

pub(crate) fn refusal(endpoint: &Endpoint, error: &RedisError) -> Refusal {
    let detail = error.detail().unwrap_or_default();
    let Some(code) = error.code() else {
        return Refusal::Broken(
            Error::unreachable(format!("the connection to {endpoint} broke: {error}")).caused_by(error.clone()),
        );
    };
    match code {
        _ if is_denial(code, detail) => Refusal::Request(denial(endpoint, detail)),
        // Locks are kept regardless of memory, so only a fenced write meets this.
        "OOM" => Refusal::Request(Error::unreachable(format!(
            "{endpoint} is out of memory; free some, or raise `maxmemory`"
        ))),
        "NOSCRIPT" => Refusal::NoScript,
        "MOVED" | "TRYAGAIN" => Refusal::Misplaced,
        "ASK" => {
            let target = error.redirect_node().and_then(|(target, _)| Endpoint::announced(target, endpoint));
            target.map_or(Refusal::Misplaced, Refusal::Ask)
        }
        "READONLY" => {
            Refusal::Node(Error::unreachable(format!("{endpoint} has become a replica; is it failing over?")))
        }
        "LOADING" | "BUSY" | "CLUSTERDOWN" | "MASTERDOWN" | "NOREPLICAS" | "MISCONF" | "NOAUTH" => {
            Refusal::Node(Error::unreachable(format!("{endpoint} cannot serve just now: {code} {detail}")))
        }
        _ => Refusal::Request(Error::unfit(format!("{endpoint} refused a request: {code} {detail}"))),
    }
}

/// Inside a script a denial has the code ERR.
pub(crate) fn is_denial(code: &str, detail: &str) -> bool {
    code == "NOPERM"
        || ["ACL failure", "The user executing the script", "NOPERM"].iter().any(|text| detail.contains(text))
}

fn denial(endpoint: &Endpoint, detail: &str) -> Error {
    Error::Denied { message: format!("{endpoint} denied a permission ({detail}); {ACL_FIX}") }
}

pub(super) fn handshake_error(endpoint: &Endpoint, role: Role, tls: bool, error: &RedisError) -> Error {
    let detail = error.detail().unwrap_or_default();
    let selecting = error.to_string().contains("refused to switch database");
    // This reply quotes the arguments of HELLO, the password among them.
    let unknown = !selecting && detail.to_ascii_lowercase().starts_with("unknown command");
    if error.kind() == ErrorKind::RESP3NotSupported || error.code() == Some("NOPROTO") || unknown {
        return too_old(endpoint, "older than 6.0, or a proxy without RESP3");
    }
    if error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("WRONGPASS" | "NOAUTH")) {
        let fix = match role {
            Role::Data => "give them as redis://user:password@host, with special characters percent-encoded",
            Role::Sentinel => "a sentinel has its own, which go in the options sentinel_username and sentinel_password",
        };
        return Error::Denied { message: format!("{endpoint} refused the credentials, or needs some; {fix}") };
    }
    if selecting {
        // The crate has dropped the error's code.
        if detail.contains("no permissions") {
            return denial(endpoint, detail);
        }
        return Error::unfit(format!(
            "{endpoint} refused the database number ({detail}); use one that it has, or redis+cluster:// or \
             redis+sentinel:// if that is what it is"
        ));
    }
    // Too many clients, say, or protected mode.
    if let Some(code) = error.code().filter(|_| !detail.to_ascii_lowercase().contains("auth")) {
        return Error::unreachable(format!("{endpoint} turned the connection away: {code} {detail}"));
    }
    let (reason, fix) = match (error.is_io_error(), tls) {
        (true, true) => (error.to_string(), "if it asks for a client certificate, give cert_file and key_file"),
        (true, false) => (error.to_string(), "if it expects TLS, begin the address with rediss"),
        (false, _) => ("its answer is not Redis's".to_owned(), "check the host and the port"),
    };
    let failed = Error::unreachable(format!("{endpoint} did not complete the handshake ({reason}); {fix}"));
    // Any other error may quote the answer, and that may quote the password.
    if error.is_io_error() { failed.caused_by(error.clone()) } else { failed }
}

pub(super) fn too_old(endpoint: &Endpoint, version: &str) -> Error {
    Error::unfit(format!("{endpoint} is too old (Redis {version}); leasehold needs Redis 7.0 or later, or Valkey"))
}

pub(super) fn cannot_reach(endpoint: &Endpoint, error: io::Error) -> Error {
    if let Some(Errno::MFILE | Errno::NFILE) = Errno::from_io_error(&error) {
        return Error::exhausted(&format!("connect to {endpoint}"), error);
    }
    let fix = match error.kind() {
        io::ErrorKind::InvalidData => "check that it speaks TLS under this name, and give its CA as ca_file",
        _ => "check the address, and that the server is running",
    };
    Error::unreachable(format!("cannot reach {endpoint}: {error}; {fix}")).caused_by(error)
}

pub(super) fn silent(endpoint: &Endpoint) -> Error {
    Error::unreachable(format!(
        "{endpoint} did not answer in time; check the network, and use rediss only if the port speaks TLS"
    ))
}
