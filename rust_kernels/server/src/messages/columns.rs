//! Columns for the predictor, over a request's own bytes or over buffers made from them.

use crate::refusal::Refusal;
use calm_core::Predictor;
use calm_core::input::{Column, NumberType, Numbers, Validity, Values};

/// The most columns in a `calm.v1` batch, fields in a record, or tensors in a JSON request.
pub const MAX_COLUMNS: usize = 1 << 16;

/// The columns of a row-major matrix, where they lie. A last, partial row is left out.
pub fn matrix_columns(bytes: &[u8], kind: NumberType, width: usize) -> Vec<Column<'_>> {
    let stride = width * kind.width();
    let column = |index: usize| {
        let first = bytes.as_ptr().wrapping_add(index * kind.width());
        // SAFETY: each of those whole rows has a number at this place, and `bytes` is borrowed.
        unsafe { Numbers::from_raw(first, stride as isize, bytes.len() / stride, kind) }.into()
    };
    (0..width).map(column).collect()
}

/// A column of text in Arrow's layout.
#[derive(Clone)]
pub struct Texts {
    offsets: Vec<i64>,
    bytes: Vec<u8>,
    /// Empty until a row is null.
    validity: Vec<u8>,
}

impl Default for Texts {
    fn default() -> Self {
        Self { offsets: vec![0], bytes: Vec::new(), validity: Vec::new() }
    }
}

impl Texts {
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.offsets.push(self.bytes.len() as i64);
        if !self.validity.is_empty() {
            self.validity.resize(self.offsets.len().div_ceil(8), u8::MAX);
        }
    }

    pub fn push_null(&mut self) {
        let row = self.offsets.len() - 1;
        self.offsets.push(self.bytes.len() as i64);
        self.validity.resize(self.offsets.len().div_ceil(8), u8::MAX);
        self.validity[row / 8] &= !(1 << (row % 8));
    }

    pub fn column(&self) -> Column<'_> {
        let offsets = Numbers::from_bytes(bytemuck::cast_slice(&self.offsets), NumberType::I64);
        let validity =
            (!self.validity.is_empty()).then(|| Validity { bits: &self.validity, offset: 0 });
        Column { values: Values::Texts { offsets, bytes: &self.bytes }, validity }
    }
}

/// For each of the model's inputs, its place among the columns `names`. With a `width` other than
/// 0, the columns are matched by position.
pub fn input_places(
    predictor: &Predictor,
    names: &[&str],
    width: usize,
) -> Result<Vec<usize>, Refusal> {
    let (inputs, sent) = (predictor.input_names(), names.len());
    if width == 0 && inputs != names {
        return Ok(predictor.select(names)?);
    }
    if sent != inputs.len() || (width != 0 && width != sent) {
        let claim = if width == sent { String::new() } else { format!(" and a width of {width}") };
        let taken = inputs.len();
        let reason = format!("the model takes {taken} columns, but the batch has {sent}{claim}");
        return Err(Refusal::invalid(reason));
    }
    Ok((0..sent).collect())
}
