//! Reading the caller's columns in place, and deciding what each cell means.

pub mod arrow;
mod column;
mod dense;
mod levels;
mod matrix;
mod names;
mod numbers;
mod probabilities;
mod roles;

pub use column::{Cell, Column, Validity, Values};
pub(crate) use levels::fold;
pub use levels::{LevelReader, Levels};
pub(crate) use matrix::{Matrix, Transposition};
pub use names::{check_lengths, check_width, match_names};
pub use numbers::{NumberType, Numbers};
pub(crate) use probabilities::probability_faults;
pub use roles::{Input, Role, faults};
