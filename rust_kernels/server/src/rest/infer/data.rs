//! A tensor's `data`, flat or a list for each row, as columns.

use crate::messages::tensors::{Datatype, Elements, Tensor};
use crate::refusal::Refusal;
use crate::rest::json::{Cells, Reader, Token, Value};
use std::borrow::Cow;

pub enum Data<'a> {
    /// Little-endian and row-major.
    Raw(Cow<'a, [u8]>),
    Columns(Vec<Cells>),
}

impl Data<'_> {
    pub fn elements(&self) -> Elements<'_> {
        match self {
            Self::Raw(raw) => Elements::Raw(Cow::Borrowed(raw)),
            Self::Columns(columns) => {
                Elements::Columns(columns.iter().map(Cells::column).collect())
            }
        }
    }
}

/// The most that the tensor takes as columns, given the `length` of its JSON.
pub fn decoded_bytes(tensor: &Tensor, length: usize) -> usize {
    tensor.count().min(length).saturating_mul(8).saturating_add(length)
}

/// `list` is well-formed JSON. The tensor's width has been checked against the model.
pub fn read(tensor: &Tensor, list: &str) -> Result<Data<'static>, Refusal> {
    if let Datatype::Fp16 | Datatype::Bf16 = tensor.datatype {
        let datatype = tensor.datatype.name();
        return Err(tensor.error(format!("is {datatype}, which comes only as binary data")));
    }
    // The shape is only a claim, and an element takes at least two bytes.
    let rows = tensor.rows.min(list.len() / 2 / tensor.width.max(1));
    let room = rows * tensor.width;
    // The usual tensor, of float64 with no text among them, needs just one buffer.
    let (floats, columns) = if tensor.datatype == Datatype::Fp64 && !list.contains('"') {
        (Vec::with_capacity(8 * room), Vec::new())
    } else {
        let is_text = tensor.datatype == Datatype::Bytes;
        (Vec::new(), (0..tensor.width).map(|_| Cells::new(rows, is_text)).collect())
    };
    let mut table = Table { tensor, floats, columns, room, count: 0, column: 0 };
    let (mut reader, mut is_nested) = (Reader::new(list), false);
    reader.list("an input's \"data\"", |reader, index| {
        is_nested |= index == 0 && reader.peek() == Some(b'[');
        if !is_nested {
            return table.push(reader);
        }
        let width = reader.list("each row of nested data", |reader, _| table.push(reader))?;
        if width == tensor.width {
            return Ok(());
        }
        let problem =
            format!("has {width} elements in a row, but its shape needs {}", tensor.width);
        Err(Refusal { row: Some(index), ..tensor.error(problem) })
    })?;
    tensor.check_count(table.count, "elements in \"data\"")?;
    let Table { floats, columns, .. } = table;
    Ok(if columns.is_empty() { Data::Raw(floats.into()) } else { Data::Columns(columns) })
}

struct Table<'a> {
    tensor: &'a Tensor,
    /// The elements, while there are no `columns` to take them.
    floats: Vec<u8>,
    columns: Vec<Cells>,
    /// How many elements the columns take. Any more are only counted.
    room: usize,
    count: usize,
    /// The column that the next element belongs to.
    column: usize,
}

impl Table<'_> {
    #[inline(always)]
    fn push(&mut self, reader: &mut Reader) -> Result<(), Refusal> {
        let token = reader.token()?;
        if self.count < self.room {
            let Some(value) = value(&token, self.tensor.datatype) else {
                return Err(self.misfit(&token));
            };
            if let Some(cells) = self.columns.get_mut(self.column) {
                cells.push(value);
                self.column =
                    if self.column + 1 == self.tensor.width { 0 } else { self.column + 1 };
            } else {
                let float = if let Value::Float(float) = value { float } else { f64::NAN };
                self.floats.extend_from_slice(&float.to_le_bytes());
            }
        }
        self.count += 1;
        Ok(())
    }

    #[cold]
    fn misfit(&self, token: &Token) -> Refusal {
        let (value, datatype) = (token.described(), self.tensor.datatype.name());
        let refusal = self.tensor.error(format!("holds {value}, which is no {datatype}"));
        Refusal { row: Some(self.count / self.tensor.width), ..refusal }
    }
}

/// Text is passed on whatever the datatype, since the model's schema says what it means.
#[inline(always)]
fn value<'a>(token: &'a Token, datatype: Datatype) -> Option<Value<'a>> {
    match (token, datatype) {
        (Token::Number(spelled), Datatype::Fp64) => spelled.parse().ok().map(Value::Float),
        (Token::Number(spelled), Datatype::Fp32) => spelled.parse().ok().map(Value::Float32),
        (Token::Number(spelled), Datatype::Bytes) => Some(Value::Text(spelled)),
        (Token::Number(spelled), _) => integer(spelled, datatype),
        (Token::Text(text), _) => Some(Value::Text(text)),
        (Token::Bool(value), Datatype::Fp64) => Some(Value::Float(f64::from(*value))),
        (Token::Bool(value), Datatype::Fp32) => Some(Value::Float32(f32::from(*value))),
        (Token::Bool(value), Datatype::Bool | Datatype::Bytes) => Some(Value::Bool(*value)),
        (Token::Bool(value), _) => Some(Value::Integer(i64::from(*value))),
        (Token::Null, _) => Some(Value::Null),
        (Token::List | Token::Object, _) => None,
    }
}

/// `spelled`, if it is a whole number in the range of an integer `datatype`, or of BOOL.
fn integer(spelled: &str, datatype: Datatype) -> Option<Value<'_>> {
    let whole = || spelled.parse().ok().filter(|v: &f64| v.fract() == 0.0 && v.abs() < 9e15);
    let integer: i128 = spelled.parse().ok().or_else(|| whole().map(|float| float as i128))?;
    let bits = 8 * datatype.width();
    let range = match datatype {
        Datatype::Bool => return (0..2).contains(&integer).then_some(Value::Bool(integer == 1)),
        Datatype::Uint8 | Datatype::Uint16 | Datatype::Uint32 | Datatype::Uint64 => 0..1 << bits,
        _ => -(1 << (bits - 1))..1 << (bits - 1),
    };
    range
        .contains(&integer)
        .then(|| integer.try_into().map_or(Value::Text(spelled), Value::Integer))
}
