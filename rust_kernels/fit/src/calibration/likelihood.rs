//! The likelihood of a line through logits, and its normal approximation.

use calm_core::math::exp_nonpositive;
use calm_core::simd::Backend;

const LANES: usize = 8;
const NEWTON_STEPS: usize = 60;

#[derive(Clone, Copy)]
pub struct Point {
    pub logit: f64,
    pub label: f64,
    pub weight: f64,
}

/// A slope and a bias, or something of each.
pub type Pair = [f64; 2];

/// A normal distribution of lines, with slope and bias independent. A variance may be 0.
#[derive(Clone, Copy)]
pub struct Prior {
    pub mean: Pair,
    pub variance: Pair,
}

/// A log-likelihood to second order about `at`.
#[derive(Clone, Copy, Default)]
pub struct Quadratic {
    pub at: Pair,
    pub value: f64,
    pub gradient: Pair,
    /// Minus the second derivatives: by the slope twice, by both, and by the bias twice.
    pub curvature: [f64; 3],
}

impl Quadratic {
    /// The same function, about another line.
    fn about(self, at: Pair) -> Self {
        let [aa, ab, bb] = self.curvature;
        let step = [at[0] - self.at[0], at[1] - self.at[1]];
        let drop = [aa * step[0] + ab * step[1], ab * step[0] + bb * step[1]];
        let value = self.value + dot(self.gradient, step) - 0.5 * dot(drop, step);
        let gradient = [self.gradient[0] - drop[0], self.gradient[1] - drop[1]];
        Self { at, value, gradient, curvature: self.curvature }
    }

    /// The log of the likelihood averaged over `prior`, as a function of the prior's mean.
    pub fn marginal(self, prior: Prior) -> Self {
        let Self { at, value, gradient: g, curvature: [aa, ab, bb] } = self.about(prior.mean);
        let [va, vb] = prior.variance;
        let minor = (aa * bb - ab * ab).max(0.0);
        let determinant = 1.0 + aa * va + bb * vb + minor * va * vb;
        let gradient = [
            (g[0] + vb * (bb * g[0] - ab * g[1])) / determinant,
            (g[1] + va * (aa * g[1] - ab * g[0])) / determinant,
        ];
        let gain = dot(g, [va * gradient[0], vb * gradient[1]]) - determinant.ln();
        let curvature = [aa + minor * vb, ab, bb + minor * va].map(|c| c / determinant);
        Self { at, value: value + 0.5 * gain, gradient, curvature }
    }

    /// The most probable line under `prior`.
    pub fn mode(self, prior: Prior) -> Pair {
        let gradient = self.marginal(prior).gradient;
        [0, 1].map(|i| prior.mean[i] + prior.variance[i] * gradient[i])
    }

    /// Add `share` of `other`, which must be about the same line.
    pub fn add(&mut self, other: Self, share: f64) {
        self.value += share * other.value;
        self.gradient = [0, 1].map(|i| self.gradient[i] + share * other.gradient[i]);
        self.curvature = [0, 1, 2].map(|i| self.curvature[i] + share * other.curvature[i]);
    }
}

fn dot(a: Pair, b: Pair) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}

/// Points by the vector: their logits, labels and weights. The last is padded with weights of 0.
pub struct Sample(Vec<[[f64; LANES]; 3]>);

impl Sample {
    pub fn new(points: impl Iterator<Item = Point>) -> Self {
        let mut vectors = Vec::new();
        for (index, point) in points.enumerate() {
            if index % LANES == 0 {
                vectors.push([[0.0; LANES]; 3]);
            }
            let [x, y, w] = &mut vectors[index / LANES];
            let lane = index % LANES;
            (x[lane], y[lane], w[lane]) = (point.logit, point.label, point.weight);
        }
        Self(vectors)
    }

    /// The likelihood about its mode under `prior`, found by Newton's method from the prior's mean.
    pub fn fit(&self, prior: Prior, backend: Backend) -> Quadratic {
        let posterior = |q: &Quadratic| {
            let distance = |i: usize| (q.at[i] - prior.mean[i]).powi(2) / prior.variance[i];
            q.value - 0.5 * (distance(0) + distance(1))
        };
        let mut best = self.expand(prior.mean, backend);
        let mut fraction = 1.0;
        for _ in 0..NEWTON_STEPS {
            let target = best.mode(prior);
            let step = [0, 1].map(|i| fraction * (target[i] - best.at[i]));
            if dot(step, step) < 1e-12 {
                break;
            }
            let next = self.expand([best.at[0] + step[0], best.at[1] + step[1]], backend);
            if posterior(&next) >= posterior(&best) {
                (best, fraction) = (next, 1.0);
            } else {
                fraction /= 4.0;
            }
        }
        best
    }

    fn expand(&self, at: Pair, backend: Backend) -> Quadratic {
        let sums = backend.vectorised(
            #[inline(always)]
            || {
                let mut sums = [[0.0; LANES]; 6];
                for [xs, ys, ws] in &self.0 {
                    for lane in 0..LANES {
                        let (x, y, w) = (xs[lane], ys[lane], ws[lane]);
                        let u = at[0] * x + at[1];
                        let e = exp_nonpositive(-u.abs());
                        let unlikely = e / (1.0 + e);
                        let wrong = if u < 0.0 { y } else { 1.0 - y };
                        let residual = w * if u < 0.0 { y - unlikely } else { unlikely - wrong };
                        let variance = w * unlikely * (1.0 - unlikely);
                        sums[0][lane] -= w * (ln_1p(e) + wrong * u.abs());
                        sums[1][lane] += residual * x;
                        sums[2][lane] += residual;
                        sums[3][lane] += variance * x * x;
                        sums[4][lane] += variance * x;
                        sums[5][lane] += variance;
                    }
                }
                sums
            },
        );
        let [value, a, b, aa, ab, bb] = sums.map(|lanes| lanes.iter().sum());
        Quadratic { at, value, gradient: [a, b], curvature: [aa, ab, bb] }
    }
}

/// `ln(1 + x)` for `x` in [0, 1], as the series of `2 atanh(x / (2 + x))`, which vectorises.
#[inline(always)]
fn ln_1p(x: f64) -> f64 {
    let s = x / (2.0 + x);
    let mut series = 0.0;
    let mut term = 16;
    while term > 0 {
        term -= 1;
        series = series * (s * s) + 2.0 / f64::from(2 * term + 1);
    }
    s * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ln_1p_agrees_with_the_library() {
        for step in 0..=1000 {
            let x = f64::from(step) / 1000.0;
            assert!((ln_1p(x) - x.ln_1p()).abs() <= 1e-15 * x, "{x}");
        }
    }

    #[test]
    fn a_marginal_is_the_integral_over_the_prior() {
        let likelihood = Quadratic {
            at: [1.0, 0.5],
            value: -2.0,
            gradient: [0.3, -1.0],
            curvature: [4.0, 1.5, 2.0],
        };
        let prior = Prior { mean: [0.7, -0.2], variance: [0.25, 1.0] };
        let normals = || (-80..=80).map(|step| f64::from(step) / 10.0);
        let mut integral = 0.0;
        for (a, b) in normals().flat_map(|a| normals().map(move |b| (a, b))) {
            let value = likelihood.about([0.7 + 0.5 * a, -0.2 + b]).value;
            integral += (value - 0.5 * (a * a + b * b)).exp() * 0.01 / std::f64::consts::TAU;
        }
        assert!((likelihood.marginal(prior).value - integral.ln()).abs() < 1e-9);
    }
}
