//! What is asked of a batch, and what it gives. Every matrix is stored column by column.

use crate::errors::{InputError, quoted};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Up,
    Down,
    Either,
}

impl FromStr for Direction {
    type Err = InputError;

    fn from_str(word: &str) -> Result<Self, InputError> {
        match word {
            "up" => Ok(Self::Up),
            "down" => Ok(Self::Down),
            "either" => Ok(Self::Either),
            _ => Err(InputError::new(format!(
                r#"direction is "up", "down" or "either", not {}"#,
                quoted(word)
            ))),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub contributions: bool,
    pub term_values: bool,
    /// How many of each row's largest contributions to give, in `direction`.
    pub reasons: usize,
    pub direction: Direction,
    /// Refuse unseen levels, and missing values that the model has not learned.
    pub strict: bool,
    /// The most threads to use, the caller's among them.
    pub threads: usize,
}

/// A list that does not apply, or was not asked for, is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scores {
    pub rows: usize,
    /// By output, then row.
    pub score: Vec<f64>,
    /// Under the log link. See [`Scores::values`].
    pub prediction: Vec<f64>,
    /// Of the second of two classes or, for more, by class and then row.
    pub probability: Vec<f64>,
    /// An index into the model's classes.
    pub class: Vec<u32>,
    /// 1 where the row had a missing value, plus 2 where it had an unseen level.
    pub flags: Vec<u8>,
    /// By output, feature and row.
    pub contributions: Vec<f64>,
    /// By output, term and row.
    pub term_values: Vec<f64>,
    /// By rank, then row. An index into the model's reason names, or −1 for an empty place.
    pub reason_features: Vec<i32>,
    /// −1 for a fallback curve, a group and an empty place.
    pub reason_regions: Vec<i32>,
    pub reason_amounts: Vec<f64>,
    /// An input's index and its count, for each input that had any.
    pub missing: Vec<(usize, usize)>,
    pub unseen: Vec<(usize, usize)>,
}

impl Scores {
    /// A regressor's predictions.
    pub fn values(&self) -> &[f64] {
        if self.prediction.is_empty() { &self.score } else { &self.prediction }
    }
}

/// The caller's memory for the results of a table of `rows`, laid out as in [`Scores`]. Only what
/// has a buffer is computed.
#[derive(Default)]
pub struct Buffers<'a> {
    pub rows: usize,
    pub score: &'a mut [f64],
    /// Of any regressor.
    pub prediction: &'a mut [f64],
    /// Of two classes, this may have a column for each.
    pub probability: &'a mut [f64],
    /// Each class's bytes, all of one length.
    pub spellings: &'a [u8],
    /// For each row, the spelling of its class.
    pub labels: &'a mut [u8],
    pub flags: &'a mut [u8],
    pub contributions: &'a mut [f64],
    pub term_values: &'a mut [f64],
    pub reason_features: &'a mut [i32],
    pub reason_regions: &'a mut [i32],
    pub reason_amounts: &'a mut [f64],
}

/// As in [`Scores`].
#[derive(Clone, Debug, Default)]
pub struct OddValues {
    pub missing: Vec<(usize, usize)>,
    pub unseen: Vec<(usize, usize)>,
}
