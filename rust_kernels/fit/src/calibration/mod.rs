//! Fitting calibrators.

pub mod anchor;
pub mod groups;
pub mod histogram;
mod likelihood;
pub mod shrinkage;
mod temperature;
