//! Writing a `ModelInferResponse`, alone or as a stream's reply.

use super::contents;
use super::request::CONTENT_TYPE;
use crate::messages::tensors::{OutputTensor, counts_json};
use crate::messages::wire::{self, payloads, put_length, put_nested, put_slice, put_varints};
use crate::models::{Prepared, Served};
use crate::pb::inference::InferParameter;
use crate::pb::inference::infer_parameter::ParameterChoice::{
    self, BoolParam, Int64Param, StringParam,
};
use crate::refusal::Refusal;
use bytes::Bytes;
use calm_core::Scores;
use calm_core::errors::quoted;
use prost::Message;

// The fields that a request and a response share. Each has its tensors as field 5.
const MODEL_NAME: u32 = 1;
const MODEL_VERSION: u32 = 2;
const ID: u32 = 3;
const PARAMETERS: u32 = 4;
const TENSORS: u32 = 5;
const RAW_OUTPUT_CONTENTS: u32 = 6;
const RAW_INPUT_CONTENTS: u32 = 7;

// The fields of a tensor, whose parameters are field 4 too.
const NAME: u32 = 1;
const DATATYPE: u32 = 2;
const SHAPE: u32 = 3;
const CONTENTS: u32 = 5;

// The fields of `ModelStreamInferResponse`.
const ERROR_MESSAGE: u32 = 1;
const INFER_RESPONSE: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A `ModelInferResponse`: the reply to a unary call, and on MLServer's stream.
    Plain,
    /// Triton's `ModelStreamInferResponse`.
    Wrapped,
}

impl Form {
    /// Triton and MLServer give one streaming method different replies. MLServer's codecs leave a
    /// `content_type` on a tensor or on the request. tritonclient can put one only on the request,
    /// and always sends raw contents.
    pub fn of_streamed(request: &[u8]) -> Self {
        let names_codec = |message| {
            payloads(message, PARAMETERS).any(|entry| wire::text(entry, 1) == CONTENT_TYPE)
        };
        let is_from_mlserver = payloads(request, TENSORS).any(names_codec)
            || (names_codec(request) && payloads(request, RAW_INPUT_CONTENTS).next().is_none());
        if is_from_mlserver { Self::Plain } else { Self::Wrapped }
    }

    /// Appends the reply around the fields of a `ModelInferResponse`, which `write` appends.
    pub fn wrap(self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        if self == Self::Plain {
            return write(out);
        }
        put_nested(out, INFER_RESPONSE, |out| {
            write(out);
            // Triton marks the last of a request's replies so. Ours have only one.
            put_parameter(out, "triton_final_response", BoolParam(true));
        });
    }
}

fn put_parameter(out: &mut Vec<u8>, key: &str, value: ParameterChoice) {
    put_nested(out, PARAMETERS, |out| {
        put_slice(out, 1, key.as_bytes());
        put_nested(out, 2, |out| InferParameter { parameter_choice: Some(value) }.encode_raw(out));
    });
}

/// The fields that all of a model's responses share, encoded.
struct SharedHead(Vec<u8>);

impl Prepared for SharedHead {
    fn new(Served { name, version, predictor, warning, .. }: &Served) -> Self {
        let (mut head, revision) = (Vec::new(), predictor.calibrator_revision() as i64);
        put_slice(&mut head, MODEL_NAME, name.as_bytes());
        put_slice(&mut head, MODEL_VERSION, version.to_string().as_bytes());
        put_parameter(&mut head, "digest", StringParam(predictor.digest().to_owned()));
        put_parameter(&mut head, "calibrator_revision", Int64Param(revision));
        if !warning.is_empty() {
            put_parameter(&mut head, "warning", StringParam(warning.clone()));
        }
        Self(head)
    }
}

/// Appends all of a response but its outputs.
pub fn write_head(id: &str, served: &Served, scores: &Scores, out: &mut Vec<u8>) {
    out.extend_from_slice(&served.prepared::<SharedHead>().0);
    if !id.is_empty() {
        put_slice(out, ID, id.as_bytes());
    }
    for (key, counts) in [("missing", &scores.missing), ("unseen", &scores.unseen)] {
        if !counts.is_empty() {
            put_parameter(out, key, StringParam(counts_json(&served.predictor, counts)));
        }
    }
}

pub fn write_output(tensor: &OutputTensor, as_raw: bool, out: &mut Vec<u8>) {
    put_nested(out, TENSORS, |out| {
        put_slice(out, NAME, tensor.name.as_bytes());
        put_slice(out, DATATYPE, tensor.datatype.name().as_bytes());
        put_varints(out, SHAPE, tensor.shape().iter().map(|&extent| extent as u64));
        if !as_raw {
            put_nested(out, CONTENTS, |out| contents::write(tensor, out));
        }
    });
    if as_raw {
        put_length(out, RAW_OUTPUT_CONTENTS, tensor.raw_length());
        tensor.write_raw(out);
    }
}

/// Appends the reply to a refused `request` of a stream, and says whether it could. MLServer's
/// replies have no place for an error, so there the refusal must end the stream.
#[must_use]
pub fn write_stream_error(request: &Bytes, refusal: &Refusal, out: &mut Vec<u8>) -> bool {
    if Form::of_streamed(request) == Form::Plain {
        return false;
    }
    // The text is all that tritonclient's callback is given.
    let id = wire::text(request, ID);
    let naming = if id.is_empty() { String::new() } else { format!(" (request {})", quoted(id)) };
    put_slice(out, ERROR_MESSAGE, format!("{}: {refusal}{naming}", refusal.code_name()).as_bytes());
    Form::Wrapped.wrap(out, |out| put_slice(out, ID, id.as_bytes()));
    true
}
