//! The NumPy arrays that a table's results go to.

use calm_core::{Buffers, Link, OddValues, Options, Predictor};
use numpy::npyffi::{NpyTypes, PY_ARRAY_API, get_type_object, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

/// Whether the score, the prediction, the probabilities and the flags are wanted. Of two classes,
/// 1 asks for the positive one's probability, and 2 for both.
#[derive(Clone, Copy, FromPyObject)]
pub struct Wanted(pub bool, pub bool, pub usize, pub bool);

type Array = Option<Py<PyAny>>;

/// An array is `None` unless it was asked for. Matrices are in Fortran's order.
#[pyclass(frozen, get_all, module = "calm_service._kernels")]
pub struct Results {
    score: Array,
    prediction: Array,
    probability: Array,
    flags: Array,
    contributions: Array,
    term_values: Array,
    reason_features: Array,
    reason_regions: Array,
    reason_amounts: Array,
    /// The counts of missing values and of unseen levels by input, if there were any.
    odd: Option<(Py<PyDict>, Py<PyDict>)>,
}

impl Results {
    /// `labels` has a classifier's classes, and their bytes.
    ///
    /// # Safety
    /// The buffers are the arrays' memory, which is not initialised. They must be dropped before
    /// the results are, and filled before Python sees those.
    pub unsafe fn allocate<'a>(
        py: Python<'_>,
        predictor: &Predictor,
        rows: usize,
        options: &Options,
        Wanted(score, prediction, probabilities, flags): Wanted,
        labels: Option<(&Bound<'_, PyArrayDescr>, &'a [u8])>,
    ) -> PyResult<(Self, Buffers<'a>)> {
        let is_softmax = predictor.link() == Link::Softmax;
        let (classes, features, terms) =
            (predictor.outputs(), predictor.feature_names().len(), predictor.term_names().len());
        let by_class = |dimensions: usize| dimensions + usize::from(is_softmax);
        let (floats, integers) = (dtype::<f64>(py), dtype::<i32>(py));
        let mut buffers = Buffers { rows, ..Buffers::default() };
        let ranks = [rows, options.reasons];
        let has_reasons = options.reasons > 0;
        let of_classes = [rows, if is_softmax { classes } else { probabilities }];
        let of_classes = &of_classes[..=usize::from(of_classes[1] > 1)];
        // SAFETY: each buffer's type is its array's, and the caller vouches for the rest.
        let results = unsafe {
            Self {
                score: array(score, &floats, &[rows, classes][..by_class(1)], &mut buffers.score)?,
                prediction: if let Some((kind, spellings)) = labels {
                    buffers.spellings = spellings;
                    array(prediction, kind, &[rows], &mut buffers.labels)?
                } else {
                    array(prediction, &floats, &[rows], &mut buffers.prediction)?
                },
                probability: array(
                    probabilities > 0 && labels.is_some(),
                    &floats,
                    of_classes,
                    &mut buffers.probability,
                )?,
                flags: array(flags, &dtype::<u8>(py), &[rows], &mut buffers.flags)?,
                contributions: array(
                    options.contributions,
                    &floats,
                    &[rows, features, classes][..by_class(2)],
                    &mut buffers.contributions,
                )?,
                term_values: array(
                    options.term_values,
                    &floats,
                    &[rows, terms, classes][..by_class(2)],
                    &mut buffers.term_values,
                )?,
                reason_features: array(
                    has_reasons,
                    &integers,
                    &ranks,
                    &mut buffers.reason_features,
                )?,
                reason_regions: array(has_reasons, &integers, &ranks, &mut buffers.reason_regions)?,
                reason_amounts: array(has_reasons, &floats, &ranks, &mut buffers.reason_amounts)?,
                odd: None,
            }
        };
        Ok((results, buffers))
    }

    pub fn with_counts(self, py: Python<'_>, odd: &OddValues, names: &[String]) -> PyResult<Self> {
        if odd.missing.is_empty() && odd.unseen.is_empty() {
            return Ok(self);
        }
        let by_name = |counts: &[(usize, usize)]| {
            counts
                .iter()
                .map(|&(input, count)| (&names[input], count))
                .into_py_dict(py)
                .map(Bound::unbind)
        };
        Ok(Self { odd: Some((by_name(&odd.missing)?, by_name(&odd.unseen)?)), ..self })
    }
}

/// A new array if it `is_wanted`, with `buffer` set to its memory.
///
/// # Safety
/// `T` must be bytes or the Rust type of `kind`, and `buffer` must not outlive the array.
#[allow(clippy::mut_mut, reason = "the slice itself is replaced")]
unsafe fn array<T>(
    is_wanted: bool,
    kind: &Bound<'_, PyArrayDescr>,
    shape: &[usize],
    buffer: &mut &mut [T],
) -> PyResult<Array> {
    if !is_wanted {
        return Ok(None);
    }
    let (py, nothing, fortran_order) = (kind.py(), std::ptr::null_mut(), 1);
    // SAFETY: NumPy only reads the shape, takes the reference to the type, and gives a new array
    // that owns aligned, contiguous memory for all its items.
    unsafe {
        let made = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            kind.clone().into_dtype_ptr(),
            shape.len() as i32,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            std::ptr::null_mut(),
            nothing,
            fortran_order,
            std::ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked::<PyUntypedArray>();
        let length = array.len() * kind.itemsize() / size_of::<T>();
        *buffer =
            std::slice::from_raw_parts_mut((*array.as_array_ptr()).fields.data.cast(), length);
        Ok(Some(array.into_any().unbind()))
    }
}
