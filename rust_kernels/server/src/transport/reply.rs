//! The body of a response.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::grpc::status;

pub enum Reply {
    /// A body that is all there, until it has been taken.
    Whole(Option<Bytes>),
    /// One gRPC message, and then the trailers of a call that went well.
    Message(Option<Bytes>),
    Stream(Option<Frames>),
}

type Step = (Frame<Bytes>, Option<Frames>);

/// Gives the next frame of a stream, and the rest unless that frame is the last.
pub struct Frames(Pin<Box<dyn Future<Output = Step> + Send>>);

impl Frames {
    pub fn new(next: impl Future<Output = Step> + Send + 'static) -> Self {
        Self(Box::pin(next))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let frame = match &mut *self {
            Self::Whole(data) | Self::Message(data @ Some(_)) => data.take().map(Frame::data),
            Self::Message(None) => {
                *self = Self::Whole(None);
                Some(Frame::trailers(status::trailers(None)))
            }
            Self::Stream(None) => None,
            Self::Stream(Some(frames)) => {
                let (frame, rest) = ready!(frames.0.as_mut().poll(context));
                *self = Self::Stream(rest);
                Some(frame)
            }
        };
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None) | Self::Stream(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(data) => SizeHint::with_exact(data.as_ref().map_or(0, Bytes::len) as u64),
            _ => SizeHint::default(),
        }
    }
}
