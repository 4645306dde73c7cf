//! Scoring one block of rows, a feature at a time.
//!
//! A row's terms are added in feature order, so its score does not depend on its block.

use super::compile::{Binning, CompiledFeature, CompiledModel, Table};
use super::reasons::Ranking;
use super::{Outputs, Request, Tally, probability};
use crate::input::LevelReader;
use crate::simd::{Kernel, Lanes};

const MISSING_FLAG: u8 = 1;
const UNSEEN_FLAG: u8 = 2;

/// One thread's working memory.
pub(super) struct Scratch {
    /// Two blocks: values, and amounts.
    floats: Vec<f64>,
    /// A block each for bins and regions, then one for each conditioning feature's bins.
    indices: Vec<u32>,
    open_leaves: Vec<u64>,
    ranking: Ranking,
    tallies: Vec<Tally>,
}

impl Scratch {
    pub fn new(model: &CompiledModel, rows: usize, ranks: usize) -> Self {
        Self {
            floats: vec![0.0; 2 * rows],
            indices: vec![0; (2 + model.conditioning.len()) * rows],
            open_leaves: vec![0; rows],
            ranking: Ranking::new(ranks),
            tallies: vec![Tally::default(); model.features.len()],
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
    pub start: usize,
    pub outputs: Outputs<'o>,
    pub scratch: &'a mut Scratch,
}

impl Kernel for Block<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { model, request, readers, start, mut outputs, scratch } = self;
        let rows = outputs.score.len();
        let (buffer, amounts) = scratch.floats[..2 * rows].split_at_mut(rows);
        let (own_bins, rest) = scratch.indices.split_at_mut(rows);
        let (regions, kept) = rest.split_at_mut(rows);
        let ranking = &mut scratch.ranking;
        let explains = !(outputs.contributions.is_empty() && outputs.reasons.amount.is_empty());
        ranking.clear(rows, request.direction);

        // Conditioning features are binned first, since any term may need them.
        let binned_first = model.conditioning.iter().zip(kept.chunks_exact_mut(rows));
        for (&j, bins) in binned_first {
            let input = Input {
                feature: &model.features[j],
                request,
                reader: readers[j].as_ref(),
                j,
                start,
            };
            input.bin::<L>(buffer, bins, outputs.flags, &mut scratch.tallies[j]);
        }
        outputs.score.fill(model.intercept);
        for (j, feature) in model.features.iter().enumerate() {
            let input = Input { feature, request, reader: readers[j].as_ref(), j, start };
            // The commonest term, a plain step curve, goes from value to sum in one pass.
            if let (Binning::Number(binner), Table::Flat(table)) =
                (&feature.binning, &feature.table)
                && feature.leaves == 0
                && feature.kept.is_none()
                && !explains
            {
                let (values, readable) = request.columns[j].floats(start, buffer);
                scratch.tallies[j].unreadable |= !readable;
                if binner.add_entries::<L>(values, table, outputs.score) {
                    scratch.tallies[j].missing +=
                        raise(outputs.flags, MISSING_FLAG, values, f64::is_nan);
                }
                continue;
            }
            let values = if let Some(position) = feature.kept {
                own_bins.copy_from_slice(&kept[position * rows..][..rows]);
                match feature.table {
                    Table::Sloped(_) => request.columns[j].floats(start, buffer).0,
                    Table::Flat(_) => &[],
                }
            } else {
                input.bin::<L>(buffer, own_bins, outputs.flags, &mut scratch.tallies[j])
            };
            if feature.leaves > 0 {
                find_regions::<L>(
                    feature,
                    kept,
                    &mut scratch.open_leaves[..rows],
                    regions,
                    own_bins,
                );
            }
            if let (Table::Flat(table), false) = (&feature.table, explains) {
                L::look_up(table, own_bins, outputs.score, |score, amount| *score += amount);
                continue;
            }
            let amounts = outputs.contributions.get_mut(j).map_or(&mut *amounts, |out| &mut **out);
            look_up::<L>(&feature.table, own_bins, values, amounts);
            for (score, amount) in outputs.score.iter_mut().zip(&*amounts) {
                *score += amount;
            }
            ranking.offer(j, feature.leaves, regions, amounts);
        }
        ranking.write(&mut outputs.reasons);
        if !outputs.probability.is_empty() {
            let calibration = request.calibration.as_ref();
            probability::fill::<L>(
                calibration,
                start,
                outputs.score,
                own_bins,
                outputs.probability,
            );
        }
    }
}

/// One feature's column, from the block's first row.
struct Input<'a> {
    feature: &'a CompiledFeature,
    request: &'a Request<'a>,
    reader: Option<&'a LevelReader<'a>>,
    j: usize,
    start: usize,
}

impl<'a> Input<'a> {
    /// Write the bins, report the odd values, and return a numeric feature's values.
    #[inline(always)]
    fn bin<L: Lanes>(
        &self,
        buffer: &'a mut [f64],
        bins: &mut [u32],
        flags: &mut [u8],
        tally: &mut Tally,
    ) -> &'a [f64] {
        let mut values: &[f64] = &[];
        if let Some(reader) = self.reader {
            reader.read::<L>(self.start, buffer, bins);
        } else if let Binning::Number(binner) = &self.feature.binning {
            let readable;
            (values, readable) = self.request.columns[self.j].floats(self.start, buffer);
            tally.unreadable |= !readable;
            binner.bin::<L>(values, bins);
        }
        let missing = self.feature.binning.missing_bin();
        let highest = bins.iter().fold(0, |highest, &bin| highest.max(bin));
        if highest >= missing {
            tally.unreadable |= highest > missing + 1;
            tally.missing += raise(flags, MISSING_FLAG, bins, |bin| bin == missing);
            tally.unseen += raise(flags, UNSEEN_FLAG, bins, |bin| bin == missing + 1);
        }
        values
    }
}

/// Raise `flag` on the rows whose item is odd, and count them.
#[inline(always)]
fn raise<T: Copy>(flags: &mut [u8], flag: u8, items: &[T], is_odd: impl Fn(T) -> bool) -> usize {
    let mut count = 0_u32;
    for (flags, &item) in flags.iter_mut().zip(items) {
        *flags |= u8::from(is_odd(item)) * flag;
        count += u32::from(is_odd(item));
    }
    count as usize
}

/// Write each row's region, and move its bin into that region's part of the table.
#[inline(always)]
fn find_regions<L: Lanes>(
    feature: &CompiledFeature,
    kept: &[u32],
    open: &mut [u64],
    regions: &mut [u32],
    cells: &mut [u32],
) {
    let rows = regions.len();
    // The bits past the last leaf stay set, so a row that no leaf claims finds the fallback.
    open.fill(u64::MAX);
    for gate in &feature.gates {
        let bins = &kept[gate.source * rows..][..rows];
        L::look_up(&gate.leaves, bins, open, |open, leaves| *open &= leaves);
    }
    let bins = feature.bins;
    for ((open, region), cell) in open.iter().zip(regions).zip(cells) {
        *region = open.trailing_zeros();
        *cell += *region * bins;
    }
}

#[inline(always)]
fn look_up<L: Lanes>(table: &Table, cells: &[u32], values: &[f64], amounts: &mut [f64]) {
    match table {
        Table::Flat(table) => L::look_up(table, cells, amounts, |out, amount| *out = amount),
        Table::Sloped(table) => {
            let table = &table[..];
            for ((amount, &cell), &value) in amounts.iter_mut().zip(cells).zip(values) {
                *amount = table[cell as usize].at(value);
            }
        }
    }
}
