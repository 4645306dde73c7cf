//! Reading the caller's columns in place, and deciding what each cell means.

mod column;
mod dense;
mod levels;
mod numbers;

pub use column::{Cell, Column, Validity, Values};
pub use levels::{LevelReader, Levels};
pub use numbers::{NumberType, Numbers};
