//! How many calls, and how many bytes, a worker takes on at once.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::call::Connection;
use crate::refusal::{Refusal, grouped};

/// Work up to this size is done on the thread that read it, and is never refused for others'
/// bytes: the limit on calls bounds it.
pub const SMALL_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    Unary,
    Stream,
}

/// What the worker has taken on. Only a [`Ticket`] changes it.
#[derive(Default)]
pub struct Load {
    calls: [AtomicUsize; 2],
    bytes: AtomicUsize,
}

impl Load {
    pub fn calls(&self, kind: CallKind) -> usize {
        self.calls[kind as usize].load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn is_idle(&self) -> bool {
        self.calls(CallKind::Unary) + self.calls(CallKind::Stream) + self.bytes() == 0
    }
}

/// A share of the load, which is given back on drop. It travels with the memory that it stands
/// for: into the pool with a batch, and to the socket with a reply.
pub struct Ticket {
    connection: Arc<Connection>,
    place: Option<CallKind>,
    bytes: usize,
}

impl Ticket {
    pub fn new(connection: &Arc<Connection>) -> Self {
        Self { connection: Arc::clone(connection), place: None, bytes: 0 }
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn place(&self) -> Option<CallKind> {
        self.place
    }

    /// Takes a place among the open calls.
    pub fn open(&mut self, kind: CallKind) -> Result<(), Refusal> {
        let worker = self.connection.worker();
        let limit = worker.limits.max_streams;
        let calls = &worker.load.calls[kind as usize];
        if calls.fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1)).is_err()
        {
            let calls = if kind == CallKind::Stream { "stream" } else { "unary call" };
            let ending = if limit == 1 { "" } else { "s" };
            let limit = grouped(limit);
            let cause = format!("it has {limit} {calls}{ending} open, which is its limit");
            return Err(Refusal::busy(&cause));
        }
        self.place = Some(kind);
        self.connection.open_calls.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Raises the bytes held to `bytes` in all, if there is room.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes <= SMALL_BYTES.max(self.bytes) {
            return Ok(());
        }
        let worker = self.connection.worker();
        let limit = worker.limits.max_bytes_in_flight;
        if bytes > limit {
            let what = "the memory that this request needs";
            return Err(Refusal::too_large(what, bytes, limit, "bytes"));
        }
        // The connection's other bytes count twice, so that one which stops reading its replies
        // leaves room for the others.
        let siblings = self.connection.bytes_in_flight.load(Relaxed) - self.bytes;
        let more = bytes - self.bytes;
        let take = |total: usize| (total + siblings + more <= limit).then_some(total + more);
        if let Err(total) = worker.load.bytes.fetch_update(Relaxed, Relaxed, take) {
            return Err(Refusal::busy(&format!("it has {} bytes in flight", grouped(total))));
        }
        self.connection.bytes_in_flight.fetch_add(more, Relaxed);
        self.bytes = bytes;
        Ok(())
    }

    /// Sets the bytes held, whatever the limit: they are in memory already.
    pub fn keep(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let change = bytes.wrapping_sub(mem::replace(&mut self.bytes, bytes));
            self.connection.worker().load.bytes.fetch_add(change, Relaxed);
            self.connection.bytes_in_flight.fetch_add(change, Relaxed);
        }
    }

    /// Moves the bytes to a ticket of their own. The call's place stays here.
    #[must_use]
    pub fn split(&mut self) -> Self {
        let connection = Arc::clone(&self.connection);
        Self { connection, place: None, bytes: mem::take(&mut self.bytes) }
    }

    /// Takes back what `split` gave.
    pub fn join(&mut self, mut other: Self) {
        self.bytes += mem::take(&mut other.bytes);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.keep(0);
        if let Some(kind) = self.place {
            self.connection.worker().load.calls[kind as usize].fetch_sub(1, Relaxed);
            self.connection.open_calls.fetch_sub(1, Relaxed);
        }
    }
}
