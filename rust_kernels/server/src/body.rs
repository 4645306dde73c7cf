//! Reading what a client sends, within the limits on its size and on its pace.

use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use calm_core::errors::quoted;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use http_body::Body;
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};

use crate::admission::{CallKind, SMALL_BYTES};
use crate::call::{Call, Connection};
use crate::refusal::{Code, Refusal, grouped};

/// While a request is incomplete, its connection must bring `LEAST_PROGRESS_BYTES` in each such
/// period. It is the connection that counts, since HTTP/2 shows no part of a frame, and calls
/// share a slow link.
pub const PATIENCE: Duration = Duration::from_secs(10);
const LEAST_PROGRESS_BYTES: usize = 64 << 10;
/// However busy its connection is, a request takes no more periods than this.
const MOST_PERIODS: u32 = 30;
/// After copying this much of a backlog, a call lets the others on its thread run.
const COPIED_IN_A_TURN: usize = 256 << 10;

/// The pace at which one request arrives. It sets a timer only once it has to wait.
#[derive(Default)]
pub struct Pace {
    timer: Option<Pin<Box<Sleep>>>,
    progress: usize,
    periods: u32,
    copied: usize,
}

impl Pace {
    /// The next piece of `body`, or `None` at its end. It is safe to cancel.
    pub async fn next_chunk(
        &mut self,
        body: &mut Incoming,
        connection: &Connection,
    ) -> Result<Option<Bytes>, Refusal> {
        if self.copied >= COPIED_IN_A_TURN {
            self.copied = 0;
            tokio::task::yield_now().await;
        }
        let chunk = poll_fn(|context| {
            if let Poll::Ready(chunk) = poll_chunk(body, context) {
                return Poll::Ready(chunk);
            }
            let timer = self.timer.get_or_insert_with(|| {
                self.progress = connection.progress();
                Box::pin(sleep(PATIENCE))
            });
            loop {
                ready!(timer.as_mut().poll(context));
                let before = std::mem::replace(&mut self.progress, connection.progress());
                self.periods += 1;
                let is_slow = self.progress.wrapping_sub(before) < LEAST_PROGRESS_BYTES;
                if is_slow || self.periods == MOST_PERIODS {
                    let message = "the request arrived too slowly";
                    return Poll::Ready(Err(Refusal::new(Code::DeadlineExceeded, message)));
                }
                timer.as_mut().reset(Instant::now() + PATIENCE);
            }
        })
        .await?;
        self.copied += chunk.as_ref().map_or(0, Bytes::len);
        Ok(chunk)
    }
}

/// The next piece of `body`, or `None` at its end, however long that takes.
pub fn poll_chunk(
    body: &mut Incoming,
    context: &mut std::task::Context<'_>,
) -> Poll<Result<Option<Bytes>, Refusal>> {
    Poll::Ready(match ready!(Pin::new(body).poll_frame(context)) {
        // A frame that is not data holds the trailers, which end the body.
        Some(Ok(frame)) => Ok(frame.into_data().ok()),
        Some(Err(_)) => Err(Refusal::new(Code::Cancelled, "the client broke off the request")),
        None => Ok(None),
    })
}

pub fn too_long(limit: usize) -> Refusal {
    let message = format!(
        "the request is larger than max_message_bytes, which is {}: send fewer rows at once, or \
         raise the worker's --max-message-bytes",
        grouped(limit)
    );
    Refusal::new(Code::ResourceExhausted, message)
}

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    /// With zlib's header, as both HTTP and gRPC define it.
    Deflate,
}

impl Compression {
    /// From the value of `content-encoding` or `grpc-encoding`.
    pub fn named(value: Option<&HeaderValue>) -> Result<Option<Self>, Refusal> {
        let Some(value) = value else { return Ok(None) };
        match value.as_bytes().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"deflate" => Ok(Some(Self::Deflate)),
            other => {
                let name = quoted(&String::from_utf8_lossy(other));
                let message = format!("the encoding {name} is neither gzip nor deflate");
                Err(Refusal::new(Code::Unimplemented, message))
            }
        }
    }

    /// Writes the contents to `out`, and gives their length, or `None` once it passes `limit`.
    fn inflate(
        self,
        data: &[u8],
        limit: usize,
        out: &mut impl Write,
    ) -> Result<Option<usize>, Refusal> {
        let most = limit as u64 + 1;
        let copied = match self {
            Self::Gzip => io::copy(&mut MultiGzDecoder::new(data).take(most), out),
            Self::Deflate => io::copy(&mut ZlibDecoder::new(data).take(most), out),
        };
        match copied {
            Ok(length) => Ok((length < most).then_some(length as usize)),
            Err(_) => Err(Refusal::invalid("the request is not compressed as its header says")),
        }
    }
}

impl Call {
    /// The whole body of an HTTP request, decompressed. A body of one piece is not copied.
    pub async fn read_body(
        &mut self,
        headers: &HeaderMap,
        body: &mut Incoming,
    ) -> Result<Bytes, Refusal> {
        let compression = Compression::named(headers.get(CONTENT_ENCODING))?;
        let limit = self.worker().limits.max_message_bytes;
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > limit {
            return Err(too_long(limit));
        }
        let (mut pace, mut joined) = (Pace::default(), Vec::new());
        let data = loop {
            match pace.next_chunk(body, self.ticket.connection()).await? {
                None => break joined.into(),
                Some(chunk) if joined.len() + chunk.len() > limit => return Err(too_long(limit)),
                Some(chunk) if joined.is_empty() && body.is_end_stream() => break chunk,
                Some(chunk) => {
                    self.ticket.hold(joined.len() + chunk.len())?;
                    joined.reserve(declared.saturating_sub(joined.len()));
                    joined.extend_from_slice(&chunk);
                }
            }
        };
        match compression {
            Some(compression) => Box::pin(self.inflate(compression, data, limit)).await,
            None => Ok(data),
        }
    }

    /// Decompresses a request, and stops as soon as it passes `limit`.
    pub(crate) async fn inflate(
        &mut self,
        compression: Compression,
        data: Bytes,
        limit: usize,
    ) -> Result<Bytes, Refusal> {
        if data.len() <= SMALL_BYTES {
            let mut contents = Vec::new();
            match compression.inflate(&data, limit.min(SMALL_BYTES), &mut contents)? {
                Some(_) => return Ok(contents.into()),
                None if limit <= SMALL_BYTES => return Err(too_long(limit)),
                None => {}
            }
        }
        // A stream must answer each request, so it refuses one only once it knows its id.
        let is_stream = self.ticket.place() == Some(CallKind::Stream);
        self.in_pool(move |ticket| {
            // A first pass only measures, so that no memory is taken before it is admitted.
            let length = compression.inflate(&data, limit, &mut io::sink())?;
            let length = length.ok_or_else(|| too_long(limit))?;
            if !is_stream {
                ticket.hold(length)?;
            }
            let mut contents = Vec::with_capacity(length);
            compression.inflate(&data, length, &mut contents)?;
            Ok(contents.into())
        })
        .await
    }
}
