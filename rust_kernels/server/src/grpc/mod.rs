//! gRPC, straight on hyper.
//!
//! tonic gives us status codes and their encoding. Its server is not used: its codec copies each
//! message into a buffer of its own, and admission needs to see a request's size before its bytes,
//! and to know when a reply has been written.

pub mod framing;
mod health;
mod routes;
pub mod status;
mod stream;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Version};
use hyper::body::Incoming;

use self::framing::Requests;
use self::routes::{Handler, Route};
use crate::admission::{CallKind, SMALL_BYTES};
use crate::call::{Call, Connection};
use crate::messages::calm::ScoreRequest;
use crate::messages::inference::InferRequest;
use crate::refusal::{Code, Refusal};
use crate::transport::reply::Reply;

/// Enough for the reply to a few rows, so that its buffer need not grow.
const FIRST_REPLY_BYTES: usize = 1000;

pub fn is_grpc(request: &Request<Incoming>) -> bool {
    let kind = request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let subtype = kind.strip_prefix(b"application/grpc");
    request.version() == Version::HTTP_2 && matches!(subtype, Some([] | [b'+' | b';', ..]))
}

pub async fn answer(connection: &Arc<Connection>, request: Request<Incoming>) -> Response<Reply> {
    let name = request.uri().path().strip_prefix('/');
    let Some(route) = name.and_then(routes::find) else {
        return refused(&Refusal::new(Code::Unimplemented, "the worker has no such method"));
    };
    let mut call = Call::new(connection, &route.method, request.headers());
    let outcome = match open(route, &mut call, request) {
        Ok(requests) if route.kind == CallKind::Stream => {
            return accepted(Reply::Stream(Some(stream::replies(route.handler, call, requests))));
        }
        Ok(requests) => only_request(&mut call, requests).await,
        Err(refusal) => Err(refusal),
    };
    let mut out = Vec::with_capacity(FIRST_REPLY_BYTES);
    framing::start_message(&mut out);
    let outcome = match (outcome, route.handler) {
        (Ok(request), Handler::WatchHealth) => match health::watch(call.worker(), request) {
            Ok(frames) => return accepted(Reply::Stream(Some(frames))),
            Err(refusal) => Err(refusal),
        },
        (Ok(request), handler) => handle(handler, route.kind, &mut call, request, &mut out).await,
        (Err(refusal), _) => Err(refusal),
    };
    call.finish(outcome.as_ref().err());
    if let Err(refusal) = outcome {
        return refused(&refusal);
    }
    framing::end_message(&mut out);
    accepted(Reply::Message(Some(call.into_reply(out))))
}

/// A response that is only a status.
pub fn refused(refusal: &Refusal) -> Response<Reply> {
    const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
    let mut response = accepted(Reply::Whole(None));
    let headers = response.headers_mut();
    headers.extend(status::trailers(Some(refusal)));
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity,deflate,gzip"));
    response
}

fn accepted(reply: Reply) -> Response<Reply> {
    let mut response = Response::new(reply);
    let kind = const { HeaderValue::from_static("application/grpc") };
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

/// Admits the call, before any of its requests is read.
fn open(route: &Route, call: &mut Call, request: Request<Incoming>) -> Result<Requests, Refusal> {
    let (head, body) = request.into_parts();
    call.admit_as(route.kind, &head.headers)?;
    call.deadline = timeout(&head.headers).and_then(|time| Instant::now().checked_add(time));
    let limit = match route.handler {
        // These hold a name at most, and are answered on this thread.
        Handler::Catalog(_) | Handler::WatchHealth => SMALL_BYTES,
        _ => call.worker().limits.max_message_bytes,
    };
    Requests::new(&head.headers, body, route.kind, limit)
}

async fn only_request(call: &mut Call, mut requests: Requests) -> Result<Bytes, Refusal> {
    match requests.next(call).await? {
        Some(message) => message.open(call).await,
        None => Err(Refusal::invalid("the call ended without a request")),
    }
}

/// Appends the reply to one request, of a unary call or of a stream, to `out`.
async fn handle(
    handler: Handler,
    kind: CallKind,
    call: &mut Call,
    request: Bytes,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    match handler {
        Handler::Calm => call.score(request.len(), || ScoreRequest::parse(request), out).await?,
        Handler::Inference => {
            let (received, streamed) = (request.len(), kind == CallKind::Stream);
            call.score(received, move || InferRequest::parse(request, streamed), out).await?;
        }
        Handler::Catalog(answer) => out.extend(answer(call.worker(), request)?),
        Handler::Python => {
            let name = call.method.name;
            out.extend_from_slice(&Box::pin(call.forward(name, request)).await?);
        }
        Handler::WatchHealth => unreachable!("a watch has many replies to one request"),
    }
    Ok(())
}

/// The header `grpc-timeout`, which is up to eight digits and a unit.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
    let (unit, digits) = headers.get(&TIMEOUT)?.as_bytes().split_last()?;
    let count = u64::from(str::from_utf8(digits).ok()?.parse::<u32>().ok()?);
    match unit {
        b'H' => Some(Duration::from_secs(3600 * count)),
        b'M' => Some(Duration::from_secs(60 * count)),
        b'S' => Some(Duration::from_secs(count)),
        b'm' => Some(Duration::from_millis(count)),
        b'u' => Some(Duration::from_micros(count)),
        b'n' => Some(Duration::from_nanos(count)),
        _ => None,
    }
}
