//! `calm_service._kernels.partition`.

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__doc__", "The partition kernels.")
}
