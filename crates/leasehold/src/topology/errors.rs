//! Redis's errors in our terms. They are told apart by code, as the wording differs between servers.

use std::io;

use redis::{ErrorKind, RedisError, RedisResult, Value};
use rustix::io::Errno;

use super::Endpoint;
use crate::Error;
use crate::settings::Topology;
use crate::store::ACL_FIX;

const UNRENAME: &str = "remove its `rename-command` from the server's configuration, and restrict it with ACL rules";

/// Why a request on an open connection failed.
pub(crate) enum Refusal {
    Broken(Error),
    NoScript,
    /// It is no longer the primary. A new link follows its name to the new one.
    Demoted(Error),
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
            Self::Broken(error) | Self::Demoted(error) | Self::Node(error) | Self::Request(error) => error,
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
    let cannot_serve = || Error::unreachable(format!("{endpoint} cannot serve just now: {code} {detail}"));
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
        "READONLY" => Refusal::Demoted(demoted(endpoint)),
        // A primary that was demoted gives these while it catches up.
        "LOADING" | "MASTERDOWN" => Refusal::Demoted(cannot_serve()),
        "BUSY" | "CLUSTERDOWN" | "NOREPLICAS" | "MISCONF" | "NOAUTH" => Refusal::Node(cannot_serve()),
        _ => Refusal::Request(Error::unfit(match unknown_command(detail) {
            Some(command) => format!("{endpoint} lacks the command {command}, which leasehold needs; {UNRENAME}"),
            None => format!("{endpoint} refused a request: {code} {detail}"),
        })),
    }
}

/// Reads `unknown command 'NAME', with args beginning with: ...`. The arguments may hold a password.
fn unknown_command(detail: &str) -> Option<&str> {
    let (words, rest) = detail.split_once(['\'', '`'])?;
    let is_unknown = ["unknown command ", "unsupported command "].iter().any(|it| words.eq_ignore_ascii_case(it));
    rest.split(['\'', '`']).next().filter(|_| is_unknown)
}

pub(super) fn demoted(endpoint: &Endpoint) -> Error {
    Error::unreachable(format!("{endpoint} has become a replica; is it failing over?"))
}

/// Inside a script a denial has the code ERR.
pub(crate) fn is_denial(code: &str, detail: &str) -> bool {
    code == "NOPERM"
        || ["ACL failure", "The user executing the script", "NOPERM"].iter().any(|text| detail.contains(text))
}

fn denial(endpoint: &Endpoint, detail: &str) -> Error {
    Error::Denied { message: format!("{endpoint} denied a permission ({detail}); {ACL_FIX}") }
}

pub(super) fn handshake_error(endpoint: &Endpoint, tls: bool, login_fix: &str, error: &RedisError) -> Error {
    let detail = error.detail().unwrap_or_default();
    let lower = detail.to_ascii_lowercase();
    let selecting = error.to_string().contains("refused to switch database");
    // This reply quotes the arguments of HELLO, the password among them.
    let unknown = !selecting && (lower.starts_with("unknown command") || lower.starts_with("unsupported command"));
    if error.kind() == ErrorKind::RESP3NotSupported || error.code() == Some("NOPROTO") || unknown {
        return lacks_resp3(endpoint);
    }
    // Kvrocks says ERR.
    let is_about_login = matches!(error.code(), Some("WRONGPASS" | "NOAUTH"))
        || ["invalid password", "client sent auth"].iter().any(|words| lower.starts_with(words));
    if error.kind() == ErrorKind::AuthenticationFailed || is_about_login {
        return Error::Denied { message: format!("{endpoint} refused the credentials, or needs some; {login_fix}") };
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
    if let Some(code) = error.code().filter(|_| !lower.contains("auth")) {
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

pub(super) fn lacks_resp3(endpoint: &Endpoint) -> Error {
    Error::unfit(format!(
        "{endpoint} does not speak RESP3, which leasehold needs: it is too old, or a proxy such as twemproxy, or \
         `rename-command` has taken its HELLO; connect straight to Redis 7.0 or later, or Valkey"
    ))
}

pub(super) fn too_old(endpoint: &Endpoint, version: &str) -> Error {
    Error::unfit(format!(
        "{endpoint} is too old (Redis {version}) to have script flags; leasehold needs Redis 7.0 or later, or Valkey"
    ))
}

pub(super) fn cannot_reach(endpoint: &Endpoint, error: io::Error) -> Error {
    system_error(&format!("reach {endpoint}"), error, "check the address, and that the server is running")
}

pub(super) fn cannot_resolve(host: &str, error: io::Error) -> Error {
    system_error(&format!("resolve {host}"), error, "check the address, and this machine's DNS")
}

fn system_error(action: &str, error: io::Error, fix: &str) -> Error {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE) => Error::exhausted(action, error),
        _ => Error::unreachable(format!("cannot {action}: {error}; {fix}")).caused_by(error),
    }
}

pub(super) fn silent(endpoint: &Endpoint) -> Error {
    Error::unreachable(format!(
        "{endpoint} did not answer in time; check the network, and use rediss only if the port speaks TLS"
    ))
}

/// What to do when some of `size` witnesses do not answer. A client cannot tell whether they are gone for good or only
/// cut off from it, so it never stops counting them by itself.
pub(crate) fn fix_for_silent_witnesses(topology: Topology, size: usize) -> String {
    let retire = match topology {
        Topology::Sentinel => {
            "if they were replaced or retired, run `SENTINEL RESET <service>` on each of the others in turn"
        }
        _ => {
            "if they are gone for good, run `CLUSTER FORGET <id>` on each of the others, and take them out of the address"
        }
    };
    let grow = match (size, topology) {
        (3.., _) => "",
        (_, Topology::Sentinel) => "; two cannot spare one, so add a third sentinel",
        _ => "; two cannot spare one, so add a third node, such as a second replica",
    };
    format!("bring the rest back, or {retire}{grow}")
}
