//! Penalised least squares along a feature's bins, as a Kalman filter and its backward pass.
//!
//! The state is a curve's height and slope. From one bin to the next, each takes a random step
//! whose variance the prior gives. All variances are in units of the noise, so a bin's own is
//! one over its Hessian. The cost is linear in the bins.

use super::axis::Axis;
use super::prior::Prior;
use super::shocks::Shocks;
use super::wide::{BAGS, Double, Sums, Wide};

/// The Hessian of an empty bin.
const EMPTY: f64 = 1e-7;
/// Variance ratios are multiplied up to save logarithms, and checked for size every so many bins.
const RUN: usize = 8;

/// One bin of all the rows: the value that it asks for, its Hessian, and its noise.
#[derive(Clone, Copy)]
pub struct Reading {
    pub value: f64,
    pub weight: f64,
    pub noise: f64,
}

impl Reading {
    /// The bags' training sums together, which count each row seven times.
    #[inline(always)]
    pub fn new(sums: Sums, noise: f64) -> Self {
        let all = |lanes: Wide| f64::from(lanes.sum()) / (BAGS - 1) as f64;
        let weight = all(sums.h) + EMPTY;
        Self { value: all(sums.g) / weight, weight, noise }
    }
}

/// The bins to smooth along, and what the curve is allowed at each.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    pub axis: &'a Axis,
    pub shocks: &'a [Shocks],
    /// The variance of the curve's first height.
    pub widest: f64,
}

/// The height and slope that the bins so far suggest, and their covariance.
struct Filter {
    height: Double,
    slope: Double,
    covariance: [Double; 3],
    bend: Double,
    walk: Double,
    scatter: Double,
}

/// What a bin told the filter.
#[derive(Clone, Copy)]
struct Surprise {
    error: Double,
    variance: Double,
    precision: Double,
    gains: [Double; 2],
}

impl Filter {
    #[inline(always)]
    fn new(priors: &[Prior; BAGS], widest: f64) -> Self {
        let bend = Double::from_fn(|lane| priors[lane].bend);
        let tilt = Double::from_fn(|lane| priors[lane].tilt);
        Self {
            height: Double::ZERO,
            slope: Double::ZERO,
            covariance: [Double::all(widest), Double::ZERO, tilt + bend * 0.5],
            bend,
            walk: Double::from_fn(|lane| priors[lane].walk),
            scatter: Double::from_fn(|lane| priors[lane].scatter),
        }
    }

    /// Move on by `gap` to a bin that asks for `value` with that `variance`.
    #[inline(always)]
    fn visit(&mut self, gap: Double, shocks: Shocks, value: Double, variance: Double) -> Surprise {
        let [a, b, c] = self.covariance;
        let (bent, carried) = (self.bend * gap, c * gap);
        let drift = (bent * gap * (1.0 / 3.0) + self.walk) * gap + shocks.jump;
        let a = a + drift + (b + b + carried) * gap;
        let b = b + carried + bent * gap * 0.5;
        let own = variance + self.scatter + shocks.spike;
        let variance = a + own;
        let precision = Double::all(1.0) / variance;
        let gains = [a * precision, b * precision];
        let height = self.height + self.slope * gap;
        let error = value - height;
        self.height = height + gains[0] * error;
        self.slope += gains[1] * error;
        let c = (c + bent - gains[1] * b).at_least(0.0) + shocks.kink;
        self.covariance = [gains[0] * own, gains[1] * own, c];
        Surprise { error, variance, precision, gains }
    }
}

/// Evidence for a shock: its gradient, and the precision with which the bins measure it.
#[derive(Clone, Copy, Default)]
pub struct Pull {
    pub gradient: Double,
    pub precision: Double,
}

/// One bin of a smoothed curve.
#[derive(Clone, Copy, Default)]
pub struct Smoothed {
    pub value: Wide,
    /// The evidence for a spike at the bin, a jump just before it, and a kink at it.
    pub pulls: [Pull; 3],
}

impl Path<'_> {
    /// For each prior, minus twice the log of the readings' marginal likelihood, plus a constant.
    #[inline(always)]
    pub fn deviances(self, priors: &[Prior; BAGS], readings: &[Reading]) -> Double {
        let mut filter = Filter::new(priors, self.widest);
        let (mut total, mut ratios) = (Double::ZERO, Double::all(1.0));
        for (bin, reading) in readings.iter().enumerate() {
            let gaps = &self.axis.gaps[bin];
            let gap = Double::from_fn(|lane| gaps[priors[lane].scale % gaps.len()]);
            let (value, variance) = (Double::all(reading.value), Double::all(1.0 / reading.weight));
            let seen = filter.visit(gap, self.shocks[bin], value, variance);
            total += seen.error * seen.error * seen.precision * (1.0 / reading.noise);
            ratios = ratios * seen.variance * reading.weight;
            if bin % RUN == RUN - 1 && (ratios * -1.0).least() < -1e50 {
                total += Double::from_fn(|lane| ratios.0[lane].ln());
                ratios = Double::all(1.0);
            }
        }
        total + Double::from_fn(|lane| ratios.0[lane].ln())
    }

    /// Each bag's most probable curve, given its `sums`.
    #[inline(always)]
    pub fn smooth(self, prior: Prior, sums: &[Sums]) -> Vec<Smoothed> {
        let mut filter = Filter::new(&[prior; BAGS], self.widest);
        let mut visits = Vec::with_capacity(sums.len());
        for (bin, sums) in sums.iter().enumerate() {
            let variance = Double::all(1.0) / (sums.h.double() + EMPTY);
            let value = sums.g.double() * variance;
            let gap = Double::all(self.axis.gaps[bin][prior.scale]);
            visits.push((value, variance, filter.visit(gap, self.shocks[bin], value, variance)));
        }
        // These are the later bins' gradient for the height and the slope, and its covariance.
        let [mut r0, mut r1, mut n00, mut n01, mut n11] = [Double::ZERO; 5];
        let mut curve = vec![Smoothed::default(); sums.len()];
        for bin in (0..sums.len()).rev() {
            let (value, variance, Surprise { error, precision, gains: [k0, k1], .. }) = visits[bin];
            let kink = Pull { gradient: r1, precision: n11 };
            let (m0, m1) = (n00 * k0 + n01 * k1, n01 * k0 + n11 * k1);
            let spike = Pull {
                gradient: error * precision - k0 * r0 - k1 * r1,
                precision: precision + k0 * m0 + k1 * m1,
            };
            r0 += spike.gradient;
            n00 += spike.precision - m0 - m0;
            n01 -= m1;
            let pulls = [spike, Pull { gradient: r0, precision: n00 }, kink];
            curve[bin] = Smoothed { value: (value - variance * spike.gradient).single(), pulls };
            let gap = self.axis.gaps[bin][prior.scale];
            r1 += r0 * gap;
            n11 += (n01 + n01 + n00 * gap) * gap;
            n01 += n00 * gap;
        }
        curve
    }

    /// The posterior variance of each bin's value, for bins with these Hessians.
    pub fn variances(self, prior: Prior, weights: &[f64]) -> Vec<f64> {
        // A floor keeps an empty bin's variance from being a difference of huge numbers.
        let sums = |&h: &f64| Sums { g: Wide::ZERO, h: Wide::all(h.max(1e-3) as f32) };
        let sums: Vec<_> = weights.iter().map(sums).collect();
        let variance = |(bin, sums): (&Smoothed, &Sums)| {
            let own = 1.0 / (f64::from(sums.h.0[0]) + EMPTY);
            (own - own * own * bin.pulls[0].precision.0[0]).max(0.0)
        };
        self.smooth(prior, &sums).iter().zip(&sums).map(variance).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BINS: usize = 7;

    /// The solution of `matrix x = right`, and the log of the matrix's determinant.
    fn solved(mut matrix: Vec<Vec<f64>>, mut right: Vec<f64>) -> (Vec<f64>, f64) {
        for pivot in 0..BINS {
            let (row, target) = (matrix[pivot].clone(), right[pivot]);
            for other in (0..BINS).filter(|&other| other != pivot) {
                let factor = matrix[other][pivot] / row[pivot];
                for (entry, above) in matrix[other].iter_mut().zip(&row) {
                    *entry -= factor * above;
                }
                right[other] -= factor * target;
            }
        }
        let solution = (0..BINS).map(|bin| right[bin] / matrix[bin][bin]).collect();
        (solution, (0..BINS).map(|bin| matrix[bin][bin].ln()).sum())
    }

    #[test]
    fn the_filter_agrees_with_the_dense_gaussian_process() {
        let places = [0.0, 0.125, 0.25, 0.5, 0.625, 0.875, 1.0_f32];
        let values = [0.5, -1.0, 2.0, 0.25, 3.0, 1.0, -2.0_f32];
        let weights = [2.0, 1.0, 4.0, 0.5, 8.0, 1.0, 2.0_f32];
        let prior = Prior { scale: 0, tilt: 2.0, bend: 6.0, walk: 0.7, scatter: 0.1 };
        let mut shocks = [Shocks::default(); BINS];
        (shocks[2].spike, shocks[4].jump, shocks[3].kink) = (1.5, 2.5, 3.5);
        let covariance = |i: usize, j: usize| {
            let (first, last) = (i.min(j), i.max(j));
            let (s, t) = (f64::from(places[first]), f64::from(places[last]));
            let smooth = 9.0 + 5.0 * s * t + 6.0 * s * s * (3.0 * t - s) / 6.0 + 0.7 * s;
            let shocked = f64::from(first >= 4) * (2.5 + 3.5 * (s - 0.5) * (t - 0.5));
            smooth + shocked + f64::from(i == j) * (0.1 + shocks[i].spike)
        };
        let noisy =
            |i: usize, j: usize| covariance(i, j) + f64::from(i == j) / f64::from(weights[i]);
        let matrix: Vec<Vec<_>> =
            (0..BINS).map(|i| (0..BINS).map(|j| noisy(i, j)).collect()).collect();
        let (pulls, log_determinant) = solved(matrix.clone(), values.map(f64::from).to_vec());

        let axis = Axis::new(&places, BINS, &[], 0);
        let path = Path { axis: &axis, shocks: &shocks, widest: 9.0 };
        let sums = |bin: usize| Sums {
            g: Wide::all(values[bin] * weights[bin]),
            h: Wide::all(weights[bin]),
        };
        let curve = path.smooth(prior, &(0..BINS).map(sums).collect::<Vec<_>>());
        let variances = path.variances(prior, &weights.map(f64::from));
        let (mut deviance, mut readings) = (log_determinant, Vec::new());
        for bin in 0..BINS {
            let column: Vec<_> = (0..BINS).map(|other| covariance(bin, other)).collect();
            let dot = |other: &[f64]| column.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
            assert!((f64::from(curve[bin].value.mean()) - dot(&pulls)).abs() < 1e-4);
            let explained = dot(&solved(matrix.clone(), column.clone()).0);
            assert!((variances[bin] - (column[bin] - explained)).abs() < 1e-4);
            let (value, weight) = (f64::from(values[bin]), f64::from(weights[bin]));
            deviance += value * pulls[bin] + weight.ln();
            readings.push(Reading { value, weight, noise: 1.0 });
        }
        assert!((path.deviances(&[prior; BAGS], &readings).mean() - deviance).abs() < 1e-8);
    }
}
