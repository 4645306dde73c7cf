//! Borrowing the memory of the pieces that `calm_service.data.buffers` makes of a table.
//!
//! Only tuples are looked into, so whatever a view points to lives as long as the argument does.

use crate::arrow;
use crate::objects::ObjectColumns;
use calm_core::input::arrow::ArrowColumn;
use calm_core::input::{Column, NumberType, Numbers, Values};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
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

/// The columns of one piece of a table. Each points into the piece or into `_imported`.
pub struct Columns<'a> {
    views: Vec<Column<'a>>,
    _imported: Vec<ArrowColumn>,
}

impl<'a> Columns<'a> {
    /// `piece` is a matrix of numbers or of objects, a record batch with the indexes of the wanted
    /// columns, or a tuple of columns. `names` are for messages.
    pub fn of(piece: &'a Bound<'_, PyAny>, names: &[impl AsRef<str>]) -> PyResult<Self> {
        let (mut views, mut imported) = (Vec::new(), Vec::new());
        let names = names.iter().map(AsRef::as_ref);
        if let Ok(matrix) = piece.cast::<PyUntypedArray>() {
            views.extend(array_columns(matrix)?.map(Column::from));
        } else if let Ok(objects) = piece.cast_exact::<ObjectColumns>() {
            views.extend(objects.get().columns());
        } else if let Ok(tuple) = piece.cast_exact::<PyTuple>() {
            for (source, name) in tuple.iter().zip(names) {
                views.push(view(&source, name, &mut imported)?);
            }
        } else {
            imported = arrow::import_columns(piece, names)?;
            // SAFETY: `imported` goes into `Self`.
            views.extend(imported.iter().map(|array| unsafe { unbound(array) }));
        }
        Ok(Self { views, _imported: imported })
    }

    pub fn single(source: &'a Bound<'_, PyAny>, name: &str) -> PyResult<Self> {
        let mut imported = Vec::new();
        Ok(Self { views: vec![view(source, name, &mut imported)?], _imported: imported })
    }

    pub fn all(&self) -> &[Column<'_>] {
        &self.views
    }
}

/// A vector of numbers or of objects, an Arrow array, or a tuple of codes and their dictionary.
fn view<'a>(
    source: &Bound<'_, PyAny>,
    name: &str,
    imported: &mut Vec<ArrowColumn>,
) -> PyResult<Column<'a>> {
    if source.is_instance_of::<PyUntypedArray>() {
        return Ok(numbers(source)?.into());
    }
    if let Ok(objects) = source.cast_exact::<ObjectColumns>() {
        let only =
            objects.get().columns().next().ok_or_else(|| PyValueError::new_err("no column"))?;
        // SAFETY: the object is frozen, and the piece holds it for `'a`.
        return Ok(unsafe { std::mem::transmute::<Column<'_>, Column<'a>>(only) });
    }
    let Ok(coded) = source.cast::<PyTuple>() else {
        imported.push(arrow::import_array(source, name)?);
        // SAFETY: `imported` goes into the `Columns` that lends the view out.
        return Ok(unsafe { unbound(&imported[imported.len() - 1]) });
    };
    let dictionary = Box::new(view(&coded.get_item(1)?, name, imported)?);
    let values = Values::Coded { codes: numbers(&coded.get_item(0)?)?, dictionary };
    Ok(Column { values, validity: None })
}

/// # Safety
/// The view points into the array's shared buffers, which do not move with it. It may be used only
/// while the array lives.
unsafe fn unbound<'a>(array: &ArrowColumn) -> Column<'a> {
    // SAFETY: the caller vouches for the lifetime.
    unsafe { std::mem::transmute::<Column<'_>, Column<'a>>(array.column()) }
}
