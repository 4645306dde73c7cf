//! Counts of values by bucket, as Prometheus has them.

pub const SECONDS: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
];
pub const PROBABILITIES: &[f64] =
    &[0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99];
pub const SCORES: &[f64] = &[
    -5e6, -2e6, -1e6, -5e5, -2e5, -1e5, -5e4, -2e4, -1e4, -5e3, -2e3, -1e3, -500.0, -200.0, -100.0,
    -50.0, -20.0, -10.0, -5.0, -2.0, -1.0, -0.5, -0.2, -0.1, 0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0,
    10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6, 2e6,
    5e6,
];

/// Its edges are given with each call, and must always be the same.
#[derive(Clone, Default)]
pub struct Histogram {
    /// One for each upper edge, and one for what is above them all. Empty until the first value.
    pub weights: Vec<f64>,
    pub sum: f64,
}

impl Histogram {
    /// Counts each of `values` as `weight` of them.
    pub fn add(&mut self, edges: &[f64], values: impl IntoIterator<Item = f64>, weight: f64) {
        self.weights.resize(edges.len() + 1, 0.0);
        let mut sum = 0.0;
        for value in values {
            self.weights[edges.partition_point(|&edge| edge < value)] += weight;
            sum += value;
        }
        self.sum += sum * weight;
    }

    pub fn merge(&mut self, other: &Self) {
        self.weights.resize(self.weights.len().max(other.weights.len()), 0.0);
        for (ours, theirs) in self.weights.iter_mut().zip(&other.weights) {
            *ours += theirs;
        }
        self.sum += other.sum;
    }
}
