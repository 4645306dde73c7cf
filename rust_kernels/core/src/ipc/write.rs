//! Columns as the parts of a stream, for the caller to join with one copy.

use super::flatbuffer::Builder;
use super::schema::Layout;
use super::{CONTINUATION, DICTIONARY, RECORD_BATCH, VERSION_5};
use crate::input::{Column, Numbers, Validity, Values};
use std::borrow::Cow;

type Parts<'a> = Vec<Cow<'a, [u8]>>;

/// What follows the schema in a stream of `columns`, which must have the types of `layout`.
/// `None` if a column is strided, or its offsets are out of range.
pub fn write<'a>(layout: &Layout, columns: &[Column<'a>]) -> Option<Parts<'a>> {
    let (mut parts, mut batch) = (Parts::new(), Batch::default());
    for (field, column) in layout.0.iter().zip(columns) {
        batch.push(column)?;
        if let Values::Coded { dictionary, .. } = &column.values {
            let mut entries = Batch::default();
            entries.push(dictionary)?;
            entries.finish(Some(field.dictionary?.0), &mut parts);
        }
    }
    batch.finish(None, &mut parts);
    parts.push(Cow::Borrowed(&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]));
    Some(parts)
}

#[derive(Default)]
struct Batch<'a> {
    rows: usize,
    nodes: Vec<[usize; 2]>,
    buffers: Vec<[usize; 2]>,
    body: Parts<'a>,
    body_bytes: usize,
}

impl<'a> Batch<'a> {
    fn push(&mut self, column: &Column<'a>) -> Option<()> {
        let rows = column.rows();
        let (bitmap, nulls) = column.validity.map(|bits| bitmap(bits, rows)).unwrap_or_default();
        self.rows = rows;
        self.nodes.push([rows, nulls]);
        self.buffer(bitmap);
        match &column.values {
            Values::Numbers(numbers) | Values::Coded { codes: numbers, .. } => {
                self.buffer(numbers.as_bytes()?);
            }
            Values::Texts { offsets, bytes } => {
                let (first, end) = (offsets.index(0), offsets.index(rows));
                self.buffer(counted_from(first, offsets)?);
                self.buffer(bytes.get(first as usize..end as usize)?);
            }
        }
        Some(())
    }

    fn buffer(&mut self, bytes: impl Into<Cow<'a, [u8]>>) {
        let bytes = bytes.into();
        let (length, padded) = (bytes.len(), bytes.len().next_multiple_of(8));
        self.buffers.push([self.body_bytes, length]);
        self.body_bytes += padded;
        self.body.extend([bytes, Cow::Borrowed(&[0; 8][..padded - length])]);
    }

    /// Add it to `parts`: as the dictionary `id`, or else as a record batch.
    fn finish(self, id: Option<u64>, parts: &mut Parts<'a>) {
        let mut header = Builder::new();
        let kind = if id.is_some() { DICTIONARY } else { RECORD_BATCH };
        let [_, _, mut pointer, _] = header.table(0, [VERSION_5, kind, 0, self.body_bytes as u64]);
        if let Some(id) = id {
            [_, pointer] = header.table(pointer, [id, 0]);
        }
        let [_, nodes, buffers] = header.table(pointer, [self.rows as u64, 0, 0]);
        header.pairs(nodes, &self.nodes);
        header.pairs(buffers, &self.buffers);
        let length = (header.0.len() as u32).to_le_bytes();
        parts.push([&CONTINUATION[..], &length, &header.0].concat().into());
        parts.extend(self.body);
    }
}

/// A slice's bits from bit 0 on, and how many of its rows are null.
fn bitmap(Validity { bits, offset }: Validity, rows: usize) -> (Vec<u8>, usize) {
    let byte = |index: usize| bits.get(offset / 8 + index).copied().unwrap_or(0);
    let shifted = |i| (u16::from_le_bytes([byte(i), byte(i + 1)]) >> (offset % 8)) as u8;
    let mut bitmap: Vec<u8> = (0..rows.div_ceil(8)).map(shifted).collect();
    if let Some(last) = bitmap.last_mut() {
        *last &= u8::MAX >> (rows.next_multiple_of(8) - rows);
    }
    let present: usize = bitmap.iter().map(|byte| byte.count_ones() as usize).sum();
    (bitmap, rows - present)
}

/// A slice's offsets, once the text before its `first` is left out.
fn counted_from<'a>(first: i64, offsets: &Numbers<'a>) -> Option<Cow<'a, [u8]>> {
    let mut bytes = Cow::Borrowed(offsets.as_bytes()?);
    if first != 0 && offsets.step() == 4 {
        let less = |offset: i64| (offset.wrapping_sub(first) as i32).to_le_bytes();
        offsets.map_indices(0, bytes.to_mut().as_chunks_mut().0, less);
    } else if first != 0 {
        let less = |offset: i64| offset.wrapping_sub(first).to_le_bytes();
        offsets.map_indices(0, bytes.to_mut().as_chunks_mut().0, less);
    }
    Some(bytes)
}
