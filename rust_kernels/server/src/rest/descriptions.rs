//! What a worker says of itself and of its models, as JSON.

use crate::models::Served;
use crate::pb::calm::{Scalar, scalar};
use crate::pb::inference::model_metadata_response::TensorMetadata;
use crate::pb::inference::{
    DataType, ModelConfig, ModelMetadataResponse, ModelStatistics, ModelStatisticsResponse,
    RepositoryIndexResponse, ServerMetadataResponse, StatisticDuration,
};
use serde_json::{Map, Value, json};
use std::sync::Arc;

pub fn server(server: &ServerMetadataResponse) -> Value {
    json!({"name": server.name, "version": server.version, "extensions": server.extensions})
}

pub fn metadata(model: &ModelMetadataResponse) -> Value {
    let tensor =
        |t: &TensorMetadata| json!({"name": t.name, "datatype": t.datatype, "shape": t.shape});
    json!({
        "name": model.name,
        "versions": model.versions,
        "platform": model.platform,
        "inputs": listed(&model.inputs, tensor),
        "outputs": listed(&model.outputs, tensor),
    })
}

pub fn config(config: &ModelConfig) -> Value {
    let tensor = |name: &str, data_type: DataType, dims: &[i64]| json!({"name": name, "data_type": data_type.as_str_name(), "dims": dims});
    let parameters: Map<_, _> = (config.parameters.iter())
        .map(|(key, value)| (key.clone(), json!({"string_value": value.string_value})))
        .collect();
    json!({
        "name": config.name,
        "platform": config.platform,
        "backend": config.backend,
        "max_batch_size": config.max_batch_size,
        "input": listed(&config.input, |t| tensor(&t.name, t.data_type(), &t.dims)),
        "output": listed(&config.output, |t| tensor(&t.name, t.data_type(), &t.dims)),
        "parameters": parameters,
    })
}

pub fn statistics(statistics: &ModelStatisticsResponse) -> Value {
    let duration = |counted: Option<StatisticDuration>| {
        let StatisticDuration { count, ns } = counted.unwrap_or_default();
        json!({"count": count, "ns": ns})
    };
    let model = |model: &ModelStatistics| {
        let stages = model.inference_stats.unwrap_or_default();
        json!({
            "name": model.name,
            "version": model.version,
            "last_inference": model.last_inference,
            "inference_count": model.inference_count,
            "execution_count": model.execution_count,
            "inference_stats": {
                "success": duration(stages.success),
                "fail": duration(stages.fail),
                "queue": duration(stages.queue),
                "compute_input": duration(stages.compute_input),
                "compute_infer": duration(stages.compute_infer),
                "compute_output": duration(stages.compute_output),
                // The worker has no cache, but perf_analyzer reads these.
                "cache_hit": duration(None),
                "cache_miss": duration(None),
            },
        })
    };
    json!({"model_stats": listed(&statistics.model_stats, model)})
}

pub fn index(index: &RepositoryIndexResponse) -> Value {
    listed(
        &index.models,
        |model| json!({"name": model.name, "version": model.version, "state": model.state, "reason": model.reason}),
    )
}

pub fn names(models: &[Arc<Served>]) -> Value {
    json!({"models": listed(models, |served| served.name.as_str().into())})
}

/// What a record needs, and what its answer may name. KServe's first protocol probes `ready`.
pub fn model(served: &Served, is_ready: bool) -> Value {
    let (predictor, description) = (&served.predictor, &served.description);
    let features = listed(&description.features, |feature| {
        json!({
            "name": feature.name,
            "levels": feature.categorical.then(|| listed(&feature.levels, label)),
            "regions": feature.regions,
            "learned_missing": feature.learned_missing,
        })
    });
    json!({
        "name": served.name,
        "ready": is_ready,
        "version": served.version,
        "digest": predictor.digest(),
        "calibrator_revision": predictor.calibrator_revision(),
        "link": description.link,
        "target": description.target,
        "classes": (!description.classes.is_empty()).then(|| listed(&description.classes, label)),
        "baseline": description.baseline,
        "input_names": predictor.input_names(),
        "features": features,
    })
}

fn label(scalar: &Scalar) -> Value {
    match &scalar.value {
        Some(scalar::Value::Text(text)) => text.as_str().into(),
        Some(scalar::Value::Integer(integer)) => (*integer).into(),
        Some(scalar::Value::Number(number)) => (*number).into(),
        Some(scalar::Value::Boolean(boolean)) => (*boolean).into(),
        None => Value::Null,
    }
}

fn listed<T>(items: &[T], as_json: impl Fn(&T) -> Value) -> Value {
    items.iter().map(as_json).collect()
}
