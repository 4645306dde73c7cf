//! Fitting: boosting, the search for regions, and the calibrators. Nothing here knows of Python.

pub mod boosting;
pub mod calibration;
pub mod masked;
pub mod partition;
