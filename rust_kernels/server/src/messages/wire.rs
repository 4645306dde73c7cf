//! Protobuf's wire format, for the fields that hold a batch or its scores.
//!
//! prost decodes everything else. It would copy a list element by element into a vector of its
//! own, whereas a packed list of fixed-width numbers already is the array that we need.

use crate::refusal::{Code, Refusal, grouped};
use bytes::Bytes;
use calm_core::wire::{Nesting, has_more_fields};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use std::borrow::Cow;

/// An empty submessage takes two bytes when encoded, and about a hundred once decoded.
pub const MAX_FIELDS: usize = 1 << 17;

/// Decodes a request of the type `name`, unless it is a flood of fields.
pub fn decode<M: Message + Default>(
    message: Bytes,
    name: &str,
    nesting: &Nesting,
) -> Result<M, Refusal> {
    if has_more_fields(&message, nesting, MAX_FIELDS) {
        let reason = format!("the request has more than {} fields", grouped(MAX_FIELDS));
        return Err(Refusal::new(Code::ResourceExhausted, reason));
    }
    M::decode(message).map_err(|_| not_valid(name))
}

pub fn not_valid(name: &str) -> Refusal {
    Refusal::invalid(format!("the request is not a valid {name}"))
}

pub struct Field<'a> {
    pub number: u32,
    pub kind: WireType,
    /// A number's own bytes, or what follows a length.
    pub payload: &'a [u8],
}

/// A message's fields, up to its end or its first damage.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let mut rest = Some(self.0).filter(|rest| !rest.is_empty())?;
        let (number, kind) = decode_key(&mut rest).ok()?;
        let length = match kind {
            WireType::Varint => 1 + rest.iter().take(10).position(|&digit| digit < 0x80)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => decode_varint(&mut rest).ok()? as usize,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        let payload;
        (payload, self.0) = rest.split_at_checked(length)?;
        Some(Field { number, kind, payload })
    }
}

/// Each occurrence of a field. A list of numbers is their concatenation, packed or not.
pub fn payloads(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    Fields(message).filter(move |field| field.number == number).map(|field| field.payload)
}

/// The value of a `string` field, which is empty where the field is absent or damaged.
pub fn text(message: &[u8], number: u32) -> &str {
    let texts = Fields(message).filter(|field| field.kind == WireType::LengthDelimited);
    let last = texts.filter(|field| field.number == number).last();
    last.and_then(|field| str::from_utf8(field.payload).ok()).unwrap_or_default()
}

/// How the elements of a repeated field are encoded.
#[derive(Clone, Copy)]
pub enum Element {
    Varint,
    Fixed32,
    Fixed64,
    Bytes,
    Text,
}

/// The lengths of the lists numbered from 1 on, or `None` if the message is damaged. The functions
/// that read a list rely on this check.
pub fn list_lengths<const N: usize>(message: &[u8], lists: [Element; N]) -> Option<[usize; N]> {
    use WireType::{LengthDelimited, SixtyFourBit, ThirtyTwoBit, Varint};
    let (mut fields, mut lengths) = (Fields(message), [0; N]);
    for Field { number, kind, payload } in &mut fields {
        let Some(element) = lists.get(number as usize - 1) else { continue };
        let whole = |width| payload.len().is_multiple_of(width).then(|| payload.len() / width);
        lengths[number as usize - 1] += match (element, kind) {
            (Element::Varint, Varint | LengthDelimited) if payload.last() < Some(&0x80) => {
                payload.iter().filter(|&&digit| digit < 0x80).count()
            }
            (Element::Fixed32, ThirtyTwoBit | LengthDelimited) => whole(4)?,
            (Element::Fixed64, SixtyFourBit | LengthDelimited) => whole(8)?,
            (Element::Bytes, LengthDelimited) => 1,
            (Element::Text, LengthDelimited) if str::from_utf8(payload).is_ok() => 1,
            _ => return None,
        };
    }
    fields.0.is_empty().then_some(lengths)
}

/// A list of fixed-width numbers as an array. It is borrowed unless it came in several parts.
pub fn fixed_list(message: &[u8], number: u32) -> Cow<'_, [u8]> {
    let mut parts = payloads(message, number);
    let mut list = Cow::Borrowed(parts.next().unwrap_or_default());
    parts.for_each(|part| list.to_mut().extend_from_slice(part));
    list
}

pub fn varint_list(message: &[u8], number: u32) -> impl Iterator<Item = u64> {
    payloads(message, number)
        .flat_map(|part| part.split_inclusive(|&digit| digit < 0x80))
        .map(|digits| digits.iter().rev().fold(0, |sum, digit| sum << 7 | u64::from(digit & 0x7f)))
}

/// Writes what comes before `length` bytes of contents.
pub fn put_length(out: &mut Vec<u8>, number: u32, length: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// Writes bytes, text, or a packed list of fixed-width numbers.
pub fn put_slice<T: bytemuck::NoUninit>(out: &mut Vec<u8>, number: u32, values: &[T]) {
    put_length(out, number, size_of_val(values));
    out.extend_from_slice(bytemuck::cast_slice(values));
}

/// Writes a count, unless it is the default of 0.
pub fn put_count(out: &mut Vec<u8>, number: u32, count: usize) {
    if count > 0 {
        encode_key(number, WireType::Varint, out);
        encode_varint(count as u64, out);
    }
}

pub fn put_varints(out: &mut Vec<u8>, number: u32, values: impl Iterator<Item = u64>) {
    put_nested(out, number, |out| values.for_each(|value| encode_varint(value, out)));
}

/// Writes a field whose length is known only once `write` has appended its contents.
///
/// A varint may have leading zeros, so a long field's length always fills the five bytes that are
/// left for it, and its contents are never moved.
pub fn put_nested(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(number, WireType::LengthDelimited, out);
    let at = out.len();
    out.extend_from_slice(&[0; 5]);
    write(out);
    let length = out.len() - at - 5;
    if length < 0x80 {
        out[at] = length as u8;
        out.drain(at + 1..at + 5);
    } else {
        for (place, digit) in out[at..at + 5].iter_mut().enumerate() {
            *digit = (length >> (7 * place)) as u8 & 0x7f | u8::from(place < 4) << 7;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb::inference::{InferTensorContents, ModelStreamInferResponse};

    #[test]
    fn a_list_reads_the_same_packed_unpacked_or_in_parts() {
        let part = |int_contents, fp64_contents| {
            InferTensorContents { int_contents, fp64_contents, ..Default::default() }
                .encode_to_vec()
        };
        let mut message = [part(vec![-1, 300], vec![0.5]), part(vec![7], vec![2.0, 3.0])].concat();
        prost::encoding::int32::encode(2, &9, &mut message);
        prost::encoding::double::encode(7, &4.0, &mut message);
        let plain = InferTensorContents::decode(&message[..]).unwrap();

        let mut lists = [Element::Varint; 7];
        lists[6] = Element::Fixed64;
        assert_eq!(list_lengths(&message, lists), Some([0, 4, 0, 0, 0, 0, 4]));
        assert_eq!(list_lengths(&message[..message.len() - 1], lists), None);
        assert!(varint_list(&message, 2).map(|value| value as i32).eq(plain.int_contents));
        assert_eq!(*fixed_list(&message, 7), *bytemuck::cast_slice::<_, u8>(&plain.fp64_contents));
    }

    #[test]
    fn prost_reads_a_nested_field_of_any_length() {
        for length in [0, 1, 127, 128, 16_384, 3_000_000] {
            let (mut message, text) = (Vec::new(), "x".repeat(length));
            put_nested(&mut message, 1, |out| out.extend(text.bytes()));
            let read = ModelStreamInferResponse::decode(&message[..]).unwrap();
            assert_eq!(read.error_message, text);
        }
    }
}
