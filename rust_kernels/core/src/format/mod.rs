//! The `.calm` file: a header that vouches for the protobuf message after it.

mod calibrator;
mod definition;
mod statistics;
mod terms;

#[allow(clippy::all, clippy::pedantic, dead_code, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/calm.file.v1.rs"));
}

use crate::definition::Definition;
use crate::errors::{ModelError, require};
use crate::scoring::Calibrator;
use crate::wire::{Nesting, has_more_fields};
use messages::ModelFile;
use prost::Message;
use sha2::{Digest, Sha256};

pub const VERSION: u32 = 2;
pub const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_FIELDS: usize = 1 << 20;

/// The first byte is not text, and a transfer that rewrites line ends spoils the rest.
const MAGIC: &[u8; 8] = b"\x89CALM\r\n\x1a";
/// The magic number, the format version, the body's length and the body's SHA-256.
const HEADER_BYTES: usize = 8 + 4 + 8 + 32;

const FLAT: &Nesting = &Nesting(&[]);
const LEAF: &Nesting = &Nesting(&[(1, &Nesting(&[(3, FLAT), (4, FLAT)])), (2, FLAT), (3, FLAT)]);
const FEATURE: &Nesting = &Nesting(&[(2, FLAT), (3, LEAF), (4, FLAT), (6, FLAT)]);
const FUNCTION: &Nesting = &Nesting(&[(3, FEATURE), (6, &Nesting(&[(2, FLAT)]))]);
const BACKGROUND: &Nesting = &Nesting(&[(1, &Nesting(&[(1, &Nesting(&[(2, FLAT)])), (2, FLAT)]))]);
const SUMMARY: &Nesting = &Nesting(&[(2, FLAT), (3, BACKGROUND), (5, FLAT)]);
const PROVENANCE: &Nesting = &Nesting(&[(2, FLAT), (5, FLAT)]);
const FILE: &Nesting = &Nesting(&[(1, FUNCTION), (4, SUMMARY), (8, BACKGROUND), (10, PROVENANCE)]);

/// The file for a serialized `ModelFile`.
pub fn pack(body: &[u8]) -> Result<Vec<u8>, ModelError> {
    check_size(HEADER_BYTES + body.len())?;
    check_fields(body)?;
    let length = (body.len() as u64).to_le_bytes();
    Ok([MAGIC, &VERSION.to_le_bytes()[..], &length, &Sha256::digest(body), body].concat())
}

/// The body of a file that is whole, within the limits, and of a version that this release reads.
pub fn unpack(file: &[u8]) -> Result<&[u8], ModelError> {
    require!(!file.is_empty(), "it is empty");
    require!(file.iter().zip(MAGIC).all(|(a, b)| a == b), "it is not a .calm file");
    require!(file.len() >= HEADER_BYTES, "it is truncated inside its header");
    let (header, body) = file.split_at(HEADER_BYTES);
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |high, &low| high << 8 | u64::from(low));
    let (version, length) = (number(&header[8..12]), number(&header[12..20]) as usize);
    require!(
        version <= u64::from(VERSION),
        "it has format version {version}, newer than the {VERSION} that this release reads; \
         upgrade calm-service"
    );
    check_size(file.len().max(length.saturating_add(HEADER_BYTES)))?;
    let found = body.len();
    require!(found >= length, "it is truncated: {found} of {length} bytes follow its header");
    require!(
        version > 0 && found == length && Sha256::digest(body)[..] == header[20..],
        "it was altered: its checksum does not match"
    );
    check_fields(body)?;
    Ok(body)
}

fn check_size(bytes: usize) -> Result<(), ModelError> {
    require!(bytes <= MAX_FILE_BYTES, "it is over the size limit of {} MiB", MAX_FILE_BYTES >> 20);
    Ok(())
}

fn check_fields(body: &[u8]) -> Result<(), ModelError> {
    require!(
        !has_more_fields(body, FILE, MAX_FIELDS),
        "it has more than {MAX_FIELDS} fields of features, leaves and conditions"
    );
    Ok(())
}

fn parse(body: &[u8]) -> Result<ModelFile, ModelError> {
    let message =
        ModelFile::decode(body).map_err(|_| ModelError("its body is not a model".into()))?;
    // Decoding drops the fields that it does not know, and they might have changed the scores.
    require!(
        message.encoded_len() == body.len(),
        "it holds fields that this release does not know; upgrade calm-service"
    );
    Ok(message)
}

/// Refuse a body that is no `ModelFile`, or holds more than this release understands.
pub fn check_understood(body: &[u8]) -> Result<(), ModelError> {
    parse(body).map(drop)
}

pub(crate) struct Contents {
    pub definition: Definition,
    pub calibrator: Option<Calibrator>,
    pub calibrate_by: Option<String>,
}

pub(crate) fn read(body: &[u8]) -> Result<Contents, ModelError> {
    let mut file = parse(body)?;
    let calibrator = file.calibrator.take().map(calibrator::read).transpose()?;
    let calibrate_by = file.calibrate_by.take();
    Ok(Contents { definition: definition::read(file)?, calibrator, calibrate_by })
}

fn all_finite<'a>(values: impl IntoIterator<Item = &'a f64>) -> bool {
    values.into_iter().all(|value| value.is_finite())
}
