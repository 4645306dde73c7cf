//! The shapes that one boosting step can have. Each is fitted to a histogram's training sums.

use super::knob;
use super::wide::{Cell, RIDGE, Sums, Wide};

/// A feature's bins: first the ordered ones, then loose ones (levels, special values, missing).
#[derive(Clone)]
pub struct Axis {
    pub bins: usize,
    /// Where each ordered bin lies in the feature's range, from 0 to 1.
    values: Vec<f32>,
    /// Halfway between value and rank, so that knots serve both the bulk and the tails.
    places: Vec<f32>,
    /// 1 where the ordered bins' curve may only rise, −1 where it may only fall, else 0.
    pub direction: i8,
}

impl Axis {
    pub fn new(values: Vec<f32>, bins: usize, direction: i8) -> Self {
        let last = values.len().max(2) as f32 - 1.0;
        let mix = knob(0, 0.5);
        let place = |(rank, value): (usize, &f32)| (1.0 - mix) * rank as f32 / last + mix * value;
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
    /// The best two cuts.
    Tree,
    /// A value for each bin, shrunk by an average bin's weight.
    Bins,
    /// A value for each bin that stands out from the noise.
    Spikes,
}

const MAX_PIECES: usize = 40;

impl Learner {
    pub const ORDERED: [Self; 7] = [
        Self::Line,
        Self::Pieces(4),
        Self::Pieces(13),
        Self::Pieces(MAX_PIECES),
        Self::Tree,
        Self::Bins,
        Self::Spikes,
    ];
    pub const LOOSE: [Self; 2] = [Self::Bins, Self::Spikes];

    /// Whether it offers anything on so many bins that the others do not.
    pub fn suits(self, bins: usize) -> bool {
        let bit = match self {
            Self::Flat => 0,
            Self::Line => 1,
            Self::Pieces(4) => 2,
            Self::Pieces(13) => 4,
            Self::Pieces(_) => 8,
            Self::Tree => 16,
            Self::Bins => 32,
            Self::Spikes => 64,
        };
        if bins > 64 && knob(1, 0.0) as u32 & bit != 0 {
            return false;
        }
        match self {
            Self::Flat | Self::Bins | Self::Spikes => bins > 0,
            Self::Line => bins > 1,
            Self::Tree => bins > 2,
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
            Self::Tree => tree(cells, step),
            Self::Bins => {
                let ridge = Cell::total(cells).train.h / cells.len() as f32 + RIDGE;
                for (value, cell) in step.iter_mut().zip(cells) {
                    *value = cell.train.g / (cell.train.h + ridge);
                }
            }
            Self::Spikes => {
                let bar = Wide::all(knob(2, 6.0) * noise);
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
    // A piece resists tilting, so one with few rows follows its neighbours.
    let stiffness =
        Cell::total(cells).train.h * (if pieces > 1 { knob(3, 0.05) } else { 0.0 } / scale) + RIDGE;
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

/// A cut for each bag: the last bin before it, and the sums up to there.
#[derive(Clone, Copy)]
struct Cut {
    bin: Wide,
    before: Sums,
}

#[inline(always)]
fn choose(a: Wide, b: Wide, if_below: Sums, otherwise: Sums) -> Sums {
    Sums { g: a.if_below(b, if_below.g, otherwise.g), h: a.if_below(b, if_below.h, otherwise.h) }
}

/// The cut that gains most, given that `made` is there already.
#[inline(always)]
fn best_cut(cells: &[Cell], total: Sums, made: Cut) -> Cut {
    let (low_gain, high_gain) = (made.before.gain(), total.minus(made.before).gain());
    let (mut best, mut most) = (made, Wide::ZERO);
    let mut before = Sums::default();
    for (bin, cell) in cells[..cells.len() - 1].iter().enumerate() {
        before = before.plus(cell.train);
        let bin = Wide::all(bin as f32);
        let left = before.minus(choose(bin, made.bin, Sums::default(), made.before));
        let right = choose(bin, made.bin, made.before, total).minus(before);
        let gain = left.gain() + right.gain() - bin.if_below(made.bin, low_gain, high_gain);
        best.bin = most.if_below(gain, bin, best.bin);
        best.before = choose(most, gain, before, best.before);
        most = most.if_below(gain, gain, most);
    }
    best
}

#[inline(always)]
fn tree(cells: &[Cell], step: &mut [Wide]) {
    let total = Cell::total(cells).train;
    let a = best_cut(cells, total, Cut { bin: Wide::all(-1.0), before: Sums::default() });
    let b = if knob(4, 1.0) > 0.0 { best_cut(cells, total, a) } else { a };
    let (first, second) =
        (a.bin.if_below(b.bin, a.bin, b.bin), a.bin.if_below(b.bin, b.bin, a.bin));
    let to_first = choose(a.bin, b.bin, a.before, b.before);
    let to_second = choose(a.bin, b.bin, b.before, a.before);
    let (low, middle) = (to_first.step(), to_second.minus(to_first).step());
    let high = total.minus(to_second).step();
    for (bin, value) in step.iter_mut().enumerate() {
        let bin = Wide::all(bin as f32);
        *value = second.if_below(bin, high, first.if_below(bin, middle, low));
    }
}
