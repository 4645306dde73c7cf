//! What a worker says of itself and of its models, over gRPC and over HTTP.
//!
//! Where a version is text, it is an integer, or empty for the live one.

use std::time::{Duration, SystemTime};

use crate::models::{Served, parse_version};
use crate::pb::{calm, inference};
use crate::refusal::Refusal;
use crate::worker::Worker;

const EXTENSIONS: [&str; 5] =
    ["binary_tensor_data", "model_configuration", "model_repository", "parameters", "statistics"];

impl Worker {
    pub fn info(&self) -> calm::GetInfoResponse {
        calm::GetInfoResponse {
            release: self.settings.release.clone(),
            simd: self.settings.simd.clone(),
            workers: self.settings.threads as u32,
            limits: Some(calm::Limits {
                max_message_bytes: self.limits.max_message_bytes as u64,
                max_rows: self.limits.max_rows as u64,
                max_decoded_bytes: self.limits.max_decoded_bytes as u64,
                max_streams: self.limits.max_streams as u64,
                max_bytes_in_flight: self.limits.max_bytes_in_flight as u64,
            }),
        }
    }

    pub fn list_models(&self) -> calm::ListModelsResponse {
        let table = self.table.load();
        let models = table.entries().iter().map(|entry| calm::ModelStatus {
            name: entry.name.clone(),
            version: entry.version,
            ready: entry.served.is_some(),
            digest: entry.served.as_ref().map_or("", |served| served.predictor.digest()).to_owned(),
            problem: entry.reason.clone(),
        });
        calm::ListModelsResponse { models: models.collect() }
    }

    pub fn server_metadata(&self) -> inference::ServerMetadataResponse {
        inference::ServerMetadataResponse {
            name: "calm-service".to_owned(),
            version: self.settings.release.clone(),
            extensions: EXTENSIONS.map(str::to_owned).into(),
        }
    }

    pub fn model_ready(&self, name: &str, version: &str) -> Result<bool, Refusal> {
        let is_served = self.table.load().matching(name, parse_version(version)?).next().is_some();
        Ok(is_served && self.is_ready())
    }

    /// Without a version, it describes the live one and lists them all.
    pub fn model_metadata(
        &self,
        name: &str,
        version: &str,
    ) -> Result<inference::ModelMetadataResponse, Refusal> {
        let (table, version) = (self.table.load(), parse_version(version)?);
        let metadata = table.find(name, version)?.metadata.clone();
        let versions = table.matching(name, version).map(|served| served.version.to_string());
        Ok(inference::ModelMetadataResponse { versions: versions.collect(), ..metadata })
    }

    pub fn model_config(
        &self,
        name: &str,
        version: &str,
    ) -> Result<inference::ModelConfig, Refusal> {
        Ok(self.find(name, parse_version(version)?)?.config.clone())
    }

    /// An empty name asks for every model, and an empty version for every version.
    pub fn model_statistics(
        &self,
        name: &str,
        version: &str,
    ) -> Result<inference::ModelStatisticsResponse, Refusal> {
        let table = self.table.load();
        let model_stats = if name.is_empty() {
            table.served().map(|served| self.statistics_of(served)).collect()
        } else {
            let version = parse_version(version)?;
            table.find(name, version)?;
            table.matching(name, version).map(|served| self.statistics_of(served)).collect()
        };
        Ok(inference::ModelStatisticsResponse { model_stats })
    }

    pub fn repository_index(&self, only_ready: bool) -> inference::RepositoryIndexResponse {
        let table = self.table.load();
        let listed = table.entries().iter().filter(|entry| entry.served.is_some() || !only_ready);
        let models = listed.map(|entry| inference::repository_index_response::ModelIndex {
            name: entry.name.clone(),
            version: entry.version.to_string(),
            state: if entry.served.is_some() { "READY" } else { "UNAVAILABLE" }.to_owned(),
            reason: entry.reason.clone(),
        });
        inference::RepositoryIndexResponse { models: models.collect() }
    }

    fn statistics_of(&self, served: &Served) -> inference::ModelStatistics {
        let counts = self.metrics.counts_of(served);
        let timed = |count, time: Duration| {
            Some(inference::StatisticDuration { count, ns: time.as_nanos() as u64 })
        };
        let success = timed(counts.batches, counts.time);
        // perf_analyzer finds the version that it is calling by which queue's count grows.
        let untimed = timed(counts.batches, Duration::ZERO);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let last = counts.last.map(|last| now.saturating_sub(last.elapsed()));
        inference::ModelStatistics {
            name: served.name.clone(),
            version: served.version.to_string(),
            last_inference: last.unwrap_or_default().as_millis() as u64,
            inference_count: counts.rows,
            execution_count: counts.batches,
            inference_stats: Some(inference::InferStatistics {
                success,
                fail: timed(counts.failures, counts.failure_time),
                queue: untimed,
                compute_input: untimed,
                compute_infer: success,
                compute_output: untimed,
            }),
        }
    }
}
