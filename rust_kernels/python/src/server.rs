//! The server, as the Python worker starts it, hands it models, and stops it.

use std::collections::HashMap;
use std::net::TcpListener;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use calm_server::decisions::Sampler;
use calm_server::events::{LogEvent, Span};
use calm_server::life::Phase;
use calm_server::metrics::{FeedbackFigures, exposition};
use calm_server::models::{Entry, Served};
use calm_server::refusal::code_name;
use calm_server::routing::Split;
use calm_server::settings::{Limits, Settings, TlsFiles};
use calm_server::tokens::Tokens;
use calm_server::transport;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::decisions;
use crate::predictor::Predictor;

/// A model's log losses, and its held and waiting events.
type Feedback = (Option<(f64, f64)>, u64, u64);

/// `WorkerLimits`.
#[derive(FromPyObject)]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
struct LimitFields {
    max_message_bytes: usize,
    max_rows: usize,
    max_decoded_bytes: usize,
    max_streams: usize,
    max_bytes_in_flight: usize,
}

/// `ServerSettings`.
#[derive(FromPyObject)]
struct SettingFields {
    threads: usize,
    limits: LimitFields,
    tokens: Option<HashMap<String, Vec<String>>>,
    tls: Option<PemFields>,
    max_connection_age_seconds: f64,
    backend: PathBuf,
    release: String,
    log_refusals: bool,
    log_decisions: bool,
    sample_rows: bool,
    trace_headers: Option<Vec<String>>,
}

/// `PemFiles`.
#[derive(FromPyObject)]
struct PemFields {
    certificates: Vec<u8>,
    key: Vec<u8>,
    client_authorities: Option<Vec<u8>>,
}

#[pyclass(frozen, module = "calm_service._kernels.server")]
struct ServedModel(Arc<Served>);

#[pyclass(frozen, module = "calm_service._kernels.server")]
struct Server(transport::Server);

type LogFields = HashMap<&'static str, String>;
type SpanFields = (&'static str, HashMap<String, String>, u128, u128, &'static str);

#[pymethods]
impl Server {
    #[new]
    fn new(settings: SettingFields) -> PyResult<Self> {
        let SettingFields { limits, max_connection_age_seconds: age, .. } = &settings;
        Ok(Self(transport::Server::start(Settings {
            threads: settings.threads.max(1),
            limits: Limits {
                max_message_bytes: limits.max_message_bytes,
                max_rows: limits.max_rows,
                max_decoded_bytes: limits.max_decoded_bytes,
                max_streams: limits.max_streams,
                max_bytes_in_flight: limits.max_bytes_in_flight,
            },
            max_connection_age: (*age > 0.0).then(|| Duration::from_secs_f64(*age)),
            tokens: settings.tokens.map(Tokens::new),
            tls: settings.tls.map(|pem| TlsFiles {
                certificates: pem.certificates,
                key: pem.key,
                client_authorities: pem.client_authorities,
            }),
            backend: settings.backend,
            release: settings.release,
            simd: crate::settings::backend()?.name().to_owned(),
            log_refusals: settings.log_refusals,
            log_decisions: settings.log_decisions,
            sample_rows: settings.sample_rows,
            trace_headers: settings.trace_headers,
        })?))
    }

    fn adopt(
        &self,
        name: &str,
        version: u64,
        kernel: &Bound<'_, Predictor>,
        warning: String,
        descriptions: [Vec<u8>; 3],
        origin: Py<PyAny>,
    ) -> PyResult<ServedModel> {
        let mut served = Served::new(name, version, kernel.get().core().clone());
        let [description, metadata, config] = &descriptions;
        served.warning = warning;
        // A thread that drops this without the GIL leaves that to the next one that has it.
        served.origin = Box::new(origin);
        served
            .describe(description, metadata, config)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(ServedModel(kernel.py().detach(|| self.0.worker().adopt(served))))
    }

    fn publish(
        &self,
        entries: Vec<(String, u64, Option<Bound<'_, ServedModel>>, String)>,
        splits: Vec<(String, u64, u64, f64)>,
    ) {
        let entries = entries.into_iter().map(|(name, version, model, reason)| Entry {
            name,
            version,
            served: model.map(|model| Arc::clone(&model.get().0)),
            reason,
        });
        let split = |(name, live, canary, share)| (name, Split { live, canary, share });
        self.0.worker().publish(entries.collect(), splits.into_iter().map(split).collect());
    }

    fn publish_metric(&self, family: String, samples: Vec<(Vec<String>, f64)>) {
        self.0.worker().metrics.set_measured(family, samples);
    }

    fn take_decisions<'py>(
        &self,
        py: Python<'py>,
        seconds: f64,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let queue = self.0.worker().decisions.as_ref();
        let taken = py.detach(|| queue.map(|queue| queue.take(Duration::from_secs_f64(seconds))));
        taken.into_iter().flatten().map(|kept| decisions::decisions(py, kept)).collect()
    }

    fn set_log_failing(&self, is_failing: bool) {
        if let Some(queue) = &self.0.worker().decisions {
            queue.set_failing(is_failing);
            self.0.worker().life.set_log_failing(is_failing);
        }
    }

    fn take_samples<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let taken = self.0.worker().sampler.iter().flat_map(Sampler::take);
        taken.map(|kept| decisions::sample(py, kept)).collect()
    }

    fn publish_feedback(&self, figures: HashMap<String, Feedback>) {
        let figures = figures.into_iter().map(|(model, (log_loss, held, waiting))| {
            FeedbackFigures { model, log_loss, held, waiting }
        });
        self.0.worker().metrics.set_feedback(figures.collect());
    }

    fn listen(&self, socket: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.0.listen(duplicate(socket)?)?)
    }

    fn listen_for_probes(&self, socket: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(self.0.listen_for_probes(duplicate(socket)?)?)
    }

    fn take_logs(&self, py: Python<'_>, seconds: f64) -> Vec<(&'static str, LogFields)> {
        let events =
            py.detach(|| self.0.worker().events.take_logs(Duration::from_secs_f64(seconds)));
        let logs = events.into_iter().map(|event| match event {
            LogEvent::Refused { method, code } => {
                let fields = [("method", method.into()), ("code", code_name(code).into())];
                ("request refused", fields.into())
            }
            LogEvent::Panicked { method, location } => {
                ("unexpected failure", [("method", method.into()), ("location", location)].into())
            }
            LogEvent::NotAccepting { problem } => {
                ("connection not accepted", [("problem", problem)].into())
            }
        });
        logs.collect()
    }

    fn take_spans(&self) -> Vec<SpanFields> {
        let nanoseconds = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
        };
        let fields = |Span { method, carrier, start, end, code }| {
            let carrier = carrier.into_iter().collect();
            (method, carrier, nanoseconds(start), nanoseconds(end), code_name(code))
        };
        self.0.worker().events.take_spans().into_iter().map(fields).collect()
    }

    fn turn_health_off(&self) {
        self.0.worker().life.enter(Phase::Stopping);
    }

    fn drain(&self, py: Python<'_>, seconds: f64) {
        py.detach(|| self.0.drain(Duration::from_secs_f64(seconds)));
    }

    fn close(&self) {
        self.0.close();
    }
}

fn duplicate(socket: &Bound<'_, PyAny>) -> PyResult<TcpListener> {
    let descriptor: RawFd = socket.call_method0("fileno")?.extract()?;
    if descriptor < 0 {
        return Err(PyValueError::new_err("the socket is closed"));
    }
    // SAFETY: the socket is open, and the caller keeps it so for the length of this call.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?.into())
}

#[pyfunction]
fn metric_families() -> Vec<(&'static str, &'static str, &'static [&'static str])> {
    exposition::FAMILIES.iter().map(|family| (family.name, family.kind, family.labels)).collect()
}

#[pyfunction]
fn give_way_to_serving() {
    calm_server::priority::give_way_to_serving();
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Server>()?;
    module.add_class::<ServedModel>()?;
    module.add_function(wrap_pyfunction!(give_way_to_serving, module)?)?;
    module.add_function(wrap_pyfunction!(metric_families, module)?)
}
