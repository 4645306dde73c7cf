//! How a schema's columns lie in their buffers.

use super::SCHEMA;
use super::flatbuffer::Table;
use super::messages::next;
use crate::input::NumberType::{self, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

#[derive(Clone, Copy)]
pub struct Plain {
    /// Of the values or, for text, of their offsets.
    pub numbers: NumberType,
    pub is_text: bool,
}

pub struct Field {
    pub stored: Plain,
    /// Where `stored` are codes: their dictionary's id, and what it holds.
    pub dictionary: Option<(u64, Plain)>,
}

pub struct Layout(pub(super) Vec<Field>);

impl Layout {
    /// `None` unless `stream` starts with a little-endian schema whose columns are all plain.
    pub fn of(mut stream: &[u8]) -> Option<Self> {
        let message = next(&mut stream).ok()??;
        if message.kind != SCHEMA || message.header.scalar(0, 2)? != 0 {
            return None;
        }
        message.header.tables(1)?.map(|table| field(table?)).collect::<Option<_>>().map(Self)
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }
}

fn field(table: Table) -> Option<Field> {
    let (numbers, is_text) = match table.scalar(2, 1)? {
        2 => (integer(table.table(3)?)?, false),
        3 => (*[F16, F32, F64].get(table.table(3)?.scalar(0, 2)? as usize)?, false),
        5 => (I32, true),
        20 => (I64, true),
        _ => return None,
    };
    let values = Plain { numbers, is_text };
    if !table.has(4) {
        return Some(Field { stored: values, dictionary: None });
    }
    let encoding = table.table(4)?;
    let stored = Plain { numbers: integer(encoding.table(1)?)?, is_text: false };
    Some(Field { stored, dictionary: Some((encoding.scalar(0, 8)?, values)) })
}

fn integer(table: Table) -> Option<NumberType> {
    let types = if table.scalar(1, 1)? == 0 { [U8, U16, U32, U64] } else { [I8, I16, I32, I64] };
    let bits = table.scalar(0, 4)?;
    types.into_iter().find(|kind| 8 * kind.width() as u64 == bits)
}
