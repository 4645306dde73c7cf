//! A call that answers each of its requests with one reply, in order.
//!
//! The transport asks for more only when it has room, so a client that stops reading stops only
//! its own stream. The replies to requests that arrived together leave in one frame.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;
use http_body::Frame;
use tokio::sync::{oneshot, watch};
use tokio::task::yield_now;

use super::framing::{self, PREFIX_BYTES, Received, Requests};
use super::routes::Handler;
use super::{FIRST_REPLY_BYTES, handle, status};
use crate::admission::{CallKind, SMALL_BYTES};
use crate::call::Call;
use crate::life::{Phase, State};
use crate::messages::{calm, inference};
use crate::refusal::Refusal;
use crate::transport::reply::Frames;

/// After this many requests, or `SMALL_BYTES` of them, the other calls on this thread get a turn.
const REQUESTS_IN_A_TURN: usize = 64;
/// The key of `ScoreResponse.bundle`: field 15, with a length.
const BUNDLE_KEY: u8 = (15 << 3) | 2;

pub fn replies(handler: Handler, call: Call, requests: Requests) -> Frames {
    let life = call.worker().life.watch();
    let bundle = VecDeque::new();
    frames(Box::new(Stream { handler, call, requests, life, bundle, pause: None, end: None }))
}

fn frames(mut stream: Box<Stream>) -> Frames {
    Frames::new(async move {
        let mut out = Vec::new();
        if stream.end.is_none() {
            stream.fill(&mut out).await;
        }
        if let Some(end) = stream.end.as_ref().filter(|_| out.is_empty()) {
            return (Frame::trailers(status::trailers(end.as_ref().err())), None);
        }
        let (reply, sent) = stream.call.stream_reply(out);
        stream.pause = sent.map(Pause::UntilSent).or(stream.pause.take());
        (Frame::data(reply), Some(frames(stream)))
    })
}

struct Stream {
    handler: Handler,
    call: Call,
    requests: Requests,
    life: watch::Receiver<State>,
    /// The requests of a bundle that are not yet answered.
    bundle: VecDeque<Bytes>,
    pause: Option<Pause>,
    end: Option<Result<(), Refusal>>,
}

/// What comes before the next request.
enum Pause {
    ForOthers,
    /// A stream has one large reply in the worker at a time.
    UntilSent(oneshot::Receiver<()>),
}

impl Stream {
    /// Appends at least one reply to `out`, or else sets `end`.
    async fn fill(&mut self, out: &mut Vec<u8>) {
        match self.pause.take() {
            Some(Pause::ForOthers) => yield_now().await,
            Some(Pause::UntilSent(sent)) => drop(sent.await),
            None => {}
        }
        match self.answer_ready(out).await {
            Ok(true) => {}
            Ok(false) => self.end = Some(Ok(())),
            Err(refusal) => {
                self.call.finish(Some(&refusal));
                self.end = Some(Err(refusal));
            }
        }
    }

    /// Waits for a request, and answers it and those behind it. False at the stream's end.
    async fn answer_ready(&mut self, out: &mut Vec<u8>) -> Result<bool, Refusal> {
        let mut received = 0;
        for _ in 0..REQUESTS_IN_A_TURN {
            if !self.bundle.is_empty() {
                self.answer_bundle(out).await?;
                break;
            }
            let next = if out.is_empty() {
                self.wait_for_request().await
            } else {
                let mut next = pin!(self.requests.next(&mut self.call));
                match poll_fn(|context| Poll::Ready(next.as_mut().poll(context))).await {
                    Poll::Ready(next) => next,
                    Poll::Pending => return Ok(true),
                }
            };
            self.call.begin();
            let Some(message) = next? else { return Ok(false) };
            let request = message.open(&mut self.call).await?;
            if matches!(self.handler, Handler::Calm)
                && let Some(bundle) = calm::unbundle(&request)?
            {
                self.bundle = bundle.into();
                continue;
            }
            received += request.len();
            out.reserve(FIRST_REPLY_BYTES);
            let start = framing::start_message(out);
            self.answer(request, out).await.inspect_err(|_| out.truncate(start))?;
            framing::end_message(&mut out[start..]);
            // Python may take long over the next request, and this reply should not wait for it.
            if received.max(out.len()) >= SMALL_BYTES || matches!(self.handler, Handler::Python) {
                break;
            }
        }
        self.pause = Some(Pause::ForOthers);
        Ok(true)
    }

    async fn wait_for_request(&mut self) -> Result<Option<Received>, Refusal> {
        tokio::select! {
            biased;
            _ = self.life.wait_for(|state| state.phase >= Phase::Draining) => {
                Err(Refusal::stopping())
            }
            next = self.requests.next(&mut self.call) => next,
        }
    }

    /// Appends the reply to `request`. Where the protocol has one for a refusal, that is no error.
    async fn answer(&mut self, request: Bytes, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let outcome =
            handle(self.handler, CallKind::Stream, &mut self.call, request.clone(), out).await;
        if let Err(refusal) = &outcome {
            match self.handler {
                Handler::Calm => calm::write_stream_error(&request, refusal, out),
                Handler::Inference if inference::write_stream_error(&request, refusal, out) => {}
                _ => return outcome,
            }
        }
        self.call.finish(outcome.as_ref().err());
        Ok(())
    }

    /// Answers the bundle's requests with a bundle of replies, until that is full.
    async fn answer_bundle(&mut self, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let most_bytes = calm::BUNDLE_BYTES.min(self.call.worker().limits.max_message_bytes);
        let bundle = framing::start_message(out);
        let mut received = 0;
        while let Some(request) = self.bundle.pop_front() {
            received += request.len();
            // A field's key and length take as much room as a message's prefix.
            let start = framing::start_message(out);
            self.call.begin();
            self.answer(request, out).await.inspect_err(|_| out.truncate(bundle))?;
            if out.len() - bundle - PREFIX_BYTES > most_bytes {
                // This reply goes as a message of its own.
                framing::end_message(&mut out[start..]);
                if start == bundle + PREFIX_BYTES {
                    out.drain(bundle..start);
                } else {
                    framing::end_message(&mut out[bundle..start]);
                }
                return Ok(());
            }
            end_field(&mut out[start..]);
            if received >= SMALL_BYTES {
                received = 0;
                yield_now().await;
            }
        }
        framing::end_message(&mut out[bundle..]);
        Ok(())
    }
}

/// Fills in the key and length with which `field` starts. The length is padded to four bytes.
fn end_field(field: &mut [u8]) {
    let length = field.len() - PREFIX_BYTES;
    let septet = |place: usize| (length >> (7 * place)) as u8 & 0x7F;
    let head = [BUNDLE_KEY, septet(0) | 0x80, septet(1) | 0x80, septet(2) | 0x80, septet(3)];
    field[..PREFIX_BYTES].copy_from_slice(&head);
}
