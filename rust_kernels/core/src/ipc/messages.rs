//! A stream's messages, and what they will decode to.

use super::flatbuffer::{Table, number};
use super::{CONTINUATION, DICTIONARY, RECORD_BATCH, SCHEMA, VERSION_5};

const MAX_MESSAGES: usize = 10_000;
const DAMAGED: &str = "the Arrow stream is cut short or damaged";

pub struct Message<'a> {
    pub kind: u64,
    pub header: Table<'a>,
    pub body: &'a [u8],
    pub has_metadata: bool,
}

/// Take the first message off `stream`. `None` at its end.
pub fn next<'a>(stream: &mut &'a [u8]) -> Result<Option<Message<'a>>, &'static str> {
    if stream.is_empty() {
        return Ok(None);
    }
    if stream.starts_with(b"ARROW1") {
        return Err("the batch is in Arrow's file format: send the stream format");
    }
    let length = number(stream, 4, 4).ok_or(DAMAGED)? as usize;
    if !stream.starts_with(&CONTINUATION) {
        return Err("the batch is not an Arrow IPC stream");
    }
    let (metadata, rest) = stream[8..].split_at_checked(length).ok_or(DAMAGED)?;
    if length == 0 {
        return rest
            .is_empty()
            .then_some(None)
            .ok_or("the Arrow stream is followed by other bytes");
    }
    let message = Table::at(metadata, 0).ok_or(DAMAGED)?;
    let scalar = |field, width| message.scalar(field, width).ok_or(DAMAGED);
    if scalar(0, 2)? != VERSION_5 {
        return Err("the Arrow stream's metadata is not of version 5");
    }
    let body;
    (body, *stream) = rest.split_at_checked(scalar(3, 8)? as usize).ok_or(DAMAGED)?;
    let header = message.table(2).ok_or(DAMAGED)?;
    Ok(Some(Message { kind: scalar(1, 1)?, header, body, has_metadata: message.has(4) }))
}

/// Wide enough that no claim in a header overflows it.
#[derive(Default)]
pub struct Size {
    pub rows: u128,
    /// With buffers decompressed and dictionaries counted.
    pub bytes: u128,
}

fn batch_size(batch: Table, body: &[u8]) -> Option<Size> {
    let mut bytes = 0;
    for [offset, length] in batch.pairs(2)? {
        bytes += length as u128;
        // A compressed buffer starts with its plain length, or with -1 if it was left plain.
        if length > 0 && batch.has(3) {
            bytes += (number(body, offset, 8)? as i64).max(0) as u128;
        }
    }
    Some(Size { rows: batch.scalar(0, 8)?.into(), bytes })
}

/// What any stream will decode to, read from its headers.
pub fn measure(mut stream: &[u8]) -> Result<Size, &'static str> {
    let (mut total, mut dictionaries) = (Size::default(), 0);
    for _ in 0..=MAX_MESSAGES {
        let Some(Message { kind, header, body, .. }) = next(&mut stream)? else {
            return Ok(Size { bytes: total.bytes.max(dictionaries), ..total });
        };
        match kind {
            SCHEMA => {}
            DICTIONARY => {
                let size =
                    header.table(1).and_then(|data| batch_size(data, body)).ok_or(DAMAGED)?;
                dictionaries += size.bytes + 8 * size.rows;
            }
            RECORD_BATCH => {
                let size = batch_size(header, body).ok_or(DAMAGED)?;
                total.rows += size.rows;
                // Each record batch may come to hold a copy of the dictionaries.
                total.bytes += size.bytes + dictionaries;
            }
            _ => return Err("the Arrow stream holds something other than record batches"),
        }
    }
    Err("the Arrow stream has more than 10,000 messages")
}
