//! Appending JSON to a reply.

use calm_core::Label;

/// The longest that a float is written, with the comma after it.
pub const FLOAT_BYTES: usize = 25;

pub trait Json {
    /// Appends `json` as it is.
    fn put(&mut self, json: &str);
    fn put_integer(&mut self, integer: i64);
    /// Appends the shortest number that reads back as `float`. JSON has no word for NaN, which is
    /// null, or for infinity, which is a number past float64's range.
    fn put_float(&mut self, float: f64);
    fn put_text(&mut self, text: &str);
    fn put_label(&mut self, label: &Label);
    /// Calls `put` for each item, with commas between them and `brackets` around them.
    fn put_each<T>(
        &mut self,
        brackets: [u8; 2],
        items: impl IntoIterator<Item = T>,
        put: impl FnMut(&mut Self, T),
    );
}

const INFALLIBLE: &str = "a vector takes every write";

impl Json for Vec<u8> {
    #[inline(always)]
    fn put(&mut self, json: &str) {
        self.extend_from_slice(json.as_bytes());
    }

    fn put_integer(&mut self, integer: i64) {
        serde_json::to_writer(self, &integer).expect(INFALLIBLE);
    }

    fn put_float(&mut self, float: f64) {
        if float.is_infinite() {
            self.put(if float > 0.0 { "1e999" } else { "-1e999" });
        } else {
            serde_json::to_writer(self, &float).expect(INFALLIBLE);
        }
    }

    fn put_text(&mut self, text: &str) {
        serde_json::to_writer(self, text).expect(INFALLIBLE);
    }

    fn put_label(&mut self, label: &Label) {
        match label {
            Label::Text(text) => self.put_text(text),
            Label::Bool(value) => self.put(if *value { "true" } else { "false" }),
            Label::Integer(integer) => self.put_integer(*integer),
            Label::Float(float) => self.put_float(*float),
        }
    }

    #[inline(always)]
    fn put_each<T>(
        &mut self,
        [opening, closing]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        mut put: impl FnMut(&mut Self, T),
    ) {
        self.push(opening);
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.push(b',');
            }
            put(self, item);
        }
        self.push(closing);
    }
}

/// The longest that `text` is written, with its quotes and the comma after it.
pub fn text_bytes(text: &str) -> usize {
    let escaped = text.bytes().filter(|&byte| byte < b' ' || byte == b'"' || byte == b'\\');
    text.len() + 5 * escaped.count() + 3
}

/// The longest that one of `labels` is written, with the comma after it.
pub fn label_bytes(labels: &[Label]) -> usize {
    let bytes = |label: &Label| match label {
        Label::Text(text) => text_bytes(text),
        _ => FLOAT_BYTES,
    };
    labels.iter().map(bytes).max().unwrap_or(FLOAT_BYTES)
}
