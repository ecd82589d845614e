//! Which server certificates are trusted: those that a trusted authority has signed, and those that are themselves in
//! `ca_file`. Either way it must be in date, the server must prove that it has the key, and any names must fit.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{BasicConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate, Version};

const ADD_A_NAME: &str = "issue it again with the extension subjectAltName=DNS:<host>";

/// What OpenSSL's clients let pass and rustls does not, in words that its own errors lack.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("it is of X.509 version 1, and version 3 is needed; {ADD_A_NAME}")]
    Version1,
    #[error("it has no subject alternative name, and its common name does not count; {ADD_A_NAME}")]
    NoName,
    #[error("it is signed by itself, and is not in ca_file; give that very certificate as ca_file")]
    SelfSigned,
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        CertificateError::Other(OtherError(Arc::new(flaw))).into()
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    pub roots: Arc<RootCertStore>,
    /// Each stands for itself, whoever signed it.
    pub pinned: Vec<CertificateDer<'static>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if is_version_1(certificate) {
            return Err(Flaw::Version1.into());
        }
        let (parsed, fields) = (ParsedCertificate::try_from(certificate)?, fields_of(certificate));
        let is_nameless = fields.as_ref().is_some_and(|it| matches!(it.get_extension::<SubjectAltName>(), Ok(None)));
        if let Some(fields) = &fields {
            check_dates(fields, now)?;
            if self.pinned.contains(certificate) {
                // The user has named this very certificate, which is more than a host's name could show.
                if !is_nameless {
                    verify_server_name(&parsed, name)?;
                }
                return Ok(ServerCertVerified::assertion());
            }
        }
        let is_self_signed = fields.is_some_and(|fields| fields.issuer() == fields.subject());
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)
            .map_err(|error| if is_self_signed { Flaw::SelfSigned.into() } else { error })?;
        verify_server_name(&parsed, name).map_err(|error| if is_nameless { Flaw::NoName.into() } else { error })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// This parser is stricter than that of rustls. What it cannot read needs an authority's signature.
fn fields_of(certificate: &CertificateDer<'_>) -> Option<TbsCertificate> {
    Some(Certificate::from_der(certificate).ok()?.tbs_certificate().clone())
}

pub(super) fn is_version_1(certificate: &CertificateDer<'_>) -> bool {
    fields_of(certificate).is_some_and(|fields| fields.version() == Version::V1)
}

/// Whether it says that its key signs no certificates. To rustls, any root's does.
pub(super) fn is_no_authority(certificate: &CertificateDer<'_>) -> bool {
    fields_of(certificate)
        .is_some_and(|it| matches!(it.get_extension(), Ok(Some((_, BasicConstraints { ca: false, .. })))))
}

fn check_dates(fields: &TbsCertificate, time: UnixTime) -> Result<(), CertificateError> {
    let dates = [fields.validity().not_before, fields.validity().not_after];
    match dates.map(|date| UnixTime::since_unix_epoch(date.to_unix_duration())) {
        [not_before, _] if time < not_before => Err(CertificateError::NotValidYetContext { time, not_before }),
        [_, not_after] if time > not_after => Err(CertificateError::ExpiredContext { time, not_after }),
        _ => Ok(()),
    }
}

/// What is wrong with a certificate, and what to do.
pub(super) fn explain(error: &CertificateError) -> String {
    let fix = match error {
        CertificateError::Other(OtherError(flaw)) if flaw.is::<Flaw>() => return flaw.to_string(),
        CertificateError::NotValidForNameContext { .. } => {
            "to verify it under this name, add the name to it; or else give one that it has as tls_server_name"
        }
        CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. } => {
            "renew it, or set this machine's clock"
        }
        CertificateError::InvalidPurposeContext { .. } => "issue it again with extendedKeyUsage=serverAuth",
        _ => "give its authority, or that very certificate, as ca_file",
    };
    format!("{error}; {fix}")
}
