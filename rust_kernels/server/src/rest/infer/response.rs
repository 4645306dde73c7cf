//! The reply to an inference request.

use super::InferJson;
use crate::messages::tensors::{OutputTensor, OutputValues, Outputs, counts_json};
use crate::models::{Prepared, Served};
use crate::rest::json::{FLOAT_BYTES, Json, label_bytes, text_bytes};
use calm_core::Scores;

/// More than all outputs' names, datatypes and shapes take.
const OUTPUT_HEADS_BYTES: usize = 960;

/// What every reply of a model starts with. It ends inside `parameters`.
struct Opening {
    json: Vec<u8>,
    label_bytes: usize,
}

impl Prepared for Opening {
    fn new(served: &Served) -> Self {
        let (predictor, mut json) = (&served.predictor, Vec::new());
        json.put(r#"{"model_name":"#);
        json.put_text(&served.name);
        json.put(&format!(r#","model_version":"{}","parameters":{{"digest":"#, served.version));
        json.put_text(predictor.digest());
        json.put(&format!(r#","calibrator_revision":{}"#, predictor.calibrator_revision()));
        if !served.warning.is_empty() {
            json.put(r#","warning":"#);
            json.put_text(&served.warning);
        }
        Self { json, label_bytes: label_bytes(predictor.classes()) }
    }
}

/// The most that the reply takes, without its counts of odd values.
pub fn most_bytes(request: &InferJson, served: &Served, outputs: &Outputs, rows: usize) -> usize {
    let opening = served.prepared::<Opening>();
    let fixed = opening.json.len() + request.id.as_deref().map_or(0, text_bytes);
    let raw = outputs.reply_bytes(&served.predictor, rows);
    let is_all_binary = match &request.named[..] {
        [] => request.is_binary(""),
        named => named.iter().all(|output| request.is_binary(&output.name)),
    };
    // In JSON, a float grows the most for its raw bytes, unless a label must be escaped.
    let as_json = || {
        let labels = if served.predictor.classes().is_empty() { 0 } else { opening.label_bytes };
        (raw.saturating_mul(FLOAT_BYTES) / 8).saturating_add(rows.saturating_mul(labels))
    };
    if is_all_binary { raw } else { as_json() }.saturating_add(fixed + OUTPUT_HEADS_BYTES)
}

/// Appends the reply. Where binary tensors follow its JSON, gives the length of that.
pub fn write(
    request: &InferJson,
    served: &Served,
    outputs: &Outputs,
    scores: &Scores,
    out: &mut Vec<u8>,
) -> Option<usize> {
    let predictor = &served.predictor;
    out.extend_from_slice(&served.prepared::<Opening>().json);
    for (key, counts) in [(r#","missing":"#, &scores.missing), (r#","unseen":"#, &scores.unseen)] {
        // The protocol's parameters are scalars, so each object goes as text, as over gRPC.
        if !counts.is_empty() {
            out.put(key);
            out.put_text(&counts_json(predictor, counts));
        }
    }
    out.push(b'}');
    if let Some(id) = &request.id {
        out.put(r#","id":"#);
        out.put_text(id);
    }
    out.put(r#","outputs":"#);
    let (tensors, mut has_binary) = (outputs.tensors(predictor, scores), false);
    out.put_each(*b"[]", tensors.clone(), |out, tensor| {
        let is_binary = request.is_binary(tensor.name);
        has_binary |= is_binary;
        write_tensor(&tensor, is_binary, out);
    });
    out.push(b'}');
    if !has_binary {
        return None;
    }
    let json_length = out.len();
    tensors
        .filter(|tensor| request.is_binary(tensor.name))
        .for_each(|tensor| tensor.write_raw(out));
    Some(json_length)
}

fn write_tensor(tensor: &OutputTensor, is_binary: bool, out: &mut Vec<u8>) {
    for piece in [r#"{"name":""#, tensor.name, r#"","datatype":""#, tensor.datatype.name()] {
        out.put(piece);
    }
    out.put(r#"","shape":"#);
    out.put_each(*b"[]", tensor.shape(), |out, &size| out.put_integer(size as i64));
    if is_binary {
        out.put(r#","parameters":{"binary_data_size":"#);
        out.put_integer(tensor.raw_length() as i64);
        return out.put("}}");
    }
    out.put(r#","data":"#);
    out.put_each(*b"[]", tensor.places(), |out, at| match tensor.values {
        OutputValues::Floats(floats) => out.put_float(floats[at]),
        OutputValues::Integers(integers) => out.put_integer(integers[at].into()),
        OutputValues::Flags(flags) => out.put_integer(flags[at].into()),
        OutputValues::Labels { indexes, classes } => out.put_label(&classes[indexes[at] as usize]),
    });
    out.push(b'}');
}
