//! The best split of a region on one feature, when another feature gets a curve on each side.

use super::contrast::{Contrast, Totals};
use super::cuts::round_cut;
use super::loss::Residuals;

/// The most bins that a conditioning feature may have: a set of them is one `u64`.
pub const MAX_SIDES: usize = 64;
/// A rounder threshold may save this much less than the best, in units of the noise.
const ABOUT_AS_GOOD: f64 = 2.0;
/// The evidence that each further class adds on noise, in units of the noise.
const CHANCE_A_CLASS: f64 = 1.0;
/// Levels are put in the orders that so many classes ask for, those with the most to gain.
const LEADING_CLASSES: usize = 3;

/// A feature binned coarsely twice: as the curve's feature, and as the condition's.
pub struct Coarse {
    /// Each row's bin where the feature has the curve, and the number of those bins.
    pub own: Vec<u8>,
    pub own_bins: usize,
    /// How many of them are ordered, and which of them each of the booster's bins is in.
    pub own_ordered: usize,
    pub groups: Vec<u8>,
    /// The same where it is the condition. The last of these bins is for missing values.
    pub side: Vec<u8>,
    pub side_bins: usize,
    pub ordered: bool,
}

/// Which rows go left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Below {
        threshold: f64,
        missing: bool,
    },
    /// A bit for each side bin. This is the smaller side, so unseen levels go right.
    Among(u64),
}

/// A parting of the side bins.
#[derive(Clone, Copy)]
pub struct Parting {
    pub left: u64,
    /// The evidence that the sides' curves differ in shape, in units of twice the loss.
    pub gain: f64,
    /// The log of the number of partings that it was chosen from.
    pub choices: f64,
}

/// A region's rows, as one output's curve of the feature sees them.
pub struct View {
    /// Each row's own bin, its gradient less what one curve for the region explains, its Hessian.
    entries: Vec<(u8, f32, f32)>,
    contrast: Contrast,
}

/// A region's rows, with each output's view of them.
pub struct Node<'a> {
    rows: &'a [u32],
    views: Vec<View>,
    /// A gradient's variance per unit of Hessian.
    pub noise: f64,
    min_rows: usize,
}

impl View {
    /// `shape` is the feature's curve so far, in each own bin.
    pub fn new(rows: &[u32], feature: &Coarse, shape: &[f64], residuals: &Residuals) -> Self {
        let entry = |&row: &u32| {
            let row = row as usize;
            (feature.own[row], residuals.g[row], residuals.h[row])
        };
        let mut entries: Vec<_> = rows.iter().map(entry).collect();
        let mut totals = vec![(0.0, 1e-12); feature.own_bins];
        for &(bin, g, h) in &entries {
            let total = &mut totals[usize::from(bin)];
            *total = (total.0 + f64::from(g), total.1 + f64::from(h));
        }
        let means: Vec<_> = totals.iter().map(|total| (total.0 / total.1) as f32).collect();
        let mut totals = vec![Totals::default(); feature.own_bins];
        for (bin, g, h) in &mut entries {
            *g -= *h * means[usize::from(*bin)];
            totals[usize::from(*bin)].add(Totals::of_row(*g, *h));
        }
        Self { entries, contrast: Contrast::new(totals, feature.own_ordered, shape) }
    }

    /// The totals by side bin and own bin.
    fn histogram(&self, rows: &[u32], by: &Coarse) -> Vec<Totals> {
        let width = self.contrast.bins();
        let mut histogram = vec![Totals::default(); by.side_bins * width];
        for (&row, &(bin, g, h)) in rows.iter().zip(&self.entries) {
            let side = usize::from(by.side[row as usize]);
            histogram[side * width + usize::from(bin)].add(Totals::of_row(g, h));
        }
        histogram
    }

    /// For each own bin, how the curve would move on the `left` side bins and on the others.
    fn steps(&self, rows: &[u32], by: &Coarse, left: u64) -> Vec<(f64, f64)> {
        let mut lefts = vec![Totals::default(); self.contrast.bins()];
        for (&row, &(bin, g, h)) in rows.iter().zip(&self.entries) {
            let left = f32::from(left >> by.side[row as usize] & 1 == 1);
            lefts[usize::from(bin)].add(Totals::of_row(left * g, left * h));
        }
        self.contrast.steps(&lefts)
    }
}

impl<'a> Node<'a> {
    pub fn new(rows: &'a [u32], views: Vec<View>, min_rows: usize) -> Self {
        let noise = views.iter().map(|view| view.contrast.noise).sum::<f64>() / views.len() as f64;
        Self { rows, views, noise, min_rows }
    }

    /// What the sum of the outputs' savings is worth. Of many classes, one follows from the others.
    fn share(&self) -> f64 {
        (self.views.len() - 1).max(1) as f64 / self.views.len() as f64
    }

    pub fn best_parting(&self, by: &Coarse) -> Option<Parting> {
        let width = self.views[0].contrast.bins();
        let histograms: Vec<_> =
            self.views.iter().map(|view| view.histogram(self.rows, by)).collect();
        let count = |side: &[Totals]| side.iter().map(|bin| bin.rows as usize).sum();
        let counts: Vec<usize> = histograms[0].chunks(width).map(count).collect();
        let sides: Vec<Vec<_>> = histograms.iter().map(|own| own.chunks(width).collect()).collect();
        let mut order: Vec<_> = (0..by.side_bins).filter(|&side| counts[side] > 0).collect();
        if order.len() < 2 {
            return None;
        }
        let (missing, cuts) = (by.side_bins - 1, (order.len() - 1) as f64);
        let mut best = None;
        if by.ordered {
            self.scan(&sides, &counts, &order, cuts.ln(), &mut best);
            if counts[missing] > 0 {
                order.rotate_right(1);
                self.scan(&sides, &counts, &order, cuts.ln(), &mut best);
            }
        } else {
            // The best of all partings of levels gains about this much on noise.
            let choices = (cuts.exp2() - 1.0).ln().min(0.45 * cuts + 1.0);
            let strength =
                |own: &[Totals]| own.iter().map(|t| t.g * t.g / (t.h + 1.0)).sum::<f32>();
            let mut leading: Vec<_> = (0..self.views.len()).collect();
            leading.sort_by(|&a, &b| strength(&histograms[b]).total_cmp(&strength(&histograms[a])));
            let scores = |&output: &usize| self.views[output].contrast.level_scores(&sides[output]);
            for scores in leading.iter().take(LEADING_CLASSES).flat_map(scores) {
                order.sort_by(|&a, &b| scores[a].total_cmp(&scores[b]));
                self.scan(&sides, &counts, &order, choices, &mut best);
            }
        }
        let (mut parting, left_rows) = best?;
        if 2 * left_rows > self.rows.len() {
            if !by.ordered {
                parting.left ^= order.iter().map(|side| 1_u64 << side).sum::<u64>();
            } else if counts[missing] == 0 {
                parting.left |= 1 << missing;
            }
        }
        Some(parting)
    }

    /// Try each start of `order` as the left side. `best` also keeps its number of rows.
    fn scan(
        &self,
        sides: &[Vec<&[Totals]>],
        counts: &[usize],
        order: &[usize],
        choices: f64,
        best: &mut Option<(Parting, usize)>,
    ) {
        let mut sums = vec![vec![Totals::default(); sides[0][0].len()]; sides.len()];
        let chance = CHANCE_A_CLASS * self.noise * (sides.len() - 1) as f64;
        let (mut left, mut rows) = (0, 0);
        for &side in order {
            left |= 1 << side;
            rows += counts[side];
            for (sums, sides) in sums.iter_mut().zip(sides) {
                for (sum, &totals) in sums.iter_mut().zip(sides[side]) {
                    sum.add(totals);
                }
            }
            if rows.min(self.rows.len() - rows) >= self.min_rows {
                let each = self.views.iter().zip(&sums).map(|(v, sums)| v.contrast.evidence(sums));
                let gain = (each.sum::<f64>() - chance) * self.share();
                if best.is_none_or(|(best, _)| gain > best.gain) {
                    *best = Some((Parting { left, gain, choices }, rows));
                }
            }
        }
    }

    /// Move an ordered parting to the best place within the two bins beside it, on the feature's
    /// `values`, and then to the roundest number that is about as good.
    pub fn threshold(&self, parting: Parting, by: &Coarse, values: &[f64]) -> Test {
        let missing_bin = by.side_bins - 1;
        let is_left = |side: usize| parting.left >> side & 1 == 1;
        let (mut present, mut left_rows) = (0_u64, 0);
        for &row in self.rows {
            let side = usize::from(by.side[row as usize]);
            present |= u64::from(side != missing_bin) << side;
            left_rows += usize::from(is_left(side));
        }
        let steps: Vec<_> =
            self.views.iter().map(|v| v.steps(self.rows, by, parting.left)).collect();
        let last_left = (present & parting.left).checked_ilog2().map(|side| side as usize);
        let first_right = (present & !parting.left).trailing_zeros() as usize;

        // Each row near the cut, with what it saves on the left over the right.
        let mut near = Vec::new();
        for (index, &row) in self.rows.iter().enumerate() {
            let side = usize::from(by.side[row as usize]);
            if side == first_right || Some(side) == last_left {
                let saving = |(view, steps): (&View, &Vec<(f64, f64)>)| {
                    let (bin, g, h) = view.entries[index];
                    let (left, right) = steps[usize::from(bin)];
                    (left - right) * (2.0 * f64::from(g) - f64::from(h) * (left + right))
                };
                let saving = self.views.iter().zip(&steps).map(saving).sum::<f64>() * self.share();
                near.push((values[row as usize].clamp(f64::MIN, f64::MAX), saving));
                left_rows -= usize::from(is_left(side));
            }
        }
        near.sort_by(|a, b| a.0.total_cmp(&b.0));
        let missing = is_left(missing_bin);
        let (mut total, mut cuts) = (0.0, Vec::new());
        for (index, pair) in near.windows(2).enumerate() {
            total += pair[0].1;
            let rows = left_rows + index + 1;
            if pair[0].0 < pair[1].0 && rows.min(self.rows.len() - rows) >= self.min_rows {
                cuts.push((index, total));
            }
        }
        let peak = (0..cuts.len()).max_by(|&a, &b| cuts[a].1.total_cmp(&cuts[b].1));
        let threshold = match (peak, last_left) {
            (Some(peak), Some(_)) if first_right < MAX_SIDES => {
                let good = |cut: &&(usize, f64)| cut.1 >= cuts[peak].1 - ABOUT_AS_GOOD * self.noise;
                let first = cuts.iter().find(good).unwrap_or(&cuts[peak]).0;
                let last = cuts.iter().rfind(good).unwrap_or(&cuts[peak]).0;
                round_cut(&near[first..=last + 1].iter().map(|row| row.0).collect::<Vec<_>>())
            }
            // Only missing values part from the rest, and they go left.
            _ => {
                let all = self.rows.iter().map(|&row| values[row as usize]);
                let threshold = all.fold(f64::MAX, f64::min).max(f64::MIN);
                return Test::Below { threshold, missing: true };
            }
        };
        Test::Below { threshold, missing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_true_parting_is_found_and_gains_only_its_change_of_shape() {
        let mut random = fastrand::Rng::with_seed(0);
        let [own, side] =
            [3, 6].map(|bins| (0..6000).map(|_| random.u8(..bins)).collect::<Vec<_>>());
        let rows: Vec<_> = (0..6000).collect();
        for (ordered, truth) in [(true, 0b00_0011_u64), (false, 0b01_0010)] {
            let wanted = |(&own, &side): (&u8, &u8)| {
                f32::from(own) * f32::from(truth >> side & 1 == 1) + random.f32()
            };
            let g = own.iter().zip(&side).map(wanted).collect();
            let residuals = Residuals { g, h: vec![1.0; 6000], shapes: Vec::new() };
            // What a value for each bin and side explains, beyond one for each bin and each side.
            let explained = |cell: &dyn Fn(u8, u8) -> usize| {
                let mut sums = [(0.0, 0.0); 6];
                for ((&own, &side), &g) in own.iter().zip(&side).zip(&residuals.g) {
                    let sum = &mut sums[cell(own, (truth >> side & 1) as u8)];
                    *sum = (sum.0 + f64::from(g), sum.1 + 1.0);
                }
                sums.iter().map(|&(g, h)| g * g / f64::max(h, 1.0)).sum::<f64>()
            };
            let most = explained(&|own, side| usize::from(2 * own + side)) + explained(&|_, _| 0)
                - explained(&|own, _| usize::from(own))
                - explained(&|_, side| usize::from(side));
            let (own, side, groups) = (own.clone(), side.clone(), vec![0, 1, 2]);
            let coarse =
                Coarse { own, own_bins: 3, own_ordered: 3, groups, side, side_bins: 7, ordered };
            let node = Node::new(&rows, vec![View::new(&rows, &coarse, &[0.0; 3], &residuals)], 10);
            let found = node.best_parting(&coarse).unwrap();
            assert_eq!(found.left, truth);
            assert!((found.gain / most - 1.0).abs() < 0.15, "{} {most}", found.gain);
        }
    }
}
