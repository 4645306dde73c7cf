//! HTTP: the Open Inference Protocol's REST calls, and scoring records by name.

mod browsers;
mod compression;
mod descriptions;
pub mod infer;
pub mod json;
mod openapi;
pub mod records;
mod reply;
mod routes;

pub use compression::Encoding;
pub use reply::{Head, refused};

use crate::body::poll_chunk;
use crate::call::{Call, Connection};
use crate::models::parse_version;
use crate::refusal::{Code, Refusal};
use crate::request::Target;
use bytes::Bytes;
use calm_core::errors::quoted;
use http::header::{ALLOW, CONNECTION, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use infer::InferJson;
use json::{Reader, Token, text_of};
use records::Records;
use routes::{Operation, Route};
use serde_json::json;
use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

/// The largest body of a call that scores nothing. These are parsed on the thread that read them.
const MAX_SMALL_BODY: usize = 64 << 10;

const LONGEST_DISCARDING: Duration = Duration::from_secs(2);

/// What a scoring request says outside its body.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    pub model: String,
    pub version: Option<u64>,
    pub encoding: Option<Encoding>,
}

impl Envelope {
    fn target<'a>(&'a self, routing_key: Cow<'a, str>) -> Target<'a> {
        Target { name: &self.model, version: self.version, continues: false, routing_key }
    }

    /// Compresses a whole `reply` if the caller asked, and says how it is to be read.
    fn finish(&self, json_length: Option<usize>, reply: &mut Vec<u8>) -> Head {
        let encoding = self.encoding.and_then(|encoding| encoding.apply(reply));
        Head { status: StatusCode::OK, json_length, encoding }
    }
}

struct RequestBody {
    incoming: Incoming,
    is_unread: bool,
}

impl RequestBody {
    async fn read(&mut self, call: &mut Call, headers: &HeaderMap) -> Result<Bytes, Refusal> {
        call.read_body(headers, &mut self.incoming).await.inspect(|_| self.is_unread = false)
    }

    /// Over HTTP/2, a reply before the request's end resets its stream, and curl then loses the
    /// reply. So the rest is read and dropped first, for a bounded time.
    async fn discard(&mut self) {
        let rest = async {
            while let Ok(Some(_)) = poll_fn(|cx| poll_chunk(&mut self.incoming, cx)).await {
                tokio::task::yield_now().await;
            }
        };
        let _ = tokio::time::timeout(LONGEST_DISCARDING, rest).await;
    }
}

pub async fn answer(connection: &Arc<Connection>, request: Request<Incoming>) -> Response<Bytes> {
    let (parts, incoming) = request.into_parts();
    let mut body = RequestBody { is_unread: !incoming.is_end_stream(), incoming };
    let route = Route::of(parts.uri.path());
    let method = route.as_ref().map_or(&routes::UNKNOWN, |route| route.operation.method());
    let mut call = Call::new(connection, method, &parts.headers);
    let mut response = match route {
        None => {
            let path = quoted(parts.uri.path());
            let scoring = "/v1/models/NAME/score for records, or /v2/models/NAME/infer for tensors";
            let problem =
                format!("there is no call at {path}: use {scoring}; /openapi.json lists the rest");
            refuse(call, &Refusal::new(Code::NotFound, problem))
        }
        Some(route) if !takes(route.operation, &parts.method) => {
            let allowed = if route.operation.is_post() { "POST" } else { "GET, HEAD" };
            let problem =
                format!("this path takes {allowed}, not {}", quoted(parts.method.as_str()));
            let mut response = refuse(call, &Refusal::new(Code::Unimplemented, problem));
            *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
            response
        }
        Some(route) => {
            let mut out = Vec::new();
            match perform(connection, &mut call, route, &parts, &mut body, &mut out).await {
                Ok(head) => {
                    call.finish(None);
                    head.with_body(call.into_reply(out))
                }
                Err(refusal) => refuse(call, &refusal),
            }
        }
    };
    // The connection ends if part of a request is left on it, and the caller must not reuse it.
    if body.is_unread && parts.version < Version::HTTP_2 {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    } else if body.is_unread {
        Box::pin(body.discard()).await;
    }
    if parts.method == Method::HEAD {
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    response
}

fn takes(operation: Operation, method: &Method) -> bool {
    if operation.is_post() {
        method == Method::POST
    } else {
        method == Method::GET || method == Method::HEAD
    }
}

fn refuse(call: Call, refusal: &Refusal) -> Response<Bytes> {
    call.finish(Some(refusal));
    refused(refusal)
}

async fn perform(
    connection: &Connection,
    call: &mut Call,
    Route { operation, model, version }: Route<'_>,
    parts: &Parts,
    body: &mut RequestBody,
    out: &mut Vec<u8>,
) -> Result<Head, Refusal> {
    let (worker, headers) = (connection.worker(), &parts.headers);
    if operation.method().right.is_some() && !worker.has_tokens() {
        browsers::check(parts, operation, connection.is_loopback() && !connection.is_tls())?;
    }
    call.admit(headers)?;
    let body = if operation.is_post() { body.read(call, headers).await? } else { Bytes::new() };
    let envelope = || {
        // An option such as `strict` would otherwise be ignored in silence.
        if let Some(query) = parts.uri.query().filter(|query| !query.is_empty()) {
            let problem = format!("options go in the body, not in the query {}", quoted(query));
            return Err(Refusal::invalid(problem));
        }
        let (version, encoding) = (parse_version(version)?, Encoding::accepted(headers));
        Ok::<_, Refusal>(Envelope { model: model.to_string(), version, encoding })
    };
    let mut is_up = true;
    let mut probed = |up: bool| {
        is_up = up;
        up
    };
    let reply = match operation {
        Operation::Score => {
            let envelope = envelope()?;
            return call.score(body.len(), move || Records::parse(envelope, body), out).await;
        }
        Operation::Infer => {
            let (envelope, length) = (envelope()?, json_length(parts)?);
            let received = body.len();
            return call
                .score(received, move || InferJson::parse(envelope, body, length), out)
                .await;
        }
        Operation::Live => json!({"live": probed(worker.is_live())}),
        Operation::Ready => json!({"ready": probed(worker.is_ready())}),
        Operation::ModelReady => {
            worker.find(&model, parse_version(version)?)?;
            json!({"name": model, "ready": probed(worker.model_ready(&model, version)?)})
        }
        Operation::ServerMetadata => descriptions::server(&worker.server_metadata()),
        Operation::ModelMetadata => {
            descriptions::metadata(&worker.model_metadata(&model, version)?)
        }
        Operation::ModelConfig => descriptions::config(&worker.model_config(&model, version)?),
        Operation::Statistics => {
            descriptions::statistics(&worker.model_statistics(&model, version)?)
        }
        Operation::Index => descriptions::index(&worker.repository_index(asked(&body)?.only_ready)),
        Operation::Load if asked(&body)?.has_parameters => {
            let problem = "a load takes no configuration or files: put the model in the folder";
            return Err(Refusal::invalid(problem));
        }
        Operation::Load => {
            call.load(&model).await?;
            json!({"name": model, "load": true})
        }
        Operation::Unload => {
            asked(&body)?;
            call.unload(&model).await?;
            json!({"name": model, "unload": true})
        }
        Operation::ListModels => descriptions::names(&worker.newest()),
        Operation::DescribeModel => {
            let served = worker.find(&model, parse_version(version)?)?;
            descriptions::model(&served, probed(worker.is_ready()))
        }
        Operation::OpenApi => openapi::document(&worker.info().release, &worker.newest()),
    };
    *out = format!("{reply}\n").into_bytes();
    let status = if is_up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Ok(Head { status, ..Head::default() })
}

fn json_length(parts: &Parts) -> Result<Option<usize>, Refusal> {
    let Some(header) = parts.headers.get(reply::JSON_LENGTH) else { return Ok(None) };
    let text = String::from_utf8_lossy(header.as_bytes());
    text.parse().map(Some).map_err(|_| {
        let header = "Inference-Header-Content-Length";
        Refusal::invalid(format!("{header} must be a count of bytes, but is {}", quoted(&text)))
    })
}

/// What the body of a call on the repository may say.
#[derive(Default)]
struct Asked {
    only_ready: bool,
    has_parameters: bool,
}

fn asked(body: &[u8]) -> Result<Asked, Refusal> {
    if body.len() > MAX_SMALL_BODY {
        return Err(Refusal::too_large("the request", body.len(), MAX_SMALL_BODY, "bytes"));
    }
    let (mut reader, mut asked) = (Reader::new(text_of(body)?), Asked::default());
    if reader.peek().is_some() {
        reader.fields("the body", &["ready", "parameters"], |reader, key| match key {
            "ready" => reader.token().map(|token| asked.only_ready = token == Token::Bool(true)),
            "parameters" => reader.object("\"parameters\"", |reader, _| {
                asked.has_parameters = true;
                reader.skip()
            }),
            _ => reader.skip(),
        })?;
    }
    reader.end().map(|()| asked)
}

/// Whether the model's input is a category whose levels are text.
fn has_text_levels(predictor: &calm_core::Predictor, input: usize) -> bool {
    matches!(predictor.levels(input), Some([calm_core::Label::Text(_), ..]))
}
