//! One client's connection, from its handshake to its end, over HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

use super::loops::{MovingStream, Placement};
use super::reply::Reply;
use super::socket::{Duplex, Socket};
use crate::body::PATIENCE;
use crate::call::Connection;
use crate::life::Phase;
use crate::panics::caught_future;
use crate::{grpc, rest};

/// How much a client may send on one call ahead of what we have read. A frame may be as large, so
/// that a batch arrives in one piece and need not be copied.
const CALL_WINDOW_BYTES: u32 = 4 << 20;
/// So many calls of a connection can be stalled with full windows before its others are.
const CONNECTION_WINDOW_BYTES: u32 = 64 * CALL_WINDOW_BYTES;
/// Health checks are outside the limit on calls, and a call past it is told why.
const SPARE_STREAMS: usize = 1024;
/// More streams than this that are reset before we have looked at them end the connection.
const MOST_EARLY_RESETS: usize = 1024;
const MOST_HEADER_BYTES: usize = 16 << 10;
const KEEPALIVE: Duration = Duration::from_secs(60);
/// Longer than balancers keep an idle connection, so that it is they who close it.
const LONGEST_IDLE_HTTP1: Duration = Duration::from_secs(620);

pub async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, placement: Placement) {
    let connection = placement.connection();
    let worker = connection.worker();
    let opening = timeout(PATIENCE, handshake(stream, tls, Arc::clone(connection)));
    let socket = tokio::select! {
        biased;
        opened = opening => match opened {
            Ok(Ok(socket)) => socket,
            _ => return,
        },
        () = worker.life.reached(Phase::Draining) => return,
    };
    // Clients that connected together should not all come back together.
    let age =
        worker.settings.max_connection_age.map(|age| age.mul_f64(0.9 + 0.2 * fastrand::f64()));
    let aged_at = age.map(|age| Instant::now() + age);
    if socket.is_http2() {
        serve_http2(socket, &placement, aged_at).await;
    } else {
        serve_http1(socket, connection, aged_at).await;
    }
}

async fn handshake(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    connection: Arc<Connection>,
) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    let stream = MovingStream::new(stream);
    let stream: Box<dyn Duplex> = match tls {
        Some(acceptor) => Box::new(acceptor.accept(stream).await?),
        None => Box::new(stream),
    };
    Socket::open(stream, connection).await
}

async fn serve_http2(socket: Socket, placement: &Placement, aged_at: Option<Instant>) {
    let connection = placement.connection();
    let worker = connection.worker();
    let service = service_fn(|request| {
        let connection = Arc::clone(connection);
        // hyper and tokio move a call's future several times, which a box makes cheap.
        Box::pin(async move {
            Ok::<_, Infallible>(if grpc::is_grpc(&request) {
                let answer = pin!(grpc::answer(&connection, request));
                let answer = caught_future(&connection.worker().events, "gRPC", answer).await;
                answer.unwrap_or_else(|refusal| grpc::refused(&refusal))
            } else {
                Box::pin(answer_http(&connection, request)).await
            })
        })
    });
    let serving = http2::Builder::new(placement.clone())
        .timer(TokioTimer::new())
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(CALL_WINDOW_BYTES)
        .max_concurrent_streams((2 * worker.limits.max_streams + SPARE_STREAMS) as u32)
        .max_pending_accept_reset_streams(MOST_EARLY_RESETS)
        .max_header_list_size(MOST_HEADER_BYTES as u32)
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(socket.clone()), service);
    let mut serving = pin!(serving);
    // This is a task of its own, so that a busy connection does not poll it at every turn.
    let mut retiring = Task(tokio::spawn(retire(Arc::clone(connection), aged_at)));
    tokio::select! {
        biased;
        () = socket.drive(serving.as_mut()) => return,
        _ = &mut retiring.0 => {}
    }
    // The client takes its new calls elsewhere, and those that are open go on.
    serving.as_mut().graceful_shutdown();
    socket.drive(serving).await;
}

/// Waits until the connection is old, or the worker drains.
async fn retire(connection: Arc<Connection>, aged_at: Option<Instant>) {
    let aged = async {
        match aged_at {
            Some(time) => sleep_until(time).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = aged => {}
        () = connection.worker().life.reached(Phase::Draining) => {}
    }
}

/// Where an HTTP/1.1 connection stands, for its watchdog.
#[derive(Default)]
struct Exchanges {
    is_answering: AtomicBool,
    /// The bytes that had been read when the last response was made.
    answered_at: AtomicUsize,
}

async fn serve_http1(socket: Socket, connection: &Arc<Connection>, aged_at: Option<Instant>) {
    let exchanges = Arc::new(Exchanges::default());
    let service = service_fn(|request| {
        let exchanges = &*exchanges;
        async move {
            exchanges.is_answering.store(true, Relaxed);
            let mut response = answer_http(connection, request).await;
            exchanges.is_answering.store(false, Relaxed);
            exchanges.answered_at.store(connection.progress(), Relaxed);
            // Closing an idle connection could cross with the client's next request.
            if aged_at.is_some_and(|time| Instant::now() >= time) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let serving = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(MOST_HEADER_BYTES)
        .serve_connection(TokioIo::new(socket.clone()), service);
    let mut serving = pin!(serving);
    let mut watchdog = Task(tokio::spawn(watch(Arc::clone(connection), Arc::clone(&exchanges))));
    let is_draining = tokio::select! {
        biased;
        () = socket.drive(serving.as_mut()) => return,
        is_draining = &mut watchdog.0 => is_draining.unwrap_or(false),
    };
    if is_draining {
        serving.as_mut().graceful_shutdown();
        socket.drive(serving).await;
    }
}

/// Gives true when the worker drains, and false when the client has been idle for long, or is slow
/// to send its headers. hyper's own timer cannot tell those two apart, and costs every request.
async fn watch(connection: Arc<Connection>, exchanges: Arc<Exchanges>) -> bool {
    let period = PATIENCE / 4;
    let (mut answered_at, mut idle, mut heading) = (0, Duration::ZERO, Duration::ZERO);
    while idle < LONGEST_IDLE_HTTP1 && heading < PATIENCE {
        tokio::select! {
            () = sleep(period) => {}
            () = connection.worker().life.reached(Phase::Draining) => return true,
        }
        let before = std::mem::replace(&mut answered_at, exchanges.answered_at.load(Relaxed));
        if exchanges.is_answering.load(Relaxed) || answered_at != before {
            (idle, heading) = (Duration::ZERO, Duration::ZERO);
        } else if connection.progress() == answered_at {
            idle += period;
        } else {
            heading += period;
        }
    }
    false
}

async fn answer_http(connection: &Arc<Connection>, request: Request<Incoming>) -> Response<Reply> {
    let answer = pin!(rest::answer(connection, request));
    let answer = caught_future(&connection.worker().events, "HTTP", answer).await;
    let response = answer.unwrap_or_else(|refusal| rest::refused(&refusal));
    response.map(|body| Reply::Whole(Some(body).filter(|body| !body.is_empty())))
}

/// A task that ends when this is dropped.
struct Task<T>(tokio::task::JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
