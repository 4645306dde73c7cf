//! A request's tensors as the model's input columns.

use super::tensor::{Datatype, MATRIX, Tensor};
use crate::decisions::{Spelled, id_place, read_ids};
use crate::messages::columns::{Texts, input_places, matrix_columns};
use crate::models::{Prepared, Served};
use crate::refusal::Refusal;
use calm_core::errors::quoted;
use calm_core::input::{Cell, Column, NumberType, Values};
use calm_core::{Label, Predictor};
use std::borrow::Cow;

/// The protocol has no null, and tritonclient sends `str(value)`.
const NULLS: [&str; 4] = ["", "nan", "None", "<NA>"];

/// A tensor's elements.
pub enum Elements<'a> {
    /// Little-endian and row-major, of a length that `Tensor::raw_size` has accepted.
    Raw(Cow<'a, [u8]>),
    /// As many columns as the tensor is wide.
    Columns(Vec<Column<'a>>),
}

enum Decoded<'a> {
    Numbers(Cow<'a, [u8]>, NumberType),
    Texts(Vec<Texts>),
    Columns(Vec<Column<'a>>),
}

/// Where a model's inputs are among a request's tensors.
pub struct Inputs {
    pub rows: usize,
    /// The tensor of each input. `None` where one matrix holds them all.
    places: Option<Vec<usize>>,
}

impl Inputs {
    pub fn of(tensors: &[Tensor], predictor: &Predictor) -> Result<Self, Refusal> {
        let first = tensors.first().ok_or_else(|| Refusal::invalid("the request has no inputs"))?;
        let (rows, taken) = (first.rows, predictor.input_names().len());
        if tensors.len() == 1 && (first.name == MATRIX || first.is_numbered()) {
            if first.width != taken {
                let width = first.width;
                return Err(
                    first.error(format!("has {width} columns, but the model takes {taken}"))
                );
            }
            return Ok(Self { rows, places: None });
        }
        for tensor in tensors {
            if tensor.width != 1 {
                return Err(tensor.error(format!(
                    "has {} columns: send one for each feature, or only \"{MATRIX}\"",
                    tensor.width
                )));
            }
            if tensor.rows != rows {
                let (sent, first) = (tensor.rows, quoted(&first.name));
                return Err(tensor.error(format!("has {sent} rows, but {first} has {rows}")));
            }
        }
        let names: Vec<_> = tensors.iter().map(|tensor| tensor.name.as_str()).collect();
        Ok(Self { rows, places: Some(input_places(predictor, &names, 0)?) })
    }

    /// The ids in the tensor `name`, unless that is empty. `read` passes on a tensor's elements.
    pub fn ids(
        tensors: &[Tensor],
        name: &str,
        read: impl FnOnce(
            usize,
            &dyn Fn(Elements) -> Result<Spelled, Refusal>,
        ) -> Result<Spelled, Refusal>,
    ) -> Result<Option<Spelled>, Refusal> {
        if name.is_empty() {
            return Ok(None);
        }
        let names: Vec<_> = tensors.iter().map(|tensor| &tensor.name).collect();
        let place = id_place(&names, name)?;
        let tensor = &tensors[place];
        if tensor.width != 1 {
            return Err(tensor.error("holds the ids, so it must have one column"));
        }
        let nulls = [NULLS.to_vec()];
        read(place, &|elements| read_ids(&decode(tensor, elements, &nulls)?.columns(1)[0], name))
            .map(Some)
    }

    /// Calls `score` with the model's inputs, after asking for the `elements` of their tensors.
    pub fn with_columns<'a, T>(
        &self,
        tensors: &[Tensor],
        served: &Served,
        mut elements: impl FnMut(usize) -> Result<Elements<'a>, Refusal>,
        score: impl FnOnce(&[Column]) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let nulls = &served.prepared::<NullSpellings>().0;
        let Some(places) = &self.places else {
            return score(&decode(&tensors[0], elements(0)?, nulls)?.columns(nulls.len()));
        };
        let decoded = (places.iter().zip(nulls.chunks(1)))
            .map(|(&place, nulls)| decode(&tensors[place], elements(place)?, nulls))
            .collect::<Result<Vec<_>, _>>()?;
        score(&decoded.iter().flat_map(|tensor| tensor.columns(1)).collect::<Vec<_>>())
    }
}

impl Decoded<'_> {
    fn columns(&self, width: usize) -> Vec<Column<'_>> {
        match self {
            Self::Numbers(bytes, kind) => matrix_columns(bytes, *kind, width),
            Self::Texts(columns) => columns.iter().map(Texts::column).collect(),
            Self::Columns(columns) => columns.clone(),
        }
    }
}

/// For each input, the spellings of a missing value that are none of its levels.
struct NullSpellings(Vec<Vec<&'static str>>);

impl Prepared for NullSpellings {
    fn new(Served { predictor, .. }: &Served) -> Self {
        let spellings = |input| {
            let levels = predictor.levels(input).unwrap_or_default();
            let is_level = |null: &str| {
                let spells = |text: &str| text.trim().eq_ignore_ascii_case(null);
                levels.iter().any(|level| matches!(level, Label::Text(text) if spells(text)))
            };
            NULLS.into_iter().filter(|null| !is_level(null)).collect()
        };
        Self((0..predictor.input_names().len()).map(spellings).collect())
    }
}

/// `nulls` has the spellings for each of the tensor's columns.
fn decode<'a>(
    tensor: &Tensor,
    elements: Elements<'a>,
    nulls: &[Vec<&str>],
) -> Result<Decoded<'a>, Refusal> {
    let is_text = |column: &Column| matches!(column.values, Values::Texts { .. });
    Ok(match (elements, tensor.datatype) {
        (Elements::Raw(raw), Datatype::Bytes) => Decoded::Texts(split_texts(tensor, &raw, nulls)?),
        (Elements::Raw(raw), Datatype::Bf16) => {
            let widened = raw.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]);
            Decoded::Numbers(widened.collect(), NumberType::F32)
        }
        (Elements::Raw(raw), datatype) => Decoded::Numbers(raw, datatype.stored()),
        (Elements::Columns(columns), _) if columns.iter().all(is_text) => {
            Decoded::Texts(columns.iter().zip(nulls).map(without_nulls).collect())
        }
        (Elements::Columns(columns), _) => Decoded::Columns(columns),
    })
}

fn push(texts: &mut Texts, text: &[u8], nulls: &[&str]) {
    if nulls.iter().any(|null| null.as_bytes() == text) {
        texts.push_null();
    } else {
        texts.push(text);
    }
}

fn without_nulls((column, nulls): (&Column, &Vec<&str>)) -> Texts {
    let mut texts = Texts::default();
    for row in 0..column.rows() {
        match column.cell(row) {
            Cell::Text(text) => push(&mut texts, text, nulls),
            _ => texts.push_null(),
        }
    }
    texts
}

/// The columns of a raw BYTES tensor, in which each element follows its length.
fn split_texts(
    tensor: &Tensor,
    mut raw: &[u8],
    nulls: &[Vec<&str>],
) -> Result<Vec<Texts>, Refusal> {
    let mut columns = vec![Texts::default(); nulls.len()];
    for row in 0..tensor.rows {
        for (texts, nulls) in columns.iter_mut().zip(nulls) {
            let text;
            (text, raw) = (raw.split_first_chunk())
                .and_then(|(&length, rest)| rest.split_at_checked(u32::from_le_bytes(length) as _))
                .ok_or_else(|| tensor.error(format!("ends in row {row} of {}", tensor.rows)))?;
            push(texts, text, nulls);
        }
    }
    match raw.len() {
        0 => Ok(columns),
        spare => Err(tensor.error(format!("has {spare} bytes after its last element"))),
    }
}
