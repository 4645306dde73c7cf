//! A protobuf message's large fields, written with one copy and read with none.
//!
//! protobuf's library would copy each twice more, which costs as much as scoring it. `bytes` and
//! packed lists are both a tag, a length and the raw contents, and fields may come in any order.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMemoryView, PySlice};

/// Below this, handing the GIL to another thread costs more than the copy.
const BYTES_WORTH_DETACHING: usize = 1 << 20;

pub fn bytes_of(buffer: &PyUntypedBuffer) -> PyResult<&[u8]> {
    if buffer.len_bytes() == 0 {
        return Ok(&[]);
    }
    if !buffer.is_c_contiguous() {
        return Err(PyValueError::new_err("a buffer must be contiguous"));
    }
    // SAFETY: the exporter keeps that much memory there until the buffer is released.
    Ok(unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast(), buffer.len_bytes()) })
}

/// What comes before a field's contents.
pub fn prefix(number: u8, length: usize) -> Vec<u8> {
    let mut prefix = Vec::new();
    encode_key(number.into(), WireType::LengthDelimited, &mut prefix);
    encode_varint(length as u64, &mut prefix);
    prefix
}

/// PyO3's safe ways would clear the memory first, or copy it twice.
pub fn joined<'py>(py: Python<'py>, parts: &[&[u8]]) -> PyResult<Bound<'py, PyBytes>> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    // SAFETY: a null pointer asks for `length` bytes that nobody sees until they are filled.
    let (bytes, mut room) = unsafe {
        let bytes = ffi::PyBytes_FromStringAndSize(std::ptr::null(), length as isize);
        let bytes = Bound::from_owned_ptr_or_err(py, bytes)?;
        let first = ffi::PyBytes_AsString(bytes.as_ptr()).cast::<std::mem::MaybeUninit<u8>>();
        (bytes, std::slice::from_raw_parts_mut(first, length))
    };
    let mut fill = || {
        for part in parts {
            let slots = room.split_off_mut(..part.len()).expect("the parts were counted");
            // SAFETY: `slots` is as long as `part`, and new.
            unsafe { part.as_ptr().copy_to_nonoverlapping(slots.as_mut_ptr().cast(), part.len()) }
        }
    };
    if length < BYTES_WORTH_DETACHING {
        fill();
    } else {
        py.detach(fill);
    }
    Ok(bytes.cast_into()?)
}

/// Each C-order buffer as a field of its number, and then `rest`, a serialized message.
#[pyfunction]
fn join_fields<'py>(
    py: Python<'py>,
    fields: Vec<(u8, Bound<'py, PyAny>)>,
    rest: &[u8],
) -> PyResult<Bound<'py, PyBytes>> {
    let framed = fields.iter().map(|(number, contents)| {
        PyUntypedBuffer::get(contents).map(|buffer| (prefix(*number, buffer.len_bytes()), buffer))
    });
    let framed = framed.collect::<PyResult<Vec<_>>>()?;
    let mut parts = Vec::with_capacity(2 * framed.len() + 1);
    for (prefix, buffer) in &framed {
        parts.extend([prefix, bytes_of(buffer)?]);
    }
    parts.push(rest);
    joined(py, &parts)
}

/// The number of the length-delimited field at `at`, and where its contents start and end.
fn field_at(data: &[u8], at: usize) -> Option<(u8, usize, usize)> {
    let mut rest = Some(&data[at..]).filter(|rest| !rest.is_empty())?;
    let Ok((number, WireType::LengthDelimited)) = decode_key(&mut rest) else { return None };
    let length = decode_varint(&mut rest).ok().filter(|&length| length <= rest.len() as u64)?;
    let start = data.len() - rest.len();
    Some((number.try_into().ok()?, start, start + length as usize))
}

/// Views of the fields among `numbers` that `data` starts with, and the rest of it.
/// Whatever is repeated, out of place or malformed stays in the rest, for protobuf to judge.
#[pyfunction]
fn split_fields<'py>(
    data: &Bound<'py, PyAny>,
    numbers: &[u8],
) -> PyResult<(Bound<'py, PyDict>, Bound<'py, PyBytes>)> {
    let (py, buffer) = (data.py(), PyUntypedBuffer::get(data)?);
    let (bytes, view) = (bytes_of(&buffer)?, PyMemoryView::from(data)?);
    let (fields, mut at) = (PyDict::new(py), 0);
    while let Some((number, start, end)) = field_at(bytes, at) {
        if !numbers.contains(&number) || fields.contains(number)? {
            break;
        }
        fields.set_item(number, part(&view, start, end)?)?;
        at = end;
    }
    let whole = data.cast::<PyBytes>().ok().filter(|_| at == 0).cloned();
    Ok((fields, whole.unwrap_or_else(|| PyBytes::new(py, &bytes[at..]))))
}

/// Views of the field `number`, if `data` is nothing but that field, at most `most` times.
#[pyfunction]
fn split_repeated<'py>(
    data: &Bound<'py, PyBytes>,
    number: u8,
    most: usize,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let (bytes, mut spans, mut at) = (data.as_bytes(), Vec::new(), 0);
    while let Some((_, start, end)) =
        field_at(bytes, at).filter(|field| field.0 == number && spans.len() < most)
    {
        spans.push((start, end));
        at = end;
    }
    if at < bytes.len() {
        return Ok(Vec::new());
    }
    let view = PyMemoryView::from(data)?;
    spans.into_iter().map(|(start, end)| part(&view, start, end)).collect()
}

fn part<'py>(
    view: &Bound<'py, PyMemoryView>,
    start: usize,
    end: usize,
) -> PyResult<Bound<'py, PyAny>> {
    view.get_item(PySlice::new(view.py(), start as isize, end as isize, 1))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(join_fields, module)?)?;
    module.add_function(wrap_pyfunction!(split_repeated, module)?)?;
    module.add_function(wrap_pyfunction!(split_fields, module)?)
}
