//! The predictor and the compiled calibrator.

use crate::columns::Columns;
use crate::errors::{input_error, model_error};
use crate::inputs;
use crate::results::{Results, Wanted};
use crate::settings::{backend, thread_limit};
use calm_core::simd::Backend;
use calm_core::{Label, Link, OddValues, Options};
use numpy::{PyArrayDescr, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PySlice;
use std::sync::Arc;

/// Below this many values, handing the GIL to another thread costs more than the work.
const VALUES_WORTH_DETACHING: usize = 512;

#[pyclass(frozen, module = "calm_service._kernels")]
struct CompiledCalibrator(Arc<calm_core::Calibrator>);

#[pymethods]
impl CompiledCalibrator {
    #[new]
    fn new(
        link: &str,
        categories: &Bound<'_, PyAny>,
        slopes: PyReadonlyArray1<f64>,
        biases: PyReadonlyArray1<f64>,
        clip: (f64, f64),
    ) -> PyResult<Self> {
        let labels = inputs::labels(categories)?.unwrap_or_default();
        let link = [Link::Log, Link::Logit, Link::Softmax].into_iter().find(|l| l.name() == link);
        let link = link.ok_or_else(|| PyValueError::new_err("no calibrator has that link"))?;
        let calibrator =
            calm_core::Calibrator::new(link, labels, slopes.as_slice()?, biases.as_slice()?, clip);
        Ok(Self(Arc::new(calibrator.map_err(model_error)?)))
    }

    fn apply(
        &self,
        py: Python<'_>,
        logits: PyReadonlyArray1<f64>,
        category: Option<Bound<'_, PyAny>>,
        mut out: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let category =
            category.as_ref().map(|source| Columns::single(source, "category")).transpose()?;
        let category = category.as_ref().map(|columns| &columns.all()[0]);
        let (logits, out) = (logits.as_slice()?, out.as_slice_mut()?);
        let (backend, threads) = (backend()?, thread_limit()?);
        py.detach(|| self.0.apply(logits, category, out, backend, threads));
        Ok(())
    }
}

/// `calm_service.scoring.scores.Options`.
#[derive(FromPyObject)]
struct Asked<'py>(bool, bool, usize, Bound<'py, pyo3::types::PyString>, bool);

#[pyclass(frozen, name = "CompiledPredictor", module = "calm_service._kernels")]
pub struct Predictor {
    core: calm_core::Predictor,
    threads: usize,
    /// NumPy's type for a classifier's classes, and their bytes.
    labels: Option<Arc<(Py<PyArrayDescr>, Vec<u8>)>>,
}

impl Predictor {
    pub fn core(&self) -> &calm_core::Predictor {
        &self.core
    }

    fn new(py: Python<'_>, core: calm_core::Predictor) -> PyResult<Self> {
        let mut labels = None;
        if !core.classes().is_empty() {
            let classes = core.classes().iter().map(|label| match label {
                Label::Text(text) => text.into_bound_py_any(py),
                Label::Bool(value) => value.into_bound_py_any(py),
                Label::Integer(value) => value.into_bound_py_any(py),
                Label::Float(value) => value.into_bound_py_any(py),
            });
            let array = py
                .import("numpy")?
                .call_method1("array", (classes.collect::<PyResult<Vec<_>>>()?,))?;
            let kind = array.getattr("dtype")?.cast_into::<PyArrayDescr>()?.unbind();
            labels = Some(Arc::new((kind, array.call_method0("tobytes")?.extract()?)));
        }
        Ok(Self { core, threads: thread_limit()?, labels })
    }
}

#[pymethods]
impl Predictor {
    /// From a serialized `ModelFile`.
    #[staticmethod]
    fn from_body(py: Python<'_>, body: &[u8]) -> PyResult<Self> {
        backend()?;
        Self::new(py, py.detach(|| calm_core::Predictor::from_body(body)).map_err(model_error)?)
    }

    fn with_calibrator(
        &self,
        calibrator: Option<Bound<'_, CompiledCalibrator>>,
        by: Option<&str>,
        revision: u64,
    ) -> PyResult<Self> {
        let calibrator = calibrator.map(|compiled| Arc::clone(&compiled.get().0));
        let core = self.core.with_calibrator(calibrator, by, revision).map_err(model_error)?;
        Ok(Self { core, threads: self.threads, labels: self.labels.clone() })
    }

    /// The same predictor on another back end, and with another cap on its threads.
    fn on(&self, backend_name: Option<&str>, threads: usize) -> PyResult<Self> {
        let backend = backend_name
            .map_or_else(backend, |name| Backend::named(name).map_err(PyValueError::new_err))?;
        Ok(Self { core: self.core.with_backend(backend), threads, labels: self.labels.clone() })
    }

    #[getter]
    fn input_names(&self) -> &[String] {
        self.core.input_names()
    }

    #[getter]
    fn score_inputs(&self) -> usize {
        self.core.score_inputs()
    }

    #[getter]
    fn category(&self) -> Option<usize> {
        self.core.category()
    }

    #[getter]
    fn learned_missing(&self) -> Vec<bool> {
        self.core.learned_missing().collect()
    }

    #[getter]
    fn baseline(&self) -> Vec<f64> {
        self.core.baseline()
    }

    #[getter]
    fn digest(&self) -> &str {
        self.core.digest()
    }

    /// For each output, the fields of `calm_core::ShapleyTables`.
    fn shapley_tables(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        let outputs = self.core.shapley_tables().map_err(input_error)?.into_iter();
        outputs.map(|t| (t.centres, t.payoffs, t.pairs, t.noise).into_py_any(py)).collect()
    }

    /// Score a table of `rows`, whose `pieces` come in order, each after the slice of its rows.
    fn score(
        &self,
        rows: usize,
        pieces: &Bound<'_, PyAny>,
        asked: Asked,
        wanted: Wanted,
    ) -> PyResult<Results> {
        let (py, core) = (pieces.py(), &self.core);
        let Asked(contributions, term_values, reasons, direction, strict) = asked;
        let direction = direction.to_str()?.parse().map_err(input_error)?;
        let options = Options {
            contributions,
            term_values,
            reasons,
            direction,
            strict,
            threads: self.threads,
        };
        core.check_options(&options).map_err(input_error)?;
        let labels =
            self.labels.as_deref().map(|(kind, spellings)| (kind.bind(py), &spellings[..]));
        // SAFETY: the buffers go first, and the results are returned only once all rows are scored.
        let (results, mut buffers) =
            unsafe { Results::allocate(py, core, rows, &options, wanted, labels)? };
        let (mut done, mut odd) = (0, OddValues::default());
        for item in pieces.try_iter()? {
            let (_, piece): (Bound<'_, PySlice>, Bound<'_, PyAny>) = item?.extract()?;
            let columns = Columns::of(&piece, core.input_names())?;
            let columns = columns.all();
            let length = columns.first().map_or(0, calm_core::input::Column::rows);
            let mut run = || core.score_into(columns, &options, &mut buffers, done, &mut odd);
            let is_tiny = length * columns.len() < VALUES_WORTH_DETACHING;
            if is_tiny { run() } else { py.detach(run) }.map_err(input_error)?;
            done += length;
        }
        if done != rows {
            return Err(PyValueError::new_err(format!("the pieces have {done} of {rows} rows")));
        }
        results.with_counts(py, &odd, core.input_names())
    }

    /// The first fault of each of a piece's rows that cannot be scored.
    fn faults(
        &self,
        piece: &Bound<'_, PyAny>,
        first_row: usize,
        strict: bool,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let columns = Columns::of(piece, self.core.input_names())?;
        Ok(inputs::exceptions(
            piece.py(),
            self.core.faults(columns.all(), strict),
            first_row,
            usize::MAX,
        ))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CompiledCalibrator>()?;
    module.add_class::<Results>()?;
    module.add_class::<Predictor>()
}
