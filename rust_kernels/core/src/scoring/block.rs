//! Scoring one block of rows, a term at a time.
//!
//! A row's terms are added in the model's order, so its score does not depend on its block.

use super::feature_column::{FeatureColumn, count_odd, floats, prefetch_feature};
use super::outputs::{Linked, Outputs};
use super::reasons::{Ranking, Regions};
use super::regions::{enter_regions, open_leaves};
use super::{Pass, Tally, links};
use crate::compiled::{Binning, CompiledFeature, Fours, SumsInFours, Table};
use crate::contributions::Credits;
use crate::definition::Link;
use crate::input::{Column, LevelReader, Role};
use crate::simd::{Kernel, Lanes, Lines, apart};
use bytemuck::cast_slice_mut;
use std::ops::Range;

/// Fewer rows are scored before anything that was prefetched for them arrives.
const FEWEST_PREFETCHED: usize = 64;

/// One thread's working memory.
pub(super) struct Scratch {
    /// All the blocks of `Work`, in one allocation: a single row takes little longer than that.
    lines: Lines,
    ranking: Ranking,
    pub tallies: Vec<Tally>,
}

impl Scratch {
    pub fn new(pass: &Pass, rows: usize, ranks: usize) -> Self {
        let (model, outputs) = (pass.model, pass.model.intercepts.len());
        let plan = pass.explainer.filter(|_| ranks > 0).map(|explainer| &explainer.reasons);
        Self {
            lines: Lines::new(
                (float_blocks(outputs) + 2) * rows
                    + ((2 + model.kept.len() + model.axes.len()) * rows).div_ceil(2),
            ),
            ranking: plan.map(|plan| Ranking::new(plan, rows, outputs)).unwrap_or_default(),
            tallies: vec![Tally::default(); pass.columns.len()],
        }
    }
}

/// Blocks for values, a term's amounts and each output's sums, and for many classes those that hold
/// the sums in fours and then serve the softmax.
fn float_blocks(outputs: usize) -> usize {
    2 + outputs + if outputs > 1 { SumsInFours::blocks(outputs) } else { 0 }
}

pub(super) struct Block<'a, 'o> {
    pub pass: &'a Pass<'a>,
    /// They hold the block from their row `start` on, and may be a copy of that part of the pass's.
    pub columns: &'a [Column<'a>],
    pub readers: &'a [Option<LevelReader<'a>>],
    pub start: usize,
    /// Among the pass's.
    pub rows: Range<usize>,
    pub outputs: Outputs<'o>,
    pub scratch: &'a mut Scratch,
}

impl Kernel for Block<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { pass, columns, readers, start, rows, outputs, scratch } = self;
        let Outputs { score, flags, mut linked, mut contributions, term_values, mut reasons } =
            outputs;
        let (model, first_row, rows) = (pass.model, rows.start, rows.len());
        let (open_leaves, words) = scratch.lines.words().split_at_mut(rows);
        let (own_flags, words) = words.split_at_mut(rows);
        let (floats, indices) = words.split_at_mut(float_blocks(model.intercepts.len()) * rows);
        let (buffer, floats) = cast_slice_mut(floats).split_at_mut(rows);
        let (amounts, floats) = floats.split_at_mut(rows);
        let (own_sums, logits) = floats.split_at_mut(model.intercepts.len() * rows);
        let (cells, indices) = cast_slice_mut(indices).split_at_mut(rows);
        let (spare, indices) = indices.split_at_mut(rows);
        let (kept, along_axes) = indices.split_at_mut(model.kept.len() * rows);
        let needs_values = pass.applies_link || !score.is_empty() || !term_values.is_empty();
        let plan = pass.explainer.filter(|_| !reasons.amounts.is_empty()).map(|e| &e.reasons);
        let (mut ranked, regions) = plan.map(|plan| scratch.ranking.inputs(plan, rows)).unzip();
        let mut work = Work {
            pass,
            columns,
            readers,
            start,
            first_row,
            buffer,
            amounts,
            cells,
            spare: &mut *spare,
            kept,
            along_axes,
            open_leaves,
            flags: if flags.is_empty() { &mut cast_slice_mut(own_flags)[..rows] } else { flags },
            tallies: &mut scratch.tallies,
            needs_values,
            sums: if score.is_empty() { own_sums.chunks_exact_mut(rows).collect() } else { score },
            term_values,
            credits: pass.explainer.map(|explainer| {
                Credits::new(
                    explainer,
                    model,
                    ranked.take().unwrap_or_else(|| std::mem::take(&mut contributions)),
                )
            }),
            regions,
        };
        work.add_terms::<L>(logits);
        if pass.applies_link {
            apart!(L, work.apply_link::<L>(logits, &mut linked));
        }
        if let (Some(plan), Some(credits)) = (plan, work.credits) {
            for (out, column) in contributions.iter_mut().zip(credits.into_columns()) {
                out.copy_from_slice(column);
            }
            let classes = (model.link == Link::Softmax).then_some(&*spare);
            scratch.ranking.write::<L>(plan, classes, pass.direction, &mut reasons);
        }
    }
}

/// Each term's interleaved tables and the sums that they go to, where those are used.
type InFours<'a> = Option<(&'a [Fours], SumsInFours<'a>)>;

/// A block under way. Each slice has an entry for each of its rows.
struct Work<'a, 'w> {
    pass: &'a Pass<'a>,
    columns: &'a [Column<'a>],
    readers: &'a [Option<LevelReader<'a>>],
    start: usize,
    /// Among the pass's, which the calibration reads.
    first_row: usize,
    buffer: &'w mut [f64],
    amounts: &'w mut [f64],
    cells: &'w mut [u32],
    spare: &'w mut [u32],
    /// A block of bins for each kept feature.
    kept: &'w mut [u32],
    /// A block of indexes for each axis of the pairs.
    along_axes: &'w mut [u32],
    open_leaves: &'w mut [u64],
    flags: &'w mut [u8],
    tallies: &'w mut [Tally],
    /// False where only contributions are wanted, so that the sums may stay unfinished.
    needs_values: bool,
    sums: Vec<&'w mut [f64]>,
    term_values: Vec<&'w mut [f64]>,
    credits: Option<Credits<'a, 'w>>,
    regions: Option<Regions<'w>>,
}

impl Work<'_, '_> {
    #[inline(always)]
    fn add_terms<L: Lanes>(&mut self, scratch: &mut [f64]) {
        let (model, columns, rows) = (self.pass.model, self.columns, self.flags.len());
        let mut in_fours = (model.fours.as_deref())
            .filter(|_| self.credits.is_none() && self.term_values.is_empty())
            .map(|terms| (terms, SumsInFours::new(scratch, rows, &model.intercepts)));
        if in_fours.is_none() {
            for (sums, &intercept) in self.sums.iter_mut().zip(&model.intercepts) {
                fill(sums, intercept);
            }
        }
        self.flags.fill(0);
        // These are binned first, since any term may need them.
        for (&j, bins) in model.kept.iter().zip(self.kept.chunks_exact_mut(rows)) {
            let (column, tally) = (&columns[j], &mut self.tallies[j]);
            let input = FeatureColumn { column, start: self.start, flags: self.flags, tally };
            input.bin::<L>(&model.features[j].binning, self.readers[j].as_ref(), self.buffer, bins);
        }
        for (j, feature) in model.features.iter().enumerate() {
            if let Some(next) = model.features.get(j + 1).filter(|_| rows >= FEWEST_PREFETCHED) {
                prefetch_feature::<L>(next, &columns[j + 1], self.start, rows);
            }
            self.add_feature::<L>(j, feature, &mut in_fours);
        }
        for (j, unseen) in &model.unseen {
            let (column, tally) = (&columns[*j], &mut self.tallies[*j]);
            let input = FeatureColumn { column, start: self.start, flags: self.flags, tally };
            input.count_unseen::<L>(unseen, self.amounts);
        }
        apart!(L, self.add_pairs::<L>(&mut in_fours));
        if let Some((_, sums)) = &in_fours {
            apart!(L, sums.write(&mut self.sums));
        }
        if let Some(j) = model.offset {
            self.read_checked::<L>(j, Role::Offset);
            add(self.sums[0], self.buffer);
        }
    }

    #[inline(always)]
    fn add_feature<L: Lanes>(
        &mut self,
        j: usize,
        feature: &CompiledFeature,
        in_fours: &mut InFours,
    ) {
        let (column, rows) = (&self.columns[j], self.flags.len());
        let input = FeatureColumn {
            column,
            start: self.start,
            flags: self.flags,
            tally: &mut self.tallies[j],
        };
        // The commonest term, a plain step curve, goes from value to sum in one pass.
        if let (Binning::Number(binner), [Table::Flat(table)], 0, None) =
            (&feature.binning, &feature.tables[..], feature.leaves, feature.kept)
        {
            if self.credits.is_none() && self.term_values.is_empty() {
                input.look_up::<L>(binner, table, self.buffer, self.sums[0], |sum, y| sum + y);
            } else {
                let amounts = self.term_values.get_mut(j).map_or(&mut *self.amounts, |out| out);
                input.look_up::<L>(binner, table, self.buffer, amounts, |_, y| y);
                add(self.sums[0], amounts);
                if let Some(credits) = &mut self.credits {
                    credits.of_curve(j, 0, amounts);
                }
            }
            return;
        }
        match feature.kept {
            Some(position) => self.cells.copy_from_slice(&self.kept[position * rows..][..rows]),
            None => {
                input.bin::<L>(&feature.binning, self.readers[j].as_ref(), self.buffer, self.cells);
            }
        }
        let is_sloped = feature.tables.iter().any(|table| matches!(table, Table::Sloped(_)));
        let values = if is_sloped { floats::<L>(column, self.start, self.buffer).0 } else { &[] };
        if feature.leaves > 0 {
            let regions = self.regions.as_mut().map(|regions| regions.of(j));
            let open_by_class = (self.credits.as_mut()).and_then(|credits| {
                apart!(L, credits.of_regions::<L>(j, self.cells, values, self.kept, self.spare))
            });
            if !self.needs_values && regions.is_none() {
                return;
            }
            if let Some(table) = open_by_class {
                L::look_up(table, self.spare, self.open_leaves, |open, leaves| *open = leaves);
                enter_regions(feature, self.open_leaves, regions, self.cells);
            } else if feature.leaves < u32::BITS {
                open_leaves::<L, _>(&feature.gates, self.kept, self.spare);
                enter_regions(feature, self.spare, regions, self.cells);
            } else {
                open_leaves::<L, _>(&feature.gates, self.kept, self.open_leaves);
                enter_regions(feature, self.open_leaves, regions, self.cells);
            }
        }
        if let Some((terms, sums)) = in_fours {
            return apart!(L, sums.add(&terms[j], self.cells));
        }
        // A logit adds nothing to the other classes.
        let is_own_alone =
            self.pass.model.passes_logits && self.credits.is_none() && self.term_values.is_empty();
        let terms = self.pass.model.features.len() + self.pass.model.pairs.len();
        let mut credits = self.credits.as_mut().filter(|_| feature.leaves == 0);
        for (output, (table, sums)) in feature.tables.iter().zip(&mut self.sums).enumerate() {
            if is_own_alone && output != j {
                continue;
            }
            let wanted = self.term_values.get_mut(output * terms + j);
            if let (Table::Flat(table), None, None) = (table, &wanted, &credits) {
                L::look_up(table, self.cells, sums, |sum, y| *sum += y);
                continue;
            }
            let amounts = wanted.map_or(&mut *self.amounts, |out| out);
            match table {
                Table::Flat(table) => L::look_up(table, self.cells, amounts, |out, y| *out = y),
                Table::Sloped(_) if self.pass.model.passes_logits => {
                    for (out, value) in amounts.iter_mut().zip(values) {
                        *out = value.clamp(f64::MIN, f64::MAX);
                    }
                }
                Table::Sloped(table) => {
                    for ((out, &cell), &value) in amounts.iter_mut().zip(&*self.cells).zip(values) {
                        *out = table[cell as usize].at(value);
                    }
                }
            }
            add(sums, amounts);
            if let Some(credits) = &mut credits {
                credits.of_curve(j, output, amounts);
            }
        }
    }

    #[inline(always)]
    fn add_pairs<L: Lanes>(&mut self, in_fours: &mut InFours) {
        let (model, rows) = (self.pass.model, self.flags.len());
        let terms = model.features.len() + model.pairs.len();
        for (axis, along) in model.axes.iter().zip(self.along_axes.chunks_exact_mut(rows)) {
            let bins = &self.kept[axis.source * rows..][..rows];
            L::look_up(&axis.indexes, bins, along, |out, index| *out = index);
        }
        for (index, pair) in model.pairs.iter().enumerate() {
            let [down, across] = pair.axes.map(|axis| &self.along_axes[axis * rows..][..rows]);
            for ((cell, down), across) in self.cells.iter_mut().zip(down).zip(across) {
                *cell = down * pair.width + across;
            }
            if let Some((terms, sums)) = in_fours {
                sums.add(&terms[model.features.len() + index], self.cells);
                continue;
            }
            for (output, (table, sums)) in pair.tables.iter().zip(&mut self.sums).enumerate() {
                if let Some(out) =
                    self.term_values.get_mut(output * terms + model.features.len() + index)
                {
                    L::look_up(table, self.cells, out, |out, y| *out = y);
                    add(sums, out);
                } else if self.needs_values {
                    L::look_up(table, self.cells, sums, |sum, y| *sum += y);
                }
            }
            if let Some(credits) = &mut self.credits {
                credits.of_pair::<L>(index, self.cells);
            }
        }
    }

    /// Read an offset or an exposure into `buffer`, and note any value that its role refuses.
    #[inline(always)]
    fn read_checked<L: Lanes>(&mut self, input: usize, role: Role) {
        let values = floats::<L>(&self.columns[input], self.start, self.amounts).0;
        self.tallies[input].unreadable |= !values.iter().fold(true, |all, &v| all & role.takes(v));
        self.buffer.copy_from_slice(values);
    }

    /// Under the softmax, `spare` gets each row's class.
    #[inline(always)]
    fn apply_link<L: Lanes>(&mut self, logits: &mut [f64], out: &mut Linked) {
        let Pass { model, calibration, .. } = self.pass;
        if let Some(calibration) = calibration {
            apart!(L, calibration.read::<L>(self.first_row, self.buffer, self.cells));
            if let (Some(missing), Some(tally)) =
                (calibration.counted_from(), self.tallies.last_mut())
            {
                count_odd(self.cells, missing, self.flags, tally);
            }
        }
        if let Some(j) = model.exposure {
            self.read_checked::<L>(j, Role::Exposure);
        }
        let calibrated = calibration.as_ref().map(|calibration| (calibration, &*self.cells));
        let scores = &*self.sums[0];
        match model.link {
            Link::Softmax => links::softmax(calibrated, &self.sums, logits, self.spare, out),
            Link::Log => links::log(
                calibrated,
                scores,
                model.exposure.map(|_| &*self.buffer),
                out.prediction,
            ),
            Link::Identity if !out.prediction.is_empty() => out.prediction.copy_from_slice(scores),
            link => links::two_classes(link == Link::Logit, calibrated, scores, self.buffer, out),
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

#[inline(always)]
fn add(sums: &mut [f64], amounts: &[f64]) {
    for (sum, amount) in sums.iter_mut().zip(amounts) {
        *sum += amount;
    }
}
