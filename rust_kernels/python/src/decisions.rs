//! The decisions and samples that the server has kept, as `NumPy` arrays over the same memory.

use calm_core::Direction;
use calm_server::decisions::{Decisions, Rows, Sample, Spelled, Stored};
use numpy::IntoPyArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub fn decisions(py: Python<'_>, decisions: Decisions) -> PyResult<Bound<'_, PyDict>> {
    let Decisions { rows, direction, ids, times, scores, .. } = decisions;
    let fields = inputs(py, rows)?;
    let direction = match direction {
        Direction::Up => "up",
        Direction::Down => "down",
        Direction::Either => "either",
    };
    fields.set_item("direction", direction)?;
    fields.set_item("ids", texts(py, ids)?)?;
    fields.set_item("times", times.into_pyarray(py))?;
    fields.set_item("score", scores.score.into_pyarray(py))?;
    fields.set_item("prediction", scores.prediction.into_pyarray(py))?;
    fields.set_item("probability", scores.probability.into_pyarray(py))?;
    fields.set_item("class_index", scores.class.into_pyarray(py))?;
    fields.set_item("flags", scores.flags.into_pyarray(py))?;
    fields.set_item("reason_features", scores.reason_features.into_pyarray(py))?;
    fields.set_item("reason_regions", scores.reason_regions.into_pyarray(py))?;
    fields.set_item("reason_amounts", scores.reason_amounts.into_pyarray(py))?;
    Ok(fields)
}

pub fn sample(py: Python<'_>, Sample { rows, weights }: Sample) -> PyResult<Bound<'_, PyDict>> {
    let fields = inputs(py, rows)?;
    fields.set_item("weights", weights.into_pyarray(py))?;
    Ok(fields)
}

fn inputs(py: Python<'_>, rows: Rows) -> PyResult<Bound<'_, PyDict>> {
    let column = |stored| match stored {
        Stored::Numbers(numbers) => (numbers.into_pyarray(py), py.None()).into_py_any(py),
        Stored::Levels { codes, unseen } => {
            (codes.into_pyarray(py), texts(py, unseen)?).into_py_any(py)
        }
        Stored::Texts(spelled) => (py.None(), texts(py, spelled)?).into_py_any(py),
    };
    let fields = PyDict::new(py);
    fields.set_item("origin", rows.served.origin.downcast_ref::<Py<PyAny>>())?;
    fields
        .set_item("inputs", rows.columns.into_iter().map(column).collect::<PyResult<Vec<_>>>()?)?;
    Ok(fields)
}

fn texts(py: Python<'_>, Spelled { ends, bytes }: Spelled) -> PyResult<Py<PyAny>> {
    (ends.into_pyarray(py), bytes.into_pyarray(py)).into_py_any(py)
}
