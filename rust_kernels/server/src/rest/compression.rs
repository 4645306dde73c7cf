//! Compressing a reply for a caller that asks.

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::HeaderMap;
use http::header::ACCEPT_ENCODING;
use std::io::{self, Write};

/// A smaller reply fits in one packet as it is, and setting up a compressor costs more than a row.
const SMALLEST_COMPRESSED: usize = 1400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
    Deflate,
}

impl Encoding {
    /// The first of ours that the request's `Accept-Encoding` lists with a weight above zero.
    pub fn accepted(headers: &HeaderMap) -> Option<Self> {
        let listed = headers.get(ACCEPT_ENCODING)?.to_str().ok()?;
        listed.split(',').find_map(|entry| {
            let (name, weight) = entry.split_once(';').unwrap_or((entry, ""));
            let weight = weight.split_once('=').and_then(|(_, q)| q.trim().parse::<f32>().ok());
            let is_named = |encoding: &Self| name.trim().eq_ignore_ascii_case(encoding.name());
            [Self::Gzip, Self::Deflate].into_iter().find(is_named).filter(|_| weight != Some(0.0))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    /// Compresses `reply` in place if it is worth it, and then gives the encoding.
    pub fn apply(self, reply: &mut Vec<u8>) -> Option<Self> {
        if reply.len() < SMALLEST_COMPRESSED {
            return None;
        }
        *reply = self.compressed(reply).ok()?;
        Some(self)
    }

    fn compressed(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(plain)?;
                encoder.finish()
            }
            Self::Deflate => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(plain)?;
                encoder.finish()
            }
        }
    }
}
