//! What must hold of any bytes that are sent as a scoring request.

use super::{memory, twin};
use bytes::Bytes;
use calm_core::Predictor;
use calm_server::messages::{calm, inference};
use calm_server::models::Served;
use calm_server::pb;
use calm_server::refusal::{Code, Refusal};
use calm_server::request::ScoringRequest;
use calm_server::rest::Envelope;
use calm_server::rest::infer::InferJson;
use calm_server::rest::records::Records;
use calm_server::settings::Limits;
use prost::Message;
use serde_json::value::RawValue;
use std::path::Path;
use std::sync::LazyLock;

/// The part of a request's memory that no limit counts: the kernel's blocks, a model's prepared
/// texts, and the names of one record.
const FIXED_BYTES: usize = 1 << 20;
/// A name of three bytes becomes a string, or a message, of up to this many times as much.
const GROWTH_OF_NAMES: usize = 24;
/// The part of a reply that does not grow with its rows or its id.
const REPLY_HEAD_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Calm,
    Inference,
    Tensors,
    Records,
}

pub const FORMS: [Form; 4] = [Form::Calm, Form::Inference, Form::Tensors, Form::Records];

/// The models that the tests keep of every format version.
pub static MODELS: LazyLock<Vec<Served>> = LazyLock::new(|| {
    let listed = |folder: &Path| folder.read_dir().into_iter().flatten().map(|e| e.unwrap().path());
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/format");
    let mut files: Vec<_> = listed(&kept).flat_map(|folder| listed(&folder)).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "calm"));
    files.sort();
    let load = |file| Predictor::load(&std::fs::read(file).unwrap()).unwrap();
    files.iter().map(|file| Served::new("m", 1, load(file))).collect()
});

/// The first byte of `input` chooses a form and the second a model. The rest is the request, in
/// which a zero byte stands between JSON and binary tensors. A refusal gives its cause.
pub fn check(input: &[u8]) -> Result<(), String> {
    let [form, model, request @ ..] = input else { return Err(String::new()) };
    let served = &MODELS[usize::from(*model) % MODELS.len()];
    let body = Bytes::copy_from_slice(request);
    let outcome = match FORMS[usize::from(*form) % FORMS.len()] {
        Form::Calm => check_calm(&body, served),
        Form::Inference => check_inference(&body, served),
        Form::Tensors => check_tensors(request, served),
        Form::Records => {
            twin::check_syntax(request);
            let parse = || Records::parse(Envelope::default(), body.clone());
            answer(served, &body, parse).map(|(_, reply, _)| {
                twin::check_records(&served.predictor, request, &reply);
            })
        }
    };
    outcome.map_err(|refusal| {
        assert!(matches!(refusal.code, Code::InvalidArgument | Code::ResourceExhausted));
        // Clients refuse trailers of 8 KiB, which hold an error as text and again as a message.
        assert!(!refusal.message.is_empty() && refusal.to_message().encoded_len() < 3400);
        refusal.message
    })
}

fn check_calm(message: &Bytes, served: &Served) -> Result<(), Refusal> {
    if let Some(bundled) = calm::unbundle(message)? {
        return bundled.iter().try_for_each(|request| check_calm(request, served));
    }
    let decoded = |reply: &[u8]| pb::calm::ScoreResponse::decode(reply).unwrap();
    let answered = answer(served, message, || calm::ScoreRequest::parse(message.clone()));
    let (rows, reply, ()) = answered.inspect_err(|refusal| {
        let mut reply = Vec::new();
        calm::write_stream_error(message, refusal, &mut reply);
        assert_eq!(decoded(&reply).error.unwrap().message, refusal.message);
    })?;
    let reply = decoded(&reply);
    assert_eq!((reply.rows as usize, reply.flags.len()), (rows, rows));
    assert_eq!(reply.score.len(), rows * served.predictor.outputs());
    assert_eq!(reply.id, pb::calm::ScoreRequest::decode(message.clone()).unwrap().id);
    Ok(())
}

fn check_inference(message: &Bytes, served: &Served) -> Result<(), Refusal> {
    let answered =
        answer(served, message, || inference::InferRequest::parse(message.clone(), false));
    let (rows, reply, ()) = answered.inspect_err(|refusal| {
        let mut reply = Vec::new();
        if inference::write_stream_error(message, refusal, &mut reply) {
            let reply = pb::inference::ModelStreamInferResponse::decode(&reply[..]).unwrap();
            assert!(reply.error_message.starts_with(refusal.code_name()));
        }
    })?;
    let reply = pb::inference::ModelInferResponse::decode(&reply[..]).unwrap();
    assert!(reply.outputs.iter().all(|output| output.shape[0] == rows as i64));
    assert!([0, reply.outputs.len()].contains(&reply.raw_output_contents.len()));
    Ok(())
}

fn check_tensors(request: &[u8], served: &Served) -> Result<(), Refusal> {
    let json_length = request.iter().position(|&byte| byte == 0);
    let body: Bytes = request.splitn(2, |&byte| byte == 0).collect::<Vec<_>>().concat().into();
    let parse = || InferJson::parse(Envelope::default(), body.clone(), json_length);
    let (_, reply, head) = answer(served, &body, parse)?;
    let json = &reply[..head.json_length.unwrap_or(reply.len())];
    serde_json::from_slice::<&RawValue>(json).unwrap();
    twin::check_tensors(&served.predictor, request, json);
    Ok(())
}

/// Takes a request through the server's steps, and gives its rows and its reply.
fn answer<R: ScoringRequest>(
    served: &Served,
    body: &[u8],
    parse: impl FnOnce() -> Result<R, Refusal>,
) -> Result<(usize, Vec<u8>, R::Written), Refusal> {
    let limits = Limits { max_rows: 20_000, max_decoded_bytes: 4 << 20, ..Limits::default() };
    let mut admitted = 0;
    let (outcome, peak) = memory::peak_of(|| {
        let request = parse()?;
        request.target()?;
        let (measure, plan) = request.measure(served, &limits)?;
        if measure.rows > limits.max_rows || measure.decoded_bytes > limits.max_decoded_bytes {
            return Err(Refusal::new(Code::ResourceExhausted, "the batch is past a limit"));
        }
        admitted = measure.decoded_bytes + 2 * measure.reply_bytes;
        let mut reply = Vec::with_capacity(measure.reply_bytes + REPLY_HEAD_BYTES);
        let written = request.with_columns(&plan, served, |columns| {
            let scores = served.predictor.score(columns, &measure.options)?;
            assert_eq!(scores.rows, measure.rows);
            request.encode(&plan, served, &scores, &mut reply)
        })?;
        assert!(reply.len() <= measure.reply_bytes + REPLY_HEAD_BYTES + body.len());
        Ok((measure.rows, reply, written))
    });
    let names = (GROWTH_OF_NAMES * body.len()).min(8 << 20);
    let allowed = FIXED_BYTES + names + 2 * admitted;
    assert!(peak <= allowed, "it took {peak} bytes, after it was admitted with {admitted}");
    outcome
}
