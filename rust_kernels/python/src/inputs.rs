//! Matching and reading columns as a model does, without scoring them.

use crate::columns::Columns;
use crate::errors::{input_error, model_error};
use crate::settings::backend;
use calm_core::input::{self, Input, Role};
use calm_core::{InputError, Label};
use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

/// The levels of a `Feature`, or `None` for a number.
pub fn labels(feature: &Bound<'_, PyAny>) -> PyResult<Option<Vec<Label>>> {
    let levels = feature.getattr("levels")?;
    Ok(Some(match feature.getattr("kind")?.extract::<&str>()? {
        "number" => return Ok(None),
        "text" => levels.extract::<Vec<_>>()?.into_iter().map(Label::Text).collect(),
        "boolean" => levels.extract::<Vec<_>>()?.into_iter().map(Label::Bool).collect(),
        _ => levels.extract::<Vec<_>>()?.into_iter().map(Label::Float).collect(),
    }))
}

#[pyclass(frozen, module = "calm_service._kernels")]
struct Coder(Input);

#[pymethods]
impl Coder {
    #[new]
    #[pyo3(signature = (feature, learned_missing=false, role="feature"))]
    fn new(feature: &Bound<'_, PyAny>, learned_missing: bool, role: &str) -> PyResult<Self> {
        let role = match role {
            "logit" => Role::Logit,
            "offset" => Role::Offset,
            "exposure" => Role::Exposure,
            _ => Role::Feature,
        };
        let name = feature.getattr("name")?.extract()?;
        let mut input = Input::new(name, role, labels(feature)?).map_err(model_error)?;
        input.learned_missing = learned_missing;
        Ok(Self(input.verbatim(feature.getattr("verbatim")?.is_truthy()?)))
    }

    /// Write the column's coded values, and return the rows that cannot be read.
    fn read<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        mut out: PyReadwriteArray1<f64>,
    ) -> PyResult<Bound<'py, PyArray1<usize>>> {
        let (columns, backend) = (Columns::single(source, &self.0.name)?, backend()?);
        let (column, out) = (&columns.all()[0], out.as_slice_mut()?);
        let unreadable = source.py().detach(|| self.0.code(column, false, backend, out));
        Ok(PyArray1::from_vec(source.py(), unreadable))
    }
}

/// At most `most` of a piece's faults as exceptions, with rows counted from its `first_row`.
pub fn exceptions(
    py: Python<'_>,
    faults: impl Iterator<Item = InputError>,
    first_row: usize,
    most: usize,
) -> Vec<Py<PyAny>> {
    let exception = |fault: InputError| {
        let row = fault.row.map(|row| first_row + row);
        input_error(InputError { row, ..fault }).into_value(py).into_any()
    };
    faults.take(most).map(exception).collect()
}

#[pyfunction]
fn faults(
    coders: Vec<Bound<'_, Coder>>,
    piece: &Bound<'_, PyAny>,
    first_row: usize,
    strict: bool,
    most: usize,
) -> PyResult<Vec<Py<PyAny>>> {
    let inputs: Vec<_> = coders.iter().map(|coder| &coder.get().0).collect();
    let columns = Columns::of(piece, &inputs.iter().map(|input| &input.name).collect::<Vec<_>>())?;
    let faults = input::faults(&inputs, columns.all(), strict, backend()?);
    Ok(exceptions(piece.py(), faults, first_row, most))
}

#[pyfunction]
fn match_names(
    available: Vec<Bound<'_, pyo3::types::PyString>>,
    wanted: Vec<String>,
) -> PyResult<Vec<usize>> {
    let available: Vec<_> = available.iter().map(PyStringMethods::to_string_lossy).collect();
    input::match_names(&available, &wanted).map_err(input_error)
}

#[pyfunction]
fn check_width(width: usize, wanted: Vec<String>, spare: usize) -> PyResult<()> {
    input::check_width(width, &wanted, spare).map_err(input_error)
}

#[pyfunction]
fn check_lengths(lengths: Vec<usize>, names: Vec<String>) -> PyResult<usize> {
    input::check_lengths(lengths, &names).map_err(input_error)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Coder>()?;
    module.add_function(wrap_pyfunction!(faults, module)?)?;
    module.add_function(wrap_pyfunction!(match_names, module)?)?;
    module.add_function(wrap_pyfunction!(check_width, module)?)?;
    module.add_function(wrap_pyfunction!(check_lengths, module)?)
}
