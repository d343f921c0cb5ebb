//! One TLS policy for mysql_async and for the wire client. Files are read at each connection, so a renewed certificate
//! is picked up.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mysql_async::{ClientIdentity, SslOpts};
use rowtide_core::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Clone, Debug)]
pub(crate) struct Tls {
    /// Whether the server's certificate and name are checked.
    pub verifies: bool,
    /// The authorities to trust in place of the system's.
    pub roots: Option<PathBuf>,
    /// This side's certificate and key.
    pub client: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub(super) fn options(&self) -> Result<SslOpts> {
        let roots = if self.verifies { self.trusted()? } else { Vec::new() };
        Ok(SslOpts::default()
            .with_danger_accept_invalid_certs(!self.verifies)
            .with_disable_built_in_roots(self.verifies)
            .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
            .with_client_identity(
                self.client.clone().map(|(chain, key)| ClientIdentity::new(chain.into(), key.into())),
            ))
    }

    pub(crate) fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let builder = builder.expect("aws-lc supports the default versions");
        let builder = if self.verifies {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.trusted()?);
            let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build();
            builder.with_webpki_verifier(verifier.map_err(|_| Error::failed("no authority is trusted").cure(NAME_CA))?)
        } else {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer))
        };
        let Some((chain, key)) = &self.client else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, cause))?;
        builder.with_client_auth_cert(read(chain)?, key).map_err(|cause| unusable(chain, cause))
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        self.roots.as_deref().map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), read)
    }
}

const NAME_CA: &str = "add ssl-ca=FILE to the url, with the certificate of the authority that signed the server's. \
    ssl-mode=required encrypts without checking who answers";

/// The lasting fault behind an I/O error, if TLS itself raised it.
pub(super) fn refusal(cause: &io::Error) -> Option<Error> {
    let cause = cause.get_ref()?.downcast_ref::<rustls::Error>()?;
    let cure = match cause {
        rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => {
            "put a host in the url that the server's certificate lists as a subjectAltName"
        }
        rustls::Error::InvalidCertificate(_) => NAME_CA,
        _ => "check that the server allows TLS 1.2 or later, and that it trusts the url's ssl-cert",
    };
    Some(Error::failed(format!("TLS failed: {cause}")).cure(cure))
}

pub(crate) fn no_tls() -> Error {
    Error::failed("the server does not offer TLS")
        .cure("give it ssl_cert and ssl_key or, on a network you trust, add ssl-mode=disabled to the url")
}

fn read(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unusable(path, cause))
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot use {}: {cause}", path.display()))
        .cure("ssl-ca, ssl-cert and ssl-key must be readable PEM files, and the key unencrypted")
}

/// For `ssl-mode=required`. With no certificate checked, a signature by it would prove nothing either.
#[derive(Debug)]
struct AnyServer;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
