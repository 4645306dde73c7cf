//! Several requests in one message of a stream.

use crate::messages::wire::{Field, Fields, MAX_FIELDS};
use crate::refusal::{Refusal, grouped};
use bytes::Bytes;
use prost::encoding::WireType;

const BUNDLE: u32 = 15;
const MOST_BUNDLED: usize = 64;
/// The most that a bundle holds, of requests or of replies.
pub const BUNDLE_BYTES: usize = 2 << 20;

/// The requests in a bundle, or `None` if the message is a single request.
///
/// A refusal must end the stream: one reply for many requests would put all later ones out of step.
pub fn unbundle(message: &Bytes) -> Result<Option<Vec<Bytes>>, Refusal> {
    if !has_bundle(message) {
        return Ok(None);
    }
    let (mut fields, mut requests) = (Fields(message), Vec::new());
    for field in fields.by_ref().take(MOST_BUNDLED) {
        if message.len() > BUNDLE_BYTES || !is_bundled(&field) || has_bundle(field.payload) {
            return Err(bad_bundle());
        }
        requests.push(message.slice_ref(field.payload));
    }
    if fields.0.is_empty() { Ok(Some(requests)) } else { Err(bad_bundle()) }
}

fn is_bundled(field: &Field) -> bool {
    field.number == BUNDLE && field.kind == WireType::LengthDelimited
}

/// A message with more fields than are looked at here is refused as a flood when it is parsed.
fn has_bundle(message: &[u8]) -> bool {
    Fields(message).take(MAX_FIELDS + 1).any(|field| is_bundled(&field))
}

pub(super) fn bad_bundle() -> Refusal {
    Refusal::invalid(format!(
        "a bundle goes on a stream, with nothing beside it and no bundle in it, and holds at most \
         {MOST_BUNDLED} requests of {} bytes in all",
        grouped(BUNDLE_BYTES)
    ))
}
