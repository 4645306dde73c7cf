//! Log lines and spans, queued for Python to write and export when it has time.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::locked;
use crate::refusal::Code;

/// Past this many of a kind, further ones are dropped: no request waits for the interpreter.
const MOST_QUEUED: usize = 4096;

/// Nothing in it comes from a request.
pub enum LogEvent {
    Refused { method: &'static str, code: Code },
    Panicked { method: &'static str, location: String },
    NotAccepting { problem: String },
}

/// One request, from its arrival to its answer.
pub struct Span {
    pub method: &'static str,
    /// The caller's headers that name its own span.
    pub carrier: Vec<(String, String)>,
    pub start: SystemTime,
    pub end: SystemTime,
    pub code: Code,
}

#[derive(Default)]
pub struct Events {
    logs: Mutex<Vec<LogEvent>>,
    logged: Condvar,
    spans: Mutex<Vec<Span>>,
}

impl Events {
    pub fn log(&self, event: LogEvent) {
        push(&self.logs, event);
        self.logged.notify_one();
    }

    pub fn trace(&self, span: Span) {
        push(&self.spans, span);
    }

    /// Waits up to `patience` if there are none.
    pub fn take_logs(&self, patience: Duration) -> Vec<LogEvent> {
        let waited = self.logged.wait_timeout_while(locked(&self.logs), patience, |l| l.is_empty());
        std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    pub fn take_spans(&self) -> Vec<Span> {
        std::mem::take(&mut locked(&self.spans))
    }
}

fn push<T>(queue: &Mutex<Vec<T>>, item: T) {
    let mut items = locked(queue);
    if items.len() < MOST_QUEUED {
        items.push(item);
    }
}
