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
