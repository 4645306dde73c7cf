//! How a server is set up.

use std::path::PathBuf;
use std::time::Duration;

use crate::tokens::Tokens;

/// Each is a flag of `calm serve`, and `scoring.proto` says what it limits.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_message_bytes: usize,
    pub max_rows: usize,
    pub max_decoded_bytes: usize,
    pub max_streams: usize,
    pub max_bytes_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 << 20,
            max_rows: 1 << 20,
            max_decoded_bytes: 64 << 20,
            max_streams: 1024,
            max_bytes_in_flight: 256 << 20,
        }
    }
}

#[derive(Default)]
pub struct Settings {
    /// How many threads serve connections. The bulk loops and the pool each have as many again.
    pub threads: usize,
    pub limits: Limits,
    pub tokens: Option<Tokens>,
    pub tls: Option<TlsFiles>,
    /// After this long a client is asked to connect anew, so that it finds new replicas.
    pub max_connection_age: Option<Duration>,
    /// The Unix socket of the services that Python answers.
    pub backend: PathBuf,
    /// The release of calm-service, and the name of the kernels' back end.
    pub release: String,
    pub simd: String,
    pub log_refusals: bool,
    /// Whether every decision is queued for the log, and whether rows are sampled.
    pub log_decisions: bool,
    pub sample_rows: bool,
    /// The headers that carry a caller's trace. Without them no span is recorded.
    pub trace_headers: Option<Vec<String>>,
}

/// The contents of PEM files.
pub struct TlsFiles {
    pub certificates: Vec<u8>,
    pub key: Vec<u8>,
    /// The authorities that must have signed a client's certificate.
    pub client_authorities: Option<Vec<u8>>,
}
