//! `calm_service._kernels.boosting`.

mod bags;
mod splitter;

use calm_fit::boosting::{BAGS, MAX_SIDES, round_cut};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

/// For each `(first, last)`, a round cut among the ascending `values[first..=last]`.
#[pyfunction]
fn round_cuts(values: PyReadonlyArray1<f64>, spans: Vec<(usize, usize)>) -> PyResult<Vec<f64>> {
    let values = values.as_slice()?;
    Ok(spans.into_iter().map(|(first, last)| round_cut(&values[first..=last])).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("BAGS", BAGS)?;
    module.add("MAX_SIDES", MAX_SIDES)?;
    module.add_class::<bags::Column>()?;
    module.add_class::<bags::Bags>()?;
    module.add_class::<bags::Residuals>()?;
    module.add_class::<splitter::Splitter>()?;
    module.add_function(wrap_pyfunction!(round_cuts, module)?)
}
