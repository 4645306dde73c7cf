//! Fitting curves by boosting, and finding the regions that they should have.

mod axis;
mod bags;
mod contrast;
mod cuts;
mod histogram;
mod loss;
mod monotone;
mod noise;
mod outputs;
mod part;
mod prior;
mod shocks;
mod smoother;
mod splits;
mod term;
mod trees;
mod wide;

pub use axis::Axis;
pub use cuts::round_cut;
pub use loss::{Loss, Residuals, Target};
pub use outputs::Outputs;
pub use splits::{Coarse, MAX_SIDES, Test};
pub use term::Fork;
pub use trees::{Growth, Split};
pub use wide::BAGS;
