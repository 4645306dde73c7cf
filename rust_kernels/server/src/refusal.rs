//! Why a request is not served, in terms that every protocol can pass on.

use std::fmt;

use calm_core::InputError;
pub use tonic::Code;

use crate::pb;

/// A gRPC status travels in trailers, of which clients accept 8 KiB, and a character may take
/// 12 bytes there.
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    /// The cause, for a person. It does not repeat `row`.
    pub message: String,
    pub row: Option<usize>,
    pub column: Option<String>,
    /// The same request may succeed after a pause.
    pub retryable: bool,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if let Some((end, _)) = message.char_indices().nth(LONGEST_MESSAGE) {
            message.truncate(end);
            message.push('…');
        }
        Self { code, message, row: None, column: None, retryable: code == Code::Unavailable }
    }

    /// The request itself is at fault.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// The request is past a limit, and would be so on an idle worker too.
    pub fn too_large(what: &str, size: usize, limit: usize, unit: &str) -> Self {
        let (size, limit) = (grouped(size), grouped(limit));
        let message =
            format!("{what} is {size} {unit}, and the limit is {limit}: send smaller batches");
        Self::new(Code::ResourceExhausted, message)
    }

    /// Other requests have taken what this one needs.
    pub fn busy(cause: &str) -> Self {
        let message = format!("the worker is busy: {cause}");
        Self { retryable: true, ..Self::new(Code::ResourceExhausted, message) }
    }

    pub fn stopping() -> Self {
        Self::new(Code::Unavailable, "the worker is stopping")
    }

    pub fn code_name(&self) -> &'static str {
        code_name(self.code)
    }

    pub fn to_message(&self) -> pb::calm::Error {
        pb::calm::Error {
            code: self.code as i32,
            message: self.message.clone(),
            row: self.row.map(|row| row as u64),
            column: self.column.clone(),
            retryable: self.retryable,
        }
    }
}

impl From<InputError> for Refusal {
    fn from(error: InputError) -> Self {
        let column = error.column.filter(|name| name.chars().count() <= LONGEST_MESSAGE);
        Self { row: error.row, column, ..Self::invalid(error.reason) }
    }
}

impl From<pb::calm::Error> for Refusal {
    fn from(error: pb::calm::Error) -> Self {
        Self {
            code: Code::from_i32(error.code),
            message: error.message,
            row: error.row.map(|row| row as usize),
            column: error.column,
            retryable: error.retryable,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row {
            Some(row) => write!(formatter, "row {row}: {}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

/// The code as gRPC's specification spells it.
pub fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}

/// The number with a comma before each three digits.
pub fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
