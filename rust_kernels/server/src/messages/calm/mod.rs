//! The messages of `calm.v1.Scoring`.

mod bundle;
mod lists;
mod reply;
mod request;

pub use bundle::{BUNDLE_BYTES, unbundle};
pub use reply::write_stream_error;
pub use request::ScoreRequest;
