//! The way to the services that Python answers: gRPC on a Unix socket that only our user can open.
//!
//! Rights, limits, compression and streams are all dealt with before a request gets here, so
//! Python sees one plain unary call for each.

use std::error::Error;
use std::path::PathBuf;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::grpc::framing::{self, PREFIX_BYTES};
use crate::grpc::status;
use crate::refusal::{Code, Refusal};

type Failure = Box<dyn Error + Send + Sync>;

pub struct Backend {
    socket: PathBuf,
    sender: Mutex<Option<SendRequest<Full<Bytes>>>>,
}

impl Backend {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, sender: Mutex::default() }
    }

    /// The reply of `method`, as in `calm.v1.Calibration/Feedback`. Dropping this cancels the call.
    pub async fn call(&self, method: &str, request: Bytes) -> Result<Bytes, Refusal> {
        self.exchange(method, request).await.unwrap_or_else(|_| {
            Err(Refusal::new(Code::Unavailable, "the worker's Python services did not answer"))
        })
    }

    async fn exchange(
        &self,
        method: &str,
        request: Bytes,
    ) -> Result<Result<Bytes, Refusal>, Failure> {
        let mut framed = Vec::with_capacity(PREFIX_BYTES + request.len());
        framing::write_message(&mut framed, |out| out.extend_from_slice(&request));
        drop(request);
        let request = http::Request::post(format!("http://localhost/{method}"))
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(Full::new(framed.into()))?;
        let (head, body) = self.connected().await?.send_request(request).await?.into_parts();
        let body = body.collect().await?;
        let status = status::read(body.trailers().unwrap_or(&head.headers)).ok_or("no status")?;
        let reply = body.to_bytes();
        Ok(status.map(|()| reply.slice(PREFIX_BYTES.min(reply.len())..)))
    }

    async fn connected(&self) -> Result<SendRequest<Full<Bytes>>, Failure> {
        let mut sender = self.sender.lock().await;
        if let Some(open) = sender.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(open.clone());
        }
        let socket = TokioIo::new(UnixStream::connect(&self.socket).await?);
        let (opened, connection) = Builder::new(TokioExecutor::new()).handshake(socket).await?;
        tokio::spawn(connection);
        Ok(sender.insert(opened).clone())
    }
}
