//! Arrow IPC streams of plain columns: numbers, text, and dictionaries of those.
//!
//! pyarrow builds an object for each field, buffer and dictionary, which takes longer than scoring
//! the batch, and it decompresses without a limit. So every stream is measured here, and the
//! usual ones are read and written here too. Field numbers are those of Arrow's `Message.fbs`
//! and `Schema.fbs`.

mod flatbuffer;
mod messages;
mod read;
mod schema;
mod write;

pub use messages::{Size, measure};
pub use read::read;
pub use schema::Layout;
pub use write::write;

const CONTINUATION: [u8; 4] = [0xff; 4];
const VERSION_5: u64 = 4;
const SCHEMA: u64 = 1;
const DICTIONARY: u64 = 2;
const RECORD_BATCH: u64 = 3;
