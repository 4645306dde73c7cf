//! The ids of a batch's rows, as the text that feedback will name them by.

use std::io::Write;

use calm_core::InputError;
use calm_core::input::{Cell, Column, match_names};

use crate::refusal::Refusal;

/// The feedback store's limit, in characters.
const LONGEST_ID: usize = 128;

/// Texts end to end. An empty one is no value.
#[derive(Default)]
pub struct Spelled {
    pub ends: Vec<i64>,
    pub bytes: Vec<u8>,
}

impl Spelled {
    /// A number is spelled as it is when matched to a text level: 7.0 is `7`.
    pub fn push(&mut self, cell: Cell) {
        let bytes = &mut self.bytes;
        let _ = match cell {
            Cell::Null | Cell::Damaged => Ok(()),
            Cell::Bool(value) => write!(bytes, "{value}"),
            Cell::Integer(value) => write!(bytes, "{value}"),
            Cell::Float32(value) => write!(bytes, "{}", value + 0.0),
            Cell::Float(value) => write!(bytes, "{}", value + 0.0),
            Cell::Text(text) => bytes.write_all(String::from_utf8_lossy(text).as_bytes()),
        };
        self.ends.push(bytes.len() as i64);
    }

    pub fn append(&mut self, other: &Self) {
        let start = self.bytes.len() as i64;
        self.ends.extend(other.ends.iter().map(|end| start + end));
        self.bytes.extend_from_slice(&other.bytes);
    }

    pub fn pad(&mut self, rows: usize) {
        self.ends.resize(self.ends.len() + rows, self.bytes.len() as i64);
    }

    pub fn size(&self) -> usize {
        8 * self.ends.len() + self.bytes.len()
    }
}

/// The place of the column `name` among a batch's `names`, matched as an input is.
pub fn id_place(names: &[impl AsRef<str>], name: &str) -> Result<usize, Refusal> {
    Ok(match_names(names, &[name])?[0])
}

/// The ids in the column `name`. One that feedback could not name is refused.
pub fn read_ids(column: &Column, name: &str) -> Result<Spelled, Refusal> {
    let mut ids = Spelled::default();
    for row in 0..column.rows() {
        let cell = column.cell(row);
        if let Some(fault) = fault(cell) {
            return Err(InputError::of_column(name, fault).in_row(row).into());
        }
        ids.push(cell);
    }
    Ok(ids)
}

fn fault(cell: Cell) -> Option<&'static str> {
    let is_exact =
        |value: f64, bits: u32| value.fract() == 0.0 && value.abs() < (1_u64 << bits) as f64;
    match cell {
        Cell::Null | Cell::Text([]) => Some("needs an id, but is missing"),
        Cell::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') && text.chars().count() <= LONGEST_ID => None,
            _ => Some("needs an id of at most 128 characters of UTF-8, with no NUL"),
        },
        Cell::Integer(_) => None,
        Cell::Float32(value) if is_exact(value.into(), f32::MANTISSA_DIGITS) => None,
        Cell::Float(value) if is_exact(value, f64::MANTISSA_DIGITS) => None,
        _ => Some("needs an id, which is text or an exact integer"),
    }
}
