//! Addresses as leasehold reads them. Every piece of user text in one is percent-encoded.

use super::builder::{Login, Tls};
use super::{Deployment, SERVICE, Topology};
use crate::node::Node;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const IN_USERINFO: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const IN_QUERY: &AsciiSet = &IN_USERINFO.remove(b'/');

impl Deployment {
    /// The deployment's address, with its credentials and certificate files.
    ///
    /// | topology | form |
    /// | --- | --- |
    /// | single | `redis://host:port` |
    /// | Sentinel | `redis+sentinel://h1:p1,h2:p2,h3:p3/mymaster` |
    /// | Cluster | `redis+cluster://h1:p1,…` |
    /// | quorum | `redis+quorum://h1:p1,…` |
    pub fn url(&self) -> String {
        self.url_with("")
    }

    /// The address with more query options, such as `lease=1s&grace=2s`.
    pub fn url_with(&self, options: &str) -> String {
        self.url_as(self.options.login.as_ref(), self.options.sentinel_login.as_ref(), options)
    }

    /// The first node's Unix socket as a `redis+unix://` address, without credentials.
    pub fn unix_url(&self) -> String {
        let path = self.node(0).socket_path();
        format!("redis+unix://{}", utf8_percent_encode(&path.to_string_lossy(), IN_QUERY))
    }

    pub(super) fn url_as(&self, login: Option<&Login>, sentinel_login: Option<&Login>, options: &str) -> String {
        let scheme = if self.options.tls.is_some() { "rediss" } else { "redis" };
        let (suffix, seeds, path) = match self.topology() {
            Topology::Single => ("", self.nodes(), String::new()),
            Topology::Sentinel => ("+sentinel", self.sentinels(), format!("/{SERVICE}")),
            Topology::Cluster => ("+cluster", self.nodes(), String::new()),
            Topology::Quorum(_) => ("+quorum", self.nodes(), String::new()),
        };
        let userinfo = login.map_or(String::new(), |login| {
            let user = utf8_percent_encode(login.user.as_deref().unwrap_or(""), IN_USERINFO);
            format!("{user}:{}@", utf8_percent_encode(&login.password, IN_USERINFO))
        });
        let seeds: Vec<_> = seeds.iter().map(|node| self.authority(node)).collect();
        let mut query = self.own_options(sentinel_login);
        query.extend((!options.is_empty()).then(|| options.to_owned()));
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{scheme}{suffix}://{userinfo}{}{path}{mark}{}", seeds.join(","), query.join("&"))
    }

    fn authority(&self, node: &Node) -> String {
        if self.options.host_names {
            format!("localhost:{}", node.address().port())
        } else {
            node.address().to_string()
        }
    }

    fn own_options(&self, sentinel_login: Option<&Login>) -> Vec<String> {
        let mut pairs = Vec::new();
        if let (Some(login), Topology::Sentinel) = (sentinel_login, self.topology()) {
            pairs.extend(login.user.clone().map(|user| ("sentinel_username", user)));
            pairs.push(("sentinel_password", login.password.clone()));
        }
        let file = |name| self.directory().join(name).to_string_lossy().into_owned();
        if self.options.tls.is_some() {
            pairs.push(("ca_file", file("ca.crt")));
        }
        if self.options.tls == Some(Tls::Mutual) {
            pairs.extend([("cert_file", file("client.crt")), ("key_file", file("client.key"))]);
        }
        pairs.iter().map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, IN_QUERY))).collect()
    }
}
