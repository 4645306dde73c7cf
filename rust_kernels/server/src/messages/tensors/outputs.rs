//! Which outputs a request asks for, and how they are laid out.

use super::tensor::{Datatype, Tensor};
use crate::refusal::Refusal;
use crate::request::reply_bytes_per_row;
use calm_core::errors::quoted;
use calm_core::{Direction, Label, Link, Options, Predictor, Scores};
use std::borrow::Cow;

/// How many reasons a row gets where they are named as outputs, without the parameter.
const DEFAULT_REASONS: usize = 3;
const UNSUPPORTED_ON_OUTPUTS: [&str; 2] = ["classification", "shared_memory_region"];

/// The value of one of a request's parameters.
#[derive(Clone, Copy, Debug)]
pub enum Parameter<'a> {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(&'a str),
    Empty,
}

impl<'a> Parameter<'a> {
    /// The value of the parameter `key`, which names something. An absent one is empty.
    pub fn name(value: Option<Self>, key: &str) -> Result<Cow<'a, str>, Refusal> {
        match value {
            None => Ok("".into()),
            Some(Self::Text(text)) => Ok(text.into()),
            Some(Self::Integer(integer)) => Ok(integer.to_string().into()),
            Some(other) => Err(other.mistyped(key, "string")),
        }
    }

    fn mistyped(self, key: &str, wanted: &str) -> Refusal {
        let given = quoted(&match self {
            Self::Bool(truth) => truth.to_string(),
            Self::Integer(integer) => integer.to_string(),
            Self::Float(number) => format!("{number:?}"),
            Self::Text(text) => text.to_owned(),
            Self::Empty => String::new(),
        });
        Refusal::invalid(format!(
            "the parameter \"{key}\" must be of type {wanted}, but is {given}"
        ))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Prediction,
    Score,
    Probability,
    Flags,
    Contributions,
    TermValues,
    ReasonFeature,
    ReasonRegion,
    ReasonAmount,
}

/// In the order of `Output`. Each name is also the path to its array in Python's `Scores`.
const OUTPUTS: [(Output, &str); 9] = [
    (Output::Prediction, "prediction"),
    (Output::Score, "score"),
    (Output::Probability, "probability"),
    (Output::Flags, "flags"),
    (Output::Contributions, "contributions"),
    (Output::TermValues, "term_values"),
    (Output::ReasonFeature, "reasons.feature"),
    (Output::ReasonRegion, "reasons.region"),
    (Output::ReasonAmount, "reasons.amount"),
];

impl Output {
    fn all_of(predictor: &Predictor) -> impl Iterator<Item = Self> + Clone {
        let classifies = !predictor.classes().is_empty();
        OUTPUTS.iter().map(|known| known.0).filter(move |&o| classifies || o != Self::Probability)
    }

    fn name(self) -> &'static str {
        OUTPUTS[self as usize].1
    }

    fn is_reason(self) -> bool {
        matches!(self, Self::ReasonFeature | Self::ReasonRegion | Self::ReasonAmount)
    }
}

/// What to compute for a request, and what to send of it.
pub struct Outputs {
    pub options: Options,
    chosen: Vec<Output>,
    are_named: bool,
}

impl Outputs {
    /// The outputs that are `named`, or else all that the request's parameters ask for.
    pub fn choose<'a>(
        predictor: &Predictor,
        named: impl Iterator<Item = &'a str>,
        parameter: impl Fn(&str) -> Option<Parameter<'a>>,
    ) -> Result<Self, Refusal> {
        let (known, mut chosen) = (Output::all_of(predictor), Vec::with_capacity(OUTPUTS.len()));
        for name in named {
            let Some(output) = known.clone().find(|output| output.name() == name) else {
                let (name, known) = (quoted(name), known.map(Output::name).collect::<Vec<_>>());
                let reason = format!("there is no output {name}; there are {}", known.join(", "));
                return Err(Refusal::invalid(reason));
            };
            if chosen.contains(&output) {
                let reason = format!("the output {} is asked for twice", quoted(name));
                return Err(Refusal::invalid(reason));
            }
            chosen.push(output);
        }
        let most_reasons = predictor.reason_names().len();
        let mut options = options_of(parameter, most_reasons)?;
        let are_named = !chosen.is_empty();
        if are_named {
            options.contributions = chosen.contains(&Output::Contributions);
            options.term_values = chosen.contains(&Output::TermValues);
            options.reasons = match options.reasons {
                _ if !chosen.iter().any(|output| output.is_reason()) => 0,
                0 => DEFAULT_REASONS.min(most_reasons),
                asked => asked,
            };
        } else {
            chosen.extend(known.filter(|output| match output {
                Output::Contributions => options.contributions,
                Output::TermValues => options.term_values,
                _ => options.reasons > 0 || !output.is_reason(),
            }));
        }
        Ok(Self { options, chosen, are_named })
    }

    /// Refuses an output for a parameter that it `has`.
    pub fn check_parameters(has: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        UNSUPPORTED_ON_OUTPUTS.into_iter().find(|key| has(key)).map_or(Ok(()), |key| {
            Err(Refusal::invalid(format!("the parameter \"{key}\" of an output is not supported")))
        })
    }

    /// MLServer's `NumpyRequestCodec` names no output, and decodes a reply only if it has just one.
    /// So its plain request, known by its `content_type` and its tensor's name, gets the prediction.
    pub fn suit_codec(&mut self, tensors: &[Tensor], content_type: Option<&str>) {
        let Options { contributions, term_values, reasons, .. } = self.options;
        let is_plain = !(self.are_named || contributions || term_values || reasons > 0);
        if is_plain && content_type == Some("np") && matches!(tensors, [only] if only.is_numbered())
        {
            self.chosen.truncate(1);
        }
    }

    /// Unlike `calm.v1`, this protocol repeats a row's label.
    pub fn reply_bytes(&self, predictor: &Predictor, rows: usize) -> usize {
        let longest_label = predictor.classes().iter().map(raw_label_length);
        let per_row = reply_bytes_per_row(predictor, &self.options);
        rows.saturating_mul(per_row + longest_label.max().unwrap_or(0))
    }

    pub fn tensors<'a>(
        &'a self,
        predictor: &'a Predictor,
        scores: &'a Scores,
    ) -> impl Iterator<Item = OutputTensor<'a>> + Clone {
        use OutputValues::{Flags, Floats, Integers, Labels};
        let (classes, link) = (predictor.classes(), predictor.link());
        let by_class = (link == Link::Softmax).then(|| predictor.outputs());
        let [features, terms, reasons] =
            [predictor.feature_names().len(), predictor.term_names().len(), self.options.reasons]
                .map(Some);
        self.chosen.iter().map(move |&output| {
            let (values, dimensions) = match output {
                Output::Prediction if classes.is_empty() => (Floats(scores.values()), [None; 2]),
                Output::Prediction => (Labels { indexes: &scores.class, classes }, [None; 2]),
                Output::Score => (Floats(&scores.score), [by_class, None]),
                Output::Probability => (Floats(&scores.probability), [by_class, None]),
                Output::Flags => (Flags(&scores.flags), [None; 2]),
                Output::Contributions => (Floats(&scores.contributions), [features, by_class]),
                Output::TermValues => (Floats(&scores.term_values), [terms, by_class]),
                Output::ReasonFeature => (Integers(&scores.reason_features), [reasons, None]),
                Output::ReasonRegion => (Integers(&scores.reason_regions), [reasons, None]),
                Output::ReasonAmount => (Floats(&scores.reason_amounts), [reasons, None]),
            };
            OutputTensor {
                name: output.name(),
                datatype: values.datatype(),
                values,
                extents: [scores.rows, dimensions[0].unwrap_or(1), dimensions[1].unwrap_or(1)],
                rank: 1 + dimensions.iter().flatten().count(),
            }
        })
    }
}

fn options_of<'a>(
    parameter: impl Fn(&str) -> Option<Parameter<'a>>,
    most_reasons: usize,
) -> Result<Options, Refusal> {
    let switch = |key| match parameter(key) {
        None => Ok(false),
        Some(Parameter::Bool(truth)) => Ok(truth),
        Some(other) => Err(other.mistyped(key, "bool")),
    };
    let reasons = match parameter("reasons") {
        None => 0,
        Some(Parameter::Integer(count)) if (0..=most_reasons as i128).contains(&count) => count,
        Some(Parameter::Integer(count)) => {
            let reason = format!("reasons must be from 0 to {most_reasons}, but is {count}");
            return Err(Refusal::invalid(reason));
        }
        Some(other) => return Err(other.mistyped("reasons", "int")),
    };
    let direction = match parameter("direction") {
        None => Direction::Up,
        Some(Parameter::Text(word)) => word.parse()?,
        Some(other) => return Err(other.mistyped("direction", "str")),
    };
    Ok(Options {
        contributions: switch("contributions")?,
        term_values: switch("term_values")?,
        reasons: reasons as usize,
        direction,
        strict: switch("strict")?,
        ..Options::default()
    })
}

/// An output's elements as `Scores` stores them, which is column by column.
#[derive(Clone, Copy)]
pub enum OutputValues<'a> {
    Floats(&'a [f64]),
    Integers(&'a [i32]),
    Flags(&'a [u8]),
    Labels { indexes: &'a [u32], classes: &'a [Label] },
}

impl OutputValues<'_> {
    fn datatype(self) -> Datatype {
        match self {
            Self::Integers(_) => Datatype::Int32,
            Self::Flags(_) => Datatype::Uint8,
            Self::Labels { classes: [Label::Text(_), ..], .. } => Datatype::Bytes,
            Self::Labels { classes: [Label::Bool(_), ..], .. } => Datatype::Bool,
            Self::Labels { classes, .. }
                if classes.iter().all(|label| matches!(label, Label::Integer(_))) =>
            {
                Datatype::Int64
            }
            Self::Floats(_) | Self::Labels { .. } => Datatype::Fp64,
        }
    }
}

pub struct OutputTensor<'a> {
    pub name: &'static str,
    pub datatype: Datatype,
    pub values: OutputValues<'a>,
    /// Its shape, filled up with ones.
    extents: [usize; 3],
    rank: usize,
}

impl OutputTensor<'_> {
    pub fn shape(&self) -> &[usize] {
        &self.extents[..self.rank]
    }

    /// The index into `values` of each element, in the protocol's row-major order.
    pub fn places(&self) -> impl Iterator<Item = usize> + use<> {
        let [rows, columns, layers] = self.extents;
        let of_cell =
            move |row, column| (0..layers).map(move |k| (k * columns + column) * rows + row);
        (0..rows).flat_map(move |row| (0..columns).flat_map(move |column| of_cell(row, column)))
    }

    pub fn raw_length(&self) -> usize {
        match self.values {
            OutputValues::Labels { indexes, classes } => {
                indexes.iter().map(|&index| raw_label_length(&classes[index as usize])).sum()
            }
            _ => self.extents.iter().product::<usize>() * self.datatype.width(),
        }
    }

    /// Appends its elements, little-endian and row-major.
    pub fn write_raw(&self, out: &mut Vec<u8>) {
        match self.values {
            OutputValues::Floats(values) => self.write_row_major(values, out),
            OutputValues::Integers(values) => self.write_row_major(values, out),
            OutputValues::Flags(values) => out.extend_from_slice(values),
            OutputValues::Labels { indexes, classes } => {
                for &index in indexes {
                    match classes[index as usize] {
                        Label::Text(ref text) => {
                            out.extend_from_slice(&(text.len() as u32).to_le_bytes());
                            out.extend_from_slice(text.as_bytes());
                        }
                        Label::Bool(truth) => out.push(truth.into()),
                        Label::Integer(integer) if self.datatype == Datatype::Int64 => {
                            out.extend_from_slice(&integer.to_le_bytes());
                        }
                        Label::Integer(integer) => out.extend((integer as f64).to_le_bytes()),
                        Label::Float(number) => out.extend_from_slice(&number.to_le_bytes()),
                    }
                }
            }
        }
    }

    fn write_row_major<T: bytemuck::NoUninit>(&self, values: &[T], out: &mut Vec<u8>) {
        if self.rank == 1 {
            out.extend_from_slice(bytemuck::cast_slice(values));
        } else {
            self.places().for_each(|at| out.extend_from_slice(bytemuck::bytes_of(&values[at])));
        }
    }
}

fn raw_label_length(label: &Label) -> usize {
    match label {
        Label::Text(text) => 4 + text.len(),
        Label::Bool(_) => 1,
        Label::Integer(_) | Label::Float(_) => 8,
    }
}

/// The counts of missing values or unseen levels, as a JSON object by the inputs' names.
pub fn counts_json(predictor: &Predictor, counts: &[(usize, usize)]) -> String {
    let entry = |&(input, count): &(usize, usize)| {
        format!("{}: {count}", serde_json::Value::from(predictor.input_names()[input].as_str()))
    };
    format!("{{{}}}", counts.iter().map(entry).collect::<Vec<_>>().join(", "))
}
