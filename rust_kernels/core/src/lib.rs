//! The arithmetic of calm-service. Nothing here knows of Python.

pub mod binner;
pub mod boosting;
pub mod calibration;
pub mod curve;
pub mod input;
pub mod ipc;
pub mod masked;
pub mod math;
pub mod partition;
pub mod rules;
pub mod scoring;
pub mod simd;
pub mod threads;
