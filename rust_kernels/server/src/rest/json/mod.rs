//! JSON, read and written without a tree of values in between.

mod cells;
mod reader;
mod writer;

pub use cells::{Cells, Value};
pub use reader::{MAX_DEPTH, Reader, Token, text_of};
pub use writer::{FLOAT_BYTES, Json, label_bytes, text_bytes};
