//! Boosting, a few turns at a call, so that Python can report progress and be interrupted.

use std::sync::Arc;

use calm_fit::boosting::{self, Axis, BAGS, Fork, Loss, Target};
use numpy::{IntoPyArray, PyArray1, PyArray3, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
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
        let bins = bins.as_slice()?;
        Ok(Self(Axis::new(&values, count, bins, direction), bins.into()))
    }
}

#[pyclass(frozen)]
pub struct Residuals(pub Vec<boosting::Residuals>);

#[pyclass]
pub struct Bags(boosting::Outputs);

#[pymethods]
impl Bags {
    #[new]
    fn new(
        columns: Vec<PyRef<Column>>,
        y: PyReadonlyArray1<f32>,
        weights: PyReadonlyArray1<f32>,
        held_out_of: PyReadonlyArray1<u8>,
        starts: Vec<f32>,
        offsets: PyReadonlyArray1<f32>,
        loss: (String, f32),
    ) -> PyResult<Self> {
        let loss = match (loss.0.as_str(), loss.1) {
            ("identity", _) => Loss::Squared,
            ("logit", _) => Loss::Logistic,
            ("softmax", _) => Loss::Softmax,
            ("log", ..=1.0) => Loss::Poisson,
            ("log", 2.0..) => Loss::Gamma,
            ("log", power) => Loss::Tweedie(power),
            (link, _) => return Err(PyValueError::new_err(format!("there is no link {link}"))),
        };
        let rows = y.as_slice()?.iter().zip(weights.as_slice()?).zip(held_out_of.as_slice()?);
        let targets: Vec<_> = rows.map(|((&y, &weight), &bag)| Target { y, weight, bag }).collect();
        let features: Vec<_> = columns.iter().map(|own| (own.0.clone(), own.1.clone())).collect();
        Ok(Self(boosting::Outputs::new(loss, &targets, &starts, offsets.as_slice()?, &features)))
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn set_regions(
        &mut self,
        py: Python<'_>,
        feature: usize,
        regions: PyReadonlyArray1<u8>,
        forks: Vec<Fork>,
        kept: usize,
    ) -> PyResult<()> {
        let regions = regions.as_slice()?;
        py.detach(|| self.0.set_regions(feature, regions, &forks, kept));
        Ok(())
    }

    fn boost(
        &mut self,
        py: Python<'_>,
        features: Vec<usize>,
        rate: f32,
        tune: bool,
    ) -> PyResult<()> {
        let backend = backend()?;
        py.detach(|| self.0.boost(&features, rate, tune, backend));
        Ok(())
    }

    fn mark(&mut self) {
        self.0.mark();
    }

    fn leap(&mut self, py: Python<'_>) -> PyResult<()> {
        let backend = backend()?;
        py.detach(|| self.0.leap(backend));
        Ok(())
    }

    fn held_out_gradients<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyArray1<f64>>> {
        let gradients = py.detach(|| self.0.held_out_gradients());
        gradients.into_iter().map(|own| own.into_pyarray(py)).collect()
    }

    fn variances<'py>(
        &self,
        py: Python<'py>,
        feature: usize,
        output: usize,
    ) -> Bound<'py, PyArray1<f64>> {
        self.0.variances(feature, output).into_pyarray(py)
    }

    fn held_out_losses<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        py.detach(|| self.0.held_out_losses()).into_pyarray(py)
    }

    fn noise_where_changed(&self, py: Python<'_>, before: &Self) -> f64 {
        py.detach(|| self.0.noise_where_changed(&before.0))
    }

    fn curves<'py>(
        &self,
        py: Python<'py>,
        feature: usize,
        output: usize,
    ) -> PyResult<Bound<'py, PyArray3<f32>>> {
        let (values, bins) = self.0.curves(feature, output);
        let regions = values.len() / (bins * BAGS);
        values.into_pyarray(py).reshape([regions, bins, BAGS])
    }

    fn residuals(&self, py: Python<'_>, merged: Option<usize>) -> Residuals {
        Residuals(py.detach(|| self.0.residuals(merged)))
    }
}
