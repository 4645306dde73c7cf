//! The Open Inference Protocol's scoring messages over gRPC.

mod contents;
mod reply;
mod request;

pub use reply::write_stream_error;
pub use request::InferRequest;
