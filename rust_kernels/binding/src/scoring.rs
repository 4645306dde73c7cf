//! The compiled model and the compiled calibrator.

use crate::columns::{column, columns};
use crate::settings::{backend, thread_limit};
use crate::{inputs, terms};
use calm_core::scoring::{self, Direction, FeatureTerms, Outputs, Ranks, Request};
use calm_core::simd::Backend;
use numpy::{
    Element, PyArrayMethods, PyReadonlyArray1, PyReadwriteArray1, PyReadwriteArray2,
    PyUntypedArrayMethods,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pyo3::import_exception!(calm_service.errors, ModelError);

/// Below this many values, handing the GIL to another thread costs more than the work.
const VALUES_WORTH_DETACHING: usize = 512;

#[pyclass(frozen, module = "calm_service._kernels")]
struct Calibrator(scoring::Calibrator);

#[pymethods]
impl Calibrator {
    #[new]
    fn new(
        categories: &Bound<'_, PyAny>,
        slopes: PyReadonlyArray1<f64>,
        biases: PyReadonlyArray1<f64>,
        clip: (f64, f64),
    ) -> PyResult<Self> {
        let levels =
            inputs::levels(categories)?.ok_or_else(|| PyValueError::new_err("no categories"))?;
        let lines = slopes.to_owned_array().into_iter().zip(biases.to_owned_array()).collect();
        Ok(Self(scoring::Calibrator::new(levels, lines, clip)))
    }

    fn apply(
        &self,
        py: Python<'_>,
        logits: PyReadonlyArray1<f64>,
        category: Option<Bound<'_, PyAny>>,
        mut out: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let category = category.as_ref().map(column).transpose()?;
        let (logits, out) = (logits.as_slice()?, out.as_slice_mut()?);
        let (backend, threads) = (backend()?, thread_limit()?);
        py.detach(|| self.0.on(category.as_ref()).apply(backend, threads, logits, out));
        Ok(())
    }
}

fn feature_terms(feature: &Bound<'_, PyAny>, object: &Bound<'_, PyAny>) -> PyResult<FeatureTerms> {
    let leaves = object.getattr("leaves")?.try_iter()?;
    let rules = leaves.map(|leaf| terms::leaf_rule(&leaf?)).collect::<PyResult<Vec<_>>>()?;
    let in_leaves = object.getattr("curves")?.try_iter()?.take(rules.len());
    let curves = in_leaves.chain([object.getattr("fallback")]).map(|curve| terms::curve(&curve?));
    Ok(FeatureTerms {
        levels: inputs::levels(feature)?,
        curves: curves.collect::<PyResult<_>>()?,
        rules,
        average: object.getattr("average")?.extract()?,
    })
}

/// An output from the row `start` on, or nothing if it is not wanted.
fn tail<'a, T: Element>(vector: Option<&'a mut PyReadwriteArray1<T>>, start: usize) -> &'a mut [T] {
    vector.map_or(&mut [], |vector| &mut vector.as_slice_mut().expect("contiguous")[start..])
}

/// The `tail` of each row of a matrix.
fn tails<'a, T: Element>(matrix: &'a mut PyReadwriteArray2<T>, start: usize) -> Vec<&'a mut [T]> {
    let length = matrix.shape()[1].max(1);
    let rows = matrix.as_slice_mut().expect("contiguous").chunks_exact_mut(length);
    rows.map(|row| &mut row[start..]).collect()
}

type Reasons<'py> =
    (String, PyReadwriteArray2<'py, i32>, PyReadwriteArray2<'py, i32>, PyReadwriteArray2<'py, f64>);

#[pyclass(frozen, module = "calm_service._kernels")]
struct Scorer {
    model: scoring::CompiledModel,
    backend: Backend,
    threads: usize,
}

#[pymethods]
impl Scorer {
    #[new]
    #[pyo3(signature = (terms, schema, backend_name=None, threads=None))]
    fn new(
        terms: &Bound<'_, PyAny>,
        schema: Vec<Bound<'_, PyAny>>,
        backend_name: Option<&str>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let features = schema.iter().zip(terms.getattr("features")?.try_iter()?);
        let features = features.map(|(feature, object)| feature_terms(feature, &object?));
        let features = features.collect::<PyResult<_>>()?;
        let intercept = terms.getattr("intercept")?.extract()?;
        let is_logit = terms.getattr("link")?.eq("logit")?;
        let compile = || scoring::CompiledModel::new(intercept, is_logit, features);
        let model = terms.py().detach(compile);
        Ok(Self {
            model: model.map_err(ModelError::new_err)?,
            backend: backend_name
                .map_or_else(backend, |name| Backend::named(name).map_err(PyValueError::new_err))?,
            threads: threads.map_or_else(thread_limit, Ok)?,
        })
    }

    /// Score the piece of a table that begins at the row `start`, into outputs for the whole.
    /// Returns (feature, missing, unseen, unreadable) for each feature that had any of them.
    #[allow(clippy::too_many_arguments)]
    #[pyo3(signature = (
        piece, start, score, flags=None, probability=None, labels=None, calibration=None,
        contributions=None, reasons=None,
    ))]
    fn score(
        &self,
        piece: &Bound<'_, PyAny>,
        start: usize,
        mut score: Option<PyReadwriteArray1<f64>>,
        mut flags: Option<PyReadwriteArray1<u8>>,
        mut probability: Option<PyReadwriteArray1<f64>>,
        labels: Option<(Bound<'_, PyBytes>, PyReadwriteArray1<u8>)>,
        calibration: Option<(Bound<'_, Calibrator>, Option<usize>)>,
        mut contributions: Option<PyReadwriteArray2<f64>>,
        mut reasons: Option<Reasons>,
    ) -> PyResult<Vec<(usize, usize, usize, bool)>> {
        let columns = columns(piece)?;
        let (classes, mut labels) = labels.unzip();
        let classes = classes.as_ref().map_or(&[][..], |classes| classes.as_bytes());
        let (direction, reasons) = match &mut reasons {
            None => (Direction::Up, Ranks::default()),
            Some((direction, feature, region, amount)) => (
                match direction.as_str() {
                    "up" => Direction::Up,
                    "down" => Direction::Down,
                    _ => Direction::Either,
                },
                Ranks {
                    feature: tails(feature, start),
                    region: tails(region, start),
                    amount: tails(amount, start),
                },
            ),
        };
        let outputs = Outputs {
            score: tail(score.as_mut(), start),
            flags: tail(flags.as_mut(), start),
            probability: tail(probability.as_mut(), start),
            labels: tail(labels.as_mut(), start * classes.len() / 2),
            contributions: contributions.as_mut().map_or_else(Vec::new, |all| tails(all, start)),
            reasons,
        };
        let calibration = calibration.as_ref().map(|(calibrator, by)| (&calibrator.get().0, *by));
        let run = || {
            let request = Request {
                columns: &columns[..self.model.feature_count()],
                calibration: calibration.map(|(calibrator, by)| {
                    // A feature's own odd values are counted already.
                    let is_further = by == Some(self.model.feature_count());
                    calibrator.on(by.map(|j| &columns[j])).counted(is_further)
                }),
                classes,
                direction,
                backend: self.backend,
                threads: self.threads,
            };
            self.model.score(&request, outputs)
        };
        let is_tiny = columns[0].rows() * columns.len() < VALUES_WORTH_DETACHING;
        let tallies = if is_tiny { run() } else { piece.py().detach(run) };
        let odd = tallies
            .into_iter()
            .enumerate()
            .filter(|(_, tally)| *tally != scoring::Tally::default());
        Ok(odd.map(|(j, tally)| (j, tally.missing, tally.unseen, tally.unreadable)).collect())
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Calibrator>()?;
    module.add_class::<Scorer>()
}
