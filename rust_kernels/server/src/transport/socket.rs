//! A client's socket, with or without TLS, as hyper reads and writes it.
//!
//! Left alone, hyper makes a system call for each HTTP/2 frame of some size, and those cost more
//! than the bytes that they move. So reads and writes are gathered here. A socket also gives way
//! to the others on its thread after each turn's worth of bytes.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::task::yield_now;
use tokio::time::{Sleep, sleep};

use crate::call::Connection;
use crate::locked;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// So much is moved in a turn. It stays in the processor's cache until it has been dealt with.
const TURN_BYTES: usize = 128 << 10;
/// A read or write of this size is worth a system call of its own.
const DIRECT_BYTES: usize = 32 << 10;
/// Closing a socket that has unread bytes resets it, and the client may then lose our last reply.
/// So what it still sends is discarded first, for at most this long.
const LINGER: Duration = Duration::from_secs(2);

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// hyper has one clone, and `drive` another. Both are on one task, so the lock is never contended.
#[derive(Clone)]
pub struct Socket(Arc<Mutex<Buffered>>);

struct Buffered {
    stream: Box<dyn Duplex>,
    connection: Arc<Connection>,
    is_http2: bool,
    /// Read ahead of hyper, which has seen it up to `seen`.
    ahead: Vec<u8>,
    seen: usize,
    /// The latest read filled its buffer, so more is probably waiting.
    is_backlogged: bool,
    /// Written by hyper, and sent up to `sent`.
    gathered: Vec<u8>,
    sent: usize,
    /// The bytes of this turn.
    read: usize,
    written: usize,
    lingering: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    /// Reads until it is clear whether the client speaks HTTP/2.
    pub async fn open(
        mut stream: Box<dyn Duplex>,
        connection: Arc<Connection>,
    ) -> io::Result<Self> {
        let mut ahead = Vec::with_capacity(HTTP2_PREFACE.len());
        while ahead.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&ahead) {
            if stream.read_buf(&mut ahead).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        connection.bytes_read.fetch_add(ahead.len(), Relaxed);
        Ok(Self(Arc::new(Mutex::new(Buffered {
            stream,
            connection,
            is_http2: ahead.starts_with(HTTP2_PREFACE),
            ahead,
            seen: 0,
            is_backlogged: false,
            gathered: Vec::new(),
            sent: 0,
            read: 0,
            written: 0,
            lingering: None,
        }))))
    }

    pub fn is_http2(&self) -> bool {
        locked(&self.0).is_http2
    }

    /// Runs hyper's `connection` on this socket to its end. After each turn it sends what hyper
    /// has written, so that the replies to requests that arrived together leave together.
    pub fn drive(&self, mut connection: Pin<&mut impl Future>) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            let has_ended = connection.as_mut().poll(context).is_ready();
            let mut socket = locked(&self.0);
            (socket.read, socket.written) = (0, 0);
            let has_failed =
                socket.is_http2 && matches!(socket.poll_send(context), Poll::Ready(Err(_)));
            if has_ended || has_failed { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Buffered {
    /// One read from the stream, of a turn's worth at most.
    fn poll_receive(
        stream: &mut Box<dyn Duplex>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        let mut room = buffer.take(TURN_BYTES);
        ready!(Pin::new(stream).poll_read(context, &mut room))?;
        let length = room.filled().len();
        // SAFETY: `room` is the start of the buffer's unfilled part, and so much of it was filled.
        unsafe { buffer.assume_init(length) };
        buffer.advance(length);
        Poll::Ready(Ok(length))
    }

    /// Sends all that is gathered.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.gathered.len() {
            let rest = &self.gathered[self.sent..];
            match ready!(Pin::new(&mut self.stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.sent += length,
            }
        }
        self.sent = 0;
        self.gathered.clear();
        if self.gathered.capacity() > DIRECT_BYTES {
            self.gathered = Vec::new();
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

/// Has the task woken once the event loop has looked at its other sockets.
fn give_way<T>(context: &mut Context<'_>) -> Poll<T> {
    let _ = pin!(yield_now()).poll(context);
    Poll::Pending
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let socket = &mut *locked(&self.0);
        if socket.seen == socket.ahead.len() {
            (socket.ahead, socket.seen) = (Vec::new(), 0);
            if socket.read >= TURN_BYTES {
                return give_way(context);
            }
            let room = buffer.remaining().min(TURN_BYTES);
            let (length, room) = if socket.is_backlogged && room < DIRECT_BYTES {
                let mut ahead = Vec::with_capacity(TURN_BYTES);
                let length = ready!(pin!(socket.stream.read_buf(&mut ahead)).poll(context))?;
                socket.ahead = ahead;
                (length, DIRECT_BYTES)
            } else {
                (ready!(Buffered::poll_receive(&mut socket.stream, context, buffer))?, room)
            };
            socket.is_backlogged = length >= room;
            socket.read += length;
            socket.connection.bytes_read.fetch_add(length, Relaxed);
        }
        let length = buffer.remaining().min(socket.ahead.len() - socket.seen);
        buffer.put_slice(&socket.ahead[socket.seen..][..length]);
        socket.seen += length;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let socket = &mut *locked(&self.0);
        if socket.written >= TURN_BYTES {
            return give_way(context);
        }
        let mut length = slices.iter().map(|slice| slice.len()).sum();
        let is_direct = length >= DIRECT_BYTES || !socket.is_http2;
        if !socket.gathered.is_empty() && (is_direct || socket.gathered.len() >= TURN_BYTES) {
            ready!(socket.poll_send(context))?;
        }
        if is_direct {
            length = ready!(Pin::new(&mut socket.stream).poll_write_vectored(context, slices))?;
        } else {
            for slice in slices {
                socket.gathered.extend_from_slice(slice);
            }
        }
        socket.written += length;
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Over HTTP/2 that is left to `drive`, since hyper flushes after each frame.
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = locked(&self.0);
        if socket.is_http2 { Poll::Ready(Ok(())) } else { socket.poll_send(context) }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = &mut *locked(&self.0);
        if socket.lingering.is_none() {
            ready!(socket.poll_send(context))?;
            ready!(Pin::new(&mut socket.stream).poll_shutdown(context))?;
        }
        let timer = socket.lingering.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        let mut discarded = [0; 16 << 10];
        while timer.as_mut().poll(context).is_pending() {
            let mut buffer = ReadBuf::new(&mut discarded);
            let read = ready!(Pin::new(&mut socket.stream).poll_read(context, &mut buffer));
            if read.is_err() || buffer.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
