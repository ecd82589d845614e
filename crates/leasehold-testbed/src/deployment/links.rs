//! The network of a proxied deployment: its client hosts, its links and its partitions.

use super::Deployment;
use super::builder::Login;
use crate::node::Node;
use crate::proxy::{HOST_USER, Link, Member, Network, Scope};
use std::ops::Deref;
use std::sync::Arc;

/// A named client machine, from [`Deployment::host`]. Every client that connects with its URL is
/// on it. It dereferences to the [`Link`] between it and all servers.
#[derive(Clone, Debug)]
pub struct Host {
    name: String,
    url: String,
    link: Link,
}

impl Host {
    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The deployment's address as seen from this host.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The address with more query options, such as `lease=1s&grace=2s`.
    pub fn url_with(&self, options: &str) -> String {
        match (options, self.url.contains('?')) {
            ("", _) => self.url(),
            (_, true) => format!("{}&{options}", self.url),
            (_, false) => format!("{}?{options}", self.url),
        }
    }

    /// The link between this host and one node.
    pub fn link_to(&self, node: &Node) -> Link {
        self.link.rescoped(Scope::Clients { host: Some(self.name.clone()), to: Some(node.index()) })
    }
}

impl Deref for Host {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl From<&Host> for Member {
    fn from(host: &Host) -> Self {
        Self::Host(host.name.clone())
    }
}

/// Network faults. All but [`heal`](Self::heal) panic unless the deployment is [proxied](super::Builder::proxied).
impl Deployment {
    /// The client host of this name. Its URL logs in as a user with every permission, by which the
    /// proxies know it; so there are no hosts under TLS.
    #[track_caller]
    pub fn host(&self, name: &str) -> Host {
        assert!(self.options.tls.is_none(), "proxies cannot tell hosts apart under TLS; use `clients`");
        assert!(!name.is_empty(), "a host needs a name");
        let link = Link::new(self.network(), Scope::Clients { host: Some(name.into()), to: None });
        let login = Login::new(Some(HOST_USER), name, "");
        Host { name: name.into(), url: self.url_as(Some(&login), Some(&login), ""), link }
    }

    /// The links of all clients, on a named host or not.
    #[track_caller]
    pub fn clients(&self) -> Link {
        Link::new(self.network(), Scope::Clients { host: None, to: None })
    }

    /// The links of all clients to one node.
    #[track_caller]
    pub fn clients_of(&self, node: &Node) -> Link {
        Link::new(self.network(), Scope::Clients { host: None, to: Some(node.index()) })
    }

    /// Silently stops replication from `primary`, which Sentinel and the Cluster bus do not notice.
    /// If it is then killed, its replicas never get the writes made since.
    #[track_caller]
    pub fn cut_replication(&self, primary: &Node) {
        self.replication_links(primary).for_each(|link| link.black_hole());
    }

    /// Undoes [`cut_replication`](Self::cut_replication), and no other fault.
    #[track_caller]
    pub fn heal_replication(&self, primary: &Node) {
        self.replication_links(primary).for_each(|link| link.heal());
    }

    #[track_caller]
    fn replication_links(&self, primary: &Node) -> impl Iterator<Item = Link> {
        let (network, others) = (self.network(), self.nodes().iter().filter(move |node| *node != primary));
        others.map(move |node| Link::new(network, Scope::Replication(primary.index(), node.index())))
    }

    /// Silently separates these nodes and hosts from all the rest, in place of any earlier
    /// partition. Within each side all goes on. Clients on no named host are with the rest.
    #[track_caller]
    pub fn partition(&self, side: &[Member]) {
        self.network().partition(side.to_vec());
    }

    /// Ends the partition and heals every link, so that what was held arrives late. Delays stay.
    pub fn heal(&self) {
        if let Some(network) = &self.network {
            network.partition(Vec::new());
            Link::new(network, Scope::Everything).heal();
        }
    }

    /// Whether there is a proxy on every link.
    pub fn is_proxied(&self) -> bool {
        self.network.is_some()
    }

    #[track_caller]
    fn network(&self) -> &Arc<Network> {
        self.network.as_ref().expect("this needs proxies: start with `Deployment::builder(..).proxied()`")
    }
}
