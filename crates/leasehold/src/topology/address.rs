//! The address, as `redis[s][+topology]://[user:password@]hosts[/path][?options]`.
//!
//! A mistyped address can have its password anywhere, so no error here repeats any part that could be one.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::foreign::{self, ALWAYS_VERIFIED, FORMS};
use super::{Credentials, PasswordFile};
use crate::Error;
use crate::settings::Topology;

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Endpoint {
    /// Reads the `host:port` that a server announced. If it does not know the host, it means that of `asked`.
    pub fn announced(text: &str, asked: &Self) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match (host.trim_matches(['[', ']']), asked) {
            ("" | "?", Self::Tcp { host, .. }) => host,
            (host, _) => host,
        };
        Some(Self::Tcp { host: host.to_owned(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// The PEM files that TLS uses, and the name to verify in place of each host's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Certificates {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub server_name: Option<String>,
}

/// What the builder can set. So can the address's query, apart from the password file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub prefix: Option<String>,
    pub label: Option<String>,
    pub lease: Option<Duration>,
    /// `Some(None)` is `off`.
    pub grace: Option<Option<Duration>>,
    pub mirror_off: bool,
    pub sentinel_credentials: Credentials,
    pub password_file: Option<PasswordFile>,
    pub certificates: Certificates,
}

#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub topology: Topology,
    pub tls: bool,
    pub endpoints: Vec<Endpoint>,
    /// The name under which the sentinels know the primary.
    pub service: String,
    pub db: u32,
    pub credentials: Credentials,
    pub options: Options,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        foreign::check_form(text)?;
        // A socket's address may leave out its empty host, as unix:/path.
        let socket = || text.split_once(':').filter(|(scheme, path)| scheme.ends_with("unix") && path.starts_with('/'));
        let Some((scheme, rest)) = text.split_once("://").or_else(socket) else {
            return Err(Error::invalid(format!("the address has no scheme; write it as {FORMS}")));
        };
        let scheme = scheme.to_ascii_lowercase().replacen("valkey", "redis", 1);
        let (protocol, topology) =
            if scheme == "unix" { ("redis", "unix") } else { scheme.split_once('+').unwrap_or((&scheme, "")) };
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let hosts: Vec<&str> = hosts.split(',').map(str::trim).collect();
        let unix = topology == "unix";
        let topology = match (protocol, topology) {
            ("redis" | "rediss", "") | ("redis", "unix") => Topology::Single,
            ("redis" | "rediss", "sentinel") => Topology::Sentinel,
            ("redis" | "rediss", "cluster") => Topology::Cluster,
            ("redis" | "rediss", "quorum") => Topology::Quorum(hosts.len()),
            _ => return Err(foreign::unknown_scheme(&scheme)),
        };
        if protocol == "rediss" && tail.ends_with("#insecure") {
            return Err(Error::invalid(format!("remove #insecure from the address: {ALWAYS_VERIFIED}")));
        }
        if tail.contains('#') || (tail.contains('@') && !unix) {
            return Err(Error::invalid(
                "the address has a '#', or an '@' after its host; percent-encode special characters in a password \
                 or an option: '@' as %40, '#' as %23, '/' as %2F and '?' as %3F",
            ));
        }
        // A URL has one host, so the hosts are parsed apart from the rest.
        let url = Url::parse(&format!("redis://{user}@host{tail}"))
            .map_err(|error| Error::invalid(format!("the address is not a URL ({error}); write it as {FORMS}")))?;
        let mut address = Self {
            topology,
            tls: protocol == "rediss",
            endpoints: Vec::new(),
            service: String::new(),
            db: 0,
            credentials: Credentials {
                username: Some(decode(url.username())?).filter(|name| !name.is_empty()),
                password: url.password().map(decode).transpose()?,
            },
            options: Options::default(),
        };
        if unix {
            address.read_socket(&hosts, url.path())?;
        } else {
            address.read_hosts(&hosts)?;
            address.read_path(url.path())?;
        }
        address.read_options(url.query().unwrap_or_default())?;
        if address.topology == Topology::Cluster && address.db != 0 {
            return Err(Error::invalid("a Cluster has only database 0; remove the number, and use `prefix` instead"));
        }
        Ok(address)
    }

    fn read_socket(&mut self, hosts: &[&str], path: &str) -> Result<(), Error> {
        if !matches!(hosts, ["" | "localhost"]) || path.len() < 2 || (path.contains(':') && path.contains('@')) {
            return Err(Error::invalid(
                "a socket's address is redis+unix:///run/redis.sock, or redis+unix://user:password@/run/redis.sock",
            ));
        }
        self.endpoints.push(Endpoint::Unix(decode(path)?.into()));
        Ok(())
    }

    fn read_hosts(&mut self, hosts: &[&str]) -> Result<(), Error> {
        for (index, text) in hosts.iter().enumerate() {
            let bad = || {
                Error::invalid(format!(
                    "host {} of the address is missing or malformed; write host:port, with an IPv6 host in \
                     brackets, and with user:password@ before the first host",
                    index + 1
                ))
            };
            let url = Url::parse(&format!("redis://{text}")).map_err(|_| bad())?;
            let host = match url.host().ok_or_else(bad)? {
                Host::Ipv6(host) => host.to_string(),
                // Some clients take their options, the password among them, in the list of hosts.
                Host::Domain(host) if host.contains('=') => return Err(bad()),
                host => host.to_string().to_ascii_lowercase(),
            };
            let port = url.port().unwrap_or(if self.topology == Topology::Sentinel { 26379 } else { 6379 });
            let endpoint = Endpoint::Tcp { host, port };
            if !self.endpoints.contains(&endpoint) {
                self.endpoints.push(endpoint);
            } else if let Topology::Quorum(_) = self.topology {
                return Err(Error::invalid(format!("{endpoint} is listed twice and would vote twice; list it once")));
            }
        }
        match self.topology {
            Topology::Single if hosts.len() > 1 => Err(Error::invalid(
                "redis:// takes one host; for several, use redis+sentinel://, redis+cluster:// or redis+quorum://",
            )),
            Topology::Quorum(..3) => {
                Err(Error::invalid("a quorum needs three servers or more to survive one; for one, use redis://"))
            }
            _ => Ok(()),
        }
    }

    fn read_path(&mut self, path: &str) -> Result<(), Error> {
        if path.contains(['&', '=']) {
            return Err(Error::invalid("the address's path has a '&' or a '='; begin the options with a '?'"));
        }
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        if self.topology == Topology::Sentinel {
            let missing = "the address names no service; write it as redis+sentinel://h1:26379,h2:26379/mymaster";
            self.service = decode(segments.next().ok_or_else(|| Error::invalid(missing))?)?;
        }
        match (segments.next(), segments.next()) {
            (None, _) => Ok(()),
            (Some(db), None) => self.read_db(db),
            _ => Err(Error::invalid("the address's path has too many parts; it may end in a database number, as /2")),
        }
    }

    fn read_db(&mut self, db: &str) -> Result<(), Error> {
        let bad = |_| Error::invalid("the address's database is not a number; write it as /2, or leave it out");
        self.db = db.trim().parse().map_err(bad)?;
        Ok(())
    }

    fn read_options(&mut self, query: &str) -> Result<(), Error> {
        // An unescaped '&' would turn the rest of a password into an option.
        let secret = query.to_ascii_lowercase().contains("pass");
        let quote = |text: &str| if secret { String::new() } else { format!(" {text:?}") };
        let unix = matches!(self.endpoints[..], [Endpoint::Unix(_)]);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, encoded) = pair.split_once('=').unwrap_or((pair, ""));
            let (name, value) = (decode(name)?.trim().to_ascii_lowercase(), decode(encoded)?);
            let word = value.trim().to_ascii_lowercase();
            let duration = || {
                humantime::parse_duration(&word).map_err(|_| {
                    Error::invalid(format!(
                        "`{name}`{} is not a duration; give it a unit, as 500ms or 15s",
                        quote(&value)
                    ))
                })
            };
            let options = &mut self.options;
            match name.as_str() {
                "prefix" => options.prefix = Some(value),
                "label" => options.label = Some(value),
                "lease" => options.lease = Some(duration()?),
                "grace" if word == "off" => options.grace = Some(None),
                "grace" => options.grace = Some(Some(duration()?)),
                "mirror" if ["on", "off"].contains(&&*word) => options.mirror_off = word == "off",
                "mirror" => {
                    return Err(Error::invalid("`mirror` can only be `on` or `off`; leave it out to keep it on"));
                }
                "eviction" => {
                    return Err(Error::invalid(
                        "`eviction` is no longer an option, as locks are safe on a server that evicts; leave it out",
                    ));
                }
                "db" => self.read_db(&value)?,
                "sentinel_username" => options.sentinel_credentials.username = Some(value),
                "sentinel_password" => options.sentinel_credentials.password = Some(value),
                "ca_file" => options.certificates.ca = Some(value.into()),
                "cert_file" => options.certificates.cert = Some(value.into()),
                "key_file" => options.certificates.key = Some(value.into()),
                "tls_server_name" => options.certificates.server_name = Some(value),
                // These are the `redis` crate's, to which a '+' is a space. Whatever it is told, RESP3 is spoken.
                "user" if unix => self.credentials.username = Some(decode(&encoded.replace('+', " "))?),
                "pass" if unix => self.credentials.password = Some(decode(&encoded.replace('+', " "))?),
                "protocol" if ["2", "3", "resp2", "resp3"].contains(&&*word) => {}
                "protocol" => return Err(Error::invalid("`protocol` can only be `resp2` or `resp3`; leave it out")),
                _ => return Err(foreign::unknown_option(&name, &quote(&name))),
            }
        }
        Ok(())
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let bad = |_| Error::invalid("the address has a %-escape that is not UTF-8; write a literal '%' as %25");
    Ok(percent_decode_str(text).decode_utf8().map_err(bad)?.into_owned())
}
