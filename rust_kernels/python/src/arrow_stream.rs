//! A record batch as an Arrow IPC stream inside a protobuf message, written with one copy.
//!
//! The writers of pyarrow and arrow-rs take longer over a batch's schema and dictionaries than a
//! worker takes to score 8,192 rows. So arrow-rs encodes a schema once, and each batch's buffers go
//! straight from the C data interface into the message.

use crate::arrow::{BatchType, damaged, export};
use crate::framing::{joined, prefix};
use arrow_array::ffi::FFI_ArrowArray;
use arrow_buffer::bit_mask::set_bits;
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_ipc::{self as ipc, FieldNode, MessageHeader, MetadataVersion};
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema};
use flatbuffers::FlatBufferBuilder;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::borrow::Cow;
use std::ops::Range;

/// The least that the format allows, which keeps a batch of few rows small.
const ALIGNMENT: usize = 8;
const CONTINUATION: [u8; 4] = [0xff; 4];
const END: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// The message with which a stream starts. It numbers the dictionaries in the fields' order.
pub fn schema_message(fields: &Fields) -> Result<Vec<u8>, ArrowError> {
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    // Schemas that differ only in their metadata share a `BatchType`.
    let bare = fields.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let encoder =
        StreamEncoder::try_new_with_options(&Schema::new(bare.collect::<Fields>()), options)?;
    let mut stream: Vec<_> = encoder.finish()?.iter().flat_map(|part| part.to_vec()).collect();
    stream.truncate(stream.len() - END.len());
    Ok(stream)
}

/// The arrays of one message.
#[derive(Default)]
struct Body<'a> {
    nodes: Vec<FieldNode>,
    buffers: Vec<Cow<'a, [u8]>>,
}

impl<'a> Body<'a> {
    /// Adds just the array's own rows, of buffers that may hold more.
    ///
    /// # Safety
    /// `array` must be valid, and of that `kind`.
    unsafe fn add(&mut self, array: &'a FFI_ArrowArray, kind: &DataType) -> PyResult<()> {
        let (rows, offset) = (array.len(), if array.is_empty() { 0 } else { array.offset() });
        let bytes = |buffer: usize, range: Range<usize>| match range.len() {
            0 => &[][..],
            // SAFETY: each caller below asks for a part that a valid array of its kind has.
            length => unsafe {
                std::slice::from_raw_parts(array.buffer(buffer).add(range.start), length)
            },
        };
        let entries =
            |width: usize, count: usize| bytes(1, offset * width..(offset + count) * width);
        // A bitmap's bits, moved to start at a byte, and how many of them are zeros.
        let bits = |buffer: usize| {
            let mut bits = vec![0; rows.div_ceil(8)];
            let zeros =
                set_bits(&mut bits, bytes(buffer, 0..(offset + rows).div_ceil(8)), 0, offset, rows);
            (bits, zeros)
        };
        if *kind == DataType::Null {
            self.nodes.push(FieldNode::new(rows as i64, rows as i64));
            return Ok(());
        }
        let may_have_nulls = array.null_count_opt() != Some(0) && !array.buffer(0).is_null();
        let (validity, nulls) = if may_have_nulls { bits(0) } else { (Vec::new(), 0) };
        self.nodes.push(FieldNode::new(rows as i64, nulls as i64));
        self.buffers.push(validity.into());
        // An empty array need not have even its first offset.
        let ends = if rows == 0 { 0 } else { rows + 1 };
        let (offsets, text) = match kind {
            DataType::Utf8 | DataType::Binary => from_zero::<4>(entries(4, ends)),
            DataType::LargeUtf8 | DataType::LargeBinary => from_zero::<8>(entries(8, ends)),
            _ => {
                self.buffers.push(match (kind, kind.primitive_width()) {
                    (DataType::Boolean, _) => bits(1).0.into(),
                    (&DataType::FixedSizeBinary(width), _) => entries(width as usize, rows).into(),
                    (_, Some(width)) => entries(width, rows).into(),
                    _ => return Err(damaged(format!("{kind} cannot be sent"))),
                });
                return Ok(());
            }
        };
        self.buffers.extend([offsets, bytes(2, text).into()]);
        Ok(())
    }

    /// Appends a record batch of `rows` to a stream's `parts`, or else the dictionary with that id.
    fn write(
        self,
        rows: usize,
        dictionary: Option<i64>,
        builder: &mut FlatBufferBuilder,
        parts: &mut Vec<Cow<'a, [u8]>>,
    ) {
        let mut length = 0;
        let spans = self.buffers.iter().map(|buffer| {
            let span = ipc::Buffer::new(length as i64, buffer.len() as i64);
            length += buffer.len().next_multiple_of(ALIGNMENT);
            span
        });
        builder.reset();
        let batch = ipc::RecordBatchArgs {
            length: rows as i64,
            nodes: Some(builder.create_vector(&self.nodes)),
            buffers: Some(builder.create_vector(&spans.collect::<Vec<_>>())),
            ..Default::default()
        };
        let batch = ipc::RecordBatch::create(builder, &batch);
        let (header_type, header) = match dictionary {
            None => (MessageHeader::RecordBatch, batch.as_union_value()),
            Some(id) => {
                let entries = ipc::DictionaryBatchArgs { id, data: Some(batch), isDelta: false };
                let entries = ipc::DictionaryBatch::create(builder, &entries);
                (MessageHeader::DictionaryBatch, entries.as_union_value())
            }
        };
        let message = ipc::MessageArgs {
            version: MetadataVersion::V5,
            header_type,
            header: Some(header),
            bodyLength: length as i64,
            custom_metadata: None,
        };
        let message = ipc::Message::create(builder, &message);
        builder.finish(message, None);
        let metadata = builder.finished_data();
        let size = (metadata.len().next_multiple_of(ALIGNMENT) as u32).to_le_bytes();
        let head = Cow::Owned([&CONTINUATION, &size, metadata].concat());
        for part in [head].into_iter().chain(self.buffers) {
            let padding = &[0; ALIGNMENT][..part.len().wrapping_neg() % ALIGNMENT];
            parts.extend([part, padding.into()]);
        }
    }
}

/// Text's offsets, of `N` bytes each, made to start from zero; and the bytes that they spanned.
fn from_zero<const N: usize>(offsets: &[u8]) -> (Cow<'_, [u8]>, Range<usize>) {
    let read = |offset: &[u8; N]| {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(offset);
        u64::from_le_bytes(wide)
    };
    let each = offsets.as_chunks::<N>().0;
    let (Some(first), Some(last)) = (each.first().map(read), each.last().map(read)) else {
        return (Cow::Borrowed(&[0; 8][..N]), 0..0);
    };
    let mut moved = Cow::Borrowed(offsets);
    if first != 0 {
        for offset in moved.to_mut().as_chunks_mut::<N>().0 {
            let from_first = read(offset).wrapping_sub(first);
            offset.copy_from_slice(&from_first.to_le_bytes()[..N]);
        }
    }
    (moved, first as usize..last as usize)
}

/// A pyarrow record batch of that `kind` as a stream in the field `number`, and then `rest`, an
/// encoded message. `None` if the stream is over `most_bytes`, which is known before it is copied.
#[pyfunction]
fn join_stream<'py>(
    number: u8,
    batch: &Bound<'py, PyAny>,
    kind: &BatchType,
    rest: &[u8],
    most_bytes: usize,
) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let (array, mut builder) = (export(batch)?, FlatBufferBuilder::new());
    let (mut parts, mut columns) = (vec![Cow::Borrowed(kind.schema_message()?)], Body::default());
    let mut ids = 0..;
    for (index, field) in kind.fields.iter().enumerate() {
        let (column, mut stored) = (array.child(index), field.data_type());
        // SAFETY: pyarrow has validated the batch, and the caller gives its type.
        unsafe {
            if let DataType::Dictionary(codes, values) = stored {
                let entries = column.dictionary().ok_or_else(|| damaged("it has no dictionary"))?;
                let mut body = Body::default();
                body.add(entries, values)?;
                body.write(entries.len(), ids.next(), &mut builder, &mut parts);
                stored = codes;
            }
            columns.add(column, stored)?;
        }
    }
    columns.write(array.len(), None, &mut builder, &mut parts);
    let stream = parts.iter().map(AsRef::as_ref).chain([&END[..]]);
    let length = stream.clone().map(<[u8]>::len).sum();
    if length > most_bytes {
        return Ok(None);
    }
    let prefix = prefix(number, length);
    let parts: Vec<_> = [&prefix[..]].into_iter().chain(stream).chain([rest]).collect();
    joined(batch.py(), &parts).map(Some)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(join_stream, module)?)
}
