//! Fitting curves by boosting, and finding the regions that they should have.

mod bags;
mod cuts;
mod histogram;
mod joint;
mod learners;
mod loss;
mod monotone;
mod splits;
mod term;
mod trees;
mod wide;

pub use bags::Bags;
pub use cuts::round_cut;
pub use learners::Axis;
pub use loss::{Loss, Residuals, Target};
pub use splits::{Coarse, MAX_SIDES, Test};
pub use trees::{Growth, Split};
pub use wide::BAGS;
