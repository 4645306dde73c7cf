//! Adding up a block's contributions while its terms go by.

use super::Explainer;
use crate::compiled::CompiledModel;
use crate::simd::Lanes;

const RUN: usize = 256;

pub struct Credits<'a, 'c> {
    explainer: &'a Explainer,
    model: &'a CompiledModel,
    /// One for each output and feature.
    columns: Vec<&'c mut [f64]>,
}

impl<'a, 'c> Credits<'a, 'c> {
    /// A kept feature gets parts of several terms, so its column starts at zero. Any other column
    /// is written once, by the feature's own term.
    #[inline(always)]
    pub fn new(
        explainer: &'a Explainer,
        model: &'a CompiledModel,
        mut columns: Vec<&'c mut [f64]>,
    ) -> Self {
        for of_output in columns.chunks_exact_mut(model.features.len()) {
            for &j in &model.kept {
                of_output[j].fill(0.0);
            }
        }
        Self { explainer, model, columns }
    }

    pub fn into_columns(self) -> Vec<&'c mut [f64]> {
        self.columns
    }

    /// Credit a feature that has no regions with the `amounts` that it reads on its curve.
    #[inline(always)]
    pub fn of_curve(&mut self, j: usize, output: usize, amounts: &[f64]) {
        let centre = self.explainer.centres[output][j];
        let rows = self.columns[output * self.model.features.len() + j].iter_mut().zip(amounts);
        if self.model.features[j].kept.is_some() {
            for (sum, amount) in rows {
                *sum += amount - centre;
            }
        } else {
            for (out, amount) in rows {
                *out = amount - centre;
            }
        }
    }

    /// Share out the term of a feature that has regions. `bins` are its own, and so are `values`
    /// where it has a sloping curve. Where the term is tabled, `classes` gets each row's class,
    /// and the result is each class's open leaves.
    #[inline(always)]
    pub fn of_regions<L: Lanes>(
        &mut self,
        j: usize,
        bins: &[u32],
        values: &[f64],
        kept: &[u32],
        classes: &mut [u32],
    ) -> Option<&'a [u64]> {
        let (feature, rows) = (&self.model.features[j], bins.len());
        let term = self.explainer.split[j].as_ref()?;
        let Some(tabled) = &term.tabled else {
            self.row_by_row(j, bins, values, kept);
            return None;
        };
        classes.fill(0);
        for (gate, steps) in feature.gates.iter().zip(&tabled.steps) {
            L::look_up(steps, &kept[gate.source * rows..][..rows], classes, |class, step| {
                *class += step;
            });
        }
        let (players, mut cells) = (term.players.len() as u32, [0; RUN]);
        for first in (0..rows).step_by(RUN) {
            let cells = &mut cells[..RUN.min(rows - first)];
            for ((cell, class), bin) in cells.iter_mut().zip(&classes[first..]).zip(&bins[first..])
            {
                *cell = (class * feature.bins + bin) * players;
            }
            for (table, columns) in
                tabled.parts.iter().zip(self.columns.chunks_exact_mut(self.model.features.len()))
            {
                for (player, &k) in term.players.iter().enumerate() {
                    let (parts, column) = (&table[player..], &mut columns[k][first..]);
                    if self.model.features[k].kept.is_some() {
                        L::look_up(parts, cells, column, |sum, part| *sum += part);
                    } else {
                        L::look_up(parts, cells, column, |out, part| *out = part);
                    }
                }
            }
        }
        Some(&tabled.open)
    }

    fn row_by_row(&mut self, j: usize, bins: &[u32], values: &[f64], kept: &[u32]) {
        let (features, rows) = (&self.model.features, bins.len());
        let Some(term) = &self.explainer.split[j] else { return };
        let (mut open, mut parts) = (Vec::new(), vec![0.0; term.players.len()]);
        for (row, &bin) in bins.iter().enumerate() {
            open.clear();
            open.extend(
                features[j].gates.iter().map(|g| g.leaves[kept[g.source * rows + row] as usize]),
            );
            let own = (bin as usize, values.get(row).copied().unwrap_or(f64::NAN));
            for (output, columns) in self.columns.chunks_exact_mut(features.len()).enumerate() {
                term.share_out(&features[j], output, &open, own, &mut parts);
                for (&k, &part) in term.players.iter().zip(&parts) {
                    let earlier = if features[k].kept.is_some() { columns[k][row] } else { 0.0 };
                    columns[k][row] = earlier + part;
                }
            }
        }
    }

    /// `cells` are the rows' places in the pair's table.
    #[inline(always)]
    pub fn of_pair<L: Lanes>(&mut self, index: usize, cells: &[u32]) {
        let of_outputs = self.columns.chunks_exact_mut(self.model.features.len());
        for (tables, columns) in self.explainer.pairs[index].iter().zip(of_outputs) {
            for (table, j) in tables.iter().zip(self.model.pairs[index].features) {
                L::look_up(table, cells, columns[j], |sum, part| *sum += part);
            }
        }
    }
}
