//! A batch that comes as `ScoreRequest.columns`: plain lists of numbers, booleans or text.

use crate::messages::columns::Texts;
use crate::messages::wire;
use crate::messages::wire::Element::{Fixed64, Text, Varint};
use crate::refusal::{Refusal, grouped};
use bytes::Bytes;
use calm_core::errors::quoted;
use calm_core::input::{Column, NumberType, Numbers, Validity};
use std::borrow::Cow;

// The fields of `Column`.
const NUMBERS: u32 = 1;
const INTEGERS: u32 = 2;
const BOOLEANS: u32 = 3;
const TEXTS: u32 = 4;
const NAME: u32 = 5;
const NULLS: u32 = 6;

/// A `Column` that is checked and counted, and still encoded.
pub struct List {
    message: Bytes,
    name: Bytes,
    /// Of its numbers, integers, booleans and texts.
    lengths: [usize; 4],
    has_nulls: bool,
}

enum Buffer<'a> {
    Numbers(Cow<'a, [u8]>, NumberType),
    Texts(Texts),
}

pub struct DecodedList<'a> {
    values: Buffer<'a>,
    validity: Option<Vec<u8>>,
}

impl List {
    /// `None` if the message is damaged.
    pub fn parse(message: Bytes) -> Option<Self> {
        let [lengths @ .., _, nulls] =
            wire::list_lengths(&message, [Fixed64, Fixed64, Varint, Text, Text, Varint])?;
        let name = message.slice_ref(wire::text(&message, NAME).as_bytes());
        Some(Self { message, name, lengths, has_nulls: nulls > 0 })
    }

    pub fn name(&self) -> &str {
        str::from_utf8(&self.name).unwrap_or_default()
    }

    fn rows(&self) -> usize {
        self.lengths.iter().sum()
    }

    fn error(&self, problem: impl std::fmt::Display) -> Refusal {
        Refusal::invalid(format!("{} {problem}", quoted(self.name())))
    }

    pub fn decode(&self) -> Result<DecodedList<'_>, Refusal> {
        let message = &self.message;
        let values = match self.lengths {
            [(1..), ..] => Buffer::Numbers(wire::fixed_list(message, NUMBERS), NumberType::F64),
            [_, (1..), ..] => Buffer::Numbers(wire::fixed_list(message, INTEGERS), NumberType::I64),
            [.., (1..), _] => {
                let truths = wire::varint_list(message, BOOLEANS).map(|value| u8::from(value != 0));
                Buffer::Numbers(truths.collect(), NumberType::Bool)
            }
            _ => {
                let mut texts = Texts::default();
                wire::payloads(message, TEXTS).for_each(|text| texts.push(text));
                Buffer::Texts(texts)
            }
        };
        Ok(DecodedList { values, validity: self.has_nulls.then(|| self.validity()).transpose()? })
    }

    fn validity(&self) -> Result<Vec<u8>, Refusal> {
        let nulls = || wire::varint_list(&self.message, NULLS).map(|row| row as u32 as usize);
        if let Some(row) = nulls().max().filter(|&row| row >= self.rows()) {
            return Err(self.error(format_args!("has a null at row {row}, past its end")));
        }
        let mut bits = vec![u8::MAX; self.rows().div_ceil(8)];
        nulls().for_each(|row| bits[row / 8] &= !(1 << (row % 8)));
        Ok(bits)
    }
}

impl DecodedList<'_> {
    pub fn column(&self) -> Column<'_> {
        let mut column = match &self.values {
            Buffer::Numbers(bytes, kind) => Numbers::from_bytes(bytes, *kind).into(),
            Buffer::Texts(texts) => texts.column(),
        };
        column.validity = self.validity.as_deref().map(|bits| Validity { bits, offset: 0 });
        column
    }
}

/// The rows and the decoded bytes of a batch of at least one list.
pub fn measure(lists: &[List]) -> Result<(usize, usize), Refusal> {
    if let Some(mixed) = lists.iter().find(|list| !list.lengths.contains(&list.rows())) {
        return Err(mixed.error("has values of more than one type"));
    }
    let rows = lists[0].rows();
    if let Some(odd) = lists.iter().find(|list| list.rows() != rows) {
        let (sent, first, rows) = (grouped(odd.rows()), quoted(lists[0].name()), grouped(rows));
        return Err(odd.error(format_args!("has {sent} values, but {first} has {rows}")));
    }
    Ok((rows, lists.iter().map(|list| list.message.len() + 8 * rows).sum()))
}
