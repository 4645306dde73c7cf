//! Borrowing the memory of `tables.columns.Column` values and of NumPy matrices.
//!
//! Only tuples are looked into, so whatever a view points to lives as long as the argument does.

use crate::arrow::ArrowColumns;
use calm_core::input::{Column, NumberType, Numbers, Validity, Values};
use numpy::{PyArray1, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

fn number_type(array: &Bound<'_, PyUntypedArray>) -> PyResult<NumberType> {
    use NumberType::{Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let dtype = array.dtype();
    let by_width = match dtype.kind() {
        _ if dtype.is_native_byteorder() == Some(false) => [None; 4],
        b'b' => [Some(Bool), None, None, None],
        b'i' => [I8, I16, I32, I64].map(Some),
        b'u' => [U8, U16, U32, U64].map(Some),
        b'f' => [None, Some(F16), Some(F32), Some(F64)],
        _ => [None; 4],
    };
    let width = [1, 2, 4, 8].iter().position(|&bytes| bytes == dtype.itemsize());
    let kind = width.and_then(|width| by_width[width]);
    kind.ok_or_else(|| PyTypeError::new_err(format!("the kernels cannot read {dtype}")))
}

/// The columns of a matrix, or a vector as one column.
fn array_columns<'a>(
    array: &Bound<'_, PyUntypedArray>,
) -> PyResult<impl Iterator<Item = Numbers<'a>> + use<'a>> {
    let kind = number_type(array)?;
    let (rows, stride, count, step) = match (array.shape(), array.strides()) {
        (&[rows], &[stride]) => (rows, stride, 1, 0),
        (&[rows, count], &[stride, step]) => (rows, stride, count, step),
        _ => return Err(PyValueError::new_err("expected one or two dimensions")),
    };
    // SAFETY: the pointer is to a live NumPy array object.
    let first = unsafe { (*array.as_array_ptr()).fields.data }.cast_const().cast::<u8>();
    Ok((0..count as isize).map(move |j| {
        // SAFETY: NumPy's shape and strides describe its memory, and the public functions
        // here tie `'a` to an object that owns the array.
        unsafe { Numbers::from_raw(first.wrapping_offset(j * step), stride, rows, kind) }
    }))
}

fn numbers<'a>(object: &Bound<'_, PyAny>) -> PyResult<Numbers<'a>> {
    let array = object.cast::<PyUntypedArray>()?;
    let only = array_columns(array)?.next().filter(|_| array.ndim() == 1);
    only.ok_or_else(|| PyValueError::new_err("a column has one dimension"))
}

fn bytes<'a>(object: &Bound<'_, PyAny>) -> PyResult<&'a [u8]> {
    let array = object.cast::<PyArray1<u8>>()?;
    if array.is_empty() {
        return Ok(&[]);
    }
    if !array.is_contiguous() {
        return Err(PyValueError::new_err("a buffer must be contiguous"));
    }
    // SAFETY: the array is contiguous, and outlives `'a` as in `array_columns`.
    Ok(unsafe { std::slice::from_raw_parts(array.data(), array.len()) })
}

fn view<'a>(object: &Bound<'_, PyAny>) -> PyResult<Column<'a>> {
    let Ok(fields) = object.cast::<PyTuple>() else { return Ok(numbers(object)?.into()) };
    let present = |index| fields.get_item(index).map(|field| (!field.is_none()).then_some(field));
    let first = numbers(&fields.get_item(0)?)?;
    let values = match (present(1)?, present(2)?) {
        (Some(text), _) => Values::Texts { offsets: first, bytes: bytes(&text)? },
        (_, Some(dictionary)) => {
            Values::Coded { codes: first, dictionary: Box::new(view(&dictionary)?) }
        }
        _ => Values::Numbers(first),
    };
    let validity = match present(3)? {
        Some(bits) => {
            Some(Validity { bits: bytes(&bits)?, offset: fields.get_item(4)?.extract()? })
        }
        None => None,
    };
    Ok(Column { values, validity })
}

pub fn column<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Column<'a>> {
    view(object)
}

/// The columns of a matrix, of a tuple of columns, or of a borrowed Arrow batch.
pub fn columns<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Vec<Column<'a>>> {
    if let Ok(batch) = object.cast::<ArrowColumns>() {
        return Ok(batch.get().columns().to_vec());
    }
    match object.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter().map(|item| view(&item)).collect(),
        Err(_) => Ok(array_columns(object.cast()?)?.map(Column::from).collect()),
    }
}
