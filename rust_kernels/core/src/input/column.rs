//! A borrowed column, in the layouts of NumPy and Arrow.

use super::Numbers;
use crate::definition::Label;

/// Arrow's bitmap: a set bit, counted from `offset`, means that the row has a value.
#[derive(Clone, Copy, Debug)]
pub struct Validity<'a> {
    pub bits: &'a [u8],
    pub offset: usize,
}

#[derive(Clone, Debug)]
pub enum Values<'a> {
    Numbers(Numbers<'a>),
    /// Row `i` is `bytes[offsets[i]..offsets[i + 1]]`.
    Texts {
        offsets: Numbers<'a>,
        bytes: &'a [u8],
    },
    /// Row `i` is the dictionary's row `codes[i]`, or null where that is negative.
    Coded {
        codes: Numbers<'a>,
        dictionary: Box<Column<'a>>,
    },
    Cells(&'a [Cell<'a>]),
}

#[derive(Clone, Debug)]
pub struct Column<'a> {
    pub values: Values<'a>,
    pub validity: Option<Validity<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float32(f32),
    Float(f64),
    Text(&'a [u8]),
    /// An offset or a code points outside its buffer.
    Damaged,
}

impl Cell<'_> {
    /// The cell as a numeric feature reads it: NaN when missing, `None` when it is no number.
    pub fn number(self) -> Option<f64> {
        match self {
            Cell::Null => Some(f64::NAN),
            Cell::Bool(value) => Some(f64::from(value)),
            Cell::Integer(value) => Some(value as f64),
            Cell::Float32(value) => Some(f64::from(value)),
            Cell::Float(value) => Some(value),
            Cell::Text(bytes) => {
                let text = str::from_utf8(bytes).ok()?.trim();
                text.parse().ok().or_else(|| spells_missing(text).then_some(f64::NAN))
            }
            Cell::Damaged => None,
        }
    }

    /// The cell's text, for a message.
    pub(super) fn printed(self) -> Option<String> {
        Some(match self {
            Cell::Bool(value) => Label::Bool(value).to_string(),
            Cell::Integer(value) => value.to_string(),
            Cell::Float32(value) => format!("{value:?}"),
            Cell::Float(value) => format!("{value:?}"),
            Cell::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Cell::Null | Cell::Damaged => return None,
        })
    }
}

const MISSING_WORDS: [&str; 6] = ["", "na", "n/a", "nan", "null", "?"];
/// What a spreadsheet shows where a formula has no value.
const ERROR_VALUES: [&str; 9] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"];

pub(super) fn spells_missing(trimmed: &str) -> bool {
    let words = if trimmed.starts_with('#') { &ERROR_VALUES[..] } else { &MISSING_WORDS };
    words.iter().any(|word| trimmed.eq_ignore_ascii_case(word))
}

impl<'a> From<Numbers<'a>> for Column<'a> {
    #[inline]
    fn from(numbers: Numbers<'a>) -> Self {
        Self { values: Values::Numbers(numbers), validity: None }
    }
}

impl<'a> Column<'a> {
    #[inline]
    pub fn rows(&self) -> usize {
        match &self.values {
            Values::Numbers(numbers) | Values::Coded { codes: numbers, .. } => numbers.len(),
            Values::Texts { offsets, .. } => offsets.len().saturating_sub(1),
            Values::Cells(cells) => cells.len(),
        }
    }

    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.validity.is_some_and(|Validity { bits, offset }| {
            bits.get((offset + row) / 8).is_none_or(|byte| byte >> ((offset + row) % 8) & 1 == 0)
        })
    }

    /// Set the entries of `out` whose rows, counted from `start`, are null.
    #[inline(always)]
    pub(super) fn fill_nulls<T: Copy>(&self, start: usize, out: &mut [T], null: T) {
        if self.validity.is_some() {
            for (i, slot) in out.iter_mut().enumerate() {
                *slot = std::hint::select_unpredictable(self.is_null(start + i), null, *slot);
            }
        }
    }

    #[inline(always)]
    pub fn cell(&self, row: usize) -> Cell<'a> {
        match &self.values {
            _ if self.is_null(row) => Cell::Null,
            Values::Numbers(numbers) => numbers.cell(row),
            Values::Texts { offsets, bytes } => {
                let mut ends = [0; 2];
                offsets.map_indices(row, &mut ends, |offset| offset as usize);
                bytes.get(ends[0]..ends[1]).map_or(Cell::Damaged, Cell::Text)
            }
            Values::Coded { codes, dictionary } => dictionary.entry(codes.index(row)),
            Values::Cells(cells) => cells[row],
        }
    }

    fn entry(&self, code: i64) -> Cell<'a> {
        match usize::try_from(code) {
            Ok(row) if row < self.rows() => self.cell(row),
            Ok(_) => Cell::Damaged,
            Err(_) => Cell::Null,
        }
    }

    /// `buffer.len()` rows from `start` as float64, in place or in `buffer`, and whether all
    /// could be read. Those that could not are NaN, as missing ones are.
    #[inline(always)]
    pub fn floats<'b>(&'b self, start: usize, buffer: &'b mut [f64]) -> (&'b [f64], bool) {
        let Values::Numbers(numbers) = &self.values else {
            let readable = self.parse(start, buffer);
            return (buffer, readable);
        };
        if let (Some(floats), None) = (numbers.as_floats(), self.validity) {
            return (&floats[start..start + buffer.len()], true);
        }
        numbers.widen(start, buffer);
        self.fill_nulls(start, buffer, f64::NAN);
        (buffer, true)
    }

    fn parse(&self, start: usize, out: &mut [f64]) -> bool {
        let mut readable = true;
        for (i, slot) in out.iter_mut().enumerate() {
            let number = self.cell(start + i).number();
            readable &= number.is_some();
            *slot = number.unwrap_or(f64::NAN);
        }
        readable
    }
}
