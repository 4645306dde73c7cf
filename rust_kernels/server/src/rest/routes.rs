//! Which call a path names, and the right that it needs.

use crate::call::Method;
use crate::tokens::Right;
use percent_encoding::percent_decode_str;
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Live,
    Ready,
    ServerMetadata,
    ModelReady,
    ModelMetadata,
    ModelConfig,
    Statistics,
    Infer,
    Index,
    Load,
    Unload,
    ListModels,
    DescribeModel,
    Score,
    OpenApi,
}

/// Stands in the metrics for every path that names no call, so that no label comes from a request.
pub static UNKNOWN: Method = Method { name: "HTTP", right: None };

impl Operation {
    pub fn method(self) -> &'static Method {
        macro_rules! method {
            ($name:literal $(, $right:ident)?) => {
                &Method { name: $name, right: method!(@right $($right)?) }
            };
            (@right) => { None };
            (@right $right:ident) => { Some(Right::$right) };
        }
        match self {
            Self::Live => method!("GET /v2/health/live"),
            Self::Ready => method!("GET /v2/health/ready"),
            Self::ServerMetadata => method!("GET /v2", Score),
            // This one tells which models there are, so it is not open to all.
            Self::ModelReady => method!("GET /v2/models/{model}/ready", Score),
            Self::ModelMetadata => method!("GET /v2/models/{model}", Score),
            Self::ModelConfig => method!("GET /v2/models/{model}/config", Score),
            Self::Statistics => method!("GET /v2/models/{model}/stats", Score),
            Self::Infer => method!("POST /v2/models/{model}/infer", Score),
            Self::Index => method!("POST /v2/repository/index", Score),
            Self::Load => method!("POST /v2/repository/models/{model}/load", Admin),
            Self::Unload => method!("POST /v2/repository/models/{model}/unload", Admin),
            Self::ListModels => method!("GET /v1/models", Score),
            Self::DescribeModel => method!("GET /v1/models/{model}", Score),
            Self::Score => method!("POST /v1/models/{model}/score", Score),
            Self::OpenApi => method!("GET /openapi.json", Score),
        }
    }

    pub fn is_post(self) -> bool {
        self.method().name.starts_with("POST")
    }
}

#[derive(Debug, PartialEq)]
pub struct Route<'a> {
    pub operation: Operation,
    /// Empty where the call names no model.
    pub model: Cow<'a, str>,
    /// Empty where the call names no version.
    pub version: &'a str,
}

/// One more than the longest path has.
const MOST_SEGMENTS: usize = 7;

impl<'a> Route<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let (mut segments, mut count) = ([""; MOST_SEGMENTS], 0);
        for segment in path.split('/').filter(|each| !each.is_empty()).take(MOST_SEGMENTS) {
            segments[count] = segment;
            count += 1;
        }
        let (operation, model, version) = match segments[..count] {
            // KServe's first protocol probes the root.
            [] | ["v2", "health", "live"] => (Operation::Live, "", ""),
            ["v2", "health", "ready"] => (Operation::Ready, "", ""),
            ["v2"] => (Operation::ServerMetadata, "", ""),
            ["v2", "models", "stats"] => (Operation::Statistics, "", ""),
            ["v2", "repository", "index"] => (Operation::Index, "", ""),
            ["v2", "repository", "models", model, "load"] => (Operation::Load, model, ""),
            ["v2", "repository", "models", model, "unload"] => (Operation::Unload, model, ""),
            ["v1", "models"] => (Operation::ListModels, "", ""),
            // This would otherwise be taken for a model's name.
            ["v1", "models", call] if call.ends_with(":predict") => return None,
            ["openapi.json"] => (Operation::OpenApi, "", ""),
            [protocol, "models", model, "versions", version, ref action @ ..] => {
                (on_a_model(protocol, action)?, model, version)
            }
            [protocol, "models", model, ref action @ ..] => {
                (on_a_model(protocol, action)?, model, "")
            }
            _ => return None,
        };
        Some(Self { operation, model: percent_decode_str(model).decode_utf8().ok()?, version })
    }
}

fn on_a_model(protocol: &str, action: &[&str]) -> Option<Operation> {
    match (protocol, action) {
        ("v2", ["infer"]) => Some(Operation::Infer),
        ("v2", []) => Some(Operation::ModelMetadata),
        ("v2", ["ready"]) => Some(Operation::ModelReady),
        ("v2", ["config"]) => Some(Operation::ModelConfig),
        ("v2", ["stats"]) => Some(Operation::Statistics),
        ("v1", ["score"]) => Some(Operation::Score),
        ("v1", []) => Some(Operation::DescribeModel),
        _ => None,
    }
}
