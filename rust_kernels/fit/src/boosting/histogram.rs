//! Building a feature's gradient histogram, which is where a fit spends its time.

use super::loss::{Loss, Target};
use super::term::Term;
use super::wide::{BAGS, Cell, Sums, Wide};

/// The rows, and a step that they have yet to take: `update` at each one's `pending` cell.
pub struct Pass<'a> {
    pub loss: Loss,
    pub targets: &'a [Target],
    pub states: &'a mut [Wide],
    pub pending: &'a [u32],
    pub update: &'a [Wide],
}

/// The first `N` of a cell's sums: the gradient's in all rows and in held-out ones, then the
/// Hessian's. Each two fill a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Totals<const N: usize>([Wide; N]);

impl<const N: usize> Totals<N> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "`zip` is not always inlined")]
    fn add(&mut self, amounts: &[Wide]) {
        for index in 0..N {
            self.0[index] += amounts[index];
        }
    }
}

impl Pass<'_> {
    /// Take the step, and sum the derivatives in each of `term`'s cells.
    #[inline(always)]
    pub fn histogram(self, term: &Term) -> Vec<Cell> {
        let cell = |[g, held_g]: [Wide; 2], [h, held_h]: [Wide; 2]| {
            let held = Sums { g: held_g, h: held_h };
            Cell { train: Sums { g, h }.minus(held), held }
        };
        let loss = self.loss;
        if let (true, Some(hessians)) = (loss.has_fixed_hessian(), term.hessians.get()) {
            return self.totals(term).iter().zip(hessians).map(|(g, &h)| cell(g.0, h)).collect();
        }
        let totals = self.totals::<4>(term);
        // Where the Hessians are the rows' weights, later passes need not sum them.
        if loss.has_fixed_hessian() {
            term.hessians.get_or_init(|| totals.iter().map(|t| [t.0[2], t.0[3]]).collect());
        }
        totals.iter().map(|t| cell([t.0[0], t.0[1]], [t.0[2], t.0[3]])).collect()
    }

    #[inline(always)]
    fn totals<const N: usize>(self, term: &Term) -> Vec<Totals<N>> {
        let Self { loss, targets, states, pending, update } = self;
        let size = term.curves.len();
        // Neighbouring rows often share a cell, so copies of it break the dependency chain.
        let copies = if size <= 128 && size * 32 < states.len() { 2 } else { 1 };
        let mut totals = vec![Totals([Wide::ZERO; N]); size * copies];
        let mut masks = [Wide::ZERO; BAGS];
        for (bag, mask) in masks.iter_mut().enumerate() {
            mask.0[bag] = 1.0;
        }
        let (cells, mut copy) = (totals.as_mut_slice(), 0);
        let rows = states.iter_mut().zip(targets).zip(pending.iter().zip(&*term.cells));
        for ((state, &target), (&from, &to)) in rows {
            *state = loss.moved(*state, update[from as usize]);
            let (Sums { g, h }, mask) = (loss.derivatives(*state, target), masks[target.lane()]);
            cells[copy + to as usize].add(&[g, g * mask, h, h * mask]);
            copy ^= (copies - 1) * size;
        }
        let (first, second) = cells.split_at_mut(size);
        for (total, other) in first.iter_mut().zip(second) {
            total.add(&other.0);
        }
        totals.truncate(size);
        totals
    }
}
