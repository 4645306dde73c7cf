//! Why a model or a table was refused, in the words that every caller shows.

use std::fmt::{self, Display, Write};
use unicode_normalization::char::is_combining_mark;

/// A table that cannot be scored. `row` counts from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputError {
    pub reason: String,
    pub row: Option<usize>,
    pub column: Option<String>,
}

impl InputError {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), row: None, column: None }
    }

    /// A fault of the column `name`. The reason starts with that name, and goes on with `what`.
    pub fn of_column(name: &str, what: impl Display) -> Self {
        Self::new(format!("{} {what}", quoted(name))).in_column(name)
    }

    #[must_use]
    pub fn in_column(self, name: &str) -> Self {
        Self { column: Some(name.to_owned()), ..self }
    }

    #[must_use]
    pub fn in_row(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }
}

impl Display for InputError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.row {
            Some(row) => write!(out, "row {row}: {}", self.reason),
            None => out.write_str(&self.reason),
        }
    }
}

impl std::error::Error for InputError {}

/// A model or its file that is damaged, inconsistent or past a limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelError(pub String);

impl Display for ModelError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for ModelError {}

/// Return a `ModelError` with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::errors::ModelError(format!($($message)*)));
        }
    };
}
pub(crate) use require;

const MOST_QUOTED: usize = 80;

/// A user's text for a message: in double quotes, cut short, control characters escaped.
pub fn quoted(text: &str) -> String {
    let (mut out, mut characters) = (String::from('"'), text.chars());
    for c in characters.by_ref().take(MOST_QUOTED) {
        let is_printable = matches!(c, '\'' | '\\') || c.escape_debug().len() == 1;
        // Writing to a string cannot fail.
        let _ = match c as u32 {
            _ if is_printable || is_combining_mark(c) => out.write_char(c),
            _ if matches!(c, '"' | '\n' | '\r' | '\t') => write!(out, "{}", c.escape_debug()),
            code @ ..=0xff => write!(out, "\\x{code:02x}"),
            code @ ..=0xffff => write!(out, "\\u{code:04x}"),
            code => write!(out, "\\U{code:08x}"),
        };
    }
    out + if characters.next().is_some() { "…\"" } else { "\"" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn quoted_text_cannot_act_on_a_terminal() {
        assert_eq!(super::quoted("a\"\n\x1b\u{202e}e\u{301}"), "\"a\\\"\\n\\x1b\\u202ee\u{301}\"");
        assert_eq!(super::quoted(&"x".repeat(81)), format!("\"{}…\"", "x".repeat(80)));
    }
}
