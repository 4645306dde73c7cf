//! Fused scoring: each value is binned once, and regions and curves are looked up by bin.

mod block;
mod calibrator;
mod feature_column;
mod links;
mod outputs;
mod reasons;
mod regions;

pub use calibrator::Calibrator;

use crate::compiled::CompiledModel;
use crate::contributions::Explainer;
use crate::input::{Column, LevelReader, Matrix, Transposition, Values};
use crate::scores::{Buffers, Direction};
use crate::simd::{Backend, Lines};
use crate::threads;
use block::{Block, Scratch};
use calibrator::Calibration;
use outputs::Outputs;
use std::ops::Range;

/// A block is long enough that fetching each feature's tables is a small part of the work, and
/// no longer, so that its working memory stays in the nearest cache.
const BLOCK_ROWS: usize = 8192;
const SHORT_BLOCK_ROWS: usize = 2048;
const BLOCK_BYTES: usize = 1 << 20;
/// A matrix is transposed so many rows at a time, unless it has too few to repay that.
const TRANSPOSED_ROWS: usize = 1024;
const FEWEST_TRANSPOSED: usize = 64;
/// Starting a thread costs as much as scoring some 50,000 values.
const VALUES_PER_THREAD: usize = 1 << 18;

/// One pass over equally long columns.
pub(crate) struct Pass<'a> {
    pub model: &'a CompiledModel,
    /// Where contributions or reasons are wanted.
    pub explainer: Option<&'a Explainer>,
    pub columns: &'a [Column<'a>],
    pub calibration: Option<Calibration<'a>>,
    /// Whether anything beyond the raw score and its parts is wanted.
    pub applies_link: bool,
    pub direction: Direction,
}

/// What one input's column held, beside ordinary values.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub missing: usize,
    pub unseen: usize,
    /// Some cell could not be read, so the scores are not to be used.
    pub unreadable: bool,
}

/// One thread's: its scratch and, for a matrix, the room in which it transposes a block.
type Memory<'a> = (Scratch, Option<(Matrix<'a>, Lines)>);

impl<'a> Pass<'a> {
    /// Fill the `buffers` from `first_row` on, and give a tally for each column.
    pub fn run(
        &self,
        buffers: &mut Buffers,
        first_row: usize,
        backend: Backend,
        threads: usize,
    ) -> Vec<Tally> {
        let (model, rows) = (self.model, self.columns[0].rows());
        if rows == 0 {
            return Vec::new();
        }
        let mut outputs = Outputs::new(buffers, first_row..first_row + rows);
        let ranks = outputs.reasons.amounts.len();
        let matrix = if rows < FEWEST_TRANSPOSED { None } else { Matrix::of(self.columns) };
        let block_rows = self.block_rows(matrix.is_some(), ranks).min(rows);
        let readers = self.readers(self.columns);
        let memory = || {
            let transposed = matrix.map(|matrix| (matrix, Lines::new(matrix.words(block_rows))));
            (Scratch::new(self, block_rows, ranks), transposed)
        };
        let score = |(scratch, transposed): &mut Memory<'a>, (rows, outputs): (Range<usize>, _)| {
            let (copied, readers_of_copy);
            let (columns, readers, start) = if let Some((matrix, lines)) = transposed {
                let (matrix, rows, words) = (*matrix, rows.clone(), lines.words());
                copied = backend.run(Transposition { matrix, rows, words });
                readers_of_copy = self.readers(&copied);
                (&copied[..], &readers_of_copy, 0)
            } else {
                (self.columns, &readers, rows.start)
            };
            backend.run(Block { pass: self, columns, readers, start, rows, outputs, scratch });
        };
        if block_rows == rows {
            let mut memory = memory();
            score(&mut memory, (0..rows, outputs));
            return memory.0.tallies;
        }
        let blocks = (0..rows).step_by(block_rows).map(|start| {
            let length = block_rows.min(rows - start);
            (start..start + length, outputs.split_off(length))
        });
        let values = rows * (model.features.len() + model.pairs.len()) * model.intercepts.len();
        let threads = threads.min(values / VALUES_PER_THREAD);
        let finished = threads::share(threads, blocks, memory, score);
        let tallies =
            finished.into_iter().map(|(scratch, _)| scratch.tallies).reduce(|mut total, part| {
                for (sum, tally) in total.iter_mut().zip(part) {
                    sum.missing += tally.missing;
                    sum.unseen += tally.unseen;
                    sum.unreadable |= tally.unreadable;
                }
                total
            });
        tallies.unwrap_or_default()
    }

    fn readers<'c>(&'c self, columns: &'c [Column<'c>]) -> Vec<Option<LevelReader<'c>>> {
        (self.model.features.iter().zip(columns))
            .map(|(feature, column)| Some(LevelReader::new(feature.levels()?, column)))
            .collect()
    }

    fn block_rows(&self, is_transposed: bool, ranks: usize) -> usize {
        let model = self.model;
        let wanted = match &self.columns[0].values {
            _ if is_transposed => TRANSPOSED_ROWS,
            // Other strided rows are read once for each feature, so they should fit in the cache.
            Values::Numbers(numbers) if (9..=128).contains(&numbers.step()) => {
                ((24 << 10) / numbers.step()).next_multiple_of(64)
            }
            _ if model.table_entries <= 1 << 14 || !model.pairs.is_empty() => SHORT_BLOCK_ROWS,
            _ => BLOCK_ROWS,
        };
        // Ranking reads every contribution of the block again.
        let ranked = if ranks == 0 { 0 } else { model.features.len() };
        let row_bytes = 40
            + 4 * (model.kept.len() + model.axes.len())
            + 8 * model.intercepts.len() * (1 + ranked);
        (BLOCK_BYTES / row_bytes / 16 * 16).clamp(16, wanted)
    }
}
