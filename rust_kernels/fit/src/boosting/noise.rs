//! The noise in a histogram's bins, measured by how far the eight held-out folds disagree.
//!
//! A fold holds whole groups of rows, so this also counts what the rows of a group share.

use super::wide::Sums;

/// What is known of the noise before a histogram is seen.
#[derive(Clone, Copy)]
pub struct Noise {
    /// A single row's: its gradient's variance per unit of Hessian.
    pub of_rows: f64,
    /// Where the loss fixes the noise, it is alike in all bins and at least this.
    pub least: Option<f64>,
}

/// How many degrees of freedom a wider estimate counts for against a narrower one.
const TRUST: f64 = 20.0;
/// A bin borrows from its neighbours, less by a factor of e for so many degrees of freedom.
const WINDOW: f64 = 60.0;
/// Ordered bins are pooled until their rows lie in about so many folds. A bin that one group has
/// to itself could show no disagreement.
const FOLDS: f64 = 3.0;

impl Noise {
    /// Each bin's noise. The first `ordered` of them have neighbours.
    #[inline(always)]
    pub fn in_bins(self, held: &[Sums], ordered: usize) -> Vec<f64> {
        // Each entry is a sum of squares and its degrees of freedom.
        let mut own = Vec::with_capacity(held.len());
        let (mut squares, mut freedom) = (TRUST * self.of_rows, TRUST);
        let mut sums = Sums::default();
        for (bin, &next) in held.iter().enumerate() {
            sums.gather(next, 1.0);
            let weight = sums.h.sum();
            let mut entry = (0.0, 0.0);
            if weight > 1e-12 {
                let apart = sums.g - sums.h * (sums.g.sum() / weight);
                let shares = sums.h * (1.0 / weight);
                let crowding = f64::from((shares * shares).sum());
                if crowding * FOLDS > 1.0 && bin + 1 < ordered {
                    own.push(entry);
                    continue;
                }
                let expected = f64::from(weight) * (1.0 - crowding).max(0.0);
                let trust = (1.0 / crowding - 1.0).max(0.0) / (expected + 1.0);
                entry = (trust * f64::from((apart * apart).sum()), trust * expected);
            }
            squares += entry.0;
            freedom += entry.1;
            own.push(entry);
            sums = Sums::default();
        }
        if let Some(least) = self.least {
            // Up to two standard errors of the estimate are put down to chance.
            let excess = squares / freedom / (1.0 + (8.0 / freedom).sqrt());
            return vec![excess.max(least); held.len()];
        }
        let overall = (squares / freedom).max(1e-11);
        let mut near = own.clone();
        let (mut before, mut after) = ((0.0, 0.0), (0.0, 0.0));
        let pass = |carried: &mut (f64, f64), near: &mut (f64, f64), own: (f64, f64)| {
            *near = (near.0 + carried.0, near.1 + carried.1);
            let kept = 1.0 - own.1 / WINDOW;
            *carried = (carried.0 * kept + own.0, carried.1 * kept + own.1);
        };
        for (up, down) in (0..ordered).zip((0..ordered).rev()) {
            pass(&mut before, &mut near[up], own[up]);
            pass(&mut after, &mut near[down], own[down]);
        }
        near.iter().map(|near| (near.0 + TRUST * overall) / (near.1 + TRUST)).collect()
    }
}
