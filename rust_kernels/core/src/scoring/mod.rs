//! Fused scoring: each value is binned once, and regions and curves are looked up by bin.

mod block;
mod compile;
mod feature_column;
mod probability;
mod reasons;

pub use compile::{CompiledModel, FeatureTerms};
pub use probability::{Calibration, Calibrator};
pub use reasons::{Direction, Ranks};

use crate::input::{Column, LevelReader, Values};
use crate::simd::Backend;
use crate::threads;
use block::{Block, Scratch};

/// A block is long enough that fetching each feature's tables is a small part of the work, and
/// no longer, so that its working memory stays in the nearest cache.
const BLOCK_ROWS: usize = 8192;
const SHORT_BLOCK_ROWS: usize = 2048;
const BLOCK_BYTES: usize = 1 << 20;
/// Starting a thread costs as much as scoring some 50,000 values.
const VALUES_PER_THREAD: usize = 1 << 18;

/// Where results go. A slice begins with an entry for each row, or is empty if it is not wanted.
#[derive(Default)]
pub struct Outputs<'a> {
    pub score: &'a mut [f64],
    pub flags: &'a mut [u8],
    /// Calibrated if the request has a calibration.
    pub probability: &'a mut [f64],
    /// For each row, the bytes of one of the request's `classes`.
    pub labels: &'a mut [u8],
    /// A slice for each feature.
    pub contributions: Vec<&'a mut [f64]>,
    pub reasons: Ranks<'a>,
}

impl<'a> Outputs<'a> {
    fn split_off(&mut self, rows: usize, label_bytes: usize) -> Outputs<'a> {
        Outputs {
            score: front(&mut self.score, rows),
            flags: front(&mut self.flags, rows),
            probability: front(&mut self.probability, rows),
            labels: front(&mut self.labels, rows * label_bytes),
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
    /// The bytes of the negative label, then as many of the positive one.
    pub classes: &'a [u8],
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

impl CompiledModel {
    pub fn feature_count(&self) -> usize {
        self.features.len()
    }

    fn block_rows(&self, columns: &[Column], ranks: usize) -> usize {
        let wanted = match &columns[0].values {
            // A row-major block is read once for each feature, so it should fit in the cache too.
            Values::Numbers(numbers) if (9..=128).contains(&numbers.step()) => {
                ((24 << 10) / numbers.step()).next_multiple_of(64)
            }
            _ if self.table_entries <= 1 << 14 => SHORT_BLOCK_ROWS,
            _ => BLOCK_ROWS,
        };
        let row_bytes = 48 + 4 * self.conditioning.len() + reasons::Ranking::bytes_per_row(ranks);
        (BLOCK_BYTES / row_bytes).clamp(16, wanted)
    }

    /// Gives a tally for each feature, and then one for a counted calibration's categories.
    pub fn score(&self, request: &Request, mut outputs: Outputs) -> Vec<Tally> {
        assert_eq!(request.columns.len(), self.features.len());
        let (rows, ranks) = (request.columns[0].rows(), outputs.reasons.amount.len());
        let block_rows = self.block_rows(request.columns, ranks).min(rows.max(1));
        let readers: Vec<_> = (self.features.iter().zip(request.columns))
            .map(|(feature, column)| Some(LevelReader::new(feature.levels()?, column)))
            .collect();
        let label_bytes = request.classes.len() / 2;
        let blocks = (0..rows).step_by(block_rows).map(|start| {
            let length = block_rows.min(rows - start);
            (start..start + length, outputs.split_off(length, label_bytes))
        });
        let finished = threads::share(
            request.threads.min(rows * self.features.len() / VALUES_PER_THREAD),
            blocks,
            || Scratch::new(self, block_rows, ranks),
            |scratch, (rows, outputs)| {
                request.backend.run(Block {
                    model: self,
                    request,
                    readers: &readers,
                    rows,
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
