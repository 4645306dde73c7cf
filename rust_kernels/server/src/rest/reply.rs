//! A reply's status and headers, and a refusal as JSON.

use super::compression::Encoding;
use crate::refusal::{Code, Refusal};
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde_json::json;

/// With binary tensors, the bytes of JSON that precede them in a request or a reply.
pub const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// How a reply's body is to be read. The default is plain JSON, with the status 200.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    pub status: StatusCode,
    /// Set where binary tensors follow the JSON.
    pub json_length: Option<usize>,
    pub encoding: Option<Encoding>,
}

impl Head {
    pub fn with_body(self, body: Bytes) -> Response<Bytes> {
        let mut response = Response::new(body);
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        if let Some(length) = self.json_length {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
            headers.insert(JSON_LENGTH, length.into());
        } else {
            headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
        }
        if let Some(encoding) = self.encoding {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(encoding.name()));
        }
        response
    }
}

pub fn refused(refusal: &Refusal) -> Response<Bytes> {
    let mut error = json!({
        "error": refusal.to_string(),
        "code": refusal.code_name(),
        "retryable": refusal.retryable,
    });
    if let Some(row) = refusal.row {
        error["row"] = row.into();
    }
    if let Some(column) = &refusal.column {
        error["column"] = column.as_str().into();
    }
    let head = Head { status: status_of(refusal), ..Head::default() };
    let mut response = head.with_body(format!("{error}\n").into());
    if refusal.retryable {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    if refusal.code == Code::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal.code {
        // A cancelled call is one whose body broke off.
        Code::InvalidArgument | Code::Cancelled => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::DeadlineExceeded => StatusCode::REQUEST_TIMEOUT,
        Code::FailedPrecondition => StatusCode::CONFLICT,
        Code::ResourceExhausted if refusal.retryable => StatusCode::TOO_MANY_REQUESTS,
        Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unimplemented => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
