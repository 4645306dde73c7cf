//! A column that grows a JSON value at a time.

use super::Json;
use calm_core::input::{Column, NumberType, Numbers, Validity, Values};

/// The largest integer up to which a float64 holds them all.
const EXACT_INTEGERS: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float32(f32),
    Float(f64),
    Text(&'a str),
}

impl<'a> Value<'a> {
    /// A `Token::Number`, with nothing lost: an integer too long for 64 bits stays text.
    #[inline(always)]
    pub fn number(spelled: &'a str) -> Self {
        match spelled.parse() {
            Ok(0) if spelled.starts_with('-') => Value::Float(-0.0),
            Ok(integer) => Value::Integer(integer),
            Err(_) if spelled.len() > 18 && spelled.bytes().skip(1).all(|b| b.is_ascii_digit()) => {
                Value::Text(spelled)
            }
            Err(_) => spelled.parse().map_or(Value::Text(spelled), Value::Float),
        }
    }
}

/// The values keep their type for as long as they share one. Integers among floats become floats,
/// and any other mix becomes text that means the same, as a Python list of them does.
pub struct Cells {
    store: Store,
    rows: usize,
    capacity: usize,
    /// A clear bit for each null. It is empty until the first.
    validity: Vec<u8>,
    has_text_levels: bool,
}

enum Store {
    /// A placeholder for each row, while all have been null.
    Nulls(Vec<u8>),
    Bools(Vec<u8>),
    Integers(Vec<i64>),
    Floats32(Vec<f32>),
    Floats(Vec<f64>),
    Texts {
        offsets: Vec<u64>,
        bytes: Vec<u8>,
    },
}

impl Cells {
    /// Room for exactly `rows` values.
    pub fn new(rows: usize, has_text_levels: bool) -> Self {
        let store = Store::Nulls(Vec::new());
        Self { store, rows: 0, capacity: rows, validity: Vec::new(), has_text_levels }
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        match (&mut self.store, value) {
            (Store::Floats(floats), Value::Float(float)) => floats.push(float),
            (Store::Integers(integers), Value::Integer(integer)) => integers.push(integer),
            _ => self.push_other(value),
        }
        self.rows += 1;
    }

    fn push_other(&mut self, value: Value) {
        let is_exact = |integer: &i64| integer.unsigned_abs() <= EXACT_INTEGERS;
        let (rows, capacity) = (self.rows, self.capacity);
        match (&mut self.store, value) {
            (_, Value::Null) => self.push_null(),
            (_, Value::Float(float)) if float.is_nan() => self.push_null(),
            (_, Value::Float32(float)) if float.is_nan() => self.push_null(),
            (Store::Nulls(_), Value::Bool(v)) => {
                self.store = Store::Bools(after_nulls(rows, capacity, v.into()));
            }
            (Store::Nulls(_), Value::Integer(v)) => {
                self.store = Store::Integers(after_nulls(rows, capacity, v));
            }
            (Store::Nulls(_), Value::Float32(v)) => {
                self.store = Store::Floats32(after_nulls(rows, capacity, v));
            }
            (Store::Nulls(_), Value::Float(v)) => {
                self.store = Store::Floats(after_nulls(rows, capacity, v));
            }
            (Store::Bools(bools), Value::Bool(v)) => bools.push(v.into()),
            (Store::Floats32(floats), Value::Float32(v)) => floats.push(v),
            (Store::Floats(floats), Value::Integer(v)) if is_exact(&v) => floats.push(v as f64),
            (Store::Integers(integers), Value::Float(v)) if integers.iter().all(is_exact) => {
                let mut floats = Vec::with_capacity(capacity);
                floats.extend(integers.iter().map(|&integer| integer as f64).chain([v]));
                self.store = Store::Floats(floats);
            }
            (Store::Texts { offsets, bytes }, _) => {
                spell(value, self.has_text_levels, bytes);
                offsets.push(bytes.len() as u64);
            }
            _ => {
                self.turn_into_text();
                self.push_other(value);
            }
        }
    }

    fn mark_null(&mut self, row: usize) {
        if self.validity.is_empty() {
            self.validity = vec![u8::MAX; self.capacity.div_ceil(8)];
        }
        self.validity[row / 8] &= !(1 << (row % 8));
    }

    fn push_null(&mut self) {
        self.mark_null(self.rows);
        match &mut self.store {
            Store::Nulls(bytes) | Store::Bools(bytes) => bytes.push(0),
            Store::Integers(integers) => integers.push(0),
            Store::Floats32(floats) => floats.push(0.0),
            Store::Floats(floats) => floats.push(0.0),
            Store::Texts { offsets, bytes } => offsets.push(bytes.len() as u64),
        }
    }

    fn turn_into_text(&mut self) {
        let (mut offsets, mut bytes) = (after_nulls(0, self.capacity + 1, 0), Vec::new());
        for row in 0..self.rows {
            let value = match &self.store {
                Store::Nulls(_) | Store::Texts { .. } => Value::Null,
                Store::Bools(bools) => Value::Bool(bools[row] != 0),
                Store::Integers(integers) => Value::Integer(integers[row]),
                Store::Floats32(floats) => Value::Float32(floats[row]),
                Store::Floats(floats) => Value::Float(floats[row]),
            };
            // Among floats a NaN stood for itself, but an empty text may be a level.
            if matches!(value, Value::Float(float) if float.is_nan()) {
                self.mark_null(row);
            }
            spell(value, self.has_text_levels, &mut bytes);
            offsets.push(bytes.len() as u64);
        }
        self.store = Store::Texts { offsets, bytes };
    }

    pub fn column(&self) -> Column<'_> {
        fn numbers<T: bytemuck::Pod>(values: &[T], kind: NumberType) -> Numbers<'_> {
            Numbers::from_bytes(bytemuck::cast_slice(values), kind)
        }
        let values = match &self.store {
            Store::Nulls(bytes) | Store::Bools(bytes) => {
                Values::Numbers(numbers(bytes, NumberType::Bool))
            }
            Store::Integers(integers) => Values::Numbers(numbers(integers, NumberType::I64)),
            Store::Floats32(floats) => Values::Numbers(numbers(floats, NumberType::F32)),
            Store::Floats(floats) => Values::Numbers(numbers(floats, NumberType::F64)),
            Store::Texts { offsets, bytes } => {
                Values::Texts { offsets: numbers(offsets, NumberType::U64), bytes }
            }
        };
        let bits = &self.validity;
        Column { values, validity: (!bits.is_empty()).then_some(Validity { bits, offset: 0 }) }
    }
}

/// A list with room for `capacity` values, that holds `nulls` placeholders and then `value`.
fn after_nulls<T: Copy + Default>(nulls: usize, capacity: usize, value: T) -> Vec<T> {
    let mut values = Vec::with_capacity(capacity);
    values.resize(nulls, T::default());
    values.push(value);
    values
}

fn spell(value: Value, has_text_levels: bool, out: &mut Vec<u8>) {
    match value {
        Value::Null => {}
        Value::Bool(value) if has_text_levels => out.put(if value { "true" } else { "false" }),
        Value::Bool(value) => out.put(if value { "1" } else { "0" }),
        Value::Integer(integer) => out.put_integer(integer),
        Value::Float32(float) => spell(Value::Float(float.into()), has_text_levels, out),
        Value::Float(float) if float.is_nan() => {}
        Value::Float(float) => {
            out.put_float(float);
            if out.ends_with(b".0") {
                out.truncate(out.len() - 2);
            }
        }
        Value::Text(text) => out.put(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calm_core::input::Cell;

    #[test]
    fn a_nan_stays_missing_when_its_column_turns_into_text() {
        let mut cells = Cells::new(3, true);
        for value in [Value::Float(1.5), Value::Float(f64::NAN), Value::Text("a")] {
            cells.push(value);
        }
        let found = [0, 1, 2].map(|row| cells.column().cell(row));
        assert_eq!(found, [Cell::Text(b"1.5"), Cell::Null, Cell::Text(b"a")]);
    }
}
