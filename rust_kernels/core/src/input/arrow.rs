//! Arrow arrays as columns. They come from the C data interface or from an IPC stream.

use super::{Column, NumberType, Numbers, Validity, Values};
use crate::errors::InputError;
use arrow_array::temporal_conversions::{date32_to_datetime, timestamp_s_to_datetime};
use arrow_array::{Array, LargeBinaryArray, UInt8Array};
use arrow_buffer::{BooleanBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, TimeUnit};
use std::borrow::Cow;
use std::fmt::Display;

/// Views may all point at the same bytes, and each is copied.
const MOST_SHARING: usize = 64;

/// An array that the kernels can read in place.
pub struct ArrowColumn {
    data: ArrayData,
    dictionary: Option<Box<Self>>,
    is_boolean: bool,
}

/// Refuse an extension type: what it stores, such as a period's ordinal, is not what it means.
pub fn check_field(field: &Field) -> Result<(), InputError> {
    match field.metadata().get(EXTENSION_TYPE_NAME_KEY) {
        Some(kind) => Err(unusable(field.name(), format!("extension<{}>", kind.escape_debug()))),
        None => Ok(()),
    }
}

fn unusable(name: &str, kind: impl Display) -> InputError {
    let kind: String = kind.to_string().chars().take(80).collect();
    InputError::of_column(name, format!("holds {kind}, which cannot be read as numbers or text"))
}

impl ArrowColumn {
    /// Numbers, text and their dictionaries stay where they are. Decimals, dates, times and views
    /// become the text that they stand for. The buffers need not have been validated.
    pub fn new(data: ArrayData, name: &str) -> Result<Self, InputError> {
        let damaged = || InputError::of_column(name, "is a damaged Arrow array");
        let (mut dictionary, is_boolean) = (None, *data.data_type() == DataType::Boolean);
        let data = match data.data_type() {
            DataType::Dictionary(..) => {
                let entries = data.child_data().first().ok_or_else(damaged)?;
                dictionary = Some(Box::new(Self::new(entries.clone(), name)?));
                data
            }
            kind if number_type(kind).is_some() => data,
            DataType::Null => LargeBinaryArray::new_null(data.len()).into_data(),
            DataType::Boolean => unpacked(&data).ok_or_else(damaged)?,
            DataType::Utf8View | DataType::BinaryView => {
                viewed(&data, name)?.ok_or_else(damaged)?
            }
            kind => {
                let (width, spell) = speller(kind).ok_or_else(|| {
                    let words = kind.to_string();
                    let head = words.split('(').next().unwrap_or_default().to_lowercase();
                    unusable(
                        name,
                        if kind.is_nested() { head } else { words.escape_debug().to_string() },
                    )
                })?;
                let cells = entries(&data, width, 0).ok_or_else(damaged)?.chunks_exact(width);
                texts(&data, cells.map(|cell| Some(spell(cell)))).ok_or_else(damaged)?
            }
        };
        let column = Self { data, dictionary, is_boolean };
        column.view().ok_or_else(damaged)?;
        Ok(column)
    }

    pub fn column(&self) -> Column<'_> {
        self.view().expect("`new` has tried it")
    }

    fn view(&self) -> Option<Column<'_>> {
        let data = &self.data;
        let kind = match data.data_type() {
            _ if self.is_boolean => NumberType::Bool,
            DataType::Dictionary(codes, _) => number_type(codes)?,
            kind => number_type(kind)?,
        };
        let is_text = matches!(
            data.data_type(),
            DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary
        );
        let numbers = Numbers::from_bytes(entries(data, kind.width(), is_text.into())?, kind);
        let values = match &self.dictionary {
            Some(entries) => {
                Values::Coded { codes: numbers, dictionary: Box::new(entries.view()?) }
            }
            None if is_text => Values::Texts { offsets: numbers, bytes: data.buffers().get(1)? },
            None => Values::Numbers(numbers),
        };
        let nulls = data.nulls().filter(|nulls| nulls.null_count() > 0);
        let validity =
            nulls.map(|nulls| Validity { bits: nulls.validity(), offset: nulls.offset() });
        Some(Column { values, validity })
    }
}

/// The type of an array's numbers or, for text, of its offsets.
fn number_type(kind: &DataType) -> Option<NumberType> {
    Some(match kind {
        DataType::Int8 => NumberType::I8,
        DataType::Int16 => NumberType::I16,
        DataType::Int32 | DataType::Utf8 | DataType::Binary => NumberType::I32,
        DataType::Int64 | DataType::LargeUtf8 | DataType::LargeBinary => NumberType::I64,
        DataType::UInt8 => NumberType::U8,
        DataType::UInt16 => NumberType::U16,
        DataType::UInt32 => NumberType::U32,
        DataType::UInt64 => NumberType::U64,
        DataType::Float16 => NumberType::F16,
        DataType::Float32 => NumberType::F32,
        DataType::Float64 => NumberType::F64,
        _ => return None,
    })
}

/// The bytes of the array's entries in its first buffer, and of `more` after them.
fn entries(data: &ArrayData, width: usize, more: usize) -> Option<&[u8]> {
    if data.is_empty() {
        return Some(&[]);
    }
    let from_offset = data.buffers().first()?.get(data.offset().checked_mul(width)?..)?;
    from_offset.get(..data.len().checked_add(more)?.checked_mul(width)?)
}

/// A byte for each bit.
fn unpacked(data: &ArrayData) -> Option<ArrayData> {
    let bits = data.buffers().first()?;
    (data.offset().checked_add(data.len())?.div_ceil(8) <= bits.len()).then_some(())?;
    let bits = BooleanBuffer::new(bits.clone(), data.offset(), data.len());
    let bytes = bits.iter().map(u8::from).collect();
    Some(UInt8Array::try_new(bytes, data.nulls().cloned()).ok()?.into_data())
}

/// An array of `cells` with the nulls of `data`, unless some other cell has no text.
fn texts<'a>(
    data: &ArrayData,
    cells: impl Iterator<Item = Option<Cow<'a, [u8]>>>,
) -> Option<ArrayData> {
    let cells = cells
        .enumerate()
        .map(|(row, cell)| if data.is_null(row) { Some(None) } else { cell.map(Some) });
    Some(cells.collect::<Option<LargeBinaryArray>>()?.into_data())
}

fn viewed(data: &ArrayData, name: &str) -> Result<Option<ArrayData>, InputError> {
    let Some(views) = entries(data, 16, 0) else { return Ok(None) };
    let views = views.as_chunks::<16>().0;
    // A view is its length, and then up to 12 bytes, or else a prefix, a buffer and a start.
    let word = |view: &[u8; 16], i: usize| u32::from_le_bytes(view.as_chunks().0[i]) as usize;
    let valid = views.iter().enumerate().filter(|&(row, _)| data.is_valid(row));
    let total: usize = valid.map(|(_, view)| word(view, 0)).sum();
    let held: usize = data.buffers().iter().map(arrow_buffer::Buffer::len).sum();
    if total > MOST_SHARING * held {
        return Err(InputError::of_column(
            name,
            format!("views {total} bytes of text in only {held}"),
        ));
    }
    let cells = views.iter().map(|view| match word(view, 0) {
        length @ ..=12 => Some(&view[4..][..length]),
        length => data.buffers().get(1 + word(view, 2))?.get(word(view, 3)..)?.get(..length),
    });
    Ok(texts(data, cells.map(|cell| cell.map(Cow::Borrowed))))
}

type Speller = Box<dyn Fn(&[u8]) -> Cow<[u8]>>;

/// For a type of fixed width that means what its text means: that width, and a cell's text.
fn speller(kind: &DataType) -> Option<(usize, Speller)> {
    let spell: Box<dyn Fn(i256) -> Option<String>> = match *kind {
        DataType::FixedSizeBinary(width @ 1..) => {
            return Some((width as usize, Box::new(|cell| cell.into())));
        }
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => Box::new(move |digits| Some(decimal(digits, scale))),
        DataType::Date32 => Box::new(|days| date(days.as_i128())),
        DataType::Date64 => Box::new(|ms| date(ms.as_i128().div_euclid(86_400_000))),
        DataType::Time32(unit) | DataType::Time64(unit) => Box::new(move |ticks| {
            moment(ticks, unit)?.strip_prefix("1970-01-01 ").map(str::to_owned)
        }),
        DataType::Timestamp(unit, None) => Box::new(move |ticks| moment(ticks, unit)),
        DataType::Timestamp(unit, Some(ref zone)) if &**zone == "UTC" => {
            Box::new(move |ticks| Some(moment(ticks, unit)? + "Z"))
        }
        _ => return None,
    };
    let of_cell: Speller = Box::new(move |cell| {
        let mut wide = [if cell.last() > Some(&127) { 255 } else { 0 }; 32];
        wide[..cell.len()].copy_from_slice(cell);
        let number = i256::from_le_bytes(wide);
        spell(number)
            .unwrap_or_else(|| format!("<value out of range: {number}>"))
            .into_bytes()
            .into()
    });
    Some((kind.primitive_width()?, of_cell))
}

fn decimal(digits: i256, scale: i8) -> String {
    let text = digits.to_string();
    let (sign, digits) = text.split_at(digits.is_negative().into());
    match usize::try_from(scale) {
        Ok(0) => text,
        Ok(scale) => {
            let padded = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = padded.split_at(padded.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        Err(_) => format!("{text}E+{}", scale.unsigned_abs()),
    }
}

fn date(days: i128) -> Option<String> {
    Some(date32_to_datetime(days.try_into().ok()?)?.date().to_string())
}

/// As in `2024-03-01 08:30:00.000`, with as many decimals as the unit has.
fn moment(ticks: i256, unit: TimeUnit) -> Option<String> {
    let places = match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    let (ticks, per_second) = (ticks.as_i128() as i64, 10_i64.pow(places as u32));
    let whole = timestamp_s_to_datetime(ticks.div_euclid(per_second))?;
    let fraction = ticks.rem_euclid(per_second);
    Some(if places == 0 { whole.to_string() } else { format!("{whole}.{fraction:0places$}") })
}
