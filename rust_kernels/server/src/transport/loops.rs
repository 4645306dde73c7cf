//! The event loops, and which of them a connection is on.
//!
//! A thread that takes its full share of a core is made to wait for others, milliseconds at a time,
//! and merely reading large requests takes that much. So a connection that brings little else moves
//! to a bulk loop, whose priority is low, and the loops for small requests stay quick to wake.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;

use crate::call::Connection;
use crate::life::Phase;
use crate::metrics::use_cell;
use crate::panics::silence_this_thread;
use crate::priority;
use crate::worker::Worker;

pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// An event loop that has not come round for this long is frozen.
const LONGEST_TURN: Duration = Duration::from_secs(10);

thread_local! {
    static IS_BULK: Cell<bool> = const { Cell::new(false) };
}

pub fn is_on_bulk_loop() -> bool {
    IS_BULK.get()
}

#[derive(Clone, Copy)]
pub enum Duty {
    Accepting,
    /// Each has the index of its thread's pulse and of its cell of metrics.
    Serving(usize),
    Bulk(usize),
}

/// A clone counts as one of the loop's connections.
#[derive(Clone)]
pub struct EventLoop(Arc<Handle>);

impl EventLoop {
    /// Starts its thread.
    pub fn start(worker: &Arc<Worker>, duty: Duty) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().enable_time().build()?;
        let (handle, worker) = (runtime.handle().clone(), Arc::clone(worker));
        let name = match duty {
            Duty::Accepting => "calm-accept",
            Duty::Serving(_) => "calm-serve",
            Duty::Bulk(_) => "calm-bulk",
        };
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            silence_this_thread();
            if let Duty::Bulk(_) = duty {
                IS_BULK.set(true);
                priority::give_way_to_serving();
            } else {
                priority::favour_latency();
            }
            if let Duty::Serving(index) | Duty::Bulk(index) = duty {
                use_cell(index);
                let worker = Arc::clone(&worker);
                runtime.spawn(async move {
                    loop {
                        worker.pulses[index].expect_within(LONGEST_TURN);
                        sleep(HEARTBEAT).await;
                    }
                });
            }
            runtime.block_on(worker.life.reached(Phase::Closed));
        })?;
        Ok(Self(Arc::new(handle)))
    }

    pub fn handle(&self) -> &Handle {
        &self.0
    }

    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    fn least_busy(loops: &[Self]) -> Self {
        loops.iter().min_by_key(|each| each.connections()).expect("a worker has a thread").clone()
    }
}

/// Runs a connection's tasks on the loop that suits it. Each moves when it is next woken.
#[derive(Clone)]
pub struct Placement(Arc<Places>);

struct Places {
    connection: Arc<Connection>,
    home: EventLoop,
    bulk_loops: Arc<[EventLoop]>,
    /// Chosen when it is first needed.
    bulk: OnceLock<EventLoop>,
}

impl Placement {
    pub fn new(
        connection: Arc<Connection>,
        loops: &[EventLoop],
        bulk_loops: Arc<[EventLoop]>,
    ) -> Self {
        let home = EventLoop::least_busy(loops);
        Self(Arc::new(Places { connection, home, bulk_loops, bulk: OnceLock::new() }))
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.0.connection
    }

    pub fn spawn(&self, mut task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        let Places { connection, home, bulk_loops, bulk } = &*self.0;
        let (placement, is_bulk) = (self.clone(), connection.is_bulk());
        let chosen =
            if is_bulk { bulk.get_or_init(|| EventLoop::least_busy(bulk_loops)) } else { home };
        chosen.handle().spawn(async move {
            let must_move = poll_fn(|context| {
                if placement.connection().is_bulk() == is_bulk {
                    task.as_mut().poll(context).map(|()| false)
                } else {
                    Poll::Ready(true)
                }
            });
            if must_move.await {
                placement.spawn(task);
            }
        });
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Placement {
    fn execute(&self, task: F) {
        self.spawn(Box::pin(task));
    }
}

/// A socket that is watched by the loop which last used it, so that its bytes wake no other.
pub struct MovingStream {
    /// `None` once a move has failed.
    stream: Option<TcpStream>,
    is_on_bulk_loop: bool,
}

impl MovingStream {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream: Some(stream), is_on_bulk_loop: is_on_bulk_loop() }
    }

    fn here(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if self.is_on_bulk_loop != is_on_bulk_loop()
            && let Some(stream) = self.stream.take()
        {
            *self = Self::new(TcpStream::from_std(stream.into_std()?)?);
        }
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for MovingStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.here()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for MovingStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.here()?.poll_write(context, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.here()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_shutdown(context)
    }
}
