//! The predictor alone, with no Python before it, on the files of each format version.

use calm_core::input::{Column, NumberType, Numbers, Validity, Values};
use calm_core::{Options, Predictor};
use serde_json::Value;
use std::path::Path;

/// A JSON list as text: its offsets, its bytes and its validity.
fn as_text(cells: &Value) -> (Vec<u8>, Vec<u8>, Vec<u8>) {
    let cells = cells.as_array().unwrap();
    let (mut offsets, mut bytes) = (0_i32.to_ne_bytes().to_vec(), Vec::new());
    let mut validity = vec![0; cells.len().div_ceil(8)];
    for (row, cell) in cells.iter().enumerate() {
        bytes.extend(cell.as_str().map_or_else(|| cell.to_string(), str::to_owned).bytes());
        offsets.extend((bytes.len() as i32).to_ne_bytes());
        validity[row / 8] |= u8::from(!cell.is_null()) << (row % 8);
    }
    (offsets, bytes, validity)
}

/// A list of numbers, or of rows of them, column by column.
fn by_column(rows: &Value) -> Vec<f64> {
    let rows = rows.as_array().map_or(&[][..], Vec::as_slice);
    match rows.first().and_then(Value::as_array) {
        Some(first) => (0..first.len())
            .flat_map(|column| rows.iter().map(move |row| row[column].as_f64().unwrap()))
            .collect(),
        None => rows.iter().map(|value| value.as_f64().unwrap()).collect(),
    }
}

#[test]
fn every_kept_file_gives_its_digest_and_its_scores() {
    for version in 1..=calm_core::format::VERSION {
        let folder = Path::new("../../tests/format").join(format!("format_{version}"));
        let all: Value =
            serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        for (name, expected) in all.as_object().unwrap() {
            let file = std::fs::read(folder.join(format!("{name}.calm"))).unwrap();
            let predictor = Predictor::load(&file).unwrap();
            let texts: Vec<_> = expected["X"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, cells)| (name, as_text(cells)))
                .collect();
            let table: Vec<_> = (texts.iter())
                .map(|(name, (offsets, bytes, bits))| {
                    let values = Values::Texts {
                        offsets: Numbers::from_bytes(offsets, NumberType::I32),
                        bytes,
                    };
                    (name.as_str(), Column { values, validity: Some(Validity { bits, offset: 0 }) })
                })
                .collect();
            let scores = predictor.score_named(&table, &Options::default()).unwrap();
            assert_eq!(predictor.digest(), expected["digest"], "{name}");
            assert_eq!(scores.score, by_column(&expected["score"]), "{name}");
            assert_eq!(scores.probability, by_column(&expected["probability"]), "{name}");

            let refusal = predictor.score_named(&table[1..], &Options::default()).unwrap_err();
            assert_eq!(refusal.column.as_deref(), Some(table[0].0), "{name}");
        }
    }
}
