//! `calm_service._kernels.calibration`.

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__doc__", "The calibration kernels.")
}
