//! Heterogeneity from sums over rows, so that a split's two sides cost no pass of their own.

/// How a teacher's output moves with one feature, row by row. The feature's axis has `cells`.
pub struct LocalEffects<'a> {
    /// Row by row: a value in every cell (`pdp`), or only in the row's own (`ale`, `shap`).
    values: &'a [f64],
    /// Each row's own cell. A fraction lies between two cells, and NaN in none.
    positions: &'a [f64],
    weights: &'a [f64],
    cells: usize,
    whole_curves: bool,
}

/// The sums start with the number of rows and their weight. Then come, for each cell, the weight
/// that lies in it, the weighted sum of its values, and that of their squares.
const HEADER: usize = 2;

impl<'a> LocalEffects<'a> {
    pub fn new(
        values: &'a [f64],
        positions: &'a [f64],
        weights: &'a [f64],
        cells: usize,
    ) -> Result<Self, &'static str> {
        let rows = positions.len();
        let whole_curves = values.len() == rows * cells;
        if cells == 0 || weights.len() != rows || !(whole_curves || values.len() == rows) {
            return Err("local effects need a weight for each row, and one value or one a cell");
        }
        if positions.iter().any(|&at| at < 0.0 || at > (cells - 1) as f64) {
            return Err("a row's position lies outside the cells");
        }
        Ok(Self { values, positions, weights, cells, whole_curves })
    }

    /// The root of the rows' variance about their mean curve, averaged over where they lie.
    pub fn heterogeneity(&self, rows: &[usize]) -> f64 {
        let mut sums = vec![0.0; self.width()];
        for &row in rows {
            self.add(row, &mut sums);
        }
        self.heterogeneity_of(&sums)
    }

    pub(super) fn weight<'r>(&self, rows: impl IntoIterator<Item = &'r usize>) -> f64 {
        rows.into_iter().map(|&row| self.weights[row]).sum()
    }

    pub(super) fn width(&self) -> usize {
        HEADER + 3 * self.cells
    }

    pub(super) fn add(&self, row: usize, sums: &mut [f64]) {
        let weight = self.weights[row];
        sums[0] += 1.0;
        sums[1] += weight;
        let (mass, rest) = sums[HEADER..].split_at_mut(self.cells);
        let (first, second) = rest.split_at_mut(self.cells);
        let position = self.positions[row];
        let cell = position as usize;
        if !position.is_nan() {
            let beyond = position - cell as f64;
            mass[cell] += weight * (1.0 - beyond);
            mass[(cell + 1).min(self.cells - 1)] += weight * beyond;
        }
        let (values, start) = match (self.whole_curves, position.is_nan()) {
            (true, _) => (&self.values[row * self.cells..][..self.cells], 0),
            (false, false) => (&self.values[row..=row], cell),
            (false, true) => return,
        };
        for ((value, first), second) in
            values.iter().zip(&mut first[start..]).zip(&mut second[start..])
        {
            *first += weight * value;
            *second += weight * value * value;
        }
    }

    /// Infinite where the rows are too few to tell.
    pub(super) fn heterogeneity_of(&self, sums: &[f64]) -> f64 {
        let (rows, weight) = (sums[0], sums[1]);
        let (mass, rest) = sums[HEADER..].split_at(self.cells);
        let (first, second) = rest.split_at(self.cells);
        let (mut variance, mut total, mut occupied) = (0.0, 0.0, 0.0);
        for ((&mass, &first), &second) in mass.iter().zip(first).zip(second) {
            // Subtracting sums leaves rounding error in a cell that is really empty.
            if mass > 1e-9 * weight {
                let count = if self.whole_curves { weight } else { mass };
                variance += mass * (second / count - (first / count).powi(2)).max(0.0);
                total += mass;
                occupied += 1.0;
            }
        }
        // Each cell's mean is fitted to its own few rows. Without a charge for that, any split
        // would seem to lower the variance.
        let free = if self.whole_curves { 1.0 } else { 1.0 - occupied / rows };
        if total > 0.0 && free > 0.0 { (variance / total / free).sqrt() } else { f64::INFINITY }
    }
}
