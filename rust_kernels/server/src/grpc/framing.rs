//! gRPC's messages within a stream of bytes. Each has a prefix: a flag, then its length.

use std::future::poll_fn;

use bytes::{Buf, Bytes};
use http::HeaderMap;
use hyper::body::Incoming;

use crate::admission::CallKind;
use crate::body::{Compression, Pace, poll_chunk, too_long};
use crate::call::Call;
use crate::refusal::Refusal;

pub const PREFIX_BYTES: usize = 5;

/// Leaves room for a prefix at the end of `out`, and gives its place.
pub fn start_message(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; PREFIX_BYTES]);
    out.len() - PREFIX_BYTES
}

/// Fills in the prefix with which `message` starts.
pub fn end_message(message: &mut [u8]) {
    let length = (message.len() - PREFIX_BYTES) as u32;
    message[0] = 0;
    message[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
}

/// Appends the message that `write` appends, with its prefix.
pub fn write_message(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = start_message(out);
    write(out);
    end_message(&mut out[start..]);
}

/// A message as it was sent.
pub struct Received {
    data: Bytes,
    compression: Option<Compression>,
    limit: usize,
}

impl Received {
    /// Its contents, decompressed.
    pub async fn open(self, call: &mut Call) -> Result<Bytes, Refusal> {
        match self.compression {
            Some(compression) => Box::pin(call.inflate(compression, self.data, self.limit)).await,
            None => Ok(self.data),
        }
    }
}

/// The requests of one call. One that arrives within an HTTP/2 frame is not copied, and any other
/// is copied once.
pub struct Requests {
    body: Incoming,
    kind: CallKind,
    limit: usize,
    compression: Option<Compression>,
    /// What is left of the latest frame.
    chunk: Bytes,
    /// The message being read, as far as it has come.
    prefix: [u8; PREFIX_BYTES],
    prefix_length: usize,
    partial: Vec<u8>,
    pace: Pace,
}

impl Requests {
    pub fn new(
        headers: &HeaderMap,
        body: Incoming,
        kind: CallKind,
        limit: usize,
    ) -> Result<Self, Refusal> {
        static ENCODING: http::HeaderName = http::HeaderName::from_static("grpc-encoding");
        Ok(Self {
            body,
            kind,
            limit,
            compression: Compression::named(headers.get(&ENCODING))?,
            chunk: Bytes::new(),
            prefix: [0; PREFIX_BYTES],
            prefix_length: 0,
            partial: Vec::new(),
            pace: Pace::default(),
        })
    }

    /// The next message, or `None` at the end. It is safe to cancel.
    pub async fn next(&mut self, call: &mut Call) -> Result<Option<Received>, Refusal> {
        loop {
            if let Some(message) = self.take_message()? {
                self.pace = Pace::default();
                return Ok(Some(message));
            }
            let is_between = self.prefix_length == 0;
            let chunk = if self.kind == CallKind::Unary {
                // A stream must answer each request, so it refuses one only once it is read.
                call.ticket.hold(self.partial.len())?;
                self.pace.next_chunk(&mut self.body, call.ticket.connection()).await?
            } else if is_between {
                self.chunk = Bytes::new(); // An idle stream keeps no buffer alive.
                poll_fn(|context| poll_chunk(&mut self.body, context)).await?
            } else {
                self.pace.next_chunk(&mut self.body, call.ticket.connection()).await?
            };
            match chunk {
                Some(chunk) => self.chunk = chunk,
                None if is_between => return Ok(None),
                None => return Err(Refusal::invalid("the call ended in the middle of a request")),
            }
        }
    }

    /// The message that `chunk` completes. Without one, all of `chunk` has been taken in.
    fn take_message(&mut self) -> Result<Option<Received>, Refusal> {
        let taken = self.chunk.len().min(PREFIX_BYTES - self.prefix_length);
        self.prefix[self.prefix_length..][..taken].copy_from_slice(&self.chunk[..taken]);
        self.prefix_length += taken;
        self.chunk.advance(taken);
        if self.prefix_length < PREFIX_BYTES {
            return Ok(None);
        }
        let [flag, length @ ..] = self.prefix;
        let length = u32::from_be_bytes(length) as usize;
        let compression = match (flag, self.compression) {
            (0, _) => None,
            (1, Some(compression)) => Some(compression),
            _ => return Err(Refusal::invalid("the request does not start as a gRPC message does")),
        };
        if length > self.limit {
            return Err(too_long(self.limit));
        }
        let data = if self.partial.is_empty() && self.chunk.len() >= length {
            self.chunk.split_to(length)
        } else if self.chunk.is_empty() {
            return Ok(None);
        } else {
            let missing = length - self.partial.len();
            self.partial.reserve_exact(missing);
            self.partial.extend_from_slice(&self.chunk.split_to(missing.min(self.chunk.len())));
            if self.partial.len() < length {
                return Ok(None);
            }
            std::mem::take(&mut self.partial).into()
        };
        self.prefix_length = 0;
        Ok(Some(Received { data, compression, limit: self.limit }))
    }
}
