//! The worker's data path: gRPC and HTTP on one port, in front of the predictor.
//!
//! [`transport`] turns connections into requests, and [`grpc`] and [`rest`] turn each of those into
//! a [`call::Call`]. Every batch, whichever protocol brought it, is then scored by [`scoring`].
//! Python publishes the models, and answers through [`backend`] the few calls that need it. No
//! thread of this crate ever runs Python or waits for it while scoring.

pub mod admission;
pub mod backend;
pub mod body;
pub mod call;
pub mod catalog;
pub mod decisions;
pub mod events;
pub mod grpc;
pub mod life;
pub mod messages;
pub mod metrics;
pub mod models;
pub mod panics;
pub mod pb;
pub mod pool;
pub mod priority;
pub mod refusal;
pub mod request;
pub mod rest;
pub mod routing;
pub mod scoring;
pub mod settings;
pub mod tokens;
pub mod transport;
pub mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic fails one request, so a lock that it poisoned still serves the others.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
