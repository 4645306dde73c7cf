//! One feature's curves, and the step that they take on a histogram.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::learners::{Axis, Learner};
use super::monotone::constrain;
use super::wide::{Cell, Wide};

/// What a step must save the held-out rows, in units of the noise. Those rows judge many steps,
/// and without a margin the curves would slowly fit their noise too.
const MARGIN: f32 = 0.4;

#[derive(Clone)]
pub struct Term {
    pub axis: Arc<Axis>,
    /// Each row's index in `curves`: its region times the axis's bins, plus its bin.
    pub cells: Arc<[u32]>,
    pub curves: Vec<Wide>,
    /// Each cell's sums of the Hessian, in all rows and in held-out ones, where they never change.
    pub hessians: Arc<OnceLock<Vec<[Wide; 2]>>>,
}

/// How far a step goes, and what it must achieve.
#[derive(Clone, Copy)]
pub struct Pace {
    pub rate: f32,
    /// A gradient's variance per unit of Hessian: what a step on pure noise seems to gain.
    pub noise: f32,
    /// The most that a learner may propose for a bin.
    pub reach: f32,
}

impl Term {
    pub fn new(axis: Axis, bins: Arc<[u32]>) -> Self {
        let curves = vec![Wide::ZERO; axis.bins];
        Self { axis: Arc::new(axis), cells: bins, curves, hessians: Arc::default() }
    }

    pub fn regions(&self) -> usize {
        self.curves.len() / self.axis.bins
    }

    /// The term on other regions. Each starts from the old curves, mixed by its rows' shares.
    pub fn with_regions(&self, regions: &[u8], count: usize) -> Self {
        let (bins, before) = (self.axis.bins as u32, self.regions());
        let mut shares = vec![0_u32; count * before];
        let moved = |(&cell, &region): (&u32, &u8)| {
            shares[usize::from(region) * before + (cell / bins) as usize] += 1;
            u32::from(region) * bins + cell % bins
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
        Self { axis: self.axis.clone(), cells, curves, hessians: Arc::default() }
    }

    /// Take one step on the histogram `cells`, which is spent, and write it to `update`.
    /// Returns whether the held-out rows agreed to any change of shape.
    #[inline(always)]
    pub fn step(&mut self, cells: &mut [Cell], pace: Pace, update: &mut Vec<Wide>) -> bool {
        let bins = self.axis.bins;
        let level = Cell::total(cells).train.step().within(pace.reach);
        update.clear();
        update.resize(cells.len(), level);
        for cell in cells.iter_mut() {
            cell.advance(level);
        }
        let mut stepper = Stepper::new(&self.axis, pace);
        // What the regions have in common is learned from all their rows.
        if self.regions() > 1 && self.axis.direction == 0 {
            let mut pooled = vec![Cell::default(); bins];
            for region in cells.chunks(bins) {
                for (sum, cell) in pooled.iter_mut().zip(region) {
                    sum.add(cell);
                }
            }
            let mut common = vec![Wide::ZERO; bins];
            stepper.improve(&mut pooled, &[], &mut common);
            for (cells, update) in cells.chunks_mut(bins).zip(update.chunks_mut(bins)) {
                take(cells, update, &common, 1.0);
            }
        }
        let regions = cells.chunks_mut(bins).zip(update.chunks_mut(bins));
        for ((cells, update), curve) in regions.zip(self.curves.chunks_mut(bins)) {
            stepper.improve(cells, curve, update);
            for (value, &change) in curve.iter_mut().zip(update.iter()) {
                *value += change;
            }
        }
        stepper.moved
    }
}

#[inline(always)]
fn take(cells: &mut [Cell], update: &mut [Wide], step: &[Wide], fraction: f32) {
    for ((cell, total), &step) in cells.iter_mut().zip(update).zip(step) {
        cell.advance(step * fraction);
        *total += step * fraction;
    }
}

/// Tries the learners on one curve, and takes the step that the held-out rows like best.
struct Stepper<'a> {
    axis: &'a Axis,
    pace: Pace,
    trial: Vec<Wide>,
    best: Vec<Wide>,
    moved: bool,
}

impl<'a> Stepper<'a> {
    fn new(axis: &'a Axis, pace: Pace) -> Self {
        let empty = vec![Wide::ZERO; axis.bins];
        Self { axis, pace, trial: empty.clone(), best: empty, moved: false }
    }

    /// Add a step to `update`. `curve` is read only where the axis is monotone.
    #[inline(always)]
    fn improve(&mut self, cells: &mut [Cell], curve: &[Wide], update: &mut [Wide]) {
        let (ordered, bins) = (self.axis.ordered(), self.axis.bins);
        let stages: [(Range<usize>, &[Learner], i8); 3] = [
            (0..bins, &[Learner::Flat], 0),
            (0..ordered, &Learner::ORDERED, self.axis.direction),
            (ordered..bins, &Learner::LOOSE, 0),
        ];
        for (span, learners, direction) in stages {
            let (cells, update) = (&mut cells[span.clone()], &mut update[span]);
            let (mut most, mut fraction) = (MARGIN * self.pace.noise, 0.0);
            for learner in learners {
                if !learner.suits(cells.len()) {
                    continue;
                }
                let trial = &mut self.trial[..cells.len()];
                learner.fit(cells, self.axis, self.pace.noise, trial);
                for value in trial.iter_mut() {
                    *value = value.within(self.pace.reach);
                }
                if direction != 0 {
                    constrain(trial, curve, cells, direction);
                }
                let (gain, length) = line_search(cells, trial);
                if gain > most {
                    (most, fraction) = (gain, length);
                    std::mem::swap(&mut self.trial, &mut self.best);
                }
            }
            if fraction > 0.0 {
                take(cells, update, &self.best, self.pace.rate * fraction);
                self.moved = true;
            }
        }
    }
}

/// The fraction of `step` that is best for the held-out rows of all bags together, after twice
/// the loss that it saves them.
#[inline(always)]
fn line_search(cells: &[Cell], step: &[Wide]) -> (f32, f32) {
    let (mut slope, mut curvature) = (Wide::ZERO, Wide::ZERO);
    for (cell, &step) in cells.iter().zip(step) {
        slope += cell.held.g * step;
        curvature += cell.held.h * step * step;
    }
    let (slope, curvature) = (slope.sum(), curvature.sum());
    let fraction = (slope / (curvature + f32::MIN_POSITIVE)).clamp(0.0, 1.0);
    (fraction * (2.0 * slope - fraction * curvature), fraction)
}
