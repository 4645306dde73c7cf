//! A bare tonic server, which the benchmarks hold the worker against: `echo REPLY_BYTES`.
//!
//! It prints its loopback port, and answers each message of any method with that many zeros. A
//! method with "Stream" in its name is a stream both ways.

use bytes::{Buf, BufMut};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::convert::Infallible;
use std::future::{Ready, ready};
use tokio::net::TcpListener;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::{Grpc, StreamingService, UnaryService};
use tonic::{Request, Response, Status, Streaming};

/// The windows and frames are wide, so that flow control does not hold back a large request.
const WINDOW_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy)]
struct Echo {
    reply_bytes: usize,
}

impl Codec for Echo {
    type Encode = ();
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        *self
    }

    fn decoder(&mut self) -> Self {
        *self
    }
}

impl Encoder for Echo {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), out: &mut EncodeBuf) -> Result<(), Status> {
        out.put_bytes(0, self.reply_bytes);
        Ok(())
    }
}

impl Decoder for Echo {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf) -> Result<Option<()>, Status> {
        message.advance(message.remaining());
        Ok(Some(()))
    }
}

impl UnaryService<()> for Echo {
    type Response = ();
    type Future = Ready<Result<Response<()>, Status>>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        ready(Ok(Response::new(())))
    }
}

impl StreamingService<()> for Echo {
    type Response = ();
    type ResponseStream = Streaming<()>;
    type Future = Ready<Result<Response<Streaming<()>>, Status>>;

    fn call(&mut self, request: Request<Streaming<()>>) -> Self::Future {
        ready(Ok(Response::new(request.into_inner())))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let reply_bytes = std::env::args().nth(1).ok_or("usage: echo REPLY_BYTES")?.parse()?;
    let echo = Echo { reply_bytes };
    // Freeing a large block keeps glibc from returning each request's memory to the system.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(16 << 20)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let answer = move |request: http::Request<Incoming>| async move {
        let mut grpc = Grpc::new(echo).max_decoding_message_size(usize::MAX);
        Ok::<_, Infallible>(if request.uri().path().contains("Stream") {
            grpc.streaming(echo, request).await
        } else {
            grpc.unary(echo, request).await
        })
    };
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let connection = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES)
            .max_frame_size(WINDOW_BYTES)
            .serve_connection(TokioIo::new(socket), hyper::service::service_fn(answer));
        tokio::spawn(connection);
    }
}
