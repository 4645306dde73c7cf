//! The metrics port: Prometheus's `/metrics`, and probes for those that cannot speak TLS.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;

use crate::body::PATIENCE;
use crate::metrics::exposition;
use crate::worker::Worker;

pub async fn serve(stream: TcpStream, worker: Arc<Worker>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&worker, &request))));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).keep_alive(false);
    let serving = builder.serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(PATIENCE, serving).await;
}

fn answer(worker: &Worker, request: &Request<Incoming>) -> Response<Full<Bytes>> {
    let probe = |is_well| if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let status = match request.uri().path() {
        "/metrics" => {
            let kind = "text/plain; version=0.0.4; charset=utf-8";
            return response(StatusCode::OK, kind, exposition::render(worker));
        }
        "/live" => probe(worker.is_live()),
        "/ready" => probe(worker.is_ready()),
        _ => StatusCode::NOT_FOUND,
    };
    response(status, "text/plain", status.to_string())
}

fn response(status: StatusCode, kind: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
