//! Borrowing a record batch's columns in one step, through Arrow's C data interface.
//!
//! Asking pyarrow for each column's buffers takes longer than scoring a small batch.

use calm_core::input::{Column, NumberType, Numbers, Validity, Values};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{CStr, c_char};

/// The leading fields of the interface's `ArrowSchema`.
#[repr(C)]
struct Schema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const c_char,
    flags: i64,
    n_children: i64,
    children: *const *const Schema,
    dictionary: *const Schema,
}

/// The leading fields of the interface's `ArrowArray`.
#[repr(C)]
struct Array {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const u8,
    children: *const *const Array,
    dictionary: *const Array,
}

#[pyclass(frozen, module = "calm_service._kernels")]
pub struct ArrowColumns {
    /// They point into `_owner`'s memory, and leave only through `columns`.
    views: Vec<Column<'static>>,
    _owner: Box<dyn Send + Sync>,
}

impl ArrowColumns {
    /// # Safety
    /// What `views` point to must stay as it is while `owner` lives.
    pub unsafe fn new(views: Vec<Column<'static>>, owner: impl Send + Sync + 'static) -> Self {
        Self { views, _owner: Box::new(owner) }
    }

    pub fn columns(&self) -> &[Column<'_>] {
        &self.views
    }
}

/// The type of a format's numbers or, for text, of its offsets.
fn number_type(format: &[u8]) -> Option<NumberType> {
    Some(match format {
        b"c" => NumberType::I8,
        b"C" => NumberType::U8,
        b"s" => NumberType::I16,
        b"S" => NumberType::U16,
        b"i" | b"u" => NumberType::I32,
        b"I" => NumberType::U32,
        b"l" | b"U" => NumberType::I64,
        b"L" => NumberType::U64,
        b"f" => NumberType::F32,
        b"g" => NumberType::F64,
        _ => return None,
    })
}

/// `None` for a column that is empty, has metadata, or is not numbers, text or their dictionary.
///
/// # Safety
/// The two must describe one array whose buffers are as long as its length and last offset say,
/// and which lives for `'a`.
unsafe fn view<'a>(schema: &Schema, array: &Array) -> Option<Column<'a>> {
    let (rows, offset) = (usize::try_from(array.length).ok()?, usize::try_from(array.offset).ok()?);
    if rows == 0 || !schema.metadata.is_null() {
        return None;
    }
    // SAFETY: by the interface, these formats have a bitmap that may be null, then the numbers or
    // offsets, and for text then its bytes.
    unsafe {
        let format = CStr::from_ptr(schema.format).to_bytes();
        let (kind, is_text) = (number_type(format)?, matches!(format, b"u" | b"U"));
        let width = kind.width();
        let bytes = |buffer: usize, length: usize| {
            let first = *array.buffers.add(buffer);
            (!first.is_null()).then(|| std::slice::from_raw_parts(first, length))
        };
        let first = (*array.buffers.add(1)).add(offset * width);
        let numbers = Numbers::from_raw(first, width as isize, rows + usize::from(is_text), kind);
        let values = if is_text {
            let length = usize::try_from(numbers.index(rows)).ok()?;
            Values::Texts { offsets: numbers, bytes: bytes(2, length).unwrap_or_default() }
        } else if let Some(entries) = schema.dictionary.as_ref() {
            let dictionary = Box::new(view(entries, array.dictionary.as_ref()?)?);
            Values::Coded { codes: numbers, dictionary }
        } else {
            Values::Numbers(numbers)
        };
        let bitmap = bytes(0, (offset + rows).div_ceil(8)).filter(|_| array.null_count != 0);
        Some(Column { values, validity: bitmap.map(|bits| Validity { bits, offset }) })
    }
}

/// The columns at `indexes` of a pyarrow record batch, or `None` if `view` declines one.
#[pyfunction]
pub fn arrow_columns(
    batch: &Bound<'_, PyAny>,
    indexes: Vec<usize>,
) -> PyResult<Option<ArrowColumns>> {
    // The interface carries no buffer's length, so pyarrow vouches for them.
    batch.call_method0("validate")?;
    let (schema, owner): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        batch.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<Schema>();
    let array = owner.pointer_checked(Some(c"arrow_array"))?.cast::<Array>();
    // SAFETY: the capsules' names vouch for their contents, which live until they are dropped.
    // `owner` is kept beside the views.
    let views: Option<Vec<_>> = unsafe {
        let (schema, array) = (schema.as_ref(), array.as_ref());
        let child = |&index: &usize| {
            (array.offset == 0 && index < array.n_children as usize)
                .then(|| view(&**schema.children.add(index), &**array.children.add(index)))?
        };
        indexes.iter().map(child).collect()
    };
    Ok(views.map(|views| ArrowColumns { views, _owner: Box::new(owner.unbind()) }))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ArrowColumns>()?;
    module.add_function(wrap_pyfunction!(arrow_columns, module)?)
}
