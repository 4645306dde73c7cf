//! Fused scoring: each value is binned once, and regions and curves are looked up by bin.

mod block;
mod compile;
mod probability;
mod reasons;

pub use compile::{CompiledModel, FeatureTerms};
pub use probability::{Calibration, Calibrator};
pub use reasons::{Direction, Ranks};

use crate::input::{Column, LevelReader, Values};
use crate::simd::Backend;
use crate::threads;
use block::{Block, Scratch};

/// A block's working set stays in the second-level cache, yet is long enough that fetching each
/// feature's tables is a small part of the work.
const BLOCK_ROWS: usize = 8192;
const BLOCK_BYTES: usize = 1 << 20;
/// Starting a thread costs as much as scoring some 50,000 values.
const VALUES_PER_THREAD: usize = 1 << 18;

/// Where results go. Every slice has an entry for each row; the optional ones may be empty.
#[derive(Default)]
pub struct Outputs<'a> {
    pub score: &'a mut [f64],
    /// Must be zero at the start.
    pub flags: &'a mut [u8],
    /// The sigmoid of the score, calibrated if the request has a calibration.
    pub probability: &'a mut [f64],
    /// A slice for each feature.
    pub contributions: Vec<&'a mut [f64]>,
    pub reasons: Ranks<'a>,
}

impl<'a> Outputs<'a> {
    fn split_off(&mut self, rows: usize) -> Outputs<'a> {
        Outputs {
            score: front(&mut self.score, rows),
            flags: front(&mut self.flags, rows),
            probability: front(&mut self.probability, rows),
            contributions: fronts(&mut self.contributions, rows),
            reasons: Ranks {
                feature: fronts(&mut self.reasons.feature, rows),
                region: fronts(&mut self.reasons.region, rows),
                amount: fronts(&mut self.reasons.amount, rows),
            },
        }
    }
}

#[allow(clippy::mut_mut, reason = "the slice itself is shortened")]
fn front<'a, T>(slice: &mut &'a mut [T], rows: usize) -> &'a mut [T] {
    slice.split_off_mut(..rows.min(slice.len())).unwrap_or_default()
}

fn fronts<'a, T>(slices: &mut [&'a mut [T]], rows: usize) -> Vec<&'a mut [T]> {
    slices.iter_mut().map(|slice| front(slice, rows)).collect()
}

pub struct Request<'a> {
    /// One for each feature.
    pub columns: &'a [Column<'a>],
    pub calibration: Option<Calibration<'a>>,
    pub direction: Direction,
    pub backend: Backend,
    pub threads: usize,
}

/// What one feature's column held, beside ordinary values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub missing: usize,
    pub unseen: usize,
    /// Some cell could not be read, so the scores are not to be used.
    pub unreadable: bool,
}

/// A row-major block is read once for each feature, so one of short rows is kept small enough for
/// the first-level cache. Long rows have many features, whose tables want long blocks.
fn longest_block(columns: &[Column]) -> usize {
    match columns.first().map(|column| &column.values) {
        Some(Values::Numbers(numbers)) if (9..=128).contains(&numbers.step()) => {
            ((24 << 10) / numbers.step()).next_multiple_of(64)
        }
        _ => BLOCK_ROWS,
    }
}

impl CompiledModel {
    pub fn feature_count(&self) -> usize {
        self.features.len()
    }

    pub fn score(&self, request: &Request, mut outputs: Outputs) -> Vec<Tally> {
        assert_eq!(request.columns.len(), self.features.len());
        let rows = outputs.score.len();
        let ranks = outputs.reasons.amount.len();
        let block_rows = (BLOCK_BYTES
            / (32 + 4 * self.conditioning.len() + reasons::Ranking::bytes_per_row(ranks)))
        .clamp(16, longest_block(request.columns))
        .min(rows.max(1));
        let readers: Vec<_> = (self.features.iter().zip(request.columns))
            .map(|(feature, column)| Some(LevelReader::new(feature.levels()?, column)))
            .collect();
        let blocks =
            (0..rows).step_by(block_rows).map(|start| (start, outputs.split_off(block_rows)));
        let finished = threads::share(
            request.threads.min(rows * self.features.len() / VALUES_PER_THREAD),
            blocks,
            || Scratch::new(self, block_rows, ranks),
            |scratch, (start, outputs)| {
                request.backend.run(Block {
                    model: self,
                    request,
                    readers: &readers,
                    start,
                    outputs,
                    scratch,
                });
            },
        );
        let tallies = finished.into_iter().map(Scratch::into_tallies).reduce(|mut total, part| {
            for (sum, tally) in total.iter_mut().zip(part) {
                sum.missing += tally.missing;
                sum.unseen += tally.unseen;
                sum.unreadable |= tally.unreadable;
            }
            total
        });
        tallies.unwrap_or_default()
    }
}
