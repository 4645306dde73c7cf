//! Reading a record batch's numbers and dictionary codes where they lie.
//!
//! A stream may start at any byte of a request. arrow-rs copies a buffer that is not aligned for its
//! type, and checks codes one at a time, which together take half as long as scoring them. The
//! predictor needs no alignment. So arrow-rs is told that such a column is fixed-size binary, which
//! has the same buffers, and the column gets its own type back afterwards.

use arrow_array::{Array, ArrayRef};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};

/// The type to decode a column as, if that is not its own.
pub fn stand_in(kind: &DataType) -> Option<DataType> {
    let stored = if let DataType::Dictionary(codes, _) = kind { codes } else { kind };
    let width = stored.primitive_width().filter(|_| stored.is_integer() || stored.is_floating())?;
    Some(DataType::FixedSizeBinary(width as i32))
}

/// A column that was decoded as the stand-in for `kind`, with its `dictionary` if it has one.
/// Its buffer may be unaligned, so it is fit only for `ArrowColumn`.
pub fn restored(
    column: &ArrayRef,
    kind: &DataType,
    dictionary: Option<&ArrayRef>,
) -> Result<ArrayData, ArrowError> {
    let data = column.to_data();
    let mut is_valid = true;
    let mut children = Vec::new();
    if let DataType::Dictionary(codes, _) = kind {
        // A stream may leave out the dictionary of a column that is all null.
        let entries =
            dictionary.map_or_else(|| ArrayData::new_empty(&DataType::Null), Array::to_data);
        let width = codes.primitive_width().unwrap_or(8);
        let least_negative = 1 << (8 * width - 1);
        is_valid = data.null_count() == data.len()
            || largest(&data.buffers()[0], width) < (entries.len() as u64).min(least_negative);
        children.push(entries);
    }
    let builder = data.into_builder().data_type(kind.clone()).child_data(children);
    if is_valid {
        // SAFETY: arrow-rs has checked the buffers' lengths, every code is in range, and
        // `ArrowColumn` reads the buffer as bytes.
        Ok(unsafe { builder.build_unchecked() })
    } else {
        // Only where a code is too large, or looks negative, does it matter which rows are null.
        builder.align_buffers(true).build()
    }
}

/// The largest of the unsigned codes. Unlike `max()`, a fold in the narrow type vectorises.
fn largest(codes: &[u8], width: usize) -> u64 {
    fn fold<const N: usize, T: Ord + Default + Into<u64>>(
        codes: &[u8],
        read: impl Fn([u8; N]) -> T,
    ) -> u64 {
        codes.as_chunks().0.iter().map(|&code| read(code)).fold(T::default(), T::max).into()
    }
    match width {
        1 => fold(codes, u8::from_le_bytes),
        2 => fold(codes, u16::from_le_bytes),
        4 => fold(codes, u32::from_le_bytes),
        _ => fold(codes, u64::from_le_bytes),
    }
}
