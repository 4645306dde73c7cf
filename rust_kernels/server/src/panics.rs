//! Turning a panic into the failure of one request.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Once;
use std::task::Poll;

use crate::events::{Events, LogEvent};
use crate::refusal::{Code, Refusal};

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
    static LOCATION: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Keeps the calling thread's panics off standard error, where the log is JSON. A panic's message
/// may quote a feature's value, so only its place in the source is kept.
pub fn silence_this_thread() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let others = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(location) if IS_QUIET.get() => LOCATION.set(location.to_string()),
            _ => others(info),
        }));
    });
    IS_QUIET.set(true);
}

/// The result of `work`. A panic is logged under `method`, and becomes a refusal.
pub fn caught<T>(
    events: &Events,
    method: &'static str,
    work: impl FnOnce() -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        events.log(LogEvent::Panicked { method, location: LOCATION.take() });
        Err(Refusal::new(Code::Internal, "the worker failed: its log has the cause"))
    })
}

/// As [`caught`], for a future.
pub fn caught_future<F: Future>(
    events: &Events,
    method: &'static str,
    mut future: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, Refusal>> {
    poll_fn(move |context| match caught(events, method, || Ok(future.as_mut().poll(context))) {
        Ok(poll) => poll.map(Ok),
        Err(refusal) => Poll::Ready(Err(refusal)),
    })
}
