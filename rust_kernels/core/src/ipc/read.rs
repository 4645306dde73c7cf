//! Borrowing a stream's columns where they lie.
//!
//! `None` stands for all that is unusual or invalid, which the caller leaves to pyarrow to judge.

use super::flatbuffer::Table;
use super::messages::{Message, next};
use super::schema::{Field, Layout, Plain};
use super::{DICTIONARY, RECORD_BATCH};
use crate::input::{Cell, Column, NumberType, Numbers, Validity, Values};
use std::collections::BTreeMap;

/// An array's buffers, as yet unchecked.
struct Array<'a> {
    rows: usize,
    nulls: usize,
    bitmap: &'a [u8],
    numbers: &'a [u8],
    text: &'a [u8],
}

/// The columns at `indexes`. After its schema, `stream` must hold the dictionaries in order, and then
/// one record batch, none of them compressed or empty.
pub fn read<'a>(
    mut stream: &'a [u8],
    layout: &Layout,
    indexes: &[usize],
) -> Option<Vec<Column<'a>>> {
    next(&mut stream).ok()?;
    let mut take = || next(&mut stream).ok()?.filter(|message| !message.has_metadata);
    let mut dictionaries = BTreeMap::new();
    for (id, kind) in layout.0.iter().filter_map(|field| field.dictionary) {
        let Message { header, body, .. } = take().filter(|message| message.kind == DICTIONARY)?;
        let entries = arrays(header.table(1)?, body, [kind].into_iter())?.pop()?;
        let is_delta = header.scalar(2, 1)? != 0;
        if header.scalar(0, 8)? != id || is_delta || dictionaries.insert(id, entries).is_some() {
            return None;
        }
    }
    let Message { header, body, .. } = take().filter(|message| message.kind == RECORD_BATCH)?;
    if next(&mut stream).ok()?.is_some() {
        return None;
    }
    let stored = arrays(header, body, layout.0.iter().map(|field| field.stored))?;
    let column = |&index: &usize| {
        let Field { stored: kind, dictionary } = layout.0.get(index)?;
        let column = checked(&stored[index], *kind)?;
        let &Some((id, kind)) = dictionary else { return Some(column) };
        coded(&column, checked(&dictionaries[&id], kind)?)
    };
    indexes.iter().map(column).collect()
}

fn arrays<'a>(
    batch: Table,
    body: &'a [u8],
    kinds: impl Iterator<Item = Plain>,
) -> Option<Vec<Array<'a>>> {
    let rows = batch.scalar(0, 8)? as usize;
    if rows == 0 || batch.has(3) || !batch.vector(4, 8)?.1.is_empty() {
        return None;
    }
    let (mut nodes, mut buffers) = (batch.pairs(1)?, batch.pairs(2)?);
    let mut buffer = || {
        let [at, length] = buffers.next().filter(|[at, _]| at.is_multiple_of(8))?;
        body.get(at..)?.get(..length)
    };
    let array = |kind: Plain| {
        let [_, nulls] = nodes.next().filter(|&[length, _]| length == rows)?;
        let (bitmap, numbers) = (buffer()?, buffer()?);
        Some(Array {
            rows,
            nulls,
            bitmap,
            numbers,
            text: if kind.is_text { buffer()? } else { &[] },
        })
    };
    kinds.map(array).collect()
}

fn checked<'a>(array: &Array<'a>, kind: Plain) -> Option<Column<'a>> {
    let &Array { rows, nulls, bitmap, numbers, text } = array;
    let length = rows.checked_add(kind.is_text.into())?.checked_mul(kind.numbers.width())?;
    let bytes = numbers.get(..length)?;
    let numbers = Numbers::from_bytes(bytes, kind.numbers);
    let values = match kind {
        Plain { is_text: false, .. } => Values::Numbers(numbers),
        Plain { numbers: NumberType::I32, .. } if !are_texts::<4>(bytes, text) => return None,
        Plain { numbers: NumberType::I64, .. } if !are_texts::<8>(bytes, text) => return None,
        _ => Values::Texts { offsets: numbers, bytes: text },
    };
    if nulls == 0 {
        return Some(Column { values, validity: None });
    }
    let (last, whole) = bitmap.get(..rows.div_ceil(8))?.split_last()?;
    let ones = whole
        .iter()
        .chain([&(last << (8 * whole.len() + 8 - rows))])
        .map(|b| b.count_ones() as usize)
        .sum::<usize>();
    (rows - ones == nulls)
        .then_some(Column { values, validity: Some(Validity { bits: bitmap, offset: 0 }) })
}

fn unsigned<const WIDTH: usize>(bytes: &[u8]) -> impl Iterator<Item = u64> + Clone {
    bytes.as_chunks::<WIDTH>().0.iter().map(|number| {
        let mut wide = [0; 8];
        wide[..WIDTH].copy_from_slice(number);
        u64::from_le_bytes(wide)
    })
}

/// Whether `offsets` cut UTF-8 between its characters. A negative one is past any message's end.
fn are_texts<const WIDTH: usize>(offsets: &[u8], text: &[u8]) -> bool {
    let mut offsets = unsigned::<WIDTH>(offsets).map(|offset| offset as usize);
    let Ok(text) = str::from_utf8(text) else { return false };
    i32::try_from(text.len()).is_ok()
        && offsets.clone().is_sorted()
        && offsets.all(|offset| text.is_char_boundary(offset))
}

/// `codes` with their dictionary, if each that is not null points into it.
fn coded<'a>(codes: &Column<'a>, dictionary: Column<'a>) -> Option<Column<'a>> {
    let Values::Numbers(numbers) = codes.values else { return None };
    let (bytes, width) = (numbers.as_bytes()?, numbers.step());
    // Unlike `max()`, a fold in the narrow type vectorises.
    let largest = match width {
        1 => bytes.iter().copied().fold(0, u8::max).into(),
        2 => unsigned::<2>(bytes).fold(0, |most: u16, code| most.max(code as u16)).into(),
        4 => unsigned::<4>(bytes).fold(0, |most: u32, code| most.max(code as u32)).into(),
        _ => unsigned::<8>(bytes).fold(0, u64::max),
    };
    let entries = dictionary.rows();
    let is_valid = |row| match codes.cell(row) {
        Cell::Integer(code) => (0..entries as i128).contains(&code),
        _ => true,
    };
    // Only where a code is too large, or looks negative, does it matter which rows are null.
    let all_small = largest < (entries as u64).min(1 << (8 * width - 1));
    (all_small || (0..numbers.len()).all(is_valid)).then(|| Column {
        values: Values::Coded { codes: numbers, dictionary: Box::new(dictionary) },
        validity: codes.validity,
    })
}
