//! `calm_service._kernels.partition`.

use calm_fit::partition::{self, Conditioner, LocalEffects, Node};
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::settings::thread_limit;

type Rows<'py> = PyReadonlyArray1<'py, usize>;

/// The attributes of `engine.paper.effects.local.LocalEffects` that the kernels read.
#[derive(FromPyObject)]
struct Arrays<'py> {
    values: numpy::PyReadonlyArrayDyn<'py, f64>,
    positions: PyReadonlyArray1<'py, f64>,
    weights: PyReadonlyArray1<'py, f64>,
    cells: usize,
}

impl Arrays<'_> {
    fn effects(&self) -> PyResult<LocalEffects<'_>> {
        let values = self.values.as_array().to_slice();
        let values = values.ok_or_else(|| PyValueError::new_err("values must be row-major"))?;
        LocalEffects::new(values, self.positions.as_slice()?, self.weights.as_slice()?, self.cells)
            .map_err(PyValueError::new_err)
    }
}

#[pyfunction]
fn heterogeneity(py: Python, local: Arrays, rows: Rows) -> PyResult<f64> {
    let (effects, rows) = (local.effects()?, rows.as_slice()?);
    Ok(py.detach(|| effects.heterogeneity(rows)))
}

type Found = (usize, usize, Option<bool>, f64);

#[pyfunction]
fn best_split(
    py: Python,
    local: Arrays,
    conditioners: Vec<(PyReadonlyArray1<u32>, usize, bool)>,
    regions: Vec<Rows>,
    min_rows: usize,
) -> PyResult<Option<Found>> {
    let (effects, threads) = (local.effects()?, thread_limit()?);
    let conditioners = conditioners
        .iter()
        .map(|&(ref buckets, count, ordered)| {
            Ok(Conditioner { buckets: buckets.as_slice()?, count, ordered })
        })
        .collect::<PyResult<Vec<_>>>()?;
    let regions = regions.iter().map(|rows| rows.as_slice()).collect::<Result<Vec<_>, _>>()?;
    let best =
        py.detach(|| partition::best_split(&effects, &conditioners, &regions, min_rows, threads));
    Ok(best.map(|s| (s.conditioner, s.bucket, s.missing_left, s.heterogeneity)))
}

#[pyclass(frozen)]
struct Forest(partition::Forest);

#[pymethods]
impl Forest {
    #[new]
    fn new(nodes: Vec<(u32, f32, [u32; 3])>, roots: Vec<u32>) -> PyResult<Self> {
        let nodes = nodes.into_iter().map(|(feature, value, next)| Node { feature, value, next });
        partition::Forest::new(nodes.collect(), &roots).map(Self).map_err(PyValueError::new_err)
    }

    fn sweep<'py>(
        &self,
        py: Python<'py>,
        rows: PyReadonlyArray2<f32>,
        feature: u32,
        grid: Vec<f32>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (rows, threads) = (rows.as_array(), thread_limit()?);
        let width = rows.ncols();
        let rows =
            rows.to_slice().ok_or_else(|| PyValueError::new_err("rows must be row-major"))?;
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.sweep(rows, width, feature, &grid, threads))))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Forest>()?;
    module.add_function(wrap_pyfunction!(heterogeneity, module)?)?;
    module.add_function(wrap_pyfunction!(best_split, module)?)
}
