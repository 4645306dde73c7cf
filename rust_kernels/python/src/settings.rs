//! The back end and the thread limit, as the environment sets them.

use calm_core::simd::Backend;
use pyo3::prelude::*;

pyo3::import_exception!(calm_service.errors, CalmError);

pub fn backend() -> PyResult<Backend> {
    Backend::chosen().map_err(CalmError::new_err)
}

#[pyfunction]
pub fn thread_limit() -> PyResult<usize> {
    calm_core::threads::limit().map_err(CalmError::new_err)
}

#[pyfunction]
fn backend_name() -> PyResult<&'static str> {
    Ok(backend()?.name())
}

#[pyfunction]
fn available_backends() -> Vec<&'static str> {
    Backend::available().into_iter().map(Backend::name).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(thread_limit, module)?)?;
    module.add_function(wrap_pyfunction!(backend_name, module)?)?;
    module.add_function(wrap_pyfunction!(available_backends, module)?)
}
