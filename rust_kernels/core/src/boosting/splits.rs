//! The best way to part a region's rows by one feature, so that another may have two curves.

use super::cuts::round_cut;
use super::loss::Residuals;

/// The most bins that a conditioning feature may have: a set of them is one `u64`.
pub const MAX_SIDES: usize = 64;
const RIDGE: f64 = super::wide::RIDGE as f64;
/// A rounder threshold may save this much less than the best, in units of the noise.
const ABOUT_AS_GOOD: f64 = 2.0;

/// A feature in few bins, for its two roles.
pub struct Coarse {
    /// Each row's bin where the feature has the curve, and the number of those bins.
    pub own: Vec<u8>,
    pub own_bins: usize,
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

#[derive(Clone, Copy, Default)]
struct Pair {
    g: f64,
    h: f64,
}

impl Pair {
    fn add(&mut self, g: f32, h: f32) {
        self.g += f64::from(g);
        self.h += f64::from(h);
    }
}

/// A parting of the side bins.
#[derive(Clone, Copy)]
pub struct Parting {
    pub left: u64,
    /// Twice the loss that it saves, less what noise would seem to.
    pub gain: f64,
    /// The log of the number of partings that it was chosen from.
    pub choices: f64,
}

/// A region's rows, as the feature with the curve sees them.
pub struct Node<'a> {
    rows: &'a [u32],
    /// Each row's own bin, its gradient less what one curve for the region explains, its Hessian.
    entries: Vec<(u8, f32, f32)>,
    weights: Vec<f64>,
    /// A gradient's variance per unit of Hessian, in each own bin and in all.
    noises: Vec<f64>,
    pub noise: f64,
    min_rows: usize,
}

impl<'a> Node<'a> {
    pub fn new(rows: &'a [u32], feature: &Coarse, residuals: &Residuals, min_rows: usize) -> Self {
        let entry = |&row: &u32| {
            let row = row as usize;
            (feature.own[row], residuals.g[row], residuals.h[row])
        };
        let mut entries: Vec<_> = rows.iter().map(entry).collect();
        let mut totals = vec![Pair { g: 0.0, h: 1e-12 }; feature.own_bins];
        for &(bin, g, h) in &entries {
            totals[usize::from(bin)].add(g, h);
        }
        let means: Vec<_> = totals.iter().map(|total| (total.g / total.h) as f32).collect();
        let mut squares = vec![0.0; feature.own_bins];
        for (bin, g, h) in &mut entries {
            *g -= *h * means[usize::from(*bin)];
            squares[usize::from(*bin)] += f64::from(*g * *g);
        }
        let weights: Vec<_> = totals.iter().map(|total| total.h).collect();
        let noise = squares.iter().sum::<f64>() / weights.iter().sum::<f64>();
        let noises = squares.iter().zip(&weights).map(|(s, h)| (s + noise) / (h + 1.0)).collect();
        Self { rows, entries, weights, noises, noise, min_rows }
    }

    pub fn best_parting(&self, by: &Coarse) -> Option<Parting> {
        let width = self.weights.len();
        let mut histogram = vec![Pair::default(); by.side_bins * width];
        let mut counts = [0; MAX_SIDES];
        for (&row, &(bin, g, h)) in self.rows.iter().zip(&self.entries) {
            let side = usize::from(by.side[row as usize]) % MAX_SIDES;
            histogram[side * width + usize::from(bin)].add(g, h);
            counts[side] += 1;
        }
        let sides: Vec<_> = histogram.chunks(width).collect();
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
            let scores = level_scores(&sides);
            order.sort_by(|&a, &b| scores[a].total_cmp(&scores[b]));
            self.scan(&sides, &counts, &order, (cuts.exp2() - 1.0).ln(), &mut best);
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
        sides: &[&[Pair]],
        counts: &[usize],
        order: &[usize],
        choices: f64,
        best: &mut Option<(Parting, usize)>,
    ) {
        let mut sums = vec![Pair::default(); self.weights.len()];
        let (mut left, mut rows) = (0, 0);
        for &side in order {
            left |= 1 << side;
            rows += counts[side];
            let mut gain = 0.0;
            for (bin, (sum, pair)) in sums.iter_mut().zip(sides[side]).enumerate() {
                sum.g += pair.g;
                sum.h += pair.h;
                // The gradients are centred, so the right side's sum is the left's negative.
                let (weight, right) = (self.weights[bin], (self.weights[bin] - sum.h).max(0.0));
                let by_chance = self.noises[bin] * sum.h * right;
                gain += (sum.g * sum.g * weight - by_chance) * (weight + 2.0 * RIDGE)
                    / (weight * (sum.h + RIDGE) * (right + RIDGE));
            }
            let allowed = rows.min(self.rows.len() - rows) >= self.min_rows;
            if allowed && best.is_none_or(|(best, _)| gain > best.gain) {
                *best = Some((Parting { left, gain, choices }, rows));
            }
        }
    }

    /// Move an ordered parting to the best place within the two bins beside it, on the feature's
    /// `values`, and then to the roundest number that is about as good.
    pub fn threshold(&self, parting: Parting, by: &Coarse, values: &[f64]) -> Test {
        let missing_bin = by.side_bins - 1;
        let is_left = |side: usize| parting.left >> side & 1 == 1;
        let mut lefts = vec![Pair::default(); self.weights.len()];
        let (mut present, mut left_rows) = (0_u64, 0);
        for (&row, &(bin, g, h)) in self.rows.iter().zip(&self.entries) {
            let side = usize::from(by.side[row as usize]);
            present |= u64::from(side != missing_bin) << side;
            let left = f32::from(is_left(side));
            lefts[usize::from(bin)].add(left * g, left * h);
            left_rows += usize::from(is_left(side));
        }
        let steps = lefts.iter().zip(&self.weights);
        let steps: Vec<_> =
            steps.map(|(l, w)| (l.g / (l.h + RIDGE), -l.g / (w - l.h + RIDGE))).collect();
        let last_left = (present & parting.left).checked_ilog2().map(|side| side as usize);
        let first_right = (present & !parting.left).trailing_zeros() as usize;

        // Each row near the cut, with what it saves on the left over the right.
        let mut near = Vec::new();
        for (&row, &(bin, g, h)) in self.rows.iter().zip(&self.entries) {
            let side = usize::from(by.side[row as usize]);
            if side == first_right || Some(side) == last_left {
                let (left, right) = steps[usize::from(bin)];
                let saving = (left - right) * (2.0 * f64::from(g) - f64::from(h) * (left + right));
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

/// Each level's multiple of one common curve, by alternating least squares. Levels that want the
/// same change get like scores.
fn level_scores(sides: &[&[Pair]]) -> Vec<f64> {
    let strength = |side: &[Pair]| side.iter().map(|p| p.g * p.g / (p.h + RIDGE)).sum::<f64>();
    let strongest = sides.iter().max_by(|a, b| strength(a).total_cmp(&strength(b)));
    let mut curve: Vec<_> =
        strongest.into_iter().copied().flatten().map(|p| p.g / (p.h + RIDGE)).collect();
    let mut scores = vec![0.0; sides.len()];
    for _ in 0..4 {
        for (score, side) in scores.iter_mut().zip(sides) {
            *score = multiple(side.iter().zip(&curve));
        }
        for (bin, value) in curve.iter_mut().enumerate() {
            *value = multiple(sides.iter().map(|side| &side[bin]).zip(&scores));
        }
    }
    scores
}

/// The multiple of some values that best explains their pairs.
fn multiple<'a>(pairs: impl Iterator<Item = (&'a Pair, &'a f64)>) -> f64 {
    let (mut g, mut h) = (0.0, f64::MIN_POSITIVE);
    for (pair, value) in pairs {
        g += pair.g * value;
        h += (pair.h + 0.1 * RIDGE) * value * value;
    }
    g / h
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_parting_is_the_one_that_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(0);
        let [own, side] =
            [3, 6].map(|bins| (0..6000).map(|_| random.u8(..bins)).collect::<Vec<_>>());
        let rows: Vec<_> = (0..6000).collect();
        for (ordered, truth) in [(true, 0b00_0011_u64), (false, 0b01_0010)] {
            let wanted = |(&own, &side): (&u8, &u8)| {
                f32::from(own) * f32::from(truth >> side & 1 == 1) + random.f32()
            };
            let g = own.iter().zip(&side).map(wanted).collect();
            let residuals = Residuals { g, h: vec![1.0; 6000] };
            let explained = |left: u64| {
                let mut sums = [Pair::default(); 6];
                for ((&own, &side), &g) in own.iter().zip(&side).zip(&residuals.g) {
                    sums[2 * usize::from(own) + (left >> side & 1) as usize].add(g, 1.0);
                }
                sums.iter().map(|sum| sum.g * sum.g / sum.h.max(1.0)).sum::<f64>()
            };
            let most = (1..63).map(explained).fold(0.0, f64::max) - explained(0);
            let (own, side) = (own.clone(), side.clone());
            let coarse = Coarse { own, own_bins: 3, side, side_bins: 7, ordered };
            let found = Node::new(&rows, &coarse, &residuals, 10).best_parting(&coarse).unwrap();
            assert_eq!(found.left, truth);
            assert!((found.gain / most - 1.0).abs() < 0.005, "{} {most}", found.gain);
        }
    }
}
