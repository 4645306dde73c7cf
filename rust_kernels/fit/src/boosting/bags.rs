//! Eight additive models, boosted together. Each row is held out of exactly one, so the bags are
//! also a cross-validation.

use std::sync::Arc;

use super::axis::Axis;
use super::histogram::Pass;
use super::loss::{Loss, Residuals, Target};
use super::term::{Fork, Pace, Term};
use super::wide::{Cell, Wide};
use calm_core::simd::Backend;

/// A class gains freedom from being this many times surer than its share alone would make it, and
/// up to this many.
const SURE: f64 = 2.0;
const SUREST: f64 = 20.0;
/// The freedom of a class's curves is shared among its features, or among this many if fewer.
const FEWEST_FEATURES: usize = 16;
/// A course is followed so many rows at a time, as all of them would double the bags' memory.
const FOLLOWED_ROWS: usize = 512;

/// A change of each term's curves, and what it adds to each row's held-out score.
pub struct Course {
    changes: Vec<Vec<Wide>>,
    pub moves: Vec<f32>,
}

#[derive(Clone)]
pub struct Bags {
    pub loss: Loss,
    pub targets: Arc<[Target]>,
    pub states: Vec<Wide>,
    pub terms: Vec<Term>,
    /// The curves when `mark` was last called.
    marked: Vec<Vec<Wide>>,
}

impl Bags {
    /// Flat curves on top of the score `start` and the rows' `offsets`, if there are any. Each
    /// feature is its axis and its rows' bins.
    pub fn new(
        loss: Loss,
        targets: Arc<[Target]>,
        start: f32,
        offsets: &[f32],
        features: impl Iterator<Item = (Axis, Arc<[u32]>)>,
    ) -> Self {
        let mut states = vec![loss.prepared(Wide::all(start)); targets.len()];
        for (state, &offset) in states.iter_mut().zip(offsets) {
            *state = loss.prepared(Wide::all(start + offset));
        }
        let terms: Vec<_> = features.map(|(axis, bins)| Term::new(axis, bins)).collect();
        Self { loss, targets, states, terms, marked: Vec::new() }
    }

    /// Give a feature the regions that `forks` make, and each row the one in `regions`. The first
    /// `kept` forks are those that the feature has.
    pub fn set_regions(&mut self, feature: usize, regions: &[u8], forks: Vec<Fork>, kept: usize) {
        let new = self.terms[feature].with_regions(regions, forks, kept);
        let old = std::mem::replace(&mut self.terms[feature], new);
        let new = &self.terms[feature];
        let undo: Vec<_> = old.curves.iter().map(|&v| self.loss.prepared(v * -1.0)).collect();
        let redo: Vec<_> = new.curves.iter().map(|&v| self.loss.prepared(v)).collect();
        for ((state, &from), &to) in self.states.iter_mut().zip(&*old.cells).zip(&*new.cells) {
            let change = self.loss.moved(undo[from as usize], redo[to as usize]);
            *state = self.loss.moved(*state, change);
        }
    }

    /// Let each of `features` step in turn. With `tune`, each first chooses its smoothness again.
    pub fn boost(&mut self, features: &[usize], rate: f32, tune: bool, backend: Backend) {
        // Each loss gets a copy of the loops, with no branch in them.
        macro_rules! run {
            ($loss:expr) => {
                backend.vectorised(
                    #[inline(always)]
                    || self.boost_with($loss, features, rate, tune),
                )
            };
        }
        match self.loss {
            Loss::Squared => run!(Loss::Squared),
            // For its turn, a class's states are its odds against all the others.
            Loss::Logistic | Loss::Softmax => run!(Loss::Logistic),
            Loss::Poisson => run!(Loss::Poisson),
            Loss::Gamma => run!(Loss::Gamma),
            Loss::Tweedie(power) => run!(Loss::Tweedie(power)),
        }
    }

    #[inline(always)]
    fn boost_with(&mut self, loss: Loss, features: &[usize], rate: f32, tune: bool) {
        let noise = loss.noise(self.noise(loss));
        let widest = loss.widest(noise.of_rows);
        let freedom = if self.loss == Loss::Softmax { self.freedom() } else { 0.0 };
        let pace = Pace { rate, tune, noise, reach: self.loss.reach(), widest, freedom };
        // A term's step reaches the rows in the pass that builds the next term's histogram.
        let mut last = 0;
        let mut update = vec![loss.prepared(Wide::ZERO); self.terms[last].curves.len()];
        for &next in features {
            let histogram = self.histogram(loss, next, last, &update);
            self.terms[next].step(&histogram, pace, &mut update);
            for change in &mut update {
                *change = loss.prepared(*change);
            }
            last = next;
        }
        self.apply(loss, last, &update);
    }

    /// Where a class stands nearly apart from the others, only a few rows at its edge speak for any
    /// curve. Each prior, chosen from so little, would drop what correlated features also show and
    /// trust the rest too far. So the surer the class, the more freedom all its curves keep.
    #[inline(always)]
    fn freedom(&self) -> f64 {
        let (mut total, mut own, mut doubt) = (0.0, 0.0, f64::MIN_POSITIVE);
        for (&odds, &target) in self.states.iter().zip(&*self.targets) {
            total += f64::from(target.weight);
            own += f64::from(target.weight * target.y);
            doubt += Loss::Logistic.held_out(odds, target).1;
        }
        let sureness = (own * (1.0 - own / total) / doubt).clamp(SURE, SUREST);
        (sureness - SURE) / self.terms.len().max(FEWEST_FEATURES) as f64
    }

    /// `feature`'s histogram, in the same pass as the rows take the `update` of the term `last`.
    #[inline(always)]
    pub fn histogram(
        &mut self,
        loss: Loss,
        feature: usize,
        last: usize,
        update: &[Wide],
    ) -> Vec<Cell> {
        let (targets, states, term) = (&*self.targets, &mut *self.states, &self.terms[feature]);
        Pass { loss, targets, states, pending: &self.terms[last].cells, update }.histogram(term)
    }

    #[inline(always)]
    fn apply(&mut self, loss: Loss, feature: usize, prepared: &[Wide]) {
        for (state, &cell) in self.states.iter_mut().zip(&*self.terms[feature].cells) {
            *state = loss.moved(*state, prepared[cell as usize]);
        }
    }

    /// Remember the curves, for `leap`.
    pub fn mark(&mut self) {
        self.marked = self.terms.iter().map(|term| term.curves.clone()).collect();
    }

    /// How far the curves have come since `mark`, and each row's held-out score with them.
    #[inline(always)]
    pub(super) fn course(&mut self) -> Course {
        let mut changes = std::mem::take(&mut self.marked);
        let mut moves = vec![0.0; self.states.len()];
        for (term, change) in self.terms.iter().zip(&mut changes) {
            // A leap could turn a monotone curve back on itself.
            let free = f32::from(term.axis.direction == 0);
            for (change, &now) in change.iter_mut().zip(&term.curves) {
                *change = (now - *change) * free;
            }
            for ((moved, &cell), target) in moves.iter_mut().zip(&*term.cells).zip(&*self.targets) {
                *moved += change[cell as usize].0[target.lane()];
            }
        }
        Course { changes, moves }
    }

    /// Go on by `length` times the `course`.
    #[inline(always)]
    pub(super) fn follow(&mut self, course: &Course, length: f32) {
        for (term, change) in self.terms.iter_mut().zip(&course.changes) {
            for (value, &change) in term.curves.iter_mut().zip(change) {
                *value += change * length;
            }
        }
        let loss = self.loss;
        for (piece, states) in self.states.chunks_mut(FOLLOWED_ROWS).enumerate() {
            let mut moves = [Wide::ZERO; FOLLOWED_ROWS];
            for (term, change) in self.terms.iter().zip(&course.changes) {
                for (moved, &cell) in moves.iter_mut().zip(&term.cells[piece * FOLLOWED_ROWS..]) {
                    *moved += change[cell as usize];
                }
            }
            for (state, &moved) in states.iter_mut().zip(&moves) {
                let change = moved * length;
                *state = match loss {
                    Loss::Squared | Loss::Logistic | Loss::Tweedie(_) => {
                        loss.moved(*state, loss.prepared(change))
                    }
                    Loss::Softmax | Loss::Poisson | Loss::Gamma => *state * change.exp(),
                };
            }
        }
    }

    /// A held-out gradient's variance per unit of Hessian.
    #[inline(always)]
    pub fn noise(&self, loss: Loss) -> f64 {
        let (mut squares, mut weight) = (0.0, f64::MIN_POSITIVE);
        for (&state, &target) in self.states.iter().zip(&*self.targets) {
            let (g, h) = loss.held_out(state, target);
            squares += g * g;
            weight += h;
        }
        squares / weight
    }

    /// Each row's negative gradient in the bag that holds it out.
    pub fn held_out_gradients(&self) -> Vec<f64> {
        let gradient = |(&state, &target)| self.loss.held_out(state, target).0;
        self.states.iter().zip(&*self.targets).map(gradient).collect()
    }

    /// Each row's weighted loss in the bag that holds it out.
    pub fn held_out_losses(&self) -> Vec<f64> {
        let value = |(state, target): (&Wide, &Target)| {
            f64::from(target.weight * self.loss.value(state.0[target.lane()], target.y))
        };
        self.states.iter().zip(&*self.targets).map(value).collect()
    }

    /// The held-out noise in the rows whose scores differ from those of `before`: a gradient's
    /// variance per unit of Hessian, weighted by the square of the difference. It is the ratio
    /// of the two sums returned.
    pub fn noise_where_changed(&self, before: &Self) -> (f64, f64) {
        let (mut squares, mut weight) = (0.0, f64::MIN_POSITIVE);
        for ((&now, &then), &target) in self.states.iter().zip(&before.states).zip(&*self.targets) {
            let [(g, h), (old_g, old_h)] =
                [now, then].map(|state| self.loss.held_out(state, target));
            let h = h.midpoint(old_h) + 1e-12;
            let change = ((g - old_g) / h).powi(2);
            squares += change * g * g;
            weight += change * h;
        }
        (squares, weight)
    }

    /// A feature's curves by region, bin and bag, and the number of bins.
    pub fn curves(&self, feature: usize) -> (Vec<f32>, usize) {
        let term = &self.terms[feature];
        (term.curves.iter().flat_map(|value| value.0).collect(), term.axis.bins)
    }

    /// The variance of each value of a feature's centred curves, were the others' curves known.
    pub fn variances(&self, feature: usize) -> Vec<f64> {
        let term = &self.terms[feature];
        let noise = term.parts[0].readings.first().map_or(1.0, |reading| reading.noise);
        term.variances(self.loss.widest(noise))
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
        for common in self.terms.iter().map(|term| &term.parts[0]) {
            let bins = common.values.iter().zip(&common.readings);
            residuals.shapes.push(bins.map(|(y, bin)| (f64::from(y.mean()), bin.weight)).collect());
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
