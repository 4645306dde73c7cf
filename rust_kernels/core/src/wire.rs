//! Counting a protobuf message's fields before it is decoded. An empty submessage takes two bytes
//! on the wire, and a hundred or more in memory.

use prost::encoding::{WireType, decode_key, decode_varint};

/// The numbers of a message's fields that hold messages, each with its own nesting.
pub struct Nesting(pub &'static [(u32, &'static Nesting)]);

/// Whether `message` and those nested in it have more than `limit` fields. A submessage that holds
/// no further message counts as one. Counting stops at a malformed field, as decoding does.
pub fn has_more_fields(message: &[u8], nesting: &Nesting, limit: usize) -> bool {
    if message.len() <= 2 * limit {
        return false;
    }
    let (mut waiting, mut count) = (vec![(message, nesting)], 0);
    while let Some((mut rest, Nesting(nested))) = waiting.pop() {
        while let Some((number, contents)) = next_field(&mut rest) {
            count += 1;
            if count > limit {
                return true;
            }
            let inner = nested.iter().find(|(n, inner)| *n == number && !inner.0.is_empty());
            waiting.extend(inner.map(|&(_, inner)| (contents, inner)));
        }
    }
    false
}

/// The next field's number and, if it is length-delimited, its contents.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (number, wire_type) = decode_key(rest).ok()?;
    let length = match wire_type {
        WireType::Varint => decode_varint(rest).ok().map(|_| 0)?,
        WireType::LengthDelimited => usize::try_from(decode_varint(rest).ok()?).ok()?,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        // prost skips a group and goes on, so what follows one must be counted too.
        WireType::StartGroup | WireType::EndGroup => 0,
    };
    Some((number, rest.split_off(..length)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_after_a_group_and_inside_submessages_are_counted() {
        const INNER: Nesting = Nesting(&[(1, &Nesting(&[]))]);
        let inner = [0x0a, 0].repeat(50);
        let message = [&[0x7b, 0x7c, 0x0a, 100][..], &inner].concat();
        assert!(has_more_fields(&message, &Nesting(&[(1, &INNER)]), 20));
        assert!(!has_more_fields(&message, &INNER, 20));
    }
}
