//! How a gRPC call ends: its status in the trailers, and a refusal's details beside it.

use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use tonic::Status;
use tonic::metadata::MetadataValue;

use crate::pb;
use crate::refusal::{Code, Refusal};

/// Holds a `calm.v1.Error`.
const ERROR_TRAILER: &str = "calm-error-bin";

pub fn trailers(refusal: Option<&Refusal>) -> HeaderMap {
    const STATUS: HeaderName = HeaderName::from_static("grpc-status");
    let mut trailers = HeaderMap::with_capacity(1);
    let Some(refusal) = refusal else {
        trailers.insert(STATUS, const { HeaderValue::from_static("0") });
        return trailers;
    };
    let mut status = Status::new(refusal.code, refusal.to_string());
    let details = MetadataValue::from_bytes(&refusal.to_message().encode_to_vec());
    status.metadata_mut().insert_bin(ERROR_TRAILER, details);
    status.add_header(&mut trailers).expect("a percent-encoded message is a valid header");
    trailers
}

/// The outcome that `trailers` state, if they state one.
pub fn read(trailers: &HeaderMap) -> Option<Result<(), Refusal>> {
    let status = Status::from_header_map(trailers)?;
    if status.code() == Code::Ok {
        return Some(Ok(()));
    }
    let details = status.metadata().get_bin(ERROR_TRAILER).and_then(|value| value.to_bytes().ok());
    Some(Err(match details.map(pb::calm::Error::decode) {
        Some(Ok(error)) => error.into(),
        _ => Refusal::new(status.code(), status.message()),
    }))
}
