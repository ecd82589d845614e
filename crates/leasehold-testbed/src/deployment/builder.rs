//! What a deployment is to be, and the configuration files that make it so.

use super::{Deployment, Topology};
use crate::node::{ADMIN_USER, Kind, Node};
use crate::proxy::{HOST_USER, source_address};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::Duration;

const EVERY_PERMISSION: &str = "~* &* +@all";

/// The account that a URL carries.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: Option<String>,
    pub(crate) password: String,
    rules: String,
}

impl Login {
    pub(super) fn new(user: Option<&str>, password: &str, rules: &str) -> Self {
        Self { user: user.map(Into::into), password: password.into(), rules: rules.into() }
    }

    fn config(&self) -> String {
        match &self.user {
            None => format!("requirepass {}", quote(&self.password)),
            Some(user) => {
                let password = quote(&format!(">{}", self.password));
                format!("user default off\nuser {} on {password} {}", quote(user), self.rules)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(super) enum Tls {
    Server,
    Mutual,
}

/// Options for a [`Deployment`], from [`Deployment::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) topology: Topology,
    pub(super) proxied: bool,
    pub(super) failover_timeout: Duration,
    pub(super) ip: IpAddr,
    pub(super) host_names: bool,
    pub(super) tls: Option<Tls>,
    pub(super) login: Option<Login>,
    pub(super) sentinel_login: Option<Login>,
    config: Vec<String>,
    sentinel_config: Vec<String>,
}

impl Builder {
    pub(super) fn new(topology: Topology) -> Self {
        Self {
            topology,
            proxied: false,
            failover_timeout: Duration::from_millis(500),
            ip: Ipv4Addr::LOCALHOST.into(),
            host_names: false,
            tls: None,
            login: None,
            sentinel_login: None,
            config: Vec::new(),
            sentinel_config: Vec::new(),
        }
    }

    /// Puts a proxy on every link, which partitions, [hosts](Deployment::host) and link faults need.
    /// Sentinel and Cluster then need all of 127.0.0.0/8 to be local, as it is on Linux.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// How long a node may be silent before Sentinel or Cluster takes it for dead. The default is
    /// 500 ms; raise it in tests that want no failover, as a busy machine can stall that long.
    pub fn failover_timeout(mut self, timeout: Duration) -> Self {
        self.failover_timeout = timeout;
        self
    }

    /// Adds a line to every data node's configuration, such as `maxmemory 2mb`.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Adds a line to every sentinel's configuration.
    pub fn sentinel_config(mut self, line: impl Into<String>) -> Self {
        self.sentinel_config.push(line.into());
        self
    }

    /// Makes data nodes require this password. The URL carries it.
    pub fn password(mut self, password: &str) -> Self {
        self.login = Some(Login::new(None, password, EVERY_PERMISSION));
        self
    }

    /// Replaces the data nodes' default user by one with these ACL rules, such as `~* &* +@all`.
    /// The URL carries its name and password.
    pub fn user(mut self, name: &str, password: &str, rules: &str) -> Self {
        self.login = Some(Login::new(Some(name), password, rules));
        self
    }

    /// Makes sentinels require this password. The URL carries it as `sentinel_password`.
    pub fn sentinel_password(mut self, password: &str) -> Self {
        self.sentinel_login = Some(Login::new(None, password, EVERY_PERMISSION));
        self
    }

    /// Replaces the sentinels' default user. The URL carries `sentinel_username` and `sentinel_password`.
    pub fn sentinel_user(mut self, name: &str, password: &str) -> Self {
        self.sentinel_login = Some(Login::new(Some(name), password, EVERY_PERMISSION));
        self
    }

    /// Uses `localhost` in the URL, and makes sentinels and Cluster nodes announce it.
    pub fn host_names(mut self) -> Self {
        self.host_names = true;
        self
    }

    /// Listens on `::1` in place of `127.0.0.1`.
    pub fn ipv6(mut self) -> Self {
        self.ip = Ipv6Addr::LOCALHOST.into();
        self
    }

    /// Speaks only TLS, between nodes too. The URL carries the generated authority as `ca_file`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self) -> Self {
        self.tls = Some(Tls::Server);
        self
    }

    /// Like [`tls`](Self::tls), and requires a client certificate. The URL carries one as
    /// `cert_file` and `key_file`.
    #[cfg(feature = "tls")]
    pub fn mutual_tls(mut self) -> Self {
        self.tls = Some(Tls::Mutual);
        self
    }

    /// Starts the servers, and waits until the deployment is healthy.
    ///
    /// # Panics
    ///
    /// If the server binary is missing or refuses the configuration, or the options conflict.
    #[track_caller]
    pub fn start(self) -> Deployment {
        assert!(self.topology != Topology::Quorum(0), "a quorum needs servers; use 3 or 5");
        assert!(
            !(self.proxied && self.topology.fails_over() && self.ip.is_ipv6()),
            "proxies tell nodes apart by their IPv4 addresses; drop `ipv6` or `proxied`"
        );
        Deployment::launch(self)
    }

    /// The host by which nodes are known, without brackets.
    pub(super) fn host(&self) -> String {
        if self.host_names { "localhost".into() } else { self.ip.to_string() }
    }

    /// A node's whole configuration, given the lines that its place in the topology needs.
    pub(super) fn render(&self, node: &Node, root: &Path, role: &str) -> String {
        let path = |path: &Path| quote(&path.to_string_lossy());
        let port = node.direct_address().port();
        let mut lines = vec![
            format!("dir {}", path(&node.file(""))),
            format!("unixsocket {}", path(&node.socket_path())),
            // `localhost` may resolve to either family.
            format!("bind {}", if self.host_names { "127.0.0.1 -::1".into() } else { self.host() }),
            format!("user {ADMIN_USER} on nopass {EVERY_PERMISSION}"),
        ];
        if self.proxied {
            lines.push(format!("user {HOST_USER} on nopass {EVERY_PERMISSION}"));
            if self.topology.fails_over() {
                lines.push(format!("bind-source-addr {}", source_address(node.index())));
            }
        }
        lines.push(match self.tls {
            None => format!("port {port}"),
            Some(tls) => format!(
                "port 0\ntls-port {port}\ntls-replication yes\ntls-cluster yes\ntls-auth-clients {}\n\
                 tls-ca-cert-file {}\ntls-cert-file {}\ntls-key-file {}",
                if tls == Tls::Mutual { "yes" } else { "no" },
                path(&root.join("ca.crt")),
                path(&root.join("server.crt")),
                path(&root.join("server.key")),
            ),
        });
        let (login, extra) = if node.kind() == Kind::Sentinel {
            (&self.sentinel_login, &self.sentinel_config)
        } else {
            lines.push(format!(
                "save \"\"\nrepl-diskless-sync-delay 0\nrepl-diskless-load swapdb\n\
                 repl-ping-replica-period 1\nmasteruser {ADMIN_USER}\nmasterauth any\n\
                 enable-debug-command local"
            ));
            (&self.login, &self.config)
        };
        lines.extend(login.iter().map(Login::config));
        lines.push(role.into());
        lines.extend(extra.iter().cloned());
        lines.join("\n") + "\n"
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("topology", &self.topology)
            .field("proxied", &self.proxied)
            .finish_non_exhaustive()
    }
}

/// Any text as one word of a configuration file. Redis reads the same escapes that Rust writes.
fn quote(text: &str) -> String {
    format!("\"{}\"", text.as_bytes().escape_ascii())
}
