//! Borrowing pyarrow's arrays and record batches through Arrow's C data interface.

use crate::arrow_stream::schema_message;
use crate::errors::input_error;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Fields};
use calm_core::InputError;
use calm_core::errors::quoted;
use calm_core::input::arrow::ArrowColumn;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::fmt::Display;
use std::sync::OnceLock;

pub fn damaged(error: impl Display) -> PyErr {
    input_error(InputError::new(format!(
        "the Arrow data is damaged: {}",
        quoted(&error.to_string())
    )))
}

fn data_type(schema: &Bound<'_, PyCapsule>) -> PyResult<DataType> {
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    // SAFETY: the capsule's name vouches for its contents, and it is alive here.
    DataType::try_from(unsafe { schema.as_ref() }).map_err(damaged)
}

/// The interface carries no buffer's length, so pyarrow vouches for them.
fn validate(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = object.py();
    object.call_method0(intern!(py, "validate")).map(drop).map_err(|error| damaged(error.value(py)))
}

/// A record batch without its schema, whose export would take as long again.
pub fn export(batch: &Bound<'_, PyAny>) -> PyResult<FFI_ArrowArray> {
    validate(batch)?;
    let mut array = FFI_ArrowArray::empty();
    let address = (&raw mut array).expose_provenance();
    batch.call_method1(intern!(batch.py(), "_export_to_c"), (address,))?;
    Ok(array)
}

fn import(object: &Bound<'_, PyAny>) -> PyResult<ArrayData> {
    validate(object)?;
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        object.call_method0(intern!(object.py(), "__arrow_c_array__"))?.extract()?;
    let kind = data_type(&schema)?;
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: the capsule's name vouches for its contents, and it is alive here. `from_raw` moves
    // the array out, and leaves a released one behind.
    unsafe { from_ffi_and_data_type(FFI_ArrowArray::from_raw(array.as_ptr()), kind) }
        .map_err(damaged)
}

pub fn import_array(array: &Bound<'_, PyAny>, name: &str) -> PyResult<ArrowColumn> {
    ArrowColumn::new(import(array)?, name).map_err(input_error)
}

/// The type of a schema's record batches. Reading it takes longer than scoring a row.
#[pyclass(frozen, module = "calm_service._kernels")]
pub struct BatchType {
    pub fields: Fields,
    schema_message: OnceLock<Result<Vec<u8>, ArrowError>>,
}

#[pymethods]
impl BatchType {
    #[new]
    fn new(schema: &Bound<'_, PyAny>) -> PyResult<Self> {
        match data_type(schema.call_method0("__arrow_c_schema__")?.cast()?)? {
            DataType::Struct(fields) => Ok(Self { fields, schema_message: OnceLock::new() }),
            other => Err(damaged(format!("its schema is {other}"))),
        }
    }
}

impl BatchType {
    pub fn schema_message(&self) -> PyResult<&[u8]> {
        self.schema_message.get_or_init(|| schema_message(&self.fields)).as_deref().map_err(damaged)
    }
}

/// The wanted columns of a `calm_service.data.columns.BatchColumns`. Importing a batch whole takes
/// less time than column by column.
pub fn import_columns<'n>(
    wanted: &Bound<'_, PyAny>,
    names: impl Iterator<Item = &'n str>,
) -> PyResult<Vec<ArrowColumn>> {
    let py = wanted.py();
    let (batch, kind) =
        (wanted.getattr(intern!(py, "batch"))?, wanted.getattr(intern!(py, "type"))?);
    let indexes: Vec<usize> = wanted.getattr(intern!(py, "indexes"))?.extract()?;
    let array = export(&batch)?;
    let kind = DataType::Struct(kind.cast::<BatchType>()?.get().fields.clone());
    // SAFETY: pyarrow has just filled the array in, and `BatchColumns` holds its batch's type.
    let (.., children) =
        unsafe { from_ffi_and_data_type(array, kind) }.map_err(damaged)?.into_parts();
    let mut children: Vec<_> = children.into_iter().map(Some).collect();
    let mut columns = Vec::with_capacity(indexes.len());
    for (index, name) in indexes.into_iter().zip(names) {
        let data = children.get_mut(index).and_then(Option::take);
        let column = ArrowColumn::new(data.ok_or_else(|| damaged("a column is absent"))?, name);
        columns.push(column.map_err(input_error)?);
    }
    Ok(columns)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<BatchType>()
}
