//! The losses, on a row's state in each bag.

use super::noise::Noise;
use super::wide::{BAGS, Sums, Wide};
use calm_core::math::exp_nonpositive;

/// Under a log link the Hessian is its expected value (Fisher scoring), so that a gradient's
/// variance is in proportion to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Squared,
    Logistic,
    /// The log loss of one class among many.
    Softmax,
    Poisson,
    Gamma,
    /// With a power between 1 and 2.
    Tweedie(f32),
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
    pub(super) fn lane(self) -> usize {
        usize::from(self.bag) % BAGS
    }
}

/// For each row: the loss's negative gradient and its Hessian.
#[derive(Default)]
pub struct Residuals {
    pub g: Vec<f32>,
    pub h: Vec<f32>,
    /// For each feature and bin: the curve that its regions share, and the rows' Hessian.
    pub shapes: Vec<Vec<(f64, f64)>>,
}

impl Loss {
    /// The longest safe step. On the log-odds, Newton's overshoots near a probability of 0 or 1,
    /// and on a logarithm wherever the prediction is far too low. Of many classes, the first to
    /// take its turn would otherwise take the whole of a difference between two.
    #[inline(always)]
    pub(super) fn reach(self) -> f32 {
        match self {
            Self::Squared => f32::INFINITY,
            Self::Logistic => 1.5,
            Self::Softmax => 0.5,
            Self::Poisson | Self::Gamma | Self::Tweedie(_) => 1.0,
        }
    }

    /// The prior variance, in units of the noise, of a value about which nothing is assumed. It
    /// keeps the score finite where all rows are of one class, or none has a claim.
    #[inline(always)]
    pub(super) fn widest(self, noise: f64) -> f64 {
        match self {
            Self::Squared => 1e4,
            Self::Logistic | Self::Softmax => 16.0,
            Self::Poisson | Self::Gamma | Self::Tweedie(_) => (16.0 / noise).clamp(16.0, 1e4),
        }
    }

    /// What is known of the noise, where a single row's is `of_rows`.
    #[inline(always)]
    pub(super) fn noise(self, of_rows: f64) -> Noise {
        let least = match self {
            Self::Squared | Self::Gamma => None,
            Self::Logistic | Self::Softmax => Some(1.0),
            // Bins with no claim agree perfectly, which says nothing of their noise.
            Self::Poisson | Self::Tweedie(_) => Some(of_rows.max(1e-11)),
        };
        Noise { of_rows, least }
    }

    /// Whether a row's Hessian is just its weight.
    #[inline(always)]
    pub(super) fn has_fixed_hessian(self) -> bool {
        matches!(self, Self::Squared | Self::Gamma)
    }

    /// A change of score, in the form that `moved` takes.
    #[inline(always)]
    pub(super) fn prepared(self, change: Wide) -> Wide {
        let exp = |x: f32| {
            let small = exp_nonpositive(-f64::from(x.abs().min(60.0))) as f32;
            if x < 0.0 { small } else { 1.0 / small }
        };
        match self {
            Self::Squared | Self::Tweedie(_) => change,
            _ => Wide::from_fn(|bag| exp(change.0[bag])),
        }
    }

    /// A row's state is its score or, so that no exponential is taken per row, its odds, its
    /// class's probability or its mean.
    #[inline(always)]
    pub(super) fn moved(self, state: Wide, change: Wide) -> Wide {
        match self {
            Self::Squared | Self::Tweedie(_) => state + change,
            _ => state * change,
        }
    }

    #[inline(always)]
    pub(super) fn derivatives(self, state: Wide, target: Target) -> Sums {
        let (y, weight) = (Wide::all(target.y), Wide::all(target.weight));
        match self {
            Self::Squared => Sums { g: (y - state) * weight, h: weight },
            Self::Logistic => {
                let q = Wide::all(1.0) / (state + 1.0);
                let p = Wide::all(1.0) - q;
                Sums { g: (y - p) * weight, h: p * q * weight }
            }
            Self::Softmax => {
                Sums { g: (y - state) * weight, h: state * (Wide::all(1.0) - state) * weight }
            }
            Self::Poisson => Sums { g: (y - state) * weight, h: state * weight },
            Self::Gamma => Sums { g: (y / state - 1.0) * weight, h: weight },
            Self::Tweedie(power) => {
                let h = (state * (2.0 - power)).exp() * weight;
                Sums { g: y * (state * (1.0 - power)).exp() * weight - h, h }
            }
        }
    }

    /// The derivatives in the bag that holds the row out.
    #[inline(always)]
    pub(super) fn held_out(self, state: Wide, target: Target) -> (f64, f64) {
        let sums = self.derivatives(Wide::all(state.0[target.lane()]), target);
        (f64::from(sums.g.0[0]), f64::from(sums.h.0[0]))
    }

    /// The squared error, the log loss, or half the deviance.
    pub(super) fn value(self, state: f32, y: f32) -> f32 {
        let (mean, amount) = (f64::from(state), f64::from(y));
        match self {
            Self::Squared => (y - state) * (y - state),
            Self::Logistic => (1.0 + if y > 0.5 { 1.0 / state } else { state }).min(1e30).ln(),
            Self::Softmax if y > 0.5 => -state.ln(),
            Self::Softmax => 0.0,
            Self::Poisson if y > 0.0 => (amount * (amount / mean).ln() - amount + mean) as f32,
            Self::Poisson => state,
            Self::Gamma => (amount / mean - (amount / mean).ln() - 1.0) as f32,
            Self::Tweedie(power) => {
                let (score, a, b) = (mean, 1.0 - f64::from(power), 2.0 - f64::from(power));
                let mut value = (b * score).exp() / b;
                if y > 0.0 {
                    value += amount.powf(b) / (a * b) - amount * (a * score).exp() / a;
                }
                value as f32
            }
        }
    }
}
