//! One feature's curves, and the step that they take on a histogram.

use std::sync::{Arc, OnceLock};

use super::axis::Axis;
use super::monotone::constrain;
use super::noise::Noise;
use super::part::Part;
use super::wide::{Cell, Sums, Wide};

/// A split: the regions on its one side, and those on its other.
pub type Fork = [Vec<usize>; 2];

#[derive(Clone)]
pub struct Term {
    pub axis: Arc<Axis>,
    /// Each row's index in `curves`: its region times the axis's bins, plus its bin.
    pub cells: Arc<[u32]>,
    pub curves: Vec<Wide>,
    /// The part that all regions share, and then one for each fork.
    pub parts: Vec<Part>,
    forks: Vec<Fork>,
    /// For each part, the regions that it counts in and its factor in each.
    factors: Vec<Vec<(usize, f32)>>,
    /// Each cell's sums of the Hessian, in all rows and in held-out ones, where they never change.
    pub hessians: Arc<OnceLock<Vec<[Wide; 2]>>>,
}

/// How far a step goes, and what it is judged by.
#[derive(Clone, Copy)]
pub struct Pace {
    pub rate: f32,
    /// Whether each part chooses its smoothness again. A new part always does.
    pub tune: bool,
    pub noise: Noise,
    /// The most that a cell may move in one step.
    pub reach: f32,
    /// The variance, in units of the noise, of a value about which nothing is assumed.
    pub widest: f64,
    /// How much freedom a number's curve keeps, however little its bins seem to ask for.
    pub freedom: f64,
}

impl Term {
    pub fn new(axis: Axis, bins: Arc<[u32]>) -> Self {
        Self {
            cells: bins,
            curves: vec![Wide::ZERO; axis.bins],
            parts: vec![Part::new(&axis)],
            forks: Vec::new(),
            factors: Vec::new(),
            axis: Arc::new(axis),
            hessians: Arc::default(),
        }
    }

    pub fn regions(&self) -> usize {
        self.forks.len() + 1
    }

    /// The term on other regions, of which the first `kept` forks are those that it has. Each
    /// region starts from the old curves, mixed by its rows' shares.
    pub fn with_regions(&self, regions: &[u8], forks: Vec<Fork>, kept: usize) -> Self {
        let (bins, before, count) = (self.axis.bins as u32, self.regions(), forks.len() + 1);
        let mut shares = vec![0_u32; count * before];
        let moved = |(&cell, &region): (&u32, &u8)| {
            let old = cell / bins;
            shares[usize::from(region) * before + old as usize] += 1;
            u32::from(region) * bins + (cell - old * bins)
        };
        let cells = self.cells.iter().zip(regions).map(moved).collect();
        let mut curves = vec![Wide::ZERO; count * self.axis.bins];
        for (curve, shares) in curves.chunks_mut(self.axis.bins).zip(shares.chunks(before)) {
            let rows = shares.iter().sum::<u32>().max(1) as f32;
            for (old, &share) in self.curves.chunks(self.axis.bins).zip(shares) {
                for (value, &old) in curve.iter_mut().zip(old) {
                    *value += old * (share as f32 / rows);
                }
            }
        }
        let mut parts = self.parts[..=kept].to_vec();
        parts.resize(count, Part::new(&self.axis));
        let (axis, factors) = (self.axis.clone(), Vec::new());
        Self { axis, cells, curves, parts, forks, factors, hessians: Arc::default() }
    }

    /// Give each fork's sides factors that cancel over their rows. The parts then hardly compete,
    /// and can be fitted one after another.
    #[inline(always)]
    fn balance(&mut self, cells: &[Cell]) {
        let weight = |region: &[Cell]| region.iter().map(|c| c.train.h.0[0] + c.held.h.0[0]).sum();
        let weights: Vec<f32> = cells.chunks(self.axis.bins).map(weight).collect();
        self.factors = vec![(0..weights.len()).map(|region| (region, 1.0)).collect()];
        for [left, right] in &self.forks {
            let total = |side: &[usize]| side.iter().map(|&r| weights[r]).sum::<f32>() + 1e-9;
            let share = total(left) / (total(left) + total(right));
            let left = left.iter().map(|&region| (region, 1.0 - share));
            self.factors.push(left.chain(right.iter().map(|&region| (region, -share))).collect());
        }
    }

    /// Step toward the curves that best fit the histogram `cells`, and write the step to `update`.
    #[inline(always)]
    pub fn step(&mut self, cells: &[Cell], pace: Pace, update: &mut Vec<Wide>) {
        let bins = self.axis.bins;
        self.balance(cells);
        // Until the end, `update` is how far the sum of the parts lies from the curves.
        update.clear();
        update.extend(self.curves.iter().map(|&value| value * -1.0));
        for (part, factors) in self.parts.iter().zip(&self.factors) {
            spread(update, &part.values, factors, 1.0);
        }
        for (index, factors) in self.factors.iter().enumerate() {
            let (earlier, rest) = self.parts.split_at_mut(index);
            let part = &mut rest[0];
            spread(update, &part.values, factors, -1.0);
            let (mut train, mut held) = (vec![Sums::default(); bins], vec![Sums::default(); bins]);
            for &(region, factor) in factors {
                for bin in 0..bins {
                    let (cell, moved) = (&cells[region * bins + bin], update[region * bins + bin]);
                    let left = Sums { g: cell.train.g - cell.train.h * moved, h: cell.train.h };
                    train[bin].gather(left, factor);
                    held[bin].gather(cell.held, factor);
                }
            }
            let noises = pace.noise.in_bins(&held, self.axis.ordered);
            if let Some(common) = earlier.first() {
                part.echo(&common.values, &mut train, &noises);
            }
            let tune = pace.tune || part.readings.is_empty();
            part.fit(&self.axis, &train, &noises, Pace { tune, ..pace });
            spread(update, &part.values, factors, 1.0);
        }
        if self.axis.direction != 0 {
            for start in (0..cells.len()).step_by(bins) {
                let span = start..start + self.axis.ordered;
                let (curve, cells) = (&self.curves[span.clone()], &cells[span.clone()]);
                constrain(&mut update[span], curve, cells, self.axis.direction);
            }
        }
        for (value, change) in self.curves.iter_mut().zip(update) {
            *change = change.within(pace.reach) * pace.rate;
            *value += *change;
        }
    }

    /// The variance of each cell's value once the feature is centred, given the other features.
    pub fn variances(&self, widest: f64) -> Vec<f64> {
        let readings = &self.parts[0].readings;
        let weight: f64 = readings.iter().map(|reading| reading.weight).sum();
        let mut variances = vec![0.0; self.curves.len()];
        for (part, factors) in self.parts.iter().zip(&self.factors) {
            let own = part.variances(&self.axis, widest);
            for &(region, factor) in factors {
                for (total, own) in variances[region * own.len()..].iter_mut().zip(&own) {
                    *total += f64::from(factor).powi(2) * own;
                }
            }
        }
        for (variance, reading) in variances.iter_mut().zip(readings.iter().cycle()) {
            *variance = (*variance - reading.noise / weight).max(0.0);
        }
        variances
    }
}

/// Add a part's `values` to the curves of its regions, or with a `sign` of −1 take them off.
#[inline(always)]
fn spread(curves: &mut [Wide], values: &[Wide], factors: &[(usize, f32)], sign: f32) {
    for &(region, factor) in factors {
        for (total, &value) in curves[region * values.len()..].iter_mut().zip(values) {
            *total += value * (sign * factor);
        }
    }
}
