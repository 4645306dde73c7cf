//! `/openapi.json`: the calls that every worker has, and a typed one for each model.

use crate::models::Served;
use calm_core::{Label, Predictor};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use std::sync::Arc;

const COMMON: &str = include_str!("openapi.json");
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const SCORE_PATH: &str = "/v1/models/{model}/score";

pub fn document(release: &str, models: &[Arc<Served>]) -> Value {
    let mut document: Value = serde_json::from_str(COMMON).expect("openapi.json is JSON");
    document["info"]["version"] = release.into();
    // Each call on a model has a twin that pins a version.
    let paths = document["paths"].as_object().cloned().unwrap_or_default();
    for (path, mut item) in paths {
        if path.contains("{model}") && !path.contains("/repository/") {
            let [model, version] = ["model", "version"].map(parameter);
            item["parameters"] = json!([model, version]);
            for call in item.as_object_mut().into_iter().flat_map(Map::values_mut) {
                if let Some(Value::String(id)) = call.get_mut("operationId") {
                    id.push_str("OfVersion");
                }
            }
            document["paths"][path.replace("{model}", "{model}/versions/{version}")] = item;
        }
    }
    for served in models {
        let name = utf8_percent_encode(&served.name, ESCAPED).to_string();
        let mut call = document["paths"][SCORE_PATH]["post"].clone();
        let mut request = document["components"]["schemas"]["ScoreRequest"].clone();
        request["properties"]["rows"]["items"] = record(&served.predictor);
        call["operationId"] = format!("score_{name}").into();
        call["requestBody"]["content"]["application/json"]["schema"] = request;
        document["paths"][SCORE_PATH.replace("{model}", &name)] = json!({"post": call});
    }
    document
}

fn parameter(name: &str) -> Value {
    json!({"$ref": format!("#/components/parameters/{name}")})
}

fn record(predictor: &Predictor) -> Value {
    // Levels are examples and no enumeration, since one that the model has not seen is scored too.
    let input = |(index, name): (usize, &String)| {
        let levels = predictor.levels(index).unwrap_or_default();
        let kind = match levels.first() {
            Some(Label::Text(_)) => "string",
            Some(Label::Bool(_)) => "boolean",
            _ => "number",
        };
        let mut schema = json!({"type": [kind, "null"]});
        if !levels.is_empty() {
            schema["examples"] = levels.iter().take(20).map(example).collect();
        }
        (name.clone(), schema)
    };
    let names = predictor.input_names();
    let properties: Map<_, _> = names.iter().enumerate().map(input).collect();
    json!({"type": "object", "properties": properties, "required": names})
}

fn example(level: &Label) -> Value {
    match level {
        Label::Text(text) => text.as_str().into(),
        Label::Bool(value) => (*value).into(),
        Label::Integer(integer) => (*integer).into(),
        Label::Float(float) => (*float).into(),
    }
}
