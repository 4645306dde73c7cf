//! Scoring one block of rows, a feature at a time.
//!
//! A row's terms are added in feature order, so its score does not depend on its block.

use super::compile::{Binning, CompiledFeature, CompiledModel, Table};
use super::feature_column::{FeatureColumn, count_odd, floats, prefetch_feature};
use super::reasons::Ranking;
use super::{Calibration, Outputs, Request, Tally, probability};
use crate::input::LevelReader;
use crate::simd::{Kernel, Lanes, apart};
use std::ops::Range;

/// One thread's working memory.
pub(super) struct Scratch {
    /// A block each for values and for sums.
    floats: Vec<f64>,
    /// A block for a term's cells, then one for each conditioning feature's bins.
    indices: Vec<u32>,
    open_leaves: Vec<u64>,
    flags: Vec<u8>,
    ranking: Ranking,
    tallies: Vec<Tally>,
}

impl Scratch {
    pub fn new(model: &CompiledModel, rows: usize, ranks: usize) -> Self {
        Self {
            floats: vec![0.0; 2 * rows],
            indices: vec![0; (1 + model.conditioning.len()) * rows],
            open_leaves: vec![0; rows],
            flags: vec![0; rows],
            ranking: Ranking::new(rows, ranks, model.features.len()),
            tallies: vec![Tally::default(); model.features.len() + 1],
        }
    }

    pub fn into_tallies(self) -> Vec<Tally> {
        self.tallies
    }
}

pub(super) struct Block<'a, 'o> {
    pub model: &'a CompiledModel,
    pub request: &'a Request<'a>,
    pub readers: &'a [Option<LevelReader<'a>>],
    pub rows: Range<usize>,
    pub outputs: Outputs<'o>,
    pub scratch: &'a mut Scratch,
}

impl Kernel for Block<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { model, request, readers, rows, mut outputs, scratch } = self;
        let (start, rows) = (rows.start, rows.len());
        let Scratch { floats: both, indices, open_leaves, flags, ranking, tallies } = scratch;
        let (buffer, sums) = both[..2 * rows].split_at_mut(rows);
        let (cells, kept) = indices.split_at_mut(rows);
        let sums = wanted_or(outputs.score, sums);
        let flags = wanted_or(outputs.flags, &mut flags[..rows]);
        let has_reasons = !outputs.reasons.amount.is_empty();
        let explains = has_reasons || !outputs.contributions.is_empty();
        fill(sums, model.intercept);
        flags.fill(0);
        ranking.clear(rows, request.direction);

        // Conditioning features are binned first, since any term may need them.
        for (&j, bins) in model.conditioning.iter().zip(kept.chunks_exact_mut(rows)) {
            let (column, tally) = (&request.columns[j], &mut tallies[j]);
            let input = FeatureColumn { column, start, flags, tally };
            input.bin::<L>(&model.features[j].binning, readers[j].as_ref(), buffer, bins);
        }
        for (j, feature) in model.features.iter().enumerate() {
            let (column, tally) = (&request.columns[j], &mut tallies[j]);
            let input = FeatureColumn { column, start, flags, tally };
            if let Some(next) = model.features.get(j + 1) {
                prefetch_feature::<L>(next, &request.columns[j + 1], start, rows);
            }
            let (ranked, regions) = ranking.next_term();
            let amounts = match outputs.contributions.get_mut(j) {
                Some(contributions) if !has_reasons => &mut **contributions,
                _ => ranked,
            };
            // The commonest term, a plain step curve, goes from value to sum in one pass.
            if let (Binning::Number(binner), Table::Flat(table), 0, None) =
                (&feature.binning, &feature.table, feature.leaves, feature.kept)
            {
                if !explains {
                    input.look_up::<L>(binner, table, buffer, sums, |sum, amount| sum + amount);
                    continue;
                }
                input.look_up::<L>(binner, table, buffer, amounts, |_, amount| amount);
            } else {
                match feature.kept {
                    Some(position) => cells.copy_from_slice(&kept[position * rows..][..rows]),
                    None => input.bin::<L>(&feature.binning, readers[j].as_ref(), buffer, cells),
                }
                if feature.leaves > 0 {
                    find_regions::<L>(feature, kept, &mut open_leaves[..rows], regions, cells);
                }
                match &feature.table {
                    Table::Flat(table) if !explains => {
                        L::look_up(table, cells, sums, |sum, amount| *sum += amount);
                        continue;
                    }
                    Table::Flat(table) => L::look_up(table, cells, amounts, |out, y| *out = y),
                    Table::Sloped(table) => {
                        let (table, values) = (&table[..], floats::<L>(column, start, buffer).0);
                        for ((out, &cell), &value) in amounts.iter_mut().zip(&*cells).zip(values) {
                            *out = table[cell as usize].at(value);
                        }
                    }
                }
            }
            for (sum, amount) in sums.iter_mut().zip(&*amounts) {
                *sum += amount;
            }
            if has_reasons {
                if let Some(contributions) = outputs.contributions.get_mut(j) {
                    contributions.copy_from_slice(ranking.next_term().0);
                }
                ranking.offer::<L>(j, feature.leaves > 0);
            }
        }
        if has_reasons {
            apart!(L, ranking.write::<L>(&mut outputs.reasons));
        }
        if !(outputs.probability.is_empty() && outputs.labels.is_empty()) {
            let chances = wanted_or(outputs.probability, buffer);
            if model.is_logit {
                let calibration = request.calibration.as_ref();
                apart!(L, probability::fill::<L>(calibration, start, sums, cells, chances));
                if let Some(missing) = calibration.and_then(Calibration::counted_from) {
                    count_odd(cells, missing, flags, &mut tallies[model.features.len()]);
                }
            } else {
                for (chance, sum) in chances.iter_mut().zip(&*sums) {
                    *chance = sum.clamp(0.0, 1.0);
                }
            }
            probability::label(request.classes, chances, outputs.labels);
        }
    }
}

/// `slice::fill` is not inlined, and so has the baseline's narrow stores.
#[inline(always)]
fn fill<T: Copy>(items: &mut [T], value: T) {
    for item in items {
        *item = value;
    }
}

fn wanted_or<'a, T>(output: &'a mut [T], scratch: &'a mut [T]) -> &'a mut [T] {
    if output.is_empty() { scratch } else { output }
}

/// Write each row's region, and move its bin into that region's part of the table.
#[inline(always)]
fn find_regions<L: Lanes>(
    feature: &CompiledFeature,
    kept: &[u32],
    open: &mut [u64],
    regions: &mut [i32],
    cells: &mut [u32],
) {
    let rows = regions.len();
    // The bits past the last leaf stay set, so a row that no leaf claims finds the fallback.
    fill(open, u64::MAX);
    for gate in &feature.gates {
        let bins = &kept[gate.source * rows..][..rows];
        L::look_up(&gate.leaves, bins, open, |open, leaves| *open &= leaves);
    }
    let (bins, fallback) = (feature.bins, feature.leaves);
    for row in 0..rows.min(open.len()).min(cells.len()) {
        let leaf = open[row].trailing_zeros();
        regions[row] = if leaf == fallback { -1 } else { leaf as i32 };
        cells[row] += leaf * bins;
    }
}
