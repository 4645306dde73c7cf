//! Boosting, a few turns at a call, so that Python can report progress and be interrupted.

use std::sync::Arc;

use calm_core::boosting::{self, Axis, BAGS, Loss, Target};
use numpy::{IntoPyArray, PyArray1, PyArray3, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::settings::backend;

/// A binned feature. Every `Bags` made from it shares its rows.
#[pyclass(frozen)]
pub struct Column(Axis, Arc<[u32]>);

#[pymethods]
impl Column {
    #[new]
    fn new(
        bins: PyReadonlyArray1<u32>,
        count: usize,
        values: Vec<f32>,
        direction: i8,
    ) -> PyResult<Self> {
        Ok(Self(Axis::new(values, count, direction), bins.as_slice()?.into()))
    }
}

#[pyclass(frozen)]
pub struct Residuals(pub boosting::Residuals);

#[pyclass]
pub struct Bags(boosting::Bags);

#[pymethods]
impl Bags {
    #[new]
    fn new(
        columns: Vec<PyRef<Column>>,
        y: PyReadonlyArray1<f32>,
        weights: PyReadonlyArray1<f32>,
        held_out_of: PyReadonlyArray1<u8>,
        start: f32,
        logistic: bool,
    ) -> PyResult<Self> {
        let rows = y.as_slice()?.iter().zip(weights.as_slice()?).zip(held_out_of.as_slice()?);
        let targets = rows.map(|((&y, &weight), &bag)| Target { y, weight, bag }).collect();
        let features = columns.iter().map(|column| (column.0.clone(), column.1.clone()));
        let loss = if logistic { Loss::Logistic } else { Loss::Squared };
        Ok(Self(boosting::Bags::new(loss, targets, start, features)))
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn set_regions(
        &mut self,
        py: Python<'_>,
        feature: usize,
        regions: PyReadonlyArray1<u8>,
        count: usize,
    ) -> PyResult<()> {
        let regions = regions.as_slice()?;
        py.detach(|| self.0.set_regions(feature, regions, count));
        Ok(())
    }

    fn boost(&mut self, py: Python<'_>, turns: usize, rate: f32) -> PyResult<()> {
        let backend = backend()?;
        py.detach(|| self.0.boost(turns, rate, backend));
        Ok(())
    }

    fn untangle(&mut self, py: Python<'_>, rate: f32) -> PyResult<()> {
        let backend = backend()?;
        py.detach(|| self.0.untangle(rate, backend));
        Ok(())
    }

    fn held_out_losses<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        py.detach(|| self.0.held_out_losses()).into_pyarray(py)
    }

    fn noise_where_changed(&self, py: Python<'_>, before: &Self) -> f64 {
        py.detach(|| self.0.noise_where_changed(&before.0))
    }

    fn curves<'py>(&self, py: Python<'py>, feature: usize) -> PyResult<Bound<'py, PyArray3<f32>>> {
        let (values, bins) = self.0.curves(feature);
        let regions = values.len() / (bins * BAGS);
        values.into_pyarray(py).reshape([regions, bins, BAGS])
    }

    fn residuals(&self, py: Python<'_>, merged: Option<usize>) -> Residuals {
        Residuals(py.detach(|| self.0.residuals(merged)))
    }
}
