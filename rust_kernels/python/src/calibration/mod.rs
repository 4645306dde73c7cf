//! `calm_service._kernels.calibration`. Its callers check every value, length and code.

use crate::settings::{backend, thread_limit};
use calm_fit::calibration::anchor::{self, Anchors, Gate, Settings};
use calm_fit::calibration::histogram::{self, CELLS, Event};
use calm_fit::calibration::shrinkage;
use numpy::ndarray::Array2;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1,
    PyReadwriteArray2,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Floats<'py> = PyReadonlyArray1<'py, f64>;
type Pairs<'py> = Bound<'py, PyArray2<f64>>;

/// A `calm_service.calibration.events.Events`.
#[derive(FromPyObject)]
struct Events<'py> {
    codes: PyReadonlyArray1<'py, u32>,
    logits: Floats<'py>,
    labels: Floats<'py>,
    weights: Floats<'py>,
}

impl Events<'_> {
    fn rows(&self) -> PyResult<impl Iterator<Item = Event> + Send> {
        let rows = self.logits.as_slice()?.iter().zip(self.labels.as_slice()?);
        let rows = rows.zip(self.weights.as_slice()?);
        Ok(rows.map(|((&logit, &label), &weight)| Event { logit, label, weight }))
    }
}

#[pyfunction]
fn fit_anchor<'py>(
    py: Python<'py>,
    events: Events<'py>,
    categories: usize,
    gate: &str,
    blending: (f64, f64, f64),
    t_bounds: (f64, f64),
) -> PyResult<Pairs<'py>> {
    let gate = match gate {
        "global" => Gate::Global,
        "label_var" => Gate::LabelVariance,
        "fisher" => Gate::Fisher,
        _ => return Err(PyValueError::new_err(format!("there is no gate {gate:?}"))),
    };
    let (lam_t_max, kappa, lam_bias) = blending;
    let settings = Settings { gate, lam_t_max, kappa, lam_bias, t_bounds };
    let all = Anchors { logits: events.logits.as_slice()?, labels: events.labels.as_slice()? };
    let (codes, backend, threads) = (events.codes.as_slice()?, backend()?, thread_limit()?);
    let (global, fits) =
        py.detach(|| anchor::fit(all, codes, categories, settings, backend, threads));
    let pairs: Vec<_> = fits.iter().chain([&global]).map(|f| [f.temperature, f.bias]).collect();
    Ok(Array2::from(pairs).into_pyarray(py))
}

#[pyfunction]
fn fit_events<'py>(py: Python<'py>, events: Events<'py>, groups: usize) -> PyResult<Pairs<'py>> {
    let (rows, codes) = (events.rows()?, events.codes.as_slice()?);
    let (backend, threads) = (backend()?, thread_limit()?);
    let lines = py.detach(|| {
        let points = histogram::points_of_events(rows, codes, groups, threads);
        shrinkage::fit(&points, backend, threads)
    });
    Ok(Array2::from(lines).into_pyarray(py))
}

#[pyfunction]
fn fit_histograms<'py>(py: Python<'py>, cells: PyReadonlyArray2<'py, f64>) -> PyResult<Pairs<'py>> {
    let histograms = cells.as_slice()?.as_chunks().0;
    let (backend, threads) = (backend()?, thread_limit()?);
    let lines = py.detach(|| {
        let points = histogram::points_of_histograms(histograms);
        shrinkage::fit(&points, backend, threads)
    });
    Ok(Array2::from(lines).into_pyarray(py))
}

#[pyfunction]
fn next_ticks<'py>(
    clocks: PyReadonlyArray1<'py, u64>,
    codes: PyReadonlyArray1<'py, u32>,
) -> PyResult<Bound<'py, PyArray1<u64>>> {
    Ok(histogram::ticks(clocks.as_slice()?, codes.as_slice()?).into_pyarray(codes.py()))
}

#[pyfunction]
fn learn(
    py: Python<'_>,
    mut cells: PyReadwriteArray2<'_, f64>,
    mut clocks: PyReadwriteArray1<'_, u64>,
    events: Events<'_>,
    ticks: PyReadonlyArray1<'_, u64>,
    half_life: f64,
) -> PyResult<()> {
    let (histograms, clocks) = (cells.as_slice_mut()?.as_chunks_mut().0, clocks.as_slice_mut()?);
    let (rows, codes, ticks) = (events.rows()?, events.codes.as_slice()?, ticks.as_slice()?);
    py.detach(|| histogram::learn(histograms, clocks, codes, ticks, rows, half_life));
    Ok(())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("CELLS", CELLS)?;
    module.add_function(wrap_pyfunction!(fit_anchor, module)?)?;
    module.add_function(wrap_pyfunction!(fit_events, module)?)?;
    module.add_function(wrap_pyfunction!(fit_histograms, module)?)?;
    module.add_function(wrap_pyfunction!(next_ticks, module)?)?;
    module.add_function(wrap_pyfunction!(learn, module)?)
}
