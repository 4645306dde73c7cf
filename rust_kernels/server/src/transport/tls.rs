//! TLS, with or without clients' certificates.

use std::error::Error;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::client_certificates::Verifier;
use crate::settings::TlsFiles;

/// The caller has checked that the key is the certificate's. rustls would check it too, but only
/// for certificates of X.509 version 3, and clients accept older ones.
pub fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, Box<dyn Error + Send + Sync>> {
    #[expect(deprecated, reason = "it has no post-quantum key exchange, but builds in seconds")]
    let provider = Arc::new(ring::default_provider());
    let chain = CertificateDer::pem_slice_iter(&files.certificates).collect::<Result<_, _>>()?;
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(&files.key)?)?;
    let verifier = match &files.client_authorities {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_slice_iter(pem) {
                roots.add(certificate?)?;
            }
            Arc::new(Verifier::new(roots, provider.signature_verification_algorithms))
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
