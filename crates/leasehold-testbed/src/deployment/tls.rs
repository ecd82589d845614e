//! A certificate authority that lives as long as one deployment, and signs only for loopback.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::error::Error;
use std::fs;
use std::path::Path;

/// Writes `ca.crt`, and a `.crt` and a `.key` for each of `server` and `client`.
pub(super) fn write_certificates(directory: &Path) -> Result<(), Box<dyn Error>> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "leasehold-testbed authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    fs::write(directory.join("ca.crt"), authority.pem())?;

    for owner in ["server", "client"] {
        let mut subject = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
        subject.distinguished_name.push(DnType::CommonName, owner);
        let key = KeyPair::generate()?;
        fs::write(directory.join(format!("{owner}.crt")), subject.signed_by(&key, &authority)?.pem())?;
        fs::write(directory.join(format!("{owner}.key")), key.serialize_pem())?;
    }
    Ok(())
}
