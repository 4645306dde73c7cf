//! The text tensors of the Open Inference Protocol, in which each element follows its length.

use numpy::PyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// One column, laid out as Arrow does: where each text starts and the last ends, and their bytes.
type Texts = (Vec<i64>, Vec<u8>);
type TextArrays<'py> = (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<u8>>);

/// The columns of a row-major tensor. Each has a list in `nulls`, of texts to be left empty.
fn split(mut raw: &[u8], rows: usize, nulls: &[Vec<String>]) -> Result<Vec<Texts>, String> {
    let mut columns: Vec<Texts> = vec![(vec![0], Vec::new()); nulls.len()];
    for row in 0..rows {
        for ((offsets, bytes), nulls) in columns.iter_mut().zip(nulls) {
            let text;
            (text, raw) = raw
                .split_first_chunk()
                .and_then(|(length, rest)| {
                    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
                })
                .ok_or_else(|| format!("ends in row {row} of {rows}"))?;
            if !nulls.iter().any(|null| null.as_bytes() == text) {
                bytes.extend_from_slice(text);
            }
            offsets.push(bytes.len() as i64);
        }
    }
    match raw.len() {
        0 => Ok(columns),
        spare => Err(format!("has {spare} bytes after its last element")),
    }
}

#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 extracts a list as a Vec")]
fn split_texts<'py>(
    py: Python<'py>,
    raw: &[u8],
    rows: usize,
    nulls: Vec<Vec<String>>,
) -> PyResult<Vec<TextArrays<'py>>> {
    let columns = py.detach(|| split(raw, rows, &nulls)).map_err(PyValueError::new_err)?;
    let arrays =
        |(offsets, bytes)| (PyArray1::from_vec(py, offsets), PyArray1::from_vec(py, bytes));
    Ok(columns.into_iter().map(arrays).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(split_texts, module)?)
}
