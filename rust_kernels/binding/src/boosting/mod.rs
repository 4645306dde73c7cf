//! `calm_service._kernels.boosting`.

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__doc__", "The boosting kernels.")
}
