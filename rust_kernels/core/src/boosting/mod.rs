//! Fitting curves by boosting, and finding the regions that they should have.

mod bags;
mod cuts;
mod learners;
mod monotone;
mod splits;
mod term;
mod trees;
mod wide;

pub use bags::{Bags, Loss, Target};
pub use cuts::round_cut;
pub use learners::Axis;
pub use splits::{Coarse, MAX_SIDES, Test};
pub use trees::{Growth, Residuals, Split};
pub use wide::BAGS;

pub static KNOBS: [std::sync::atomic::AtomicU32; 32] =
    [const { std::sync::atomic::AtomicU32::new(0) }; 32];
pub fn knob(i: usize, default: f32) -> f32 {
    let v = KNOBS[i].load(std::sync::atomic::Ordering::Relaxed);
    if v == 0 { default } else { f32::from_bits(!v) }
}
