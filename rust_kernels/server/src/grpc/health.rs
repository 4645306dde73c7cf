//! The service `grpc.health.v1.Health`. The server and each of its services share one status.

use std::collections::HashMap;

use bytes::Bytes;
use http_body::Frame;
use prost::Message;
use tokio::sync::watch;

use super::routes::decode;
use super::{framing, status};
use crate::life::{Phase, State};
use crate::refusal::{Code, Refusal};
use crate::transport::reply::Frames;
use crate::worker::Worker;

/// The empty name is that of the server as a whole.
const SERVICES: [&str; 4] =
    ["", "calm.v1.Scoring", "calm.v1.Calibration", "inference.GRPCInferenceService"];

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;
const SERVICE_UNKNOWN: i32 = 3;

#[derive(Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Clone, PartialEq, Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

#[derive(Message)]
struct HealthListResponse {
    #[prost(map = "string, message", tag = "1")]
    statuses: HashMap<String, HealthCheckResponse>,
}

pub fn check(worker: &Worker, request: Bytes) -> Result<Vec<u8>, Refusal> {
    if !is_known(request)? {
        return Err(Refusal::new(Code::NotFound, "the worker has no such service"));
    }
    Ok(response(worker.life.state(), true).encode_to_vec())
}

pub fn list(worker: &Worker) -> Vec<u8> {
    let status = response(worker.life.state(), true);
    let statuses = SERVICES.map(|name| (name.to_owned(), status.clone())).into();
    HealthListResponse { statuses }.encode_to_vec()
}

/// The status now, and again whenever it changes, until the worker drains.
pub fn watch(worker: &Worker, request: Bytes) -> Result<Frames, Refusal> {
    Ok(changes(worker.life.watch(), is_known(request)?, None))
}

fn changes(
    mut life: watch::Receiver<State>,
    is_known: bool,
    told: Option<HealthCheckResponse>,
) -> Frames {
    Frames::new(async move {
        let is_news = |state: &State| Some(response(*state, is_known)) != told;
        let state = life.wait_for(|state| is_news(state) || state.phase >= Phase::Draining).await;
        let Some(state) = state.ok().map(|state| *state).filter(is_news) else {
            return (Frame::trailers(status::trailers(Some(&Refusal::stopping()))), None);
        };
        let (news, mut out) = (response(state, is_known), Vec::new());
        framing::write_message(&mut out, |out| out.extend(news.encode_to_vec()));
        (Frame::data(out.into()), Some(changes(life, is_known, Some(news))))
    })
}

fn is_known(request: Bytes) -> Result<bool, Refusal> {
    let request: HealthCheckRequest = decode(request, "grpc.health.v1.HealthCheckRequest")?;
    Ok(SERVICES.contains(&request.service.as_str()))
}

fn response(state: State, is_known: bool) -> HealthCheckResponse {
    let status = match (is_known, state.is_ready()) {
        (false, _) => SERVICE_UNKNOWN,
        (true, true) => SERVING,
        (true, false) => NOT_SERVING,
    };
    HealthCheckResponse { status }
}
