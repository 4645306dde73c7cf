//! The arithmetic of calm-service. Nothing here knows of Python.

pub mod boosting;
pub mod calibration;
pub mod math;
pub mod partition;
pub mod simd;
pub mod threads;
