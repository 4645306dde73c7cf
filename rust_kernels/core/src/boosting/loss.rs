//! The two losses, on a row's state in each bag.

use super::wide::{BAGS, Sums, Wide};
use crate::math::exp_nonpositive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Squared,
    Logistic,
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
}

impl Loss {
    /// A change of score, in the form that `moved` takes.
    #[inline(always)]
    pub(super) fn prepared(self, change: Wide) -> Wide {
        let exp = |x: f32| {
            let small = exp_nonpositive(-f64::from(x.abs().min(60.0))) as f32;
            if x < 0.0 { small } else { 1.0 / small }
        };
        match self {
            Self::Squared => change,
            Self::Logistic => Wide::from_fn(|bag| exp(change.0[bag])),
        }
    }

    /// A row's state is its score or, so that no exponential is taken per row, its odds.
    #[inline(always)]
    pub(super) fn moved(self, state: Wide, change: Wide) -> Wide {
        match self {
            Self::Squared => state + change,
            Self::Logistic => state * change,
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
        }
    }

    /// The derivatives in the bag that holds the row out.
    #[inline(always)]
    pub(super) fn held_out(self, state: Wide, target: Target) -> (f64, f64) {
        let sums = self.derivatives(Wide::all(state.0[target.lane()]), target);
        (f64::from(sums.g.0[0]), f64::from(sums.h.0[0]))
    }

    pub(super) fn value(self, state: f32, y: f32) -> f32 {
        match self {
            Self::Squared => (y - state) * (y - state),
            Self::Logistic => (1.0 + if y > 0.5 { 1.0 / state } else { state }).min(1e30).ln(),
        }
    }
}
