//! TLS with rustls. The server's certificate is always verified.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};
use tokio_rustls::{Connect, TlsConnector};

use super::Endpoint;
use super::address::Certificates;
use super::errors::cannot_reach;
use super::files::{Purpose, UserFile};
use super::verifier::{self, Flaw, Verifier};
use crate::Error;

/// The PEM parser's own errors quote the file, which may be a key.
const NO_SECTION: &str = "it has no such PEM section";

#[derive(Clone)]
pub(super) struct Tls {
    trust: Trust,
    /// A client certificate and its key.
    identity: Option<(UserFile, UserFile)>,
    server_name: Option<ServerName<'static>>,
}

#[derive(Clone)]
enum Trust {
    System(Arc<RootCertStore>),
    File(UserFile),
}

impl Tls {
    pub fn new(options: &Certificates) -> Result<Self, Error> {
        let open = |name, path: &Option<PathBuf>| {
            let purpose = Purpose { name, fix: "give the path of a PEM file in UTF-8" };
            path.as_deref().map(|path| UserFile::open(purpose, path)).transpose()
        };
        if options.cert.is_some() != options.key.is_some() {
            return Err(Error::invalid("a client certificate needs both cert_file and key_file; give the other"));
        }
        let bad_name = |_| Error::invalid("tls_server_name is not a host name; give one alone, without a port");
        let server_name = options.server_name.as_ref().map(|name| name.trim().to_owned().try_into().map_err(bad_name));
        let tls = Self {
            trust: open("ca_file", &options.ca)?.map_or_else(system_trust, Trust::File),
            identity: open("cert_file", &options.cert)?.zip(open("key_file", &options.key)?),
            server_name: server_name.transpose()?,
        };
        tls.config()?;
        Ok(tls)
    }

    /// The handshake, with the files as they are now.
    pub fn secure(&self, host: &str, stream: TcpStream) -> Result<Connect<TcpStream>, Error> {
        let bad_name =
            |_| Error::invalid(format!("no certificate can name {host}; give one that it does as tls_server_name"));
        let name = self.server_name.clone().map_or_else(|| host.to_owned().try_into().map_err(bad_name), Ok)?;
        Ok(TlsConnector::from(Arc::new(self.config()?)).connect(name, stream))
    }

    fn config(&self) -> Result<ClientConfig, Error> {
        let unusable = |error: rustls::Error| {
            Error::invalid(format!("the TLS files are not usable ({error}); check ca_file, cert_file and key_file"))
                .caused_by(error)
        };
        // Named here, since the process-wide default panics when a build has two providers or none.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds wherever Rust does")]
        let provider = rustls::crypto::ring::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = match &self.trust {
            Trust::System(roots) => Verifier { roots: Arc::clone(roots), pinned: Vec::new(), algorithms },
            Trust::File(file) => {
                let (mut roots, pinned) = (RootCertStore::empty(), certificates_in(file)?);
                let mut authorities = pinned.iter().filter(|certificate| !verifier::is_no_authority(certificate));
                authorities.try_for_each(|authority| roots.add(authority.clone())).map_err(unusable)?;
                Verifier { roots: roots.into(), pinned, algorithms }
            }
        };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((cert_file, key_file)) = &self.identity else { return Ok(config.with_no_client_auth()) };
        let chain = certificates_in(cert_file)?;
        if chain.first().is_some_and(verifier::is_version_1) {
            return Err(Error::invalid(format!("cannot use {cert_file:?}: {}", Flaw::Version1)));
        }
        let key = PrivateKeyDer::from_pem_slice(&key_file.contents());
        let key = key.map_err(|_| key_file.unusable(format!("{NO_SECTION}, or its key has a passphrase")))?;
        config.with_client_auth_cert(chain, key).map_err(unusable)
    }
}

fn system_trust() -> Trust {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Trust::System(roots.into())
}

fn certificates_in(file: &UserFile) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_slice_iter(&file.contents()).collect::<Result<Vec<_>, _>>();
    certificates.ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| file.unusable(NO_SECTION))
}

/// Why a handshake failed, and what to do.
pub(super) fn failure(endpoint: &Endpoint, error: io::Error) -> Error {
    let reason = match error.get_ref().and_then(|error| error.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(error)) => {
            format!("invalid peer certificate: {}", verifier::explain(error))
        }
        Some(error) => format!("{error}; use rediss only if the port speaks TLS 1.2 or later"),
        None => return cannot_reach(endpoint, error),
    };
    Error::unreachable(format!("cannot reach {endpoint}: {reason}")).caused_by(error)
}
