//! What a request says of an input tensor, apart from its elements.

use crate::refusal::Refusal;
use calm_core::InputError;
use calm_core::errors::quoted;
use calm_core::input::NumberType;
use std::fmt::Display;

/// MLServer's client sends a column of mixed types as JSON, whose quotes would hide every level.
const ENCODED_TEXTS: [&str; 2] = ["pd_json", "base64"];
/// The tensor that holds every column.
pub(super) const MATRIX: &str = "input";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datatype {
    Bool,
    Int8,
    Int16,
    Int32,
    Uint8,
    Uint16,
    Uint32,
    Int64,
    Uint64,
    Fp16,
    Fp32,
    Fp64,
    Bf16,
    Bytes,
}

/// In the order of `Datatype`. A raw BF16 is the upper half of a float32, and a raw BYTES element
/// starts with its length.
const DATATYPES: [(Datatype, &str, NumberType); 14] = [
    (Datatype::Bool, "BOOL", NumberType::Bool),
    (Datatype::Int8, "INT8", NumberType::I8),
    (Datatype::Int16, "INT16", NumberType::I16),
    (Datatype::Int32, "INT32", NumberType::I32),
    (Datatype::Uint8, "UINT8", NumberType::U8),
    (Datatype::Uint16, "UINT16", NumberType::U16),
    (Datatype::Uint32, "UINT32", NumberType::U32),
    (Datatype::Int64, "INT64", NumberType::I64),
    (Datatype::Uint64, "UINT64", NumberType::U64),
    (Datatype::Fp16, "FP16", NumberType::F16),
    (Datatype::Fp32, "FP32", NumberType::F32),
    (Datatype::Fp64, "FP64", NumberType::F64),
    (Datatype::Bf16, "BF16", NumberType::U16),
    (Datatype::Bytes, "BYTES", NumberType::U32),
];

impl Datatype {
    pub fn name(self) -> &'static str {
        DATATYPES[self as usize].1
    }

    pub(super) fn stored(self) -> NumberType {
        DATATYPES[self as usize].2
    }

    /// The bytes of a raw element or, for BYTES, of the length before it.
    pub fn width(self) -> usize {
        self.stored().width()
    }
}

/// A tensor of `rows` by `width`.
pub struct Tensor {
    pub name: String,
    pub datatype: Datatype,
    pub rows: usize,
    pub width: usize,
    is_flat: bool,
}

impl Tensor {
    pub fn new(
        name: String,
        datatype: &str,
        shape: &[i64],
        content_type: Option<&str>,
    ) -> Result<Self, Refusal> {
        let Some(&(datatype, ..)) = DATATYPES.iter().find(|known| known.1 == datatype) else {
            let (given, known) = (quoted(datatype), DATATYPES.map(|known| known.1).join(", "));
            return Err(error(
                &name,
                format!("has the datatype {given}, which is none of {known}"),
            ));
        };
        let (rows, width) = match *shape {
            [rows @ (0..)] => (rows as usize, 1),
            [rows @ (0..), width @ (0..)] => (rows as usize, width as usize),
            _ => {
                let shown = &shape[..shape.len().min(4)];
                let problem =
                    format!("has the shape {shown:?}, but needs [rows] or [rows, columns]");
                return Err(error(&name, problem));
            }
        };
        if let Some(encoding) = content_type.filter(|kind| ENCODED_TEXTS.contains(kind)) {
            return Err(error(
                &name,
                format!("has the content_type \"{encoding}\": send plain text"),
            ));
        }
        Ok(Self { name, datatype, rows, width, is_flat: shape.len() == 1 })
    }

    /// How many elements its shape claims.
    pub fn count(&self) -> usize {
        self.rows.saturating_mul(self.width)
    }

    pub fn error(&self, problem: impl Display) -> Refusal {
        error(&self.name, problem)
    }

    /// Checks the length of the list of elements that is called `list`.
    pub fn check_count(&self, sent: usize, list: &str) -> Result<(), Refusal> {
        if sent == self.count() {
            return Ok(());
        }
        let (shape, needed) = (self.shape(), self.rows as u128 * self.width as u128);
        Err(self.error(format_args!("has {sent} {list}, but its shape {shape} needs {needed}")))
    }

    /// The bytes that `length` of raw contents take once decoded. Only after this may they be read.
    pub fn raw_size(&self, length: usize) -> Result<usize, Refusal> {
        let least = self.count().saturating_mul(self.datatype.width());
        if length < least || (length > least && self.datatype != Datatype::Bytes) {
            let (datatype, shape) = (self.datatype.name(), self.shape());
            let bound = if least == usize::MAX { "over " } else { "" };
            return Err(self.error(format_args!(
                "has {length} bytes, but {datatype} of the shape {shape} needs {bound}{least}"
            )));
        }
        Ok(match self.datatype {
            Datatype::Bytes | Datatype::Bf16 => length + 4 * self.count(),
            _ => length,
        })
    }

    /// Whether it is `input-0`, `input-1` and so on, as KServe's and MLServer's clients name the
    /// one tensor of a request.
    pub(super) fn is_numbered(&self) -> bool {
        let number = self.name.strip_prefix(MATRIX).and_then(|rest| rest.strip_prefix('-'));
        number.is_some_and(|number| number.parse::<u8>().is_ok())
    }

    fn shape(&self) -> String {
        let Self { rows, width, .. } = self;
        if self.is_flat { format!("[{rows}]") } else { format!("[{rows}, {width}]") }
    }
}

fn error(name: &str, problem: impl Display) -> Refusal {
    let reason = format!("the tensor {} {problem}", quoted(name));
    InputError { reason, row: None, column: Some(name.to_owned()) }.into()
}
