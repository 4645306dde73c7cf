//! Arrow IPC streams. They are measured from their headers, and then arrow-rs decodes the columns
//! that the model reads.

mod in_place;
mod messages;
mod read;

use crate::refusal::Refusal;
use arrow_ipc::{MessageHeader, RecordBatch};
use bytes::Bytes;
use calm_core::errors::quoted;
use foldhash::HashMap;
use messages::{Messages, cut_short};

const MAX_MESSAGES: usize = 10_000;

/// A stream that is measured but not yet decoded, so that it can be refused cheaply.
pub struct Stream {
    bytes: Bytes,
    pub rows: usize,
    /// With buffers decompressed and dictionaries counted.
    pub decoded_bytes: usize,
    record_batches: usize,
    /// The limit on the text that views stand for, which no header tells.
    most_viewed_bytes: usize,
}

/// Wide enough that no claim in a header overflows it.
#[derive(Default)]
struct Size {
    rows: u128,
    bytes: u128,
}

impl Stream {
    pub fn measure(bytes: Bytes, max_decoded_bytes: usize) -> Result<Self, Refusal> {
        let (mut messages, mut total) = (Messages(&bytes), Size::default());
        let (mut dictionaries, mut by_id, mut joined) = (0, HashMap::<i64, u128>::default(), 0);
        let (mut count, mut record_batches) = (0, 0);
        while let Some((message, body)) = messages.take()? {
            count += 1;
            if count > MAX_MESSAGES {
                return Err(Refusal::invalid("the Arrow stream has more than 10,000 messages"));
            }
            if let Some(dictionary) = message.header_as_dictionary_batch() {
                let size = size_of_batch(dictionary.data().ok_or_else(cut_short)?, body)?;
                let (added, whole) = (size.bytes + 8 * size.rows, by_id.entry(dictionary.id()));
                let whole = whole.and_modify(|whole| *whole += added).or_insert(added);
                // Each delta is joined to a new copy of its dictionary.
                joined += if dictionary.isDelta() { *whole } else { added };
                dictionaries += added;
            } else if let Some(batch) = message.header_as_record_batch() {
                let size = size_of_batch(batch, body)?;
                record_batches += 1;
                total.rows += size.rows;
                // Each record batch may come to hold a copy of the dictionaries.
                total.bytes += size.bytes + dictionaries;
            } else if message.header_type() != MessageHeader::Schema {
                let reason = "the Arrow stream holds something other than record batches";
                return Err(Refusal::invalid(reason));
            }
        }
        let [rows, decoded_bytes] = [total.rows, total.bytes.max(joined)]
            .map(|count| count.try_into().unwrap_or(usize::MAX));
        Ok(Self {
            bytes,
            rows,
            decoded_bytes,
            record_batches,
            most_viewed_bytes: max_decoded_bytes,
        })
    }
}

fn size_of_batch(batch: RecordBatch, body: &[u8]) -> Result<Size, Refusal> {
    let (mut bytes, is_compressed) = (0, batch.compression().is_some());
    for buffer in batch.buffers().into_iter().flatten().filter(|buffer| buffer.length() != 0) {
        let (offset, length) = (buffer.offset() as usize, buffer.length() as usize);
        let contents = body.get(offset..).and_then(|rest| rest.get(..length));
        let contents = contents.ok_or_else(cut_short)?;
        if !offset.is_multiple_of(8) {
            return Err(damaged("a buffer is not aligned to 8 bytes"));
        }
        bytes += length as u128;
        // A compressed buffer starts with its plain length, or with -1 if it was left plain.
        if is_compressed {
            let plain = i64::from_le_bytes(*contents.first_chunk().ok_or_else(cut_short)?);
            bytes += plain.max(0) as u128;
        }
    }
    Ok(Size { rows: batch.length().try_into().map_err(|_| cut_short())?, bytes })
}

fn damaged(cause: impl std::fmt::Display) -> Refusal {
    Refusal::invalid(format!("the Arrow stream is damaged: {}", quoted(&cause.to_string())))
}
