//! Arrow IPC streams, to and from borrowed columns.

use crate::arrow::{ArrowColumns, arrow_columns};
use crate::framing::{bytes_of, joined, prefix};
use calm_core::input::Column;
use calm_core::ipc;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pyo3::import_exception!(calm_service.errors, InputError);

/// The stream's rows and its decoded bytes.
#[pyfunction]
fn measure_stream(stream: &Bound<'_, PyAny>) -> PyResult<(u64, u64)> {
    let size =
        ipc::measure(bytes_of(&PyUntypedBuffer::get(stream)?)?).map_err(InputError::new_err)?;
    Ok([size.rows, size.bytes].map(|count| count.try_into().unwrap_or(u64::MAX)).into())
}

/// A schema of plain columns. Its methods give `None` for what they leave to pyarrow.
#[pyclass(frozen, module = "calm_service._kernels")]
struct ArrowLayout {
    layout: ipc::Layout,
    schema: Vec<u8>,
}

#[pymethods]
impl ArrowLayout {
    /// From the message that starts a stream.
    #[staticmethod]
    fn of(schema: &[u8]) -> Option<Self> {
        ipc::Layout::of(schema).map(|layout| Self { layout, schema: schema.to_vec() })
    }

    /// The columns at `indexes` of a stream of this schema.
    fn read(
        &self,
        stream: &Bound<'_, PyAny>,
        indexes: Vec<usize>,
    ) -> PyResult<Option<ArrowColumns>> {
        let buffer = PyUntypedBuffer::get(stream)?;
        if !buffer.readonly() {
            return Err(PyValueError::new_err("the stream must be read-only"));
        }
        let views = ipc::read(bytes_of(&buffer)?, &self.layout, &indexes);
        // SAFETY: the views point into the buffer's memory, which does not move with it.
        unsafe {
            let views: Option<Vec<Column<'static>>> = std::mem::transmute(views);
            Ok(views.map(|views| ArrowColumns::new(views, buffer)))
        }
    }

    /// A record batch of this schema as a stream of at most `most_bytes`, in the protobuf field
    /// `field`; then `rest`.
    fn write<'py>(
        &self,
        batch: &Bound<'py, PyAny>,
        field: u8,
        rest: &[u8],
        most_bytes: usize,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let columns = arrow_columns(batch, (0..self.layout.width()).collect())?;
        let Some(body) = columns.as_ref().and_then(|all| ipc::write(&self.layout, all.columns()))
        else {
            return Ok(None);
        };
        let length = self.schema.len() + body.iter().map(|part| part.len()).sum::<usize>();
        if length > most_bytes {
            return Ok(None);
        }
        let prefix = prefix(field, length);
        let mut parts: Vec<&[u8]> = vec![&prefix, &self.schema];
        parts.extend(body.iter().map(AsRef::as_ref).chain([rest]));
        joined(batch.py(), &parts).map(Some)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ArrowLayout>()?;
    module.add_function(wrap_pyfunction!(measure_stream, module)?)
}
