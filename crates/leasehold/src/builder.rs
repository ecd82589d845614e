//! From an address and options to a connected client.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tokio::runtime::Handle;

use crate::driver::Session;
use crate::settings::{DEFAULT_GRACE, DEFAULT_LEASE, DEFAULT_PREFIX, Settings, check_texts};
use crate::topology::{Address, Connector, CredentialsCallback, PasswordFile};
use crate::{Client, Credentials, Error, Finding, blocking};

/// Sets up a [`Client`]. What is set here overrides the address, and bad input is reported by `connect`.
///
/// ```
/// # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
/// # let address = server.url_with("grace=off");
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let client = leasehold::Client::builder(&address)
///     .prefix("billing:lock:")
///     .lease(std::time::Duration::from_secs(5))
///     .label("invoice worker")
///     .connect()
///     .await?;
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use]
#[derive(Clone)]
pub struct Builder {
    address: Result<Address, Error>,
    callback: Option<CredentialsCallback>,
    pub(crate) wait_out_grace: bool,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Builder {
    pub(crate) fn new(address: &str) -> Self {
        Self { address: Address::parse(address), callback: None, wait_out_grace: true }
    }

    fn set(mut self, change: impl FnOnce(&mut Address)) -> Self {
        self.address.iter_mut().next().map(change);
        self
    }

    /// What a name is prefixed with to make its key. The default is `lock:`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.set(|address| address.options.prefix = Some(prefix.into()))
    }

    /// How long a lock outlives its last renewal, from 100 ms to the grace period.
    ///
    /// The default is 15 s, or the grace period if that is shorter. It does not limit how long work may take.
    pub fn lease(self, lease: Duration) -> Self {
        self.set(|address| address.options.lease = Some(lease))
    }

    /// How long nothing is granted after Redis may have forgotten locks. The default is 15 s.
    ///
    /// It must be at least the longest lease that any client of the prefix uses, or locking gives
    /// [`Error::UnsafeMix`].
    pub fn grace(self, grace: Duration) -> Self {
        self.set(|address| address.options.grace = Some(Some(grace)))
    }

    /// Turns off the grace period and the witnesses, for throwaway servers.
    ///
    /// A restart or a failover can then let two holders run at once.
    pub fn grace_off(self) -> Self {
        self.set(|address| address.options.grace = Some(None))
    }

    /// Writes no plain key `prefix + name`, which saves Redis about two fifths of its work.
    ///
    /// Other kinds of client, and releases of leasehold before format 2, are then neither kept out nor noticed.
    pub fn mirror_off(self) -> Self {
        self.set(|address| address.options.mirror_off = true)
    }

    /// Text of up to 4 KiB that [`Client::status`] shows beside this client's host and pid.
    pub fn label(self, label: impl Into<String>) -> Self {
        self.set(|address| address.options.label = Some(label.into()))
    }

    /// The password of the address's user, so that it need not be in the address.
    pub fn password(self, password: impl Into<String>) -> Self {
        self.set(|address| {
            (address.credentials.password, address.options.password_file) = (Some(password.into()), None);
        })
    }

    /// A file with the password of the address's user, as one line of UTF-8.
    ///
    /// It is read now, and again for each connection, so that the password can be rotated.
    pub fn password_file(self, path: impl AsRef<Path>) -> Self {
        match PasswordFile::open(path.as_ref()) {
            Ok(file) => self.set(|address| address.options.password_file = Some(file)),
            Err(error) => Self { address: self.address.and(Err(error)), ..self },
        }
    }

    /// Asks `callback` for credentials whenever a connection is opened, for services that rotate them.
    ///
    /// It counts towards the connection's timeout of one to two seconds, so cache what is slow to get. Its error
    /// is treated as an outage, and its text is shown.
    pub fn credentials<F, E>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.callback = Some(Arc::new(move || callback().map_err(|error| error.to_string()).boxed()));
        self
    }

    /// The sentinels' own credentials.
    pub fn sentinel_credentials(self, credentials: Credentials) -> Self {
        self.set(|address| address.options.sentinel_credentials = credentials)
    }

    /// A PEM file with the certificate authorities to trust in place of the system's, or with the server's own
    /// certificate. Like the client's, it is read again for each connection.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        self.set(|address| address.options.certificates.ca = Some(path.into()))
    }

    /// PEM files with a client certificate and its key, for servers that ask for one.
    pub fn client_certificate(self, cert_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        self.set(|address| {
            address.options.certificates.cert = Some(cert_file.into());
            address.options.certificates.key = Some(key_file.into());
        })
    }

    /// The name that every server's certificate must have, in place of the host by which the server is reached.
    pub fn tls_server_name(self, name: impl Into<String>) -> Self {
        self.set(|address| address.options.certificates.server_name = Some(name.into()))
    }

    /// Whether `connect` waits for a failover or a grace period in progress to end, as it does by default.
    ///
    /// If not, it returns once a server or a majority of the witnesses has answered.
    pub fn wait_out_grace(mut self, wait: bool) -> Self {
        self.wait_out_grace = wait;
        self
    }

    /// Reports bad input as `connect` would, without connecting.
    pub fn check(&self) -> Result<(), Error> {
        self.assemble().map(drop)
    }

    /// Connects, as [`Client::connect`] does.
    pub async fn connect(self) -> Result<Client, Error> {
        let client = self.start(Some(current_runtime()?))?;
        client.until_ready(self.wait_out_grace).await?;
        Ok(client)
    }

    /// Connects and runs [`Client::diagnose`]. Unlike `connect`, it does not fail or wait in an outage.
    pub async fn diagnose(self) -> Result<Vec<Finding>, Error> {
        let client = self.start(Some(current_runtime()?))?;
        match client.until_ready(false).await {
            Ok(()) => client.diagnose().await,
            Err(error) => client.or_what_answers(Err(error)).await,
        }
    }

    /// Connects, as [`blocking::Client::connect`] does.
    pub fn connect_blocking(self) -> Result<blocking::Client, Error> {
        blocking::Client::start(&self)
    }

    /// A client that has done no I/O yet. It works on `runtime`, or else on a thread of its own.
    pub(crate) fn start(&self, runtime: Option<Handle>) -> Result<Client, Error> {
        let (settings, connector) = self.assemble()?;
        let session = Session::new(settings, Arc::new(connector));
        session.start(runtime)?;
        Ok(Client { session })
    }

    pub(crate) fn assemble(&self) -> Result<(Settings, Connector), Error> {
        let address = self.address.as_ref().map_err(Error::clone)?;
        let options = &address.options;
        // Before they are copied.
        check_texts(options.prefix.as_deref().unwrap_or_default(), options.label.as_deref().unwrap_or_default())?;
        let grace = options.grace.unwrap_or(Some(DEFAULT_GRACE));
        let settings = Settings {
            topology: address.topology,
            prefix: options.prefix.clone().unwrap_or_else(|| DEFAULT_PREFIX.to_owned()),
            label: options.label.clone().unwrap_or_default(),
            lease: options.lease.unwrap_or(DEFAULT_LEASE.min(grace.unwrap_or(DEFAULT_LEASE))),
            grace,
            mirror: !options.mirror_off,
        };
        settings.check()?;
        Ok((settings, Connector::new(address.clone(), self.callback.clone())?))
    }
}

fn current_runtime() -> Result<Handle, Error> {
    Handle::try_current().map_err(|_| {
        Error::invalid("the async client needs a tokio runtime; outside one, use leasehold::blocking::Client")
    })
}
