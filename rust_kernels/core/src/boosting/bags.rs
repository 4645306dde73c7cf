//! Eight additive models, boosted together. Each row is held out of exactly one, so the bags are
//! also a cross-validation.

use std::sync::Arc;

use super::learners::Axis;
use super::term::{Pace, Term};
use super::trees::Residuals;
use super::wide::{BAGS, Cell, Sums, Wide};
use crate::math::exp_nonpositive;
use crate::simd::Backend;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Squared,
    Logistic,
}

/// What is known of a row.
#[derive(Clone, Copy)]
pub struct Target {
    pub y: f32,
    pub weight: f32,
    /// The bag that holds the row out.
    pub bag: u8,
}

impl Target {
    #[inline(always)]
    fn lane(self) -> usize {
        usize::from(self.bag) % BAGS
    }
}

/// A Newton step on the log-odds overshoots where the probability is near 0 or 1.
const LOGISTIC_REACH: f32 = 2.0;
/// How many turns a term sits out once the held-out rows refuse its step.
const REST: u8 = 2;

impl Loss {
    /// A change of score, in the form that `moved` takes.
    #[inline(always)]
    fn prepared(self, change: Wide) -> Wide {
        let exp = |x: f32| {
            let small = exp_nonpositive(-f64::from(x.abs().min(60.0))) as f32;
            if x < 0.0 { small } else { 1.0 / small }
        };
        match self {
            Self::Squared => change,
            Self::Logistic => Wide::from_fn(|bag| exp(change.0[bag])),
        }
    }

    /// A row's state is its score or, so that no exponential is taken per row, its odds.
    #[inline(always)]
    fn moved(self, state: Wide, change: Wide) -> Wide {
        match self {
            Self::Squared => state + change,
            Self::Logistic => state * change,
        }
    }

    #[inline(always)]
    fn derivatives(self, state: Wide, target: Target) -> Sums {
        let (y, weight) = (Wide::all(target.y), Wide::all(target.weight));
        match self {
            Self::Squared => Sums { g: (y - state) * weight, h: weight },
            Self::Logistic => {
                let q = Wide::all(1.0) / (state + 1.0);
                let p = Wide::all(1.0) - q;
                Sums { g: (y - p) * weight, h: p * q * weight }
            }
        }
    }

    /// The derivatives in the bag that holds the row out.
    #[inline(always)]
    fn held_out(self, state: Wide, target: Target) -> (f64, f64) {
        let sums = self.derivatives(Wide::all(state.0[target.lane()]), target);
        (f64::from(sums.g.0[0]), f64::from(sums.h.0[0]))
    }

    fn value(self, state: f32, y: f32) -> f32 {
        match self {
            Self::Squared => (y - state) * (y - state),
            Self::Logistic => (1.0 + if y > 0.5 { 1.0 / state } else { state }).min(1e30).ln(),
        }
    }
}

#[derive(Clone)]
pub struct Bags {
    loss: Loss,
    targets: Arc<[Target]>,
    states: Vec<Wide>,
    terms: Vec<Term>,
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
        Self { loss, targets, states, rests: vec![0; terms.len()], terms, turn: 0 }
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
        let reach = if loss == Loss::Logistic { LOGISTIC_REACH } else { f32::INFINITY };
        let pace = Pace { rate, noise: self.noise(loss), reach };
        let mut histogram = Vec::new();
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
            let pending = (&*self.terms[last].cells, &*update);
            let term = &self.terms[next];
            pass(loss, &self.targets, &mut self.states, pending, term, &mut histogram);
            if !self.terms[next].step(&mut histogram, pace, &mut update) {
                self.rests[next] = REST;
            }
            for change in &mut update {
                *change = loss.prepared(*change);
            }
            last = next;
        }
        for (state, &cell) in self.states.iter_mut().zip(&*self.terms[last].cells) {
            *state = loss.moved(*state, update[cell as usize]);
        }
    }

    #[inline(always)]
    fn noise(&self, loss: Loss) -> f32 {
        let (mut squares, mut weight) = (0.0, f64::MIN_POSITIVE);
        for (&state, &target) in self.states.iter().zip(&*self.targets) {
            let (g, h) = loss.held_out(state, target);
            squares += g * g;
            weight += h;
        }
        (squares / weight) as f32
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

/// One pass over the rows: apply the `pending` cells' update, and build `term`'s histogram.
#[inline(always)]
fn pass(
    loss: Loss,
    targets: &[Target],
    states: &mut [Wide],
    (pending, update): (&[u32], &[Wide]),
    term: &Term,
    histogram: &mut Vec<Cell>,
) {
    let size = term.curves.len();
    // Neighbouring rows often share a cell. In copies of it, their additions need not queue.
    let copies = if size <= 128 && size * 32 < states.len() { 2 } else { 1 };
    histogram.clear();
    histogram.resize(size * copies, Cell::default());
    let mut masks = [Wide::ZERO; BAGS];
    for (bag, mask) in masks.iter_mut().enumerate() {
        mask.0[bag] = 1.0;
    }
    let cells = histogram.as_mut_slice();
    let rows = states.iter_mut().zip(targets).zip(pending.iter().zip(&*term.cells));
    for (row, ((state, &target), (&from, &to))) in rows.enumerate() {
        *state = loss.moved(*state, update[from as usize]);
        let (all, mask) = (loss.derivatives(*state, target), masks[target.lane()]);
        let held = Sums { g: all.g * mask, h: all.h * mask };
        cells[(row & (copies - 1)) * size + to as usize].add(&Cell { train: all, held });
    }
    for index in 0..size {
        let mut cell = cells[index];
        for copy in 1..copies {
            cell.add(&cells[copy * size + index]);
        }
        cells[index] = Cell { train: cell.train.minus(cell.held), held: cell.held };
    }
    histogram.truncate(size);
}
