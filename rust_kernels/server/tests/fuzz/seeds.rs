//! Well-formed requests of every form for every model, from which the fuzzers start.

use super::checks::{Form, MODELS};
use arrow_array::types::Int8Type;
use arrow_array::{ArrayRef, DictionaryArray, Float64Array, RecordBatch, StringArray};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use calm_core::Label;
use calm_server::pb::{calm, inference};
use prost::Message;
use serde_json::{Map, Value, json};
use std::sync::Arc;

const ROWS: usize = 3;

/// A column of a few values that the model knows.
struct Sample {
    name: String,
    cells: Vec<Value>,
}

impl Sample {
    fn all_of(model: usize) -> Vec<Self> {
        let predictor = &MODELS[model].predictor;
        let cell = |input, row: usize| match predictor.levels(input).unwrap_or_default() {
            [] => json!([0.35, 7.0, 260.5][row]),
            levels => match &levels[row % levels.len()] {
                Label::Text(text) => json!(text),
                Label::Bool(truth) => json!(truth),
                Label::Integer(integer) => json!(integer),
                Label::Float(float) => json!(float),
            },
        };
        let sample = |(input, name): (usize, &String)| Self {
            name: name.clone(),
            cells: (0..ROWS).map(|row| cell(input, row)).collect(),
        };
        predictor.input_names().iter().enumerate().map(sample).collect()
    }

    fn texts(&self) -> Option<Vec<&str>> {
        self.cells.iter().map(Value::as_str).collect()
    }

    fn numbers(&self) -> Vec<f64> {
        self.cells.iter().map(|cell| cell.as_f64().unwrap_or(1.0)).collect()
    }

    fn datatype(&self) -> &'static str {
        if self.texts().is_some() { "BYTES" } else { "FP64" }
    }

    fn raw(&self) -> Vec<u8> {
        let prefixed = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        match self.texts() {
            Some(texts) => texts.into_iter().flat_map(prefixed).collect(),
            None => bytemuck::cast_slice(&self.numbers()).to_vec(),
        }
    }
}

/// Inputs for `checks::check`.
pub fn of(form: Form) -> Vec<Vec<u8>> {
    let for_model = |model: usize| {
        let samples = Sample::all_of(model);
        let requests = match form {
            Form::Calm => calm_requests(&samples),
            Form::Inference => inference_requests(&samples),
            Form::Tensors => tensor_requests(&samples),
            Form::Records => record_requests(model),
        };
        requests.into_iter().map(move |request| [vec![form as u8, model as u8], request].concat())
    };
    (0..MODELS.len()).flat_map(for_model).collect()
}

pub fn record(model: usize, row: usize) -> String {
    let field = |sample: Sample| (sample.name, sample.cells[row].clone());
    Value::from(Sample::all_of(model).into_iter().map(field).collect::<Map<_, _>>()).to_string()
}

fn record_requests(model: usize) -> Vec<Vec<u8>> {
    let rows = (0..ROWS).map(|row| record(model, row)).collect::<Vec<_>>().join(",");
    let options = r#""reasons":1,"direction":"either","contributions":true,"term_values":true"#;
    let spare = r#"{"spare":{"a":[1e-3,"é\"",null]},"#;
    vec![
        format!(r#"{{"rows":[{rows}]}}"#).into(),
        format!(r#"{{ {options}, "id": "a", "rows": [{}] }}"#, rows.replacen('{', spare, 2)).into(),
    ]
}

fn tensor_requests(samples: &[Sample]) -> Vec<Vec<u8>> {
    let row = |row: usize| samples.iter().map(|s| s.cells[row].clone()).collect::<Vec<_>>();
    let nested: Vec<_> = (0..ROWS).map(row).collect();
    let matrix = |data: Value| {
        let shape = [ROWS, samples.len()];
        json!({"inputs": [{"name": "input", "datatype": "FP64", "shape": shape, "data": data}]})
    };
    let columns = |key: &str, value: &dyn Fn(&Sample) -> Value| -> Vec<_> {
        let tensor = |s: &Sample| json!({"name": s.name, "datatype": s.datatype(), "shape": [ROWS], key: value(s)});
        samples.iter().map(tensor).collect()
    };
    let listed = json!({
        "id": "a",
        "inputs": columns("data", &|sample| json!(sample.cells)),
        "parameters": {"reasons": 1, "contributions": true},
    });
    let binary = json!({
        "inputs": columns("parameters", &|sample| json!({"binary_data_size": sample.raw().len()})),
        "outputs": [{"name": "score"}, {"name": "prediction", "parameters": {"binary_data": true}}],
    });
    let mut requests = [matrix(json!(nested)), matrix(json!(nested.concat())), listed, binary]
        .map(|request| request.to_string().into_bytes());
    requests[3].extend([0].into_iter().chain(samples.iter().flat_map(Sample::raw)));
    let numbers = matrix(json!(vec![1; ROWS * samples.len()])).to_string().into_bytes();
    requests.into_iter().chain([numbers]).collect()
}

fn inference_requests(samples: &[Sample]) -> Vec<Vec<u8>> {
    use inference::model_infer_request::{InferInputTensor, InferRequestedOutputTensor};
    let tensor = |sample: &Sample| InferInputTensor {
        name: sample.name.clone(),
        datatype: sample.datatype().into(),
        shape: vec![ROWS as i64],
        ..Default::default()
    };
    let with_contents = |sample: &Sample| {
        let mut contents = inference::InferTensorContents::default();
        match sample.texts() {
            Some(texts) => {
                contents.bytes_contents.extend(texts.iter().map(|&t| t.to_owned().into()));
            }
            None => contents.fp64_contents = sample.numbers(),
        }
        InferInputTensor { contents: vec![contents.encode_to_vec().into()], ..tensor(sample) }
    };
    let output =
        |name: &str| InferRequestedOutputTensor { name: name.into(), ..Default::default() };
    let one = inference::infer_parameter::ParameterChoice::Int64Param(1);
    let reasons = ("reasons".into(), inference::InferParameter { parameter_choice: Some(one) });
    let raw = inference::ModelInferRequest {
        id: "a".into(),
        inputs: samples.iter().map(tensor).collect(),
        raw_input_contents: samples.iter().map(|sample| sample.raw().into()).collect(),
        outputs: ["prediction", "contributions", "reasons.amount"].map(output).into(),
        ..Default::default()
    };
    let listed = inference::ModelInferRequest {
        model_version: "1".into(),
        inputs: samples.iter().map(with_contents).collect(),
        parameters: [reasons].into(),
        ..Default::default()
    };
    vec![raw.encode_to_vec(), listed.encode_to_vec()]
}

fn calm_requests(samples: &[Sample]) -> Vec<Vec<u8>> {
    use calm::score_request::Packed;
    let column = |sample: &Sample| {
        let mut column = calm::Column { name: sample.name.clone(), ..Default::default() };
        match sample.texts() {
            Some(texts) => {
                (column.texts, column.nulls) = (texts.iter().map(|&t| t.into()).collect(), vec![1]);
            }
            None => column.numbers = sample.numbers(),
        }
        column.encode_to_vec().into()
    };
    let plain = calm::ScoreRequest { model: "m".into(), edition: 2, ..Default::default() };
    let packed =
        |packed, width| calm::ScoreRequest { packed: Some(packed), width, ..plain.clone() };
    let matrix = bytemuck::cast_slice(&vec![1.0_f64; ROWS * samples.len()]).to_vec();
    let columns = samples.iter().map(column).collect();
    let mut requests = vec![
        calm::ScoreRequest {
            columns,
            id: "a".into(),
            reasons: 1,
            contributions: true,
            ..plain.clone()
        },
        packed(Packed::Float64Rows(matrix.into()), samples.len() as u32),
    ];
    for compression in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        requests.push(packed(Packed::Arrow(arrow_stream(samples, compression).into()), 0));
    }
    let bundle = requests[..2].iter().map(|request| request.encode_to_vec().into()).collect();
    requests.push(calm::ScoreRequest { bundle, ..Default::default() });
    requests.iter().map(Message::encode_to_vec).collect()
}

/// Two batches, in which text is by turns plain and in a dictionary.
fn arrow_stream(samples: &[Sample], compression: Option<CompressionType>) -> Vec<u8> {
    let arrays = samples.iter().enumerate().map(|(index, sample)| {
        let array: ArrayRef = match sample.texts() {
            None => Arc::new(Float64Array::from(sample.numbers())),
            Some(texts) if index % 2 == 0 => Arc::new(StringArray::from(texts)),
            Some(texts) => Arc::new(texts.into_iter().collect::<DictionaryArray<Int8Type>>()),
        };
        (&sample.name, array)
    });
    let batch = RecordBatch::try_from_iter(arrays).unwrap();
    let options = IpcWriteOptions::try_new(8, false, arrow_ipc::MetadataVersion::V5).unwrap();
    let options = options.try_with_compression(compression).unwrap();
    let mut writer =
        StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    writer.write(&batch.slice(1, 1)).unwrap();
    writer.into_inner().unwrap()
}
