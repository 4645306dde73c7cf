//! The anchor calibrator: a temperature and a bias for each category, blended with global ones.

use super::groups::{Groups, map_in_chunks};
use crate::math::{exp_nonpositive, sigmoid};
use crate::simd::Backend;
use crate::threads;

/// The logit of `1 − 1e-9`: clamping the logit here is clamping the probability.
const LOGIT_LIMIT: f64 = 20.723_265_835_946_41;
/// `ln 19`, rounded to float32 as the original has it.
const TARGET_LOGIT: f64 = 2.944_439_f32 as f64;
const SEARCH_STEPS: usize = 40;
const LANES: usize = 8;
/// Rows whose factors, each at most 2, can be multiplied without overflow.
const BLOCK: usize = 1000;
/// Rows that are worth a thread.
const SHARE: usize = 64 * BLOCK;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Global,
    LabelVariance,
    Fisher,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub gate: Gate,
    pub lam_t_max: f64,
    pub kappa: f64,
    pub lam_bias: f64,
    pub t_bounds: (f64, f64),
}

#[derive(Clone, Copy)]
pub struct Fit {
    pub temperature: f64,
    pub bias: f64,
}

#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub logits: &'a [f64],
    pub labels: &'a [f64],
}

/// The global fit, and each category's. Codes count from 1; 0 is for rows with no category.
pub fn fit(
    all: Anchors,
    codes: &[u32],
    categories: usize,
    settings: Settings,
    backend: Backend,
    threads: usize,
) -> (Fit, Vec<Fit>) {
    let shares = all.logits.len().div_ceil(SHARE);
    let temperature = search(settings.t_bounds, |inverse| {
        let loss = |part: Anchors| part.loss(inverse, backend);
        threads::map(threads.min(shares), all.chunks(SHARE), loss).iter().sum()
    });
    let global = Fit { temperature, bias: all.residual(temperature) };

    let groups = Groups::new(codes, categories + 1);
    let logits = groups.gather(all.logits.iter().copied());
    let labels = groups.gather(all.labels.iter().copied());
    let threads = threads.min(logits.len().div_ceil(BLOCK));
    let fits = map_in_chunks(threads, &groups.ranges()[1..], |rows| {
        let own = Anchors { logits: &logits[rows.clone()], labels: &labels[rows.clone()] };
        own.blend(global, settings, backend)
    });
    (global, fits)
}

/// The temperature with the least `loss(1 / temperature)`, by golden section on its logarithm.
/// The loss is flat in places, so the exact sequence of probes is part of the method.
fn search(bounds: (f64, f64), loss: impl Fn(f64) -> f64) -> f64 {
    let ratio = (5_f64.sqrt() - 1.0) / 2.0;
    let probe = |at: f64| (at, loss((-at).exp()));
    let (mut low, mut high) = (bounds.0.ln(), bounds.1.ln());
    let mut left = probe(high - ratio * (high - low));
    let mut right = probe(low + ratio * (high - low));
    for _ in 0..SEARCH_STEPS {
        if left.1 < right.1 {
            (high, right) = (right.0, left);
            left = probe(high - ratio * (high - low));
        } else {
            (low, left) = (left.0, right);
            right = probe(low + ratio * (high - low));
        }
    }
    low.midpoint(high).exp()
}

impl Anchors<'_> {
    fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        let pairs = self.logits.chunks(size).zip(self.labels.chunks(size));
        pairs.map(|(logits, labels)| Self { logits, labels })
    }

    fn blend(self, global: Fit, settings: Settings, backend: Backend) -> Fit {
        let weight = self.weight(global.temperature, settings);
        let mut temperature = (1.0 - weight) * global.temperature;
        if weight != 0.0 {
            temperature +=
                weight * search(settings.t_bounds, |inverse| self.loss(inverse, backend));
        }
        let own = settings.lam_bias * self.residual(temperature);
        Fit { temperature, bias: own + (1.0 - settings.lam_bias) * global.bias }
    }

    fn weight(self, temperature: f64, settings: Settings) -> f64 {
        let information = match settings.gate {
            Gate::Global => return 0.0,
            _ if settings.kappa <= 0.0 => return settings.lam_t_max,
            Gate::LabelVariance => {
                let mean = self.labels.iter().sum::<f64>() / self.labels.len() as f64;
                mean * (1.0 - mean)
            }
            Gate::Fisher => {
                let (mut observed, mut most) = (0.0, 0.0);
                for z in self.logits {
                    let u = z / temperature;
                    let p = sigmoid(u);
                    observed += u * u * p * (1.0 - p);
                    most += u * u / 4.0;
                }
                if most <= 1e-12 { 0.0 } else { observed / most }
            }
        };
        settings.lam_t_max * information / (information + settings.kappa)
    }

    fn residual(self, temperature: f64) -> f64 {
        let positives = self.labels.iter().filter(|&&y| y > 0.5).count() as f64;
        let rows = self.labels.len() as f64;
        let targets = (2.0 * positives - rows) * TARGET_LOGIT;
        (targets - self.logits.iter().sum::<f64>() / temperature) / rows
    }

    /// The negative log-likelihood of `sigmoid(logit * inverse)`, clamped.
    fn loss(self, inverse: f64, backend: Backend) -> f64 {
        backend.vectorised(
            #[inline(always)]
            || {
                let mut total = 0.0;
                for block in self.chunks(BLOCK) {
                    total += block.block_loss(inverse);
                }
                total
            },
        )
    }

    /// A row's loss is `ln(1 + e^−|u|) + max(u, 0) − y u`; one logarithm serves the whole block.
    #[inline(always)]
    fn block_loss(self, inverse: f64) -> f64 {
        let mut factors = [1.0; LANES];
        let mut linear = [0.0; LANES];
        let (logits, last_logits) = self.logits.as_chunks::<LANES>();
        let (labels, last_labels) = self.labels.as_chunks::<LANES>();
        for (z, y) in logits.iter().zip(labels) {
            for lane in 0..LANES {
                let (factor, rest) = row_loss(z[lane] * inverse, y[lane]);
                factors[lane] *= factor;
                linear[lane] += rest;
            }
        }
        let (mut product, mut sum) = (factors.iter().product::<f64>(), linear.iter().sum::<f64>());
        for (z, &y) in last_logits.iter().zip(last_labels) {
            let (factor, rest) = row_loss(z * inverse, y);
            product *= factor;
            sum += rest;
        }
        product.ln() + sum
    }
}

#[inline(always)]
fn row_loss(logit: f64, label: f64) -> (f64, f64) {
    let size = if logit.abs() < LOGIT_LIMIT { logit.abs() } else { LOGIT_LIMIT };
    let wrong = if logit < 0.0 { label } else { 1.0 - label };
    (1.0 + exp_nonpositive(-size), wrong * size)
}
