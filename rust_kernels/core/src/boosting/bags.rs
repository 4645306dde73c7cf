//! Eight additive models, boosted together. Each row is held out of exactly one, so the bags are
//! also a cross-validation.

use std::sync::Arc;

use super::histogram::Pass;
use super::joint::{self, Tilt};
use super::learners::Axis;
use super::loss::{Loss, Residuals, Target};
use super::term::{Pace, Term};
use super::wide::{Cell, Wide};
use crate::simd::Backend;

/// A Newton step on the log-odds overshoots where the probability is near 0 or 1.
const LOGISTIC_REACH: f32 = 2.0;
/// How many turns a term sits out once the held-out rows refuse its step.
const REST: u8 = 2;

#[derive(Clone)]
pub struct Bags {
    loss: Loss,
    targets: Arc<[Target]>,
    states: Vec<Wide>,
    terms: Vec<Term>,
    /// The terms that also step together.
    tangled: Vec<usize>,
    rests: Vec<u8>,
    /// The term whose turn comes next.
    turn: usize,
}

impl Bags {
    /// Flat curves on top of the score `start`. Each feature is its axis and its rows' bins.
    pub fn new(
        loss: Loss,
        targets: Arc<[Target]>,
        start: f32,
        features: impl Iterator<Item = (Axis, Arc<[u32]>)>,
    ) -> Self {
        let states = vec![loss.prepared(Wide::all(start)); targets.len()];
        let terms: Vec<_> = features.map(|(axis, bins)| Term::new(axis, bins)).collect();
        let tangled = joint::tangled(&terms);
        Self { loss, targets, states, tangled, rests: vec![0; terms.len()], terms, turn: 0 }
    }

    /// Give a feature `count` regions, and each row the one in `regions`.
    pub fn set_regions(&mut self, feature: usize, regions: &[u8], count: usize) {
        let new = self.terms[feature].with_regions(regions, count);
        let old = std::mem::replace(&mut self.terms[feature], new);
        let new = &self.terms[feature];
        let undo: Vec<_> = old.curves.iter().map(|&v| self.loss.prepared(v * -1.0)).collect();
        let redo: Vec<_> = new.curves.iter().map(|&v| self.loss.prepared(v)).collect();
        for ((state, &from), &to) in self.states.iter_mut().zip(&*old.cells).zip(&*new.cells) {
            let change = self.loss.moved(undo[from as usize], redo[to as usize]);
            *state = self.loss.moved(*state, change);
        }
        self.rests.fill(0);
    }

    /// Let the terms step, round and round, for so many `turns`.
    pub fn boost(&mut self, turns: usize, rate: f32, backend: Backend) {
        // Each loss gets a copy of the loops, with no branch in them.
        match self.loss {
            Loss::Squared => backend.vectorised(
                #[inline(always)]
                || self.boost_with(Loss::Squared, turns, rate),
            ),
            Loss::Logistic => backend.vectorised(
                #[inline(always)]
                || self.boost_with(Loss::Logistic, turns, rate),
            ),
        }
    }

    #[inline(always)]
    fn boost_with(&mut self, loss: Loss, turns: usize, rate: f32) {
        let pace = self.pace(loss, rate);
        // A term's step reaches the rows in the pass that builds the next term's histogram.
        let mut last = 0;
        let mut update = vec![loss.prepared(Wide::ZERO); self.terms[last].curves.len()];
        for _ in 0..turns {
            let next = self.turn;
            self.turn = (next + 1) % self.terms.len();
            if self.rests[next] > 0 {
                self.rests[next] -= 1;
                continue;
            }
            let mut histogram = self.histogram(loss, next, last, &update);
            if !self.terms[next].step(&mut histogram, pace, &mut update) {
                self.rests[next] = REST;
            }
            for change in &mut update {
                *change = loss.prepared(*change);
            }
            last = next;
        }
        self.apply(loss, last, &update);
    }

    /// `feature`'s histogram, in the same pass as the rows take the `update` of the term `last`.
    #[inline(always)]
    fn histogram(&mut self, loss: Loss, feature: usize, last: usize, update: &[Wide]) -> Vec<Cell> {
        let (targets, states, term) = (&*self.targets, &mut *self.states, &self.terms[feature]);
        Pass { loss, targets, states, pending: &self.terms[last].cells, update }.histogram(term)
    }

    #[inline(always)]
    fn apply(&mut self, loss: Loss, feature: usize, prepared: &[Wide]) {
        for (state, &cell) in self.states.iter_mut().zip(&*self.terms[feature].cells) {
            *state = loss.moved(*state, prepared[cell as usize]);
        }
    }

    /// Tilt the curves of correlated features together.
    pub fn untangle(&mut self, rate: f32, backend: Backend) {
        if !self.tangled.is_empty() {
            backend.vectorised(
                #[inline(always)]
                || self.untangle_with(self.loss, rate),
            );
        }
    }

    #[inline(always)]
    fn untangle_with(&mut self, loss: Loss, rate: f32) {
        let mut tilts = Vec::new();
        for feature in self.tangled.clone() {
            let nothing = vec![loss.prepared(Wide::ZERO); self.terms[feature].curves.len()];
            let histogram = self.histogram(loss, feature, feature, &nothing);
            let term = &self.terms[feature];
            let scales = [&term.axis.values, &term.axis.places];
            tilts.extend(scales.map(|scale| Tilt::new(feature, term, scale, &histogram)));
        }
        let root =
            |row: usize| loss.derivatives(self.states[row], self.targets[row]).h.mean().sqrt();
        let roots: Vec<_> = joint::sample(self.states.len()).map(|row| (row, root(row))).collect();
        let sampled = |tilt: &Tilt| {
            let cells = &self.terms[tilt.feature].cells;
            roots.iter().map(|&(row, root)| root * tilt.shape[cells[row] as usize]).collect()
        };
        let sampled: Vec<_> = tilts.iter().map(sampled).collect();
        let amounts = joint::solve(&tilts, &sampled, self.pace(loss, rate)).unwrap_or_default();
        for (tilt, amount) in tilts.iter().zip(amounts) {
            let mut update = Vec::with_capacity(tilt.shape.len());
            for (value, &x) in self.terms[tilt.feature].curves.iter_mut().zip(&tilt.shape) {
                *value += amount * x;
                update.push(loss.prepared(amount * x));
            }
            self.apply(loss, tilt.feature, &update);
        }
    }

    #[inline(always)]
    fn pace(&self, loss: Loss, rate: f32) -> Pace {
        let (mut squares, mut weight) = (0.0, f64::MIN_POSITIVE);
        for (&state, &target) in self.states.iter().zip(&*self.targets) {
            let (g, h) = loss.held_out(state, target);
            squares += g * g;
            weight += h;
        }
        let reach = if loss == Loss::Logistic { LOGISTIC_REACH } else { f32::INFINITY };
        Pace { rate, noise: (squares / weight) as f32, reach }
    }

    /// Each row's weighted loss in the bag that holds it out.
    pub fn held_out_losses(&self) -> Vec<f64> {
        let value = |(state, target): (&Wide, &Target)| {
            f64::from(target.weight * self.loss.value(state.0[target.lane()], target.y))
        };
        self.states.iter().zip(&*self.targets).map(value).collect()
    }

    /// The held-out noise in the rows whose scores differ from those of `before`: a gradient's
    /// variance per unit of Hessian, weighted by the square of the difference.
    pub fn noise_where_changed(&self, before: &Self) -> f64 {
        let (mut squares, mut weight) = (0.0, f64::MIN_POSITIVE);
        for ((&now, &then), &target) in self.states.iter().zip(&before.states).zip(&*self.targets) {
            let [(g, h), (old_g, old_h)] =
                [now, then].map(|state| self.loss.held_out(state, target));
            let h = h.midpoint(old_h) + 1e-12;
            let change = ((g - old_g) / h).powi(2);
            squares += change * g * g;
            weight += change * h;
        }
        squares / weight
    }

    /// A feature's curves by region, bin and bag, and the number of bins.
    pub fn curves(&self, feature: usize) -> (Vec<f32>, usize) {
        let term = &self.terms[feature];
        (term.curves.iter().flat_map(|value| value.0).collect(), term.axis.bins)
    }

    /// What the bags, on average, leave unexplained. With `merged`, what they would leave if
    /// that feature's regions all had their average curve.
    pub fn residuals(&self, merged: Option<usize>) -> Residuals {
        let mut residuals = Residuals::default();
        for (&state, &target) in self.states.iter().zip(&*self.targets) {
            let sums = self.loss.derivatives(state, target);
            residuals.g.push(sums.g.mean());
            residuals.h.push(sums.h.mean());
        }
        if let Some(term) = merged.map(|feature| &self.terms[feature]) {
            let mut weights = vec![1e-9; term.curves.len()];
            for (&cell, &h) in term.cells.iter().zip(&residuals.h) {
                weights[cell as usize] += h;
            }
            let mut excess: Vec<_> = term.curves.iter().map(|value| value.mean()).collect();
            for bin in 0..term.axis.bins {
                let cells = (bin..excess.len()).step_by(term.axis.bins);
                let weight: f32 = cells.clone().map(|cell| weights[cell]).sum();
                let sum: f32 = cells.clone().map(|cell| weights[cell] * excess[cell]).sum();
                cells.for_each(|cell| excess[cell] -= sum / weight);
            }
            for ((g, h), &cell) in residuals.g.iter_mut().zip(&residuals.h).zip(&*term.cells) {
                *g += h * excess[cell as usize];
            }
        }
        residuals
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::boosting::BAGS;

    const ROWS: usize = 900;

    /// Bags on a number of 30 bins, in three regions, and a category of 4.
    fn boosted(loss: Loss) -> Bags {
        let mut random = fastrand::Rng::with_seed(0);
        let [number, level, region] =
            [30, 4, 3].map(|count| (0..ROWS).map(|_| random.u32(..count)).collect::<Arc<_>>());
        let target = |row: usize| Target {
            y: f32::from(number[row] * region[row] + 5 * level[row] > random.u32(..40)),
            weight: 0.5 + random.f32(),
            bag: (row % BAGS) as u8,
        };
        let targets = (0..ROWS).map(target).collect();
        let values = (0..30_u8).map(|bin| f32::from(bin) / 29.0).collect();
        let features = [(Axis::new(values, 30, 0), number), (Axis::new(vec![], 4, 0), level)];
        let mut bags = Bags::new(loss, targets, 0.25, features.into_iter());
        bags.boost(5, 0.5, Backend::available()[0]);
        bags.set_regions(0, &region.iter().map(|&region| region as u8).collect::<Vec<_>>(), 3);
        bags.boost(9, 0.5, Backend::available()[0]);
        bags
    }

    /// A row's gradient and Hessian, from the curves alone.
    fn plain(bags: &Bags, row: usize, bag: usize) -> (f32, f32) {
        let amounts = bags.terms.iter().map(|term| term.curves[term.cells[row] as usize].0[bag]);
        let (score, Target { y, weight, .. }) = (0.25 + amounts.sum::<f32>(), bags.targets[row]);
        let p = 1.0 / (1.0 + (-score).exp());
        match bags.loss {
            Loss::Squared => (weight * (y - score), weight),
            Loss::Logistic => (weight * (y - p), weight * p * (1.0 - p)),
        }
    }

    #[test]
    fn a_pass_gives_the_plain_sums_of_the_curves_so_far() {
        for (loss, feature) in
            [Loss::Squared, Loss::Logistic].iter().flat_map(|&l| [(l, 0), (l, 1)])
        {
            let mut bags = boosted(loss);
            let nothing = vec![loss.prepared(Wide::ZERO); bags.terms[feature].curves.len()];
            let mut histogram = bags.histogram(loss, feature, feature, &nothing);
            let term = &bags.terms[feature];
            assert_eq!(term.hessians.get().is_some(), loss == Loss::Squared);
            assert!(term.curves.iter().any(|value| value.mean().abs() > 0.05));
            for (row, bag) in (0..ROWS).flat_map(|row| (0..BAGS).map(move |bag| (row, bag))) {
                let cell = &mut histogram[term.cells[row] as usize];
                let sums = if row % BAGS == bag { &mut cell.held } else { &mut cell.train };
                let (g, h) = plain(&bags, row, bag);
                sums.g.0[bag] -= g;
                sums.h.0[bag] -= h;
            }
            let left = histogram.iter().flat_map(|c| [c.train.g, c.train.h, c.held.g, c.held.h]);
            assert!(left.flat_map(|wide| wide.0).all(|value| value.abs() < 1e-3));
        }
    }
}
