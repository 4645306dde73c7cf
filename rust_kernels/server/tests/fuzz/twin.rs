//! The plain way to read JSON requests: `serde_json`'s tree of values, scored a row at a time.
//!
//! It reads neither NaN nor a number past float64's range, so requests with those are passed over.

use calm_core::input::{Column, NumberType, Numbers, Values};
use calm_core::{Options, Predictor};
use calm_server::rest::json::{MAX_DEPTH, Reader, text_of};
use serde_json::Value;
use serde_json::value::RawValue;

/// Our reader and `serde_json` take the same texts, but for what ours adds and its limit on depth.
pub fn check_syntax(body: &[u8]) {
    let Ok(text) = text_of(body) else { return };
    let mut reader = Reader::new(text);
    if reader.skip().and_then(|()| reader.end()).is_ok() {
        let is_extended = ["NaN", "Infinity", "\u{feff}"].iter().any(|word| text.contains(word));
        assert!(is_extended || serde_json::from_str::<&RawValue>(text).is_ok());
    } else {
        let may_be_deep = text.matches(['[', '{']).count() > MAX_DEPTH;
        assert!(may_be_deep || serde_json::from_str::<Value>(text).is_err());
    }
}

pub fn check_records(predictor: &Predictor, request: &[u8], reply: &[u8]) {
    serde_json::from_slice::<&RawValue>(reply).unwrap();
    let Some((request, reply)) = trees(request, reply) else { return };
    let (records, answers) = (elements(&request["rows"]), elements(&reply["rows"]));
    assert_eq!(records.len(), answers.len());
    for (record, answer) in records.iter().zip(answers) {
        let (names, values): (Vec<_>, Vec<_>) = record.as_object().unwrap().iter().unzip();
        let row: Vec<_> = predictor.select(&names).unwrap().iter().map(|&i| values[i]).collect();
        let mut told = match &answer["score"] {
            Value::Object(by_class) => by_class.values().map(bits).collect(),
            score => vec![bits(score)],
        };
        let mut expected = score(predictor, &row);
        // The tree keeps its keys in order of name, and not of class.
        told.sort_unstable();
        expected.sort_unstable();
        assert_eq!(told, expected);
    }
}

pub fn check_tensors(predictor: &Predictor, request: &[u8], reply: &[u8]) {
    let Some((request, reply)) = trees(request, reply) else { return };
    let tensors = elements(&request["inputs"]);
    let is_score = |output: &&Value| output["name"] == "score" && output["data"].is_array();
    let Some(told) = elements(&reply["outputs"]).into_iter().find(is_score) else { return };
    // These two datatypes change a value: one rounds it, and one has further words for null.
    let is_null = |cell: &&Value| *cell == "None" || *cell == "<NA>";
    let data: Vec<_> = tensors.iter().map(|tensor| elements(&tensor["data"])).collect();
    if tensors.iter().any(|t| t["datatype"] == "FP32") || data.iter().flatten().any(is_null) {
        return;
    }
    let rows: Vec<Vec<_>> = if let [matrix] = &data[..] {
        matrix.chunks(predictor.input_names().len()).map(<[_]>::to_vec).collect()
    } else {
        let names: Vec<_> = tensors.iter().map(|t| t["name"].as_str().unwrap()).collect();
        let places = predictor.select(&names).unwrap();
        (0..data[0].len()).map(|row| places.iter().map(|&i| data[i][row]).collect()).collect()
    };
    let expected: Vec<_> = rows.iter().flat_map(|row| score(predictor, row)).collect();
    assert_eq!(elements(&told["data"]).into_iter().map(bits).collect::<Vec<_>>(), expected);
}

fn trees(request: &[u8], reply: &[u8]) -> Option<(Value, Value)> {
    serde_json::from_slice(request).ok().zip(serde_json::from_slice(reply).ok())
}

/// All that a list holds, however it is nested.
fn elements(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |list| list.iter().flat_map(elements).collect())
}

fn bits(number: &Value) -> Option<u64> {
    number.as_f64().map(f64::to_bits)
}

/// The raw score of each output, with each of the row's values in a column of its own type.
fn score(predictor: &Predictor, row: &[&Value]) -> Vec<Option<u64>> {
    let stored = |value: &&Value| match value {
        Value::String(text) => [0.0, f64::from_bits(text.len() as u64)],
        Value::Bool(truth) => [f64::from(*truth); 2],
        _ => [value.as_f64().unwrap_or(f64::NAN); 2],
    };
    let stored: Vec<_> = row.iter().map(stored).collect();
    let columns: Vec<Column> = (row.iter().zip(&stored))
        .map(|(value, pair)| match value {
            Value::String(text) => {
                let offsets = Numbers::from_bytes(bytemuck::cast_slice(pair), NumberType::U64);
                Column { values: Values::Texts { offsets, bytes: text.as_bytes() }, validity: None }
            }
            _ => Numbers::from(&pair[..1]).into(),
        })
        .collect();
    let scores = predictor.score(&columns, &Options::default()).unwrap();
    scores.score.iter().map(|score| (!score.is_nan()).then(|| score.to_bits())).collect()
}
