//! The temperature `T` that gives `sigmoid(logit / T)`, clamped, the greatest likelihood.

use calm_core::math::exp_nonpositive;
use calm_core::simd::Backend;
use calm_core::threads;

/// The logit of `1 − 1e-9`: clamping the logit here is clamping the probability.
const LOGIT_LIMIT: f64 = 20.723_265_835_946_41;
const STEPS: usize = 40;
const LANES: usize = 8;
/// Rows whose factors, each at most 2, can be multiplied without overflow.
const BLOCK: usize = 1000;
/// Rows that are worth a thread.
const SHARE: usize = 64 * BLOCK;

#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub logits: &'a [f64],
    pub labels: &'a [f64],
}

pub struct Search<'a> {
    pub anchors: Anchors<'a>,
    pub backend: Backend,
    pub threads: usize,
}

impl Search<'_> {
    /// By golden section on `ln T`. Clamping gives the loss flats and several minima, so the
    /// sequence of probes is part of the method, until the bracket holds a single minimum.
    pub fn temperature(&self, bounds: (f64, f64)) -> f64 {
        let ratio = (5_f64.sqrt() - 1.0) / 2.0;
        let probe = |at: f64| (at, self.loss((-at).exp()));
        let (mut low, mut high) = (bounds.0.ln(), bounds.1.ln());
        let mut left = probe(high - ratio * (high - low));
        let mut right = probe(low + ratio * (high - low));
        for _ in 0..STEPS {
            if left.1 < right.1 {
                (high, right) = (right.0, left);
                left = probe(high - ratio * (high - low));
            } else {
                (low, left) = (left.0, right);
                right = probe(low + ratio * (high - low));
            }
            if let Some(temperature) = self.only_minimum(low.exp(), high.exp()) {
                return temperature;
            }
        }
        low.midpoint(high).exp()
    }

    /// Where no row starts or stops being clamped between two temperatures, the loss is convex in
    /// `1 / T`, and Newton's method reaches in a few steps what the search would close in on.
    fn only_minimum(&self, cold: f64, hot: f64) -> Option<f64> {
        let (least, clamped) = (LOGIT_LIMIT * cold, LOGIT_LIMIT * hot);
        if self.anchors.logits.iter().any(|z| (z.abs() > least) & (z.abs() < clamped)) {
            return None;
        }
        // The derivative is concave, so steps from the hot end never overshoot.
        let mut inverse = 1.0 / hot;
        for _ in 0..STEPS {
            let [slope, curvature] = self.derivatives(inverse, clamped);
            if slope >= -1e-9 * inverse * curvature {
                return Some(1.0 / inverse);
            }
            inverse -= slope / curvature;
            if inverse * cold >= 1.0 {
                return Some(cold);
            }
        }
        None
    }

    /// A row's loss is `ln(1 + e^−|u|) + |u| P(wrong)`; one logarithm serves a whole block.
    fn loss(&self, inverse: f64) -> f64 {
        let [loss, _] = self.total(
            #[inline(always)]
            |block| {
                let lanes = fold_lanes(
                    block,
                    [1.0, 0.0],
                    #[inline(always)]
                    |[product, sum], size, wrong| {
                        let u = size * inverse;
                        let u = if u < LOGIT_LIMIT { u } else { LOGIT_LIMIT };
                        [product * (1.0 + exp_nonpositive(-u)), sum + wrong * u]
                    },
                );
                [lanes[0].iter().product::<f64>().ln() + lanes[1].iter().sum::<f64>(), 0.0]
            },
        );
        loss
    }

    /// The loss's first two, by `inverse`. Logits from the size `clamped` on add nothing.
    fn derivatives(&self, inverse: f64, clamped: f64) -> [f64; 2] {
        self.total(
            #[inline(always)]
            |block| {
                let lanes = fold_lanes(
                    block,
                    [0.0, 0.0],
                    #[inline(always)]
                    |[slope, curvature], size, wrong| {
                        let size = if size < clamped { size } else { 0.0 };
                        let e = exp_nonpositive(-size * inverse);
                        let unlikely = e / (1.0 + e);
                        let variance = unlikely * (1.0 - unlikely);
                        [slope + size * (wrong - unlikely), curvature + size * size * variance]
                    },
                );
                lanes.map(|sums| sums.iter().sum())
            },
        )
    }

    /// The sum over blocks, in an order that does not depend on the threads.
    fn total(&self, of_block: impl Fn(Anchors) -> [f64; 2] + Sync) -> [f64; 2] {
        let add = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
        let of_share = |share: Anchors| {
            self.backend.vectorised(
                #[inline(always)]
                || {
                    let mut sums = [0.0; 2];
                    for block in chunks(share, BLOCK) {
                        sums = add(sums, of_block(block));
                    }
                    sums
                },
            )
        };
        if self.anchors.logits.len() <= SHARE {
            return of_share(self.anchors);
        }
        let shares = threads::map(self.threads, chunks(self.anchors, SHARE), of_share);
        shares.into_iter().fold([0.0; 2], add)
    }
}

fn chunks(anchors: Anchors<'_>, size: usize) -> impl Iterator<Item = Anchors<'_>> {
    let pairs = anchors.logits.chunks(size).zip(anchors.labels.chunks(size));
    pairs.map(|(logits, labels)| Anchors { logits, labels })
}

/// Two running values a lane, stepped by each row's `|logit|` and its label's weight against it.
#[inline(always)]
fn fold_lanes(
    block: Anchors,
    start: [f64; 2],
    step: impl Fn([f64; 2], f64, f64) -> [f64; 2],
) -> [[f64; LANES]; 2] {
    let [mut first, mut second] = start.map(|value| [value; LANES]);
    let (logits, last_logits) = block.logits.as_chunks::<LANES>();
    let (labels, last_labels) = block.labels.as_chunks::<LANES>();
    let wrong = |z: f64, y: f64| if z < 0.0 { y } else { 1.0 - y };
    for (z, y) in logits.iter().zip(labels) {
        for i in 0..LANES {
            [first[i], second[i]] = step([first[i], second[i]], z[i].abs(), wrong(z[i], y[i]));
        }
    }
    for (i, (&z, &y)) in last_logits.iter().zip(last_labels).enumerate() {
        [first[i], second[i]] = step([first[i], second[i]], z.abs(), wrong(z, y));
    }
    [first, second]
}
