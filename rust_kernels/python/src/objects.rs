//! Reading NumPy arrays of plain Python values, which pyarrow takes longer to convert than a row
//! takes to score.

use calm_core::input::{Cell, Column, Values};
use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use std::mem::discriminant;

#[pyclass(frozen, module = "calm_service._kernels")]
pub struct ObjectColumns {
    /// Column by column. A text points into one of `_texts`.
    cells: Vec<Cell<'static>>,
    rows: usize,
    _texts: Vec<Py<PyString>>,
}

impl ObjectColumns {
    pub fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        let column = |cells| Column { values: Values::Cells(cells), validity: None };
        self.cells.chunks(self.rows).map(column)
    }
}

fn cell(value: &Bound<'_, PyAny>, texts: &mut Vec<Py<PyString>>) -> Option<Cell<'static>> {
    if let Ok(text) = value.cast_exact::<PyString>() {
        let bytes = std::ptr::from_ref(text.to_str().ok()?.as_bytes());
        texts.push(text.clone().unbind());
        // SAFETY: a string's UTF-8 stays as it is while the string lives, and `texts` holds it.
        Some(Cell::Text(unsafe { &*bytes }))
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Some(if number.value().is_nan() { Cell::Null } else { Cell::Float(number.value()) })
    } else if let Ok(truth) = value.cast_exact::<PyBool>() {
        Some(Cell::Bool(truth.is_true()))
    } else if value.is_exact_instance_of::<PyInt>() {
        value.extract::<i64>().ok().map(|number| Cell::Integer(number.into()))
    } else {
        value.is_none().then_some(Cell::Null)
    }
}

/// A vector or a matrix of objects, if it has rows and each column's values are all `str`, all
/// `float`, all `int` or all `bool`, but for missing ones.
#[pyfunction]
fn read_objects(array: &Bound<'_, PyArrayDyn<Py<PyAny>>>) -> Option<ObjectColumns> {
    let (rows, width) = match *array.shape() {
        [rows] if rows > 0 => (rows, 1),
        [rows, width] if rows > 0 => (rows, width),
        _ => return None,
    };
    let (strides, first) = (array.strides(), array.data().cast::<*mut pyo3::ffi::PyObject>());
    let (mut cells, mut texts) = (Vec::with_capacity(rows * width), Vec::new());
    for column in 0..width as isize {
        let mut kind = None;
        for row in 0..rows as isize {
            let offset = row * strides[0] + column * strides[strides.len() - 1];
            // SAFETY: NumPy's shape and strides describe its memory, where each entry is an object
            // or null. No Python code runs here, so none can change the array.
            let value = unsafe {
                Borrowed::from_ptr_or_opt(array.py(), first.byte_offset(offset).read_unaligned())
            }?;
            let cell = cell(&value, &mut texts)?;
            if cell != Cell::Null && *kind.get_or_insert(discriminant(&cell)) != discriminant(&cell)
            {
                return None;
            }
            cells.push(cell);
        }
    }
    Some(ObjectColumns { cells, rows, _texts: texts })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ObjectColumns>()?;
    module.add_function(wrap_pyfunction!(read_objects, module)?)
}
