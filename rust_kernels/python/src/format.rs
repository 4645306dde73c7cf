//! The `.calm` file's header.

use crate::errors::model_error;
use calm_core::format;
use pyo3::prelude::*;

#[pyfunction]
fn pack(body: &[u8]) -> PyResult<Vec<u8>> {
    format::pack(body).map_err(model_error)
}

#[pyfunction]
fn unpack(file: &[u8]) -> PyResult<&[u8]> {
    let body = format::unpack(file).map_err(model_error)?;
    format::check_understood(body).map_err(model_error)?;
    Ok(body)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_FILE_BYTES", format::MAX_FILE_BYTES)?;
    module.add_function(wrap_pyfunction!(pack, module)?)?;
    module.add_function(wrap_pyfunction!(unpack, module)?)
}
