//! Every gRPC method: who may call it, and what answers it.

use bytes::Bytes;
use calm_core::errors::quoted;
use prost::Message;

use super::health;
use crate::admission::CallKind::{self, Stream, Unary};
use crate::call::Method;
use crate::messages::wire::not_valid;
use crate::pb::{calm, inference};
use crate::refusal::Refusal;
use crate::tokens::Right::{self, Admin, Feedback, Score};
use crate::worker::Worker;

pub struct Route {
    pub method: Method,
    pub kind: CallKind,
    pub handler: Handler,
}

#[derive(Clone, Copy)]
pub enum Handler {
    /// Scores a `calm.v1.ScoreRequest`.
    Calm,
    /// Scores an `inference.ModelInferRequest`.
    Inference,
    /// Answers at once from what Python has published.
    Catalog(fn(&Worker, Bytes) -> Result<Vec<u8>, Refusal>),
    /// Python answers each request. A refusal ends a stream.
    Python,
    WatchHealth,
}

/// The route with this path, less its first slash.
pub fn find(name: &str) -> Option<&'static Route> {
    ROUTES.iter().find(|route| route.method.name == name)
}

const fn route(
    name: &'static str,
    right: Option<Right>,
    kind: CallKind,
    handler: Handler,
) -> Route {
    Route { method: Method { name, right }, kind, handler }
}

const fn catalog(
    name: &'static str,
    right: Option<Right>,
    answer: fn(&Worker, Bytes) -> Result<Vec<u8>, Refusal>,
) -> Route {
    route(name, right, Unary, Handler::Catalog(answer))
}

const fn python(name: &'static str, right: Right, kind: CallKind) -> Route {
    route(name, Some(right), kind, Handler::Python)
}

static ROUTES: &[Route] = &[
    route("calm.v1.Scoring/Score", Some(Score), Unary, Handler::Calm),
    route("inference.GRPCInferenceService/ModelInfer", Some(Score), Unary, Handler::Inference),
    route("calm.v1.Scoring/ScoreStream", Some(Score), Stream, Handler::Calm),
    route(
        "inference.GRPCInferenceService/ModelStreamInfer",
        Some(Score),
        Stream,
        Handler::Inference,
    ),
    catalog("calm.v1.Scoring/ListModels", Some(Score), |worker, _| {
        Ok(worker.list_models().encode_to_vec())
    }),
    catalog("calm.v1.Scoring/DescribeModel", Some(Score), |worker, request| {
        let request: calm::DescribeModelRequest = decode(request, "calm.v1.DescribeModelRequest")?;
        Ok(worker.find(&request.model, request.version)?.description.encode_to_vec())
    }),
    catalog("calm.v1.Scoring/GetInfo", Some(Score), |worker, _| Ok(worker.info().encode_to_vec())),
    catalog("inference.GRPCInferenceService/ServerLive", None, |worker, _| {
        Ok(inference::ServerLiveResponse { live: worker.is_live() }.encode_to_vec())
    }),
    catalog("inference.GRPCInferenceService/ServerReady", None, |worker, _| {
        Ok(inference::ServerReadyResponse { ready: worker.is_ready() }.encode_to_vec())
    }),
    // This one tells which models there are, so it is not open to all.
    catalog("inference.GRPCInferenceService/ModelReady", Some(Score), |worker, request| {
        let request: inference::ModelReadyRequest = decode(request, "inference.ModelReadyRequest")?;
        let ready = worker.model_ready(&request.name, &request.version)?;
        Ok(inference::ModelReadyResponse { ready }.encode_to_vec())
    }),
    catalog("inference.GRPCInferenceService/ServerMetadata", Some(Score), |worker, _| {
        Ok(worker.server_metadata().encode_to_vec())
    }),
    catalog("inference.GRPCInferenceService/ModelMetadata", Some(Score), |worker, request| {
        let inference::ModelMetadataRequest { name, version } =
            decode(request, "inference.ModelMetadataRequest")?;
        Ok(worker.model_metadata(&name, &version)?.encode_to_vec())
    }),
    catalog("inference.GRPCInferenceService/ModelConfig", Some(Score), |worker, request| {
        let inference::ModelConfigRequest { name, version } =
            decode(request, "inference.ModelConfigRequest")?;
        let config = Some(worker.model_config(&name, &version)?);
        Ok(inference::ModelConfigResponse { config }.encode_to_vec())
    }),
    catalog("inference.GRPCInferenceService/ModelStatistics", Some(Score), |worker, request| {
        let inference::ModelStatisticsRequest { name, version } =
            decode(request, "inference.ModelStatisticsRequest")?;
        Ok(worker.model_statistics(&name, &version)?.encode_to_vec())
    }),
    catalog("inference.GRPCInferenceService/RepositoryIndex", Some(Score), |worker, request| {
        let inference::RepositoryIndexRequest { repository_name, ready } =
            decode(request, "inference.RepositoryIndexRequest")?;
        if !repository_name.is_empty() {
            let name = quoted(&repository_name);
            let message = format!("the worker's one repository has no name, so it is not {name}");
            return Err(Refusal::invalid(message));
        }
        Ok(worker.repository_index(ready).encode_to_vec())
    }),
    python("inference.GRPCInferenceService/RepositoryModelLoad", Admin, Unary),
    python("inference.GRPCInferenceService/RepositoryModelUnload", Admin, Unary),
    python("calm.v1.Calibration/Feedback", Feedback, Unary),
    python("calm.v1.Calibration/FeedbackStream", Feedback, Stream),
    python("calm.v1.Calibration/GetState", Admin, Unary),
    python("calm.v1.Calibration/Freeze", Admin, Unary),
    python("calm.v1.Calibration/Release", Admin, Unary),
    python("calm.v1.Calibration/Accept", Admin, Unary),
    python("calm.v1.Calibration/Discard", Admin, Unary),
    python("calm.v1.Calibration/Reset", Admin, Unary),
    python("calm.v1.Calibration/Export", Admin, Unary),
    python("calm.v1.Drift/GetDrift", Score, Unary),
    python("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Score, Stream),
    python("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Score, Stream),
    catalog("grpc.health.v1.Health/Check", None, health::check),
    catalog("grpc.health.v1.Health/List", None, |worker, _| Ok(health::list(worker))),
    route("grpc.health.v1.Health/Watch", None, Unary, Handler::WatchHealth),
];

pub fn decode<M: Message + Default>(request: Bytes, name: &str) -> Result<M, Refusal> {
    M::decode(request).map_err(|_| not_valid(name))
}
