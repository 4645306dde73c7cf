//! Checking a client's certificate, in any form that plain `openssl` makes.
//!
//! `openssl x509 -req` makes one of X.509 version 1, and `openssl req -x509` marks each as an
//! authority. OpenSSL and gRPC take both from a client, and webpki takes neither. So webpki is shown
//! the certificate restated, as version 3 and without that mark, and the issuer's signature is
//! checked against the original. Every other check is webpki's own.

use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm, UnixTime,
};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage};

const SEQUENCE: u8 = 0x30;
const VERSION: u8 = 0xA0;
const EXTENSIONS: u8 = 0xA3;
const VERSION_3: &[u8] = &[VERSION, 3, 2, 1, 2];
/// The identifier 2.5.29.19, of the extension that says whether its subject is an authority.
const BASIC_CONSTRAINTS: &[u8] = &[6, 3, 0x55, 0x1D, 0x13];

#[derive(Debug)]
pub struct Verifier {
    authorities: RootCertStore,
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(authorities: RootCertStore, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { subjects: authorities.subjects(), authorities, algorithms }
    }
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let restated = Restated::of(certificate)?;
        let over_original: Vec<_> = (self.algorithms.all.iter())
            .map(|&algorithm| OverOriginal { algorithm, restated: &restated })
            .collect();
        let algorithms: Vec<_> = over_original.iter().map(|each| each as _).collect();
        let client = EndEntityCert::try_from(&restated.certificate).map_err(alert)?;
        let (roots, usage) = (&self.authorities.roots, KeyUsage::client_auth());
        client
            .verify_for_usage(&algorithms, roots, intermediates, now, usage, None, None)
            .map_err(alert)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = Restated::of(certificate)?.certificate;
        verify_tls12_signature(message, &certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = Restated::of(certificate)?.certificate;
        verify_tls13_signature(message, &certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// It chooses the alert that the client is sent.
fn alert(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        _ => CertificateError::BadEncoding,
    }
}

#[derive(Debug)]
struct Restated<'a> {
    certificate: CertificateDer<'static>,
    /// The part that an issuer signs, as it is in `certificate` and as it was sent.
    body: Vec<u8>,
    original_body: &'a [u8],
}

impl<'a> Restated<'a> {
    fn of(certificate: &'a [u8]) -> Result<Self, CertificateError> {
        Self::read(certificate).ok_or(CertificateError::BadEncoding)
    }

    fn read(certificate: &'a [u8]) -> Option<Self> {
        let [original_body, algorithm, signature] = members(certificate, SEQUENCE)?[..] else {
            return None;
        };
        let (mut fields, kept_extensions) = (members(original_body, SEQUENCE)?, &mut Vec::new());
        if fields.first()?[0] != VERSION {
            fields.insert(0, VERSION_3);
        }
        if let Some(field) = fields.last_mut().filter(|field| field[0] == EXTENSIONS) {
            let [list] = members(field, EXTENSIONS)?[..] else { return None };
            let mut extensions = members(list, SEQUENCE)?;
            extensions.retain(|extension| {
                !split(extension)
                    .is_some_and(|(contents, _)| contents.starts_with(BASIC_CONSTRAINTS))
            });
            *kept_extensions = element(EXTENSIONS, &[&element(SEQUENCE, &extensions)?])?;
            *field = kept_extensions;
        }
        let body = element(SEQUENCE, &fields)?;
        let certificate = element(SEQUENCE, &[&body, algorithm, signature])?.into();
        Some(Self { certificate, body, original_body })
    }
}

/// A signature algorithm that checks the original body when it is handed the restated one.
#[derive(Debug)]
struct OverOriginal<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    restated: &'a Restated<'a>,
}

impl SignatureVerificationAlgorithm for OverOriginal<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Restated { body, original_body, .. } = self.restated;
        let signed = if message == body { original_body } else { message };
        self.algorithm.verify_signature(public_key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

/// The contents of the DER element with which `bytes` start, and what follows it. As in webpki,
/// no element reaches 64 KiB.
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match *bytes {
        [_, length @ ..=0x7F, ref rest @ ..] | [_, 0x81, length, ref rest @ ..] => {
            rest.split_at_checked(length.into())
        }
        [_, 0x82, high, low, ref rest @ ..] => {
            rest.split_at_checked(u16::from_be_bytes([high, low]).into())
        }
        _ => None,
    }
}

/// The elements within `element`, each with its tag and length, if it is a whole one of that `tag`.
fn members(element: &[u8], tag: u8) -> Option<Vec<&[u8]>> {
    let (mut rest, _) =
        split(element).filter(|(_, after)| element[0] == tag && after.is_empty())?;
    let mut members = Vec::new();
    while !rest.is_empty() {
        let member;
        (member, rest) = rest.split_at(rest.len() - split(rest)?.1.len());
        members.push(member);
    }
    Some(members)
}

fn element(tag: u8, members: &[&[u8]]) -> Option<Vec<u8>> {
    let contents = members.concat();
    let head: &[u8] = match u16::try_from(contents.len()).ok()?.to_be_bytes() {
        [0, length @ ..=0x7F] => &[tag, length],
        [0, length] => &[tag, 0x81, length],
        [high, low] => &[tag, 0x82, high, low],
    };
    Some([head, &contents].concat())
}
