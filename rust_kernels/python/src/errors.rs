//! The core's errors as those of `calm_service.errors`.

use pyo3::PyErr;

pyo3::import_exception!(calm_service.errors, InputError);
pyo3::import_exception!(calm_service.errors, ModelError);

pub fn input_error(error: calm_core::InputError) -> PyErr {
    InputError::new_err((error.reason, error.row, error.column))
}

pub fn model_error(error: calm_core::ModelError) -> PyErr {
    ModelError::new_err(error.0)
}
