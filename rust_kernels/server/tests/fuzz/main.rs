//! A short, seeded run of the checks that `scripts/fuzz_requests` runs for longer.

mod checks;
mod memory;
mod seeds;
mod twin;

use checks::{Form, check};
use fastrand::Rng;
use std::collections::HashSet;

const ROUNDS: usize = 12_000;
const EXTREMES: [u32; 8] = [0, 1, 3, 4, 127, 255, i32::MAX as u32, u32::MAX];
/// Pieces of JSON, between spaces.
const WORDS: &str = r#"[ ] { } , : " \ null true NaN -Infinity -0 1e999 0.1 -1 4294967296
    9007199254740993 99999999999999999999 "" "NA" "None" "é\n" "\ud800" [] {} [[1]] "strict":true,
    "reasons":9, "FP32" "BYTES" "INT8" "BOOL" "UINT64""#;

/// `data` with a few of its bytes or JSON values changed, added, repeated or cut.
fn spoiled(data: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut data, words) = (data.to_vec(), WORDS.split_whitespace().collect::<Vec<_>>());
    for _ in 0..=rng.usize(..3) {
        let at = rng.usize(..=data.len());
        let until = |length: usize| (at + length).min(data.len());
        let word = words[rng.usize(..words.len())].as_bytes().to_vec();
        let (replaced, new) = match rng.u8(..10) {
            0 => (at..until(1), vec![rng.u8(..)]),
            1 => (at..until(1), vec![data.get(at).unwrap_or(&0) ^ 1 << rng.u8(..8)]),
            2 => (at..until(4), EXTREMES[rng.usize(..8)].to_le_bytes().to_vec()),
            3 => (at..until(rng.usize(1..40)), Vec::new()),
            4 => (at..at, data[at..until(rng.usize(1..64))].to_vec()),
            5 => (at..at, word),
            _ => {
                let start =
                    data[..at].iter().rposition(|b| b":,[".contains(b)).map_or(0, |i| i + 1);
                let length = data[start..].iter().position(|b| b":,]}".contains(b));
                (start..start + length.unwrap_or(0), word)
            }
        };
        data.splice(replaced, new);
    }
    data
}

/// Spoils the seeds of one form, and checks that the run went deep enough to mean something.
fn fuzz(form: Form) {
    let (mut rng, mut pool) = (Rng::with_seed(form as u64), seeds::of(form));
    for seed in &pool {
        assert_eq!(check(seed), Ok(()), "{}", seed.escape_ascii());
    }
    let (mut scored, mut causes) = (0, HashSet::new());
    for _ in 0..ROUNDS {
        let (selectors, request) = pool[rng.usize(..pool.len())].split_at(2);
        let input = [selectors, &spoiled(request, &mut rng)].concat();
        let outcome = std::panic::catch_unwind(|| check(&input));
        match outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii())) {
            Ok(()) => {
                scored += 1;
                pool.extend((scored % 16 == 0).then_some(input));
            }
            Err(cause) => drop(causes.insert(without_values(&cause))),
        }
    }
    assert!(scored > ROUNDS / 100 && causes.len() >= 12, "{scored} scored, and {causes:#?}");
}

fn without_values(cause: &str) -> String {
    cause
        .split('"')
        .step_by(2)
        .flat_map(str::chars)
        .filter(|c| c.is_alphabetic())
        .take(40)
        .collect()
}

#[test]
fn a_spoiled_calm_request_is_scored_or_refused_within_its_memory() {
    fuzz(Form::Calm);
}

#[test]
fn a_spoiled_inference_request_is_scored_or_refused_within_its_memory() {
    fuzz(Form::Inference);
}

#[test]
fn spoiled_json_tensors_are_refused_or_score_as_a_tree_of_values_does() {
    fuzz(Form::Tensors);
}

#[test]
fn spoiled_records_are_refused_or_score_as_a_tree_of_values_does() {
    fuzz(Form::Records);
}

#[test]
fn json_of_any_shape_takes_no_more_memory_than_it_was_admitted_with() {
    let repeated = |piece: &str| vec![piece; 200_000].join(",");
    let tensor = |shape: &str, data: &str| {
        format!(
            r#"{{"inputs":[{{"name":"input","datatype":"FP64","shape":{shape},"data":{data}}}]}}"#
        )
    };
    let (record, width) = (seeds::record(0, 0), checks::MODELS[0].predictor.input_names().len());
    for (form, body) in [
        (Form::Records, format!(r#"{{"rows":[{}]}}"#, repeated("{}"))),
        (Form::Records, format!(r#"{{"rows":[{{{}}}]}}"#, repeated(r#""":0"#))),
        (Form::Records, format!(r#"{{"rows":[{{"x":[{}],{}]}}"#, repeated("[]"), &record[1..])),
        (Form::Records, format!(r#"{{"rows":{}"#, "[".repeat(1 << 20))),
        (Form::Tensors, format!(r#"{{"inputs":[{}]}}"#, repeated("{}"))),
        (Form::Tensors, format!(r#"{{"outputs":[{}]}}"#, repeated(r#"{"name":""}"#))),
        (Form::Tensors, format!(r#"{{"parameters":{{{}}}}}"#, repeated(r#""":0"#))),
        (Form::Tensors, tensor(&format!("[1,{width}]"), &format!("[{}]", repeated("0")))),
        (Form::Tensors, tensor(&format!("[20000,{width}]"), "[0]")),
        (Form::Tensors, tensor(&format!("[{}]", repeated("1")), "[0]")),
    ] {
        let is_only_ignored = body.contains(r#""x""#);
        let outcome = check(&[&[form as u8, 0], body.as_bytes()].concat());
        assert_eq!(outcome.is_ok(), is_only_ignored, "{outcome:?}");
    }
}
