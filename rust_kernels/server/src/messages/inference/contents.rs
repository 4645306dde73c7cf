//! `InferTensorContents`: a tensor's elements in the protobuf list for its datatype.

use crate::messages::tensors::{Datatype, OutputTensor, OutputValues, Tensor};
use crate::messages::wire::Element::{self, Fixed32, Fixed64, Varint};
use crate::messages::wire::{self, put_length, put_slice, put_varints};
use crate::refusal::Refusal;
use bytes::Bytes;
use calm_core::Label;
use std::borrow::Cow;

const ELEMENTS: [Element; 8] =
    [Varint, Varint, Varint, Varint, Varint, Fixed32, Fixed64, Element::Bytes];

/// The number and the name of a datatype's list.
fn list_of(datatype: Datatype) -> Option<(u32, &'static str)> {
    Some(match datatype {
        Datatype::Bool => (1, "bool_contents"),
        Datatype::Int8 | Datatype::Int16 | Datatype::Int32 => (2, "int_contents"),
        Datatype::Int64 => (3, "int64_contents"),
        Datatype::Uint8 | Datatype::Uint16 | Datatype::Uint32 => (4, "uint_contents"),
        Datatype::Uint64 => (5, "uint64_contents"),
        Datatype::Fp32 => (6, "fp32_contents"),
        Datatype::Fp64 => (7, "fp64_contents"),
        Datatype::Bytes => (8, "bytes_contents"),
        Datatype::Fp16 | Datatype::Bf16 => return None,
    })
}

/// An input's contents, checked and counted, and still encoded.
pub struct Contents {
    message: Bytes,
    lengths: [usize; 8],
}

impl Contents {
    /// From each occurrence of the field, or `None` if one is damaged.
    pub fn parse(mut parts: Vec<Bytes>) -> Option<Self> {
        let mut lengths = [0; 8];
        for part in &parts {
            let counted = wire::list_lengths(part, ELEMENTS)?;
            lengths.iter_mut().zip(counted).for_each(|(length, more)| *length += more);
        }
        let message =
            if parts.len() > 1 { parts.concat().into() } else { parts.pop().unwrap_or_default() };
        Some(Self { message, lengths })
    }

    pub fn is_empty(&self) -> bool {
        self.message.is_empty()
    }

    /// The bytes that they take once decoded. Only after this may they be read.
    pub fn checked_size(&self, tensor: &Tensor) -> Result<usize, Refusal> {
        let (number, name) = list_for(tensor)?;
        tensor.check_count(self.lengths[number as usize - 1], name)?;
        Ok(8 * tensor.count() + self.message.len())
    }

    /// The same elements as raw contents. Floats already are that.
    pub fn raw(&self, tensor: &Tensor) -> Result<Cow<'_, [u8]>, Refusal> {
        let (datatype, (number, _)) = (tensor.datatype, list_for(tensor)?);
        if matches!(datatype, Datatype::Fp32 | Datatype::Fp64) {
            return Ok(wire::fixed_list(&self.message, number));
        }
        let mut raw = Vec::with_capacity(tensor.count() * datatype.width());
        if datatype == Datatype::Bytes {
            for text in wire::payloads(&self.message, number) {
                raw.extend_from_slice(&(text.len() as u32).to_le_bytes());
                raw.extend_from_slice(text);
            }
            return Ok(raw.into());
        }
        for value in wire::varint_list(&self.message, number) {
            let fits = match datatype {
                Datatype::Int8 => i8::try_from(value as i32).is_ok(),
                Datatype::Int16 => i16::try_from(value as i32).is_ok(),
                Datatype::Uint8 => u8::try_from(value as u32).is_ok(),
                Datatype::Uint16 => u16::try_from(value as u32).is_ok(),
                _ => true,
            };
            if !fits {
                let datatype = datatype.name();
                return Err(tensor.error(format!("holds a number out of range for {datatype}")));
            }
            let value = if datatype == Datatype::Bool { value.min(1) } else { value };
            raw.extend_from_slice(&value.to_le_bytes()[..datatype.width()]);
        }
        Ok(raw.into())
    }
}

fn list_for(tensor: &Tensor) -> Result<(u32, &'static str), Refusal> {
    list_of(tensor.datatype).ok_or_else(|| {
        let datatype = tensor.datatype.name();
        tensor.error(format!("is {datatype}, which comes only in raw_input_contents"))
    })
}

/// Appends an output's elements, as the one field of an `InferTensorContents`.
pub fn write(tensor: &OutputTensor, out: &mut Vec<u8>) {
    let (number, _) = list_of(tensor.datatype).expect("no output is a 16-bit float");
    match (tensor.values, tensor.datatype) {
        (OutputValues::Integers(values), _) => {
            put_varints(out, number, tensor.places().map(|at| i64::from(values[at]) as u64));
        }
        (OutputValues::Labels { indexes, classes }, Datatype::Bytes) => {
            for &index in indexes {
                if let Label::Text(text) = &classes[index as usize] {
                    put_slice(out, number, text.as_bytes());
                }
            }
        }
        (OutputValues::Labels { indexes, classes }, Datatype::Int64) => {
            let integers = indexes.iter().filter_map(|&index| match classes[index as usize] {
                Label::Integer(integer) => Some(integer as u64),
                _ => None,
            });
            put_varints(out, number, integers);
        }
        // Floats are packed as they are raw, and so are booleans and flags, which are below 128.
        _ => {
            put_length(out, number, tensor.raw_length());
            tensor.write_raw(out);
        }
    }
}
