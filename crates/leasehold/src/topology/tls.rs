//! TLS with rustls. The server's certificate is always verified.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::address::Certificates;
use super::connector::Stream;
use crate::Error;

pub(super) struct Tls(TlsConnector);

impl Tls {
    pub fn new(files: &Certificates) -> Result<Self, Error> {
        let unusable = |error: rustls::Error| {
            Error::invalid(format!("the TLS files are not usable ({error}); check ca_file, cert_file and key_file"))
                .caused_by(error)
        };
        let mut roots = RootCertStore::empty();
        match &files.ca {
            Some(path) => {
                read_certificates("ca_file", path)?.into_iter().try_for_each(|ca| roots.add(ca)).map_err(unusable)?;
            }
            None => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
        }
        // Named here, since the process-wide default panics when a build has two providers or none.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds wherever Rust does")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots);
        let config = match (&files.cert, &files.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let chain = read_certificates("cert_file", cert)?;
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("key_file", key, error))?;
                config.with_client_auth_cert(chain, key).map_err(unusable)?
            }
            _ => return Err(Error::invalid("a client certificate needs both cert_file and key_file; give the other")),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn secure(&self, host: &str, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, stream).await?))
    }
}

fn read_certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match certificates {
        Ok(certificates) if certificates.is_empty() => Err(unreadable(option, path, pem::Error::NoItemsFound)),
        certificates => certificates.map_err(|error| unreadable(option, path, error)),
    }
}

fn unreadable(option: &str, path: &Path, error: pem::Error) -> Error {
    let invalid = |reason: &str| {
        Error::invalid(format!("cannot read {option} {path:?}: {reason}; give the path of a PEM file in UTF-8"))
    };
    match error {
        pem::Error::Io(error) => invalid(&error.to_string()).caused_by(error),
        // Other errors quote the file, which may be a key.
        _ => invalid("it has no such PEM section"),
    }
}
