//! What was pasted from another client's settings is shown our form. Of the text, only hosts are ever repeated.

use crate::Error;

pub(super) const FORMS: &str = "redis://host:6379, redis+unix:///path, redis+sentinel://h1:26379,h2:26379/service, \
    redis+cluster://h1:7000,h2:7000 or redis+quorum://h1,h2,h3 (rediss for TLS)";
pub(super) const ALWAYS_VERIFIED: &str =
    "the server's certificate is always verified, so give its authority, or that very certificate, as ca_file";
const OPTIONS: &str = "prefix, lease, grace, mirror, label, db, sentinel_username, sentinel_password, ca_file, \
    cert_file, key_file and tls_server_name";

/// Refuses an address in quotes, and a connection string such as `host:6380,password=...,ssl=True`.
pub(super) fn check_form(text: &str) -> Result<(), Error> {
    if text.starts_with(['"', '\'', '`', '“', '‘', '<']) {
        return Err(Error::invalid(format!("the address is quoted; write it without the quotes, as {FORMS}")));
    }
    let scheme = text.split_once("://").filter(|(scheme, _)| !scheme.contains(','));
    let list = scheme.map_or(text, |(_, rest)| rest.split(['/', '?']).next().unwrap_or(rest));
    let parts: Vec<String> = list.split(',').map(|part| part.replace(' ', "").to_ascii_lowercase()).collect();
    let setting = |name: &str| parts.iter().find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
    let hosts: Vec<&str> = parts.iter().map(String::as_str).take_while(|part| is_host(part)).collect();
    // In our own form, what comes first and is not a host is a login, whose password may hold anything.
    let has_login = scheme.is_some() && hosts.is_empty();
    if has_login || parts.len() == 1 || ["password", "ssl", "abortconnect", "servicename"].map(setting) == [None; 4] {
        return Ok(());
    }
    let tls = if setting("ssl") == Some("true") { "s" } else { "" };
    let (topology, path) = match (setting("servicename"), hosts.len()) {
        (Some(_), _) => ("+sentinel", "/SERVICE"),
        (None, 2..) => ("+cluster", ""),
        _ => ("", ""),
    };
    let login = match (setting("user"), setting("password")) {
        (Some(_), _) => "USER:PASSWORD@",
        (None, Some(_)) => ":PASSWORD@",
        (None, None) => "",
    };
    let hosts = if hosts.is_empty() { "HOST:PORT".to_owned() } else { hosts.join(",") };
    Err(Error::invalid(format!(
        "the address is another client's connection string; write it as redis{tls}{topology}://{login}{hosts}{path}, \
         with special characters in a password percent-encoded"
    )))
}

fn is_host(text: &str) -> bool {
    let (host, port) = text.split_once(':').unwrap_or((text, "0"));
    !host.is_empty()
        && port.parse::<u16>().is_ok()
        && host.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
}

pub(super) fn unknown_scheme(scheme: &str) -> Error {
    if scheme.contains([' ', '=', ':']) {
        return Error::invalid(format!("the address has other text before its scheme; write it alone, as {FORMS}"));
    }
    let ours = match scheme {
        _ if scheme.contains("sentinel") => {
            "redis+sentinel://[user:password@]h1:26379,h2:26379/service (rediss for TLS)"
        }
        _ if scheme.contains("cluster") => "redis+cluster://[user:password@]h1:7000,h2:7000 (rediss for TLS)",
        _ if scheme.contains("socket") => "redis+unix://[user:password@]/path",
        _ => FORMS,
    };
    Error::invalid(format!("the address has an unknown scheme; write it as {ours}"))
}

/// `shown` is as much of `name` as may be repeated.
pub(super) fn unknown_option(name: &str, shown: &str) -> Error {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let fix = match name {
        "user" | "username" | "pass" | "password" | "auth" => "credentials go before the host, as user:password@host",
        "ssl" | "tls" => "for TLS, begin the address with rediss",
        _ if has(&["verify", "insecure", "cert_reqs", "check_hostname", "unauthorized"]) => ALWAYS_VERIFIED,
        _ => &format!("use {OPTIONS}"),
    };
    Error::invalid(format!("the address has an unknown option{shown}; {fix}"))
}
