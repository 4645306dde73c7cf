//! The shapes that one boosting step can have. Each is fitted to a histogram's training sums.

use super::wide::{Cell, RIDGE, Sums, Wide};

/// A feature's bins: first the ordered ones, then loose ones (levels, special values, missing).
#[derive(Clone)]
pub struct Axis {
    pub bins: usize,
    /// Where each ordered bin lies in the feature's range, from 0 to 1.
    pub(super) values: Vec<f32>,
    /// Halfway between value and rank, so that knots serve both the bulk and the tails.
    pub(super) places: Vec<f32>,
    /// 1 where the ordered bins' curve may only rise, −1 where it may only fall, else 0.
    pub direction: i8,
}

impl Axis {
    pub fn new(values: Vec<f32>, bins: usize, direction: i8) -> Self {
        let last = values.len().max(2) as f32 - 1.0;
        let place = |(rank, value): (usize, &f32)| value.midpoint(rank as f32 / last);
        let places = values.iter().enumerate().map(place).collect();
        Self { bins, values, places, direction }
    }

    pub fn ordered(&self) -> usize {
        self.values.len()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Learner {
    /// One value for all bins.
    Flat,
    /// A straight line in the feature's value.
    Line,
    /// A broken line of so many pieces.
    Pieces(usize),
    /// A value for each side of the best cut.
    Stump,
    /// A value for each bin, shrunk by an average bin's weight.
    Bins,
    /// A value for each bin that stands out from the noise.
    Spikes,
}

const MAX_PIECES: usize = 13;
/// How much a piece resists tilting, as a share of an average piece's weight.
const STIFFNESS: f32 = 0.3;
/// The gain, in units of the noise, from which a bin stands out.
const SPIKE: f32 = 6.0;

impl Learner {
    pub const ORDERED: [Self; 6] = [
        Self::Line,
        Self::Pieces(4),
        Self::Pieces(MAX_PIECES),
        Self::Stump,
        Self::Bins,
        Self::Spikes,
    ];
    pub const LOOSE: [Self; 2] = [Self::Bins, Self::Spikes];

    /// Whether it offers anything on so many bins that the others do not.
    pub fn suits(self, bins: usize) -> bool {
        match self {
            Self::Flat | Self::Bins | Self::Spikes => bins > 0,
            Self::Line => bins > 1,
            Self::Stump => bins > 2,
            Self::Pieces(pieces) => bins > 2 * pieces,
        }
    }

    /// Write the full step for each of `cells`. `noise` is a gradient's variance per Hessian.
    #[inline(always)]
    pub fn fit(self, cells: &[Cell], axis: &Axis, noise: f32, step: &mut [Wide]) {
        match self {
            Self::Flat => step.fill(Cell::total(cells).train.step()),
            Self::Line => broken_line(cells, &axis.values, 1, step),
            Self::Pieces(pieces) => broken_line(cells, &axis.places, pieces, step),
            Self::Stump => stump(cells, step),
            Self::Bins => {
                let ridge = Cell::total(cells).train.h / cells.len() as f32 + RIDGE;
                for (value, cell) in step.iter_mut().zip(cells) {
                    *value = cell.train.g / (cell.train.h + ridge);
                }
            }
            Self::Spikes => {
                let bar = Wide::all(SPIKE * noise);
                for (value, cell) in step.iter_mut().zip(cells) {
                    *value = cell.train.gain().if_below(bar, Wide::ZERO, cell.train.step());
                }
            }
        }
    }
}

/// Least squares for the heights of equally spaced knots, by elimination on three diagonals.
#[inline(always)]
fn broken_line(cells: &[Cell], places: &[f32], pieces: usize, step: &mut [Wide]) {
    let mut diagonal = [Wide::all(0.1 * RIDGE); MAX_PIECES + 1];
    let mut beside = [Wide::ZERO; MAX_PIECES + 1];
    let mut heights = [Wide::ZERO; MAX_PIECES + 1];
    let mut ends = [0; MAX_PIECES];
    let scale = pieces as f32;
    // A piece with few rows then follows its neighbours.
    let share = if pieces > 1 { STIFFNESS / scale } else { 0.0 };
    let stiffness = Cell::total(cells).train.h * share + RIDGE;
    let mut bin = 0;
    for piece in 0..pieces {
        let [mut g, mut gt, mut h, mut ht, mut htt] = [Wide::ZERO; 5];
        while bin < cells.len() {
            let t = places[bin] * scale - piece as f32;
            if t > 1.0 && piece + 1 < pieces {
                break;
            }
            let sums = cells[bin].train;
            g += sums.g;
            gt += sums.g * t;
            h += sums.h;
            ht += sums.h * t;
            htt += sums.h * (t * t);
            bin += 1;
        }
        ends[piece] = bin;
        heights[piece] += g - gt;
        heights[piece + 1] += gt;
        diagonal[piece] += (h - ht * 2.0 + htt).at_least(0.0) + stiffness;
        diagonal[piece + 1] += htt + stiffness;
        beside[piece] = ht - htt - stiffness;
    }
    for knot in 0..pieces {
        let factor = beside[knot] / diagonal[knot];
        diagonal[knot + 1] = (diagonal[knot + 1] - factor * beside[knot]).at_least(0.1 * RIDGE);
        heights[knot + 1] -= factor * heights[knot];
    }
    heights[pieces] = heights[pieces] / diagonal[pieces];
    for knot in (0..pieces).rev() {
        heights[knot] = (heights[knot] - beside[knot] * heights[knot + 1]) / diagonal[knot];
        let start = if knot == 0 { 0 } else { ends[knot - 1] };
        let (base, rise) = (heights[knot], heights[knot + 1] - heights[knot]);
        for bin in start..ends[knot] {
            step[bin] = base + rise * (places[bin] * scale - knot as f32);
        }
    }
}

#[inline(always)]
fn stump(cells: &[Cell], step: &mut [Wide]) {
    let total = Cell::total(cells).train;
    let [mut most, mut last_low, mut low, mut high] = [Wide::ZERO; 4];
    let mut left = Sums::default();
    for (bin, cell) in cells[..cells.len() - 1].iter().enumerate() {
        left = left.plus(cell.train);
        let right = total.minus(left);
        let gain = left.gain() + right.gain();
        last_low = most.if_below(gain, Wide::all(bin as f32), last_low);
        low = most.if_below(gain, left.step(), low);
        high = most.if_below(gain, right.step(), high);
        most = most.if_below(gain, gain, most);
    }
    for (bin, value) in step.iter_mut().enumerate() {
        *value = last_low.if_below(Wide::all(bin as f32), high, low);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `learner` proposes for 60 heavy bins whose residuals are `truth`.
    fn fitted(learner: Learner, truth: impl Fn(f32) -> f32) -> Vec<(f32, f32)> {
        let values: Vec<_> = (0..60_u8).map(|bin| f32::from(bin) / 59.0).collect();
        let h = Wide::all(1e4);
        let cell = |&v: &f32| Cell { train: Sums { g: h * truth(v), h }, ..Cell::default() };
        let cells: Vec<_> = values.iter().map(cell).collect();
        let mut step = vec![Wide::ZERO; 60];
        learner.fit(&cells, &Axis::new(values.clone(), 60, 0), 1.0, &mut step);
        step.iter().zip(values).map(|(got, v)| (got.mean(), truth(v))).collect()
    }

    #[test]
    fn each_learner_recovers_its_own_shape() {
        let cases = [
            fitted(Learner::Flat, |_| 2.0),
            fitted(Learner::Line, |v| 3.0 * v - 1.0),
            fitted(Learner::Pieces(4), |_| -1.0),
            fitted(Learner::Stump, |v| if v < 0.3 { -1.0 } else { 2.0 }),
            fitted(Learner::Spikes, |v| if v == 1.0 { 5.0 } else { 0.0 }),
        ];
        for (got, wanted) in cases.concat() {
            assert!((got - wanted).abs() < 2e-3, "{got} {wanted}");
        }
    }

    #[test]
    fn a_broken_line_follows_a_bend() {
        for (got, wanted) in fitted(Learner::Pieces(MAX_PIECES), |v| (v - 0.5).powi(2)) {
            assert!((got - wanted).abs() < 0.04, "{got} {wanted}");
        }
    }
}
