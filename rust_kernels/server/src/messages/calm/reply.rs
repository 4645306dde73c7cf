//! Writing a `ScoreResponse`.

use crate::messages::wire::{self, put_count, put_length, put_nested, put_slice, put_varints};
use crate::models::{Prepared, Served};
use crate::pb::calm as pb;
use crate::pb::calm::scalar::Value;
use crate::refusal::Refusal;
use bytes::Bytes;
use calm_core::{Label, Link, Scores};
use prost::Message;

// The fields of `ScoreResponse`. Clients of release 1.0 read in place only those from 1 to 8, and
// only if the reply starts with them.
const SCORE: u32 = 1;
const PROBABILITY: u32 = 2;
const CLASS_INDEX: u32 = 3;
const FLAGS: u32 = 4;
const CONTRIBUTIONS: u32 = 5;
const REASON_FEATURES: u32 = 6;
const REASON_REGIONS: u32 = 7;
const REASON_AMOUNTS: u32 = 8;
const ID: u32 = 9;
const ROWS: u32 = 11;
const FEATURE_COUNT: u32 = 12;
const REASON_COUNT: u32 = 13;
const MISSING: u32 = 16;
const UNSEEN: u32 = 17;
const PREDICTION: u32 = 22;
const TERM_VALUES: u32 = 23;
const TERM_COUNT: u32 = 24;

const REQUEST_ID: u32 = 8;

/// The fields that all of a model's replies share, encoded. Joined messages are read as one.
struct SharedFields(Vec<u8>);

impl Prepared for SharedFields {
    fn new(Served { predictor, version, warning, .. }: &Served) -> Self {
        let has_many_classes = predictor.link() == Link::Softmax;
        let shared = pb::ScoreResponse {
            output_count: if has_many_classes { predictor.outputs() as u32 } else { 0 },
            classes: predictor.classes().iter().map(scalar).collect(),
            version: *version,
            digest: predictor.digest().to_owned(),
            calibrator_revision: predictor.calibrator_revision(),
            warning: warning.clone(),
            ..Default::default()
        };
        Self(shared.encode_to_vec())
    }
}

fn scalar(label: &Label) -> pb::Scalar {
    let value = match label {
        Label::Text(text) => Value::Text(text.clone()),
        Label::Bool(truth) => Value::Boolean(*truth),
        Label::Integer(integer) => Value::Integer(*integer),
        Label::Float(number) => Value::Number(*number),
    };
    pb::Scalar { value: Some(value) }
}

/// A list that applies is written even when it is empty, so that a client finds it.
pub fn write(request: &pb::ScoreRequest, served: &Served, scores: &Scores, out: &mut Vec<u8>) {
    let predictor = &served.predictor;
    put_slice(out, SCORE, &scores.score);
    // A varint below 128 is one byte.
    put_slice(out, FLAGS, &scores.flags);
    if !predictor.classes().is_empty() {
        put_slice(out, PROBABILITY, &scores.probability);
        if predictor.classes().len() <= 0x80 {
            put_length(out, CLASS_INDEX, scores.rows);
            out.extend(scores.class.iter().map(|&class| class as u8));
        } else {
            put_varints(out, CLASS_INDEX, scores.class.iter().map(|&class| class.into()));
        }
    }
    if request.contributions {
        put_slice(out, CONTRIBUTIONS, &scores.contributions);
    }
    if request.reasons > 0 {
        put_slice(out, REASON_FEATURES, &scores.reason_features);
        put_slice(out, REASON_REGIONS, &scores.reason_regions);
        put_slice(out, REASON_AMOUNTS, &scores.reason_amounts);
    }
    if predictor.link() == Link::Log {
        put_slice(out, PREDICTION, &scores.prediction);
    }
    if request.term_values {
        put_slice(out, TERM_VALUES, &scores.term_values);
        put_count(out, TERM_COUNT, predictor.term_names().len());
    }
    if request.contributions {
        put_count(out, FEATURE_COUNT, predictor.feature_names().len());
    }
    put_count(out, REASON_COUNT, request.reasons as usize);
    put_count(out, ROWS, scores.rows);
    if !request.id.is_empty() {
        put_slice(out, ID, request.id.as_bytes());
    }
    for (number, counts) in [(MISSING, &scores.missing), (UNSEEN, &scores.unseen)] {
        for &(input, count) in counts {
            put_nested(out, number, |out| {
                put_slice(out, 1, predictor.input_names()[input].as_bytes());
                put_count(out, 2, count);
            });
        }
    }
    out.extend_from_slice(&served.prepared::<SharedFields>().0);
}

/// Appends the reply to a refused `request` of a stream, with its id if that can be found.
pub fn write_stream_error(request: &Bytes, refusal: &Refusal, out: &mut Vec<u8>) {
    let reply = pb::ScoreResponse {
        id: wire::text(request, REQUEST_ID).to_owned(),
        error: Some(refusal.to_message()),
        ..Default::default()
    };
    reply.encode_raw(out);
}
