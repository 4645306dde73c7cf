//! The messages that `build.rs` generates from `protos/`.

#![allow(clippy::all, clippy::pedantic, dead_code, reason = "generated")]

pub mod calm {
    include!(concat!(env!("OUT_DIR"), "/calm.v1.rs"));
}

pub mod inference {
    include!(concat!(env!("OUT_DIR"), "/inference.rs"));
}
