//! What the server keeps of the batches that it scores, until Python takes it: every decision for
//! the log, and a sample of rows for drift and for comparing versions.

mod ids;
mod queue;
mod rows;
mod sampler;

pub use ids::{Spelled, id_place, read_ids};
pub use queue::{DecisionQueue, Decisions};
pub use rows::{Rows, Stored};
pub use sampler::{Sample, Sampler};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing that is done under these locks panics, short of running out of memory.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
