//! Whom a TLS connection trusts, and who it says it is.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

/// PEM files for TLS, read again for each connection. The default trusts the
/// system's roots and shows no client certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// The certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate chain.
    pub cert: Option<PathBuf>,
    /// The client's private key.
    pub key: Option<PathBuf>,
}

impl Tls {
    /// Call this only for a connection that uses TLS: it fails on a machine with no roots.
    pub(crate) fn client_config(&self) -> io::Result<ClientConfig> {
        self.identify(builder()?.with_root_certificates(self.roots()?))
    }

    /// For a connection that the user has asked to be checked less strictly.
    #[cfg(feature = "postgres")]
    pub(crate) fn client_config_verified_by(
        &self,
        verifier: Arc<dyn rustls::client::danger::ServerCertVerifier>,
    ) -> io::Result<ClientConfig> {
        self.identify(
            builder()?
                .dangerous()
                .with_custom_certificate_verifier(verifier),
        )
    }

    fn identify(
        &self,
        builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    ) -> io::Result<ClientConfig> {
        match (&self.cert, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(cert), Some(key)) => {
                let private = PrivateKeyDer::from_pem_file(key).map_err(|e| unusable(key, e))?;
                builder
                    .with_client_auth_cert(certificates(cert)?, private)
                    .map_err(|e| unusable(key, e))
            }
            _ => Err(io::Error::other(
                "`tls.cert` and `tls.key` must be set together",
            )),
        }
    }

    pub(crate) fn roots(&self) -> io::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        if let Some(ca) = &self.ca {
            for certificate in certificates(ca)? {
                roots.add(certificate).map_err(|e| unusable(ca, e))?;
            }
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if roots.is_empty() {
            return Err(io::Error::other(
                "this machine has no CA certificates; install them or set `tls.ca`",
            ));
        }
        Ok(roots)
    }
}

/// Named, since rustls panics at choosing one in a program that has compiled in two.
#[allow(deprecated, reason = "it only lacks post-quantum key exchange")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|e| unusable(path, e))?;
    if found.is_empty() {
        return Err(unusable(path, "it holds no PEM certificate"));
    }
    Ok(found)
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {} for TLS: {why}", path.display()))
}
