//! One call, from its headers to its last reply, as gRPC and HTTP both see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use http::HeaderMap;
use prost::Message;
use tokio::sync::oneshot;

use crate::admission::{CallKind, SMALL_BYTES, Ticket};
use crate::events::{LogEvent, Span};
use crate::models::Served;
use crate::panics::caught;
use crate::pb::inference;
use crate::refusal::{Code, Refusal};
use crate::tokens::Right;
use crate::worker::Worker;

/// A gRPC method or an HTTP route.
pub struct Method {
    /// The `method` label of its metrics, and the name of its spans.
    pub name: &'static str,
    /// `None` for a probe, which is open to all and outside the limit on calls.
    pub right: Option<Right>,
}

/// Each small request lets its connection bring this many more bytes before it counts as bulk, so
/// one that mixes both kinds, as a proxy's does, keeps its priority.
const CREDIT_BYTES: usize = 2 << 20;
const MOST_CREDIT_BYTES: usize = 256 << 20;

/// What the calls of one client's connection share.
pub struct Connection {
    worker: Arc<Worker>,
    is_loopback: bool,
    pub(crate) bytes_in_flight: AtomicUsize,
    /// All that the client has sent. It wraps around.
    pub(crate) bytes_read: AtomicUsize,
    /// The `bytes_read` from which it counts as bulk.
    bulk_from: AtomicUsize,
    pub(crate) open_calls: AtomicUsize,
}

impl Connection {
    pub fn new(worker: Arc<Worker>, is_loopback: bool) -> Arc<Self> {
        Arc::new(Self {
            worker,
            is_loopback,
            bytes_in_flight: 0.into(),
            bytes_read: 0.into(),
            bulk_from: CREDIT_BYTES.into(),
            open_calls: 0.into(),
        })
    }

    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// Whether the port is bound to a loopback address.
    pub fn is_loopback(&self) -> bool {
        self.is_loopback
    }

    pub fn is_tls(&self) -> bool {
        self.worker.settings.tls.is_some()
    }

    pub(crate) fn progress(&self) -> usize {
        self.bytes_read.load(Relaxed)
    }

    /// Whether it has lately brought little but large requests.
    pub(crate) fn is_bulk(&self) -> bool {
        self.progress() >= self.bulk_from.load(Relaxed)
    }

    fn count_small_request(&self) {
        let read = self.progress();
        let credit = self.bulk_from.load(Relaxed).saturating_sub(read) + CREDIT_BYTES;
        self.bulk_from.store(read.saturating_add(credit.min(MOST_CREDIT_BYTES)), Relaxed);
    }
}

pub struct Call {
    pub(crate) method: &'static Method,
    pub(crate) ticket: Ticket,
    pub(crate) deadline: Option<Instant>,
    /// What scored the previous request of this stream.
    pub(crate) previous: Option<Arc<Served>>,
    /// Whether the bytes or the work of its current request are known to pass `SMALL_BYTES`.
    pub(crate) is_large: bool,
    trace: Option<Box<Trace>>,
}

struct Trace {
    carrier: Vec<(String, String)>,
    start: SystemTime,
}

impl Call {
    pub fn new(connection: &Arc<Connection>, method: &'static Method, headers: &HeaderMap) -> Self {
        let traced = connection.worker.settings.trace_headers.as_ref();
        let trace = traced.filter(|_| method.right.is_some()).map(|names| {
            let value = |name: &String| Some(headers.get(name)?.to_str().ok()?.to_owned());
            let carrier = names.iter().filter_map(|name| Some((name.clone(), value(name)?)));
            Box::new(Trace { carrier: carrier.collect(), start: SystemTime::now() })
        });
        Self {
            method,
            ticket: Ticket::new(connection),
            deadline: None,
            previous: None,
            is_large: false,
            trace,
        }
    }

    pub fn worker(&self) -> &Worker {
        self.ticket.connection().worker()
    }

    /// Checks the token's right, and then takes a place among the unary calls.
    pub fn admit(&mut self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.admit_as(CallKind::Unary, headers)
    }

    pub(crate) fn admit_as(&mut self, kind: CallKind, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(right) = self.method.right else { return Ok(()) };
        if let Some(tokens) = &self.worker().settings.tokens {
            tokens.check(headers, right)?;
        }
        self.ticket.open(kind)
    }

    /// Starts a stream's next request, and its span.
    pub(crate) fn begin(&mut self) {
        self.is_large = false;
        if let Some(trace) = &mut self.trace {
            trace.start = SystemTime::now();
        }
    }

    /// Ends a request: counts and logs its refusal, if it was refused, and records its span.
    pub fn finish(&self, refusal: Option<&Refusal>) {
        let (worker, method) = (self.worker(), self.method.name);
        if !self.is_large {
            self.ticket.connection().count_small_request();
        }
        if let Some(&Refusal { code, .. }) = refusal {
            worker.metrics.count_error(method, code);
            if worker.settings.log_refusals {
                worker.events.log(LogEvent::Refused { method, code });
            }
        }
        if let Some(trace) = &self.trace {
            worker.events.trace(Span {
                method,
                carrier: trace.carrier.clone(),
                start: trace.start,
                end: SystemTime::now(),
                code: refusal.map_or(Code::Ok, |refusal| refusal.code),
            });
        }
    }

    /// The reply of a unary call. The call stays open, and its bytes in flight, until it is sent.
    pub fn into_reply(mut self, reply: Vec<u8>) -> Bytes {
        self.ticket.keep(reply.len());
        Bytes::from_owner(Unsent { reply, _ticket: self.ticket, _sent: None })
    }

    /// Replies on a stream. Large ones come with a receiver that wakes once they are sent.
    pub(crate) fn stream_reply(
        &mut self,
        reply: Vec<u8>,
    ) -> (Bytes, Option<oneshot::Receiver<()>>) {
        self.ticket.keep(reply.len());
        let (sender, receiver) = (reply.len() > SMALL_BYTES).then(oneshot::channel).unzip();
        (Bytes::from_owner(Unsent { reply, _ticket: self.ticket.split(), _sent: sender }), receiver)
    }

    /// Runs `work` in the pool, unless the call is cancelled or late by its turn. The bytes held
    /// go with it, since a cancelled call's work keeps its memory until then.
    pub(crate) async fn in_pool<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Ticket) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (mut ticket, method, deadline) = (self.ticket.split(), self.method.name, self.deadline);
        let worker = Arc::clone(&ticket.connection().worker);
        let job = move || {
            let result = caught(&worker.events, method, || {
                check_deadline(deadline)?;
                work(&mut ticket)
            });
            (result, ticket)
        };
        let (result, ticket) = self.worker().pool.run(job).await?;
        self.ticket.join(ticket);
        result
    }

    /// Has Python answer `request` as the gRPC method at `path`.
    pub(crate) async fn forward(&mut self, path: &str, request: Bytes) -> Result<Bytes, Refusal> {
        self.is_large = request.len() > SMALL_BYTES;
        // Python holds a copy of the request.
        self.ticket.hold(2 * request.len())?;
        let answer = self.worker().backend.call(path, request);
        match self.deadline {
            None => answer.await,
            Some(deadline) => tokio::time::timeout_at(deadline.into(), answer)
                .await
                .map_err(|_| Refusal::new(Code::DeadlineExceeded, "the deadline passed"))?,
        }
    }

    /// Reads the model's files now, and serves it if it was unloaded.
    pub async fn load(&mut self, name: &str) -> Result<(), Refusal> {
        let request = inference::RepositoryModelLoadRequest {
            model_name: name.to_owned(),
            ..Default::default()
        };
        let path = "inference.GRPCInferenceService/RepositoryModelLoad";
        Box::pin(self.forward(path, request.encode_to_vec().into())).await.map(drop)
    }

    /// Stops serving every version of the model, until it is loaded.
    pub async fn unload(&mut self, name: &str) -> Result<(), Refusal> {
        let request = inference::RepositoryModelUnloadRequest {
            model_name: name.to_owned(),
            ..Default::default()
        };
        let path = "inference.GRPCInferenceService/RepositoryModelUnload";
        Box::pin(self.forward(path, request.encode_to_vec().into())).await.map(drop)
    }
}

pub(crate) fn check_deadline(deadline: Option<Instant>) -> Result<(), Refusal> {
    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
        return Err(Refusal::new(
            Code::DeadlineExceeded,
            "the deadline passed before scoring began",
        ));
    }
    Ok(())
}

/// The transport drops this once it has written the reply, or lost the client.
struct Unsent {
    reply: Vec<u8>,
    _ticket: Ticket,
    _sent: Option<oneshot::Sender<()>>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.reply
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::mpsc;
    use std::task::{Context, Waker};
    use std::time::Duration;

    use super::*;
    use crate::messages::calm::ScoreRequest;
    use crate::settings::Settings;
    use crate::transport::Server;

    static METHOD: Method = Method { name: "test", right: Some(Right::Score) };
    const LARGE: usize = 1 << 20;

    fn started() -> (Server, impl Fn() -> Call) {
        let server = Server::start(Settings { threads: 1, ..Settings::default() }).unwrap();
        let connection = Connection::new(Arc::clone(server.worker()), true);
        (server, move || Call::new(&connection, &METHOD, &HeaderMap::new()))
    }

    /// The code with which a request of `size` bytes ends, whose parser runs `parse` and refuses it.
    async fn outcome(mut call: Call, size: usize, parse: impl FnOnce() + Send + 'static) -> Code {
        let parse = || {
            parse();
            Err::<ScoreRequest, _>(Refusal::invalid("parsed"))
        };
        call.score(size, parse, &mut Vec::new()).await.unwrap_err().code
    }

    #[tokio::test]
    async fn a_panic_fails_one_request_and_is_logged() {
        let (server, call) = started();
        for size in [1, LARGE] {
            assert_eq!(outcome(call(), size, || panic!("a fault")).await, Code::Internal);
            assert_eq!(outcome(call(), size, || ()).await, Code::InvalidArgument);
        }
        let logs = server.worker().events.take_logs(Duration::ZERO);
        let [_, LogEvent::Panicked { method: "test", location }] = logs.as_slice() else {
            panic!("each panic should be logged");
        };
        assert!(location.contains("call.rs"));
        assert!(server.worker().load.is_idle());
    }

    #[tokio::test]
    async fn small_work_passes_queued_work_and_cancelled_or_late_work_is_dropped() {
        let (server, call) = started();
        let mut context = Context::from_waker(Waker::noop());
        let (gate, opened) = mpsc::channel();
        let mut running = pin!(outcome(call(), LARGE, move || opened.recv().unwrap()));
        assert!(running.as_mut().poll(&mut context).is_pending());
        let mut cancelled = Box::pin(outcome(call(), LARGE, || panic!("cancelled")));
        assert!(cancelled.as_mut().poll(&mut context).is_pending());
        drop(cancelled);
        assert_eq!(server.worker().load.bytes(), 2 * LARGE);

        assert_eq!(outcome(call(), 1, || ()).await, Code::InvalidArgument);
        gate.send(()).unwrap();
        assert_eq!(running.await, Code::InvalidArgument);
        let late = Call { deadline: Some(Instant::now()), ..call() };
        assert_eq!(outcome(late, LARGE, || panic!("late")).await, Code::DeadlineExceeded);
        assert!(server.worker().events.take_logs(Duration::ZERO).is_empty());
        assert!(server.worker().load.is_idle());
    }

    #[test]
    fn a_worker_is_not_live_while_one_of_its_threads_is_late() {
        let worker = Worker::new(Settings { threads: 1, ..Settings::default() });
        assert!(worker.is_live());
        worker.pulses[1].expect_within(Duration::ZERO);
        std::thread::sleep(Duration::from_millis(5));
        assert!(!worker.is_live());
        worker.pulses[1].rest();
        assert!(worker.is_live());
    }
}
