//! Cutting a stream into its messages.
//!
//! arrow-rs's own stream readers decode every dictionary as they meet it, and so would decompress
//! a stream before it could be measured.

use crate::refusal::Refusal;
use arrow_ipc::{Message, MetadataVersion, root_as_message_with_opts};
use flatbuffers::VerifierOptions;

const CONTINUATION: [u8; 4] = [0xff; 4];
/// Enough for a schema of 65,536 dictionary columns.
const MAX_TABLES: usize = 5 << 16;

/// What is left of a stream.
pub struct Messages<'a>(pub &'a [u8]);

impl<'a> Messages<'a> {
    /// The next message and its body, or `None` at the stream's end.
    pub fn take(&mut self) -> Result<Option<(Message<'a>, &'a [u8])>, Refusal> {
        if self.0.is_empty() {
            return Ok(None);
        }
        if self.0.starts_with(b"ARROW1") {
            let reason = "the batch is in Arrow's file format: send the stream format";
            return Err(Refusal::invalid(reason));
        }
        let (&[marker @ .., a, b, c, d], rest) =
            self.0.split_first_chunk::<8>().ok_or_else(cut_short)?;
        if marker != CONTINUATION {
            return Err(Refusal::invalid("the batch is not an Arrow IPC stream"));
        }
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        let (metadata, rest) = rest.split_at_checked(length).ok_or_else(cut_short)?;
        match (length, rest) {
            (0, []) => return Ok(None),
            (0, _) => return Err(Refusal::invalid("the Arrow stream is followed by other bytes")),
            _ => {}
        }
        // A flatbuffer may point at one table many times over, and each would be decoded anew.
        let limits = VerifierOptions {
            max_tables: MAX_TABLES.min(length / 2),
            max_apparent_size: (8 * length).min(length + (32 << 20)),
            ..VerifierOptions::default()
        };
        let message = root_as_message_with_opts(&limits, metadata).map_err(|_| cut_short())?;
        if message.version() != MetadataVersion::V5 {
            return Err(Refusal::invalid("the Arrow stream's metadata is not of version 5"));
        }
        let body;
        (body, self.0) =
            rest.split_at_checked(message.bodyLength() as usize).ok_or_else(cut_short)?;
        Ok(Some((message, body)))
    }
}

pub fn cut_short() -> Refusal {
    Refusal::invalid("the Arrow stream is cut short or damaged")
}
