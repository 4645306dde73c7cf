//! The ports, and the threads behind them.
//!
//! A connection is served by one thread at a time, which has an event loop of its own. A small
//! request is so read, scored and answered without a hand-over. One further thread accepts
//! connections, gives each to the loop that has the fewest, and answers the metrics port.

mod client_certificates;
mod connections;
mod loops;
mod probes;
pub mod reply;
mod socket;
mod tls;

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

pub use self::loops::is_on_bulk_loop;
use self::loops::{Duty, EventLoop, HEARTBEAT, Placement};
use crate::call::Connection;
use crate::events::LogEvent;
use crate::life::Phase;
use crate::metrics::use_cell;
use crate::panics::silence_this_thread;
use crate::settings::Settings;
use crate::worker::Worker;

/// How long clients get to take their last bytes and hang up, once all calls have ended.
const FAREWELL: Duration = Duration::from_secs(1);

/// A running server. Dropping it ends its threads, and cancels whatever they have left.
pub struct Server {
    worker: Arc<Worker>,
    tls: Option<TlsAcceptor>,
    control: EventLoop,
    loops: Arc<[EventLoop]>,
    bulk_loops: Arc<[EventLoop]>,
}

impl Server {
    /// Starts the threads. No port is open yet.
    pub fn start(settings: Settings) -> io::Result<Self> {
        let tls = settings.tls.as_ref().map(tls::acceptor).transpose();
        let tls = tls.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let threads = settings.threads;
        let worker = Arc::new(Worker::new(settings));
        let control = EventLoop::start(&worker, Duty::Accepting)?;
        let mut server =
            Self { worker, tls, control, loops: Arc::new([]), bulk_loops: Arc::new([]) };
        let (mut loops, mut bulk_loops) = (Vec::new(), Vec::new());
        for index in 0..threads {
            loops.push(EventLoop::start(&server.worker, Duty::Serving(index))?);
            bulk_loops.push(EventLoop::start(&server.worker, Duty::Bulk(2 * threads + index))?);
            let worker = Arc::clone(&server.worker);
            thread::Builder::new().name("calm-pool".to_owned()).spawn(move || {
                silence_this_thread();
                use_cell(threads + index);
                worker.pool.work(&worker.pulses[threads + index]);
            })?;
        }
        (server.loops, server.bulk_loops) = (loops.into(), bulk_loops.into());
        Ok(server)
    }

    pub fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    /// Serves gRPC and HTTP on `listener`, until the worker drains.
    pub fn listen(&self, listener: std::net::TcpListener) -> io::Result<()> {
        let is_loopback = listener.local_addr()?.ip().is_loopback();
        let (worker, tls) = (self.worker.clone(), self.tls.clone());
        let (loops, bulk_loops) = (self.loops.clone(), self.bulk_loops.clone());
        self.worker.life.enter(Phase::Listening);
        self.accept(listener, Phase::Draining, move |stream| {
            let Ok(stream) = stream.into_std() else { return };
            let connection = Connection::new(Arc::clone(&worker), is_loopback);
            let (tls, placement) =
                (tls.clone(), Placement::new(connection, &loops, bulk_loops.clone()));
            placement.clone().spawn(Box::pin(async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connections::serve(stream, tls, placement).await;
                }
            }));
        })
    }

    /// Serves the metrics and the probes on `listener`, until the server is dropped.
    pub fn listen_for_probes(&self, listener: std::net::TcpListener) -> io::Result<()> {
        let worker = Arc::clone(&self.worker);
        self.accept(listener, Phase::Closed, move |stream| {
            tokio::spawn(probes::serve(stream, Arc::clone(&worker)));
        })
    }

    /// Takes no more calls, and waits up to `grace` for the replies to those that it has taken.
    pub fn drain(&self, grace: Duration) {
        let wait_until = |deadline: Instant, is_done: &dyn Fn() -> bool| {
            while !is_done() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
        };
        let deadline = Instant::now() + grace;
        self.worker.life.enter(Phase::Draining);
        let have_left = || self.loops.iter().all(|each| each.connections() == 0);
        // A call that was on its way may still arrive during the farewell.
        for _ in 0..2 {
            wait_until(deadline, &|| self.worker.load.is_idle());
            wait_until(deadline.min(Instant::now() + FAREWELL), &have_left);
        }
    }

    /// Ends the threads.
    pub fn close(&self) {
        self.worker.life.enter(Phase::Closed);
        self.worker.pool.close();
    }

    fn accept(
        &self,
        listener: std::net::TcpListener,
        until: Phase,
        mut serve: impl FnMut(TcpStream) + Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let _runtime = self.control.handle().enter();
        let (listener, worker) = (TcpListener::from_std(listener)?, Arc::clone(&self.worker));
        self.control.handle().spawn(async move {
            let accepting = async {
                loop {
                    match listener.accept().await {
                        Ok((stream, _)) => serve(stream),
                        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                        // Mostly there is no file descriptor left, until a connection closes.
                        Err(error) => {
                            worker
                                .events
                                .log(LogEvent::NotAccepting { problem: error.to_string() });
                            sleep(HEARTBEAT).await;
                        }
                    }
                }
            };
            tokio::select! {
                biased;
                () = accepting => {}
                () = worker.life.reached(until) => {}
            }
        });
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close();
    }
}
