//! The split search behind a teacher's proposals: which condition makes the rows of a region
//! agree most on a feature's effect.

mod forest;
mod moments;
mod search;

pub use forest::{Forest, Node};
pub use moments::LocalEffects;
pub use search::{Conditioner, Split, best_split};
