//! Scoring a CALM: inputs, terms, links, calibration and contributions. Nothing here knows of
//! Python, or does any I/O. [`Predictor`] is the way in.

pub mod binner;
mod compiled;
mod contributions;
pub mod curve;
mod definition;
pub mod errors;
pub mod format;
pub mod input;
pub mod math;
mod predictor;
pub mod rules;
mod scores;
mod scoring;
pub mod simd;
pub mod threads;
pub mod wire;

pub use contributions::ShapleyTables;
pub use definition::{Label, Link};
pub use errors::{InputError, ModelError};
pub use predictor::Predictor;
pub use scores::{Buffers, Direction, OddValues, Options, Scores};
pub use scoring::Calibrator;
