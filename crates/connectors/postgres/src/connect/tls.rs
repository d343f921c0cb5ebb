//! libpq's `sslmode` on top of rustls. Files are read at each connection, so a renewed certificate is picked up.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest;
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rowtide_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Socket, Transport, lost};

/// rustls asks for 4 kB at a time, which would cost a system call each.
const READ_AHEAD: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Tls {
    pub mode: Mode,
    /// The authorities to trust in place of the system's.
    pub roots: Option<PathBuf>,
    /// This side's certificate and key.
    pub client: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Tls {
    /// Whether both sides will use TLS. Exactly one byte is read, so nothing sent in the clear is taken for encrypted.
    pub async fn agree(&self, tcp: &mut TcpStream) -> Result<bool> {
        if self.mode == Mode::Disable {
            return Ok(false);
        }
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        tcp.write_all(&request).await.map_err(lost)?;
        match tcp.read_u8().await.map_err(lost)? {
            b'S' => Ok(true),
            b'N' if self.mode == Mode::Prefer => Ok(false),
            b'N' => Err(Error::failed("the server does not offer TLS")
                .cure("set ssl = on at the server or, on a network you trust, add sslmode=disable to the url")),
            b'E' => Err(Error::transient("the server cannot take another connection")),
            _ => Err(Error::failed("what answers there is not Postgres").cure("correct the host and port in the url")),
        }
    }

    pub async fn handshake(&self, host: &str, tcp: TcpStream) -> Result<Socket> {
        let name = ServerName::try_from(host.to_owned());
        let name = name.map_err(|_| Error::failed("TLS needs a host that is a DNS name or an IP address"))?;
        let connector = TlsConnector::from(Arc::new(self.config()?));
        let stream = connector.connect(name, BufReader::with_capacity(READ_AHEAD, tcp)).await;
        Ok(Box::new(stream.map_err(|cause| refusal(&cause).unwrap_or_else(|| lost(cause)))?))
    }

    fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let trusted = match &self.roots {
            _ if self.mode < Mode::VerifyCa => Vec::new(),
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier =
            Verifier { mode: self.mode, trusted, roots, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.expect("aws-lc supports the default versions").dangerous();
        let builder = builder.with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.client else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, cause))?;
        builder.with_client_auth_cert(certificates(certificate)?, key).map_err(|cause| unusable(certificate, cause))
    }
}

/// The lasting fault behind an I/O error, if TLS itself raised it.
pub(super) fn refusal(cause: &(dyn std::error::Error + 'static)) -> Option<Error> {
    let cause = cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<rustls::Error>()?;
    let cure = match cause {
        rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => {
            "use a host that the certificate lists as a subjectAltName, or sslmode=verify-ca with sslrootcert=FILE"
        }
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "add sslrootcert=FILE to the url, with the certificate of the authority that signed the server's"
        }
        rustls::Error::InvalidCertificate(_) => {
            "give the server a current X.509 version 3 certificate, and name its authority with sslrootcert=FILE"
        }
        _ => "check that the server allows TLS 1.2 or later, and that it trusts the url's sslcert",
    };
    Some(Error::failed(format!("TLS failed: {cause}")).cure(cure))
}

#[derive(Debug)]
struct Verifier {
    mode: Mode,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= Mode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all) {
                // A self-signed certificate is usually marked as an authority. webpki objects to that after it has
                // checked the dates, while libpq accepts one that is itself trusted.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.contains(certificate) => {}
                outcome => outcome?,
            }
            if self.mode == Mode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Transport for TlsStream<BufReader<TcpStream>> {
    /// RFC 5929: the certificate is hashed as its signature was, with SHA-256 in place of SHA-1.
    fn end_point(&self) -> Option<Vec<u8>> {
        let certificate = self.get_ref().1.peer_certificates()?.first()?;
        let (fields, _) = der_element(certificate)?;
        let (_, after_body) = der_element(fields)?;
        let (oid, _) = der_element(der_element(after_body)?.0)?;
        let rsa = oid.strip_prefix(b"\x2a\x86\x48\x86\xf7\x0d\x01\x01");
        let ecdsa = oid.strip_prefix(b"\x2a\x86\x48\xce\x3d\x04\x03");
        let algorithm = match (rsa, ecdsa) {
            (Some([5 | 11]), _) | (_, Some([2])) => &digest::SHA256,
            (Some([12]), _) | (_, Some([3])) => &digest::SHA384,
            (Some([13]), _) | (_, Some([4])) => &digest::SHA512,
            _ => return None,
        };
        Some(digest::digest(algorithm, certificate).as_ref().to_vec())
    }
}

/// The contents of the first DER element, and what follows it.
fn der_element(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let [_tag, first, rest @ ..] = bytes else { return None };
    if *first < 0x80 {
        return rest.split_at_checked(usize::from(*first));
    }
    let (length, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
    rest.split_at_checked(length.iter().fold(0, |length, byte| length << 8 | usize::from(*byte)))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unusable(path, cause))?;
    if found.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(found) }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot use {}: {cause}", path.display())).cure(
        "sslrootcert, sslcert and sslkey must be readable PEM files, and the key unencrypted and the certificate's own",
    )
}
