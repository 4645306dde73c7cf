//! Whether a worker is alive, ready, or on its way out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::watch;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Starting,
    Listening,
    /// Health is off, and calls are still served while balancers notice.
    Stopping,
    /// No new connection is taken, and streams end.
    Draining,
    Closed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub has_models: bool,
    /// The decision log cannot be written, so nothing is scored.
    pub is_log_failing: bool,
}

impl State {
    pub fn is_ready(self) -> bool {
        self.phase == Phase::Listening && self.has_models && !self.is_log_failing
    }
}

#[derive(Default)]
pub struct Life(watch::Sender<State>);

impl Life {
    pub fn state(&self) -> State {
        *self.0.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<State> {
        self.0.subscribe()
    }

    /// Moves on to `phase`, and never back.
    pub fn enter(&self, phase: Phase) {
        self.0.send_modify(|state| state.phase = phase.max(state.phase));
    }

    pub fn set_has_models(&self, has_models: bool) {
        self.0.send_if_modified(|state| {
            std::mem::replace(&mut state.has_models, has_models) != has_models
        });
    }

    pub fn set_log_failing(&self, is_failing: bool) {
        self.0.send_if_modified(|state| {
            std::mem::replace(&mut state.is_log_failing, is_failing) != is_failing
        });
    }

    /// Waits for `phase` or a later one.
    pub async fn reached(&self, phase: Phase) {
        // The only error is that the sender has gone, and it is borrowed here.
        let _ = self.watch().wait_for(|state| state.phase >= phase).await;
    }
}

/// When a thread must next have made progress, or else counts as frozen.
pub struct Pulse {
    origin: Instant,
    due_millis: AtomicU64,
}

impl Default for Pulse {
    fn default() -> Self {
        Self { origin: Instant::now(), due_millis: AtomicU64::new(u64::MAX) }
    }
}

impl Pulse {
    pub fn expect_within(&self, time: Duration) {
        self.due_millis.store((self.origin.elapsed() + time).as_millis() as u64, Relaxed);
    }

    /// The thread has nothing to do, however long that lasts.
    pub fn rest(&self) {
        self.due_millis.store(u64::MAX, Relaxed);
    }

    pub fn is_late(&self) -> bool {
        self.origin.elapsed().as_millis() as u64 > self.due_millis.load(Relaxed)
    }
}
