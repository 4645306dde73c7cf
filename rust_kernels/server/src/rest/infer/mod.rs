//! `POST /v2/models/NAME/infer`: tensors as JSON, or as raw bytes after it.

mod data;
mod parameters;
mod response;

use super::json::{Reader, Token, text_of};
use super::{Envelope, Head};
use crate::decisions::Spelled;
use crate::messages::columns::MAX_COLUMNS;
use crate::messages::tensors::{Elements, Inputs, Outputs, Parameter, Tensor};
use crate::models::Served;
use crate::refusal::Refusal;
use crate::request::{Measure, ScoringRequest, Target};
use crate::settings::Limits;
use bytes::Bytes;
use calm_core::Scores;
use calm_core::input::Column;
use data::Data;
use parameters::Parameters;
use std::borrow::Cow;
use std::ops::Range;

/// More than a model has.
const MAX_OUTPUTS: usize = 64;

/// A request whose JSON is well formed. Its tensors' elements are read only once it is admitted.
pub struct InferJson {
    envelope: Envelope,
    id: Option<String>,
    parameters: Parameters,
    tensors: Vec<Tensor>,
    /// For each tensor, where its elements are.
    sources: Vec<Source>,
    named: Vec<NamedOutput>,
    body: Bytes,
}

/// A part of the body.
enum Source {
    Json(Range<usize>),
    Binary(Range<usize>),
}

struct NamedOutput {
    name: String,
    is_binary: Option<bool>,
}

pub struct Plan {
    inputs: Inputs,
    outputs: Outputs,
}

impl InferJson {
    /// `json_length` is the header that says where the JSON ends and binary tensors begin.
    pub fn parse(
        envelope: Envelope,
        body: Bytes,
        json_length: Option<usize>,
    ) -> Result<Self, Refusal> {
        let json = body.get(..json_length.unwrap_or(body.len())).ok_or_else(|| {
            let header = "Inference-Header-Content-Length";
            Refusal::invalid(format!("{header} is more than the body's {} bytes", body.len()))
        })?;
        let (mut id, mut parameters) = (None, Parameters::default());
        let (mut tensors, mut sources, mut named) = (Vec::new(), Vec::new(), Vec::new());
        let mut unclaimed = json.len()..body.len();
        let mut reader = Reader::new(text_of(json)?);
        reader.fields("the body", &["id", "parameters", "inputs", "outputs"], |reader, key| {
            match key {
                "id" => id = Some(reader.text("\"id\"")?.into_owned()),
                "parameters" => parameters = Parameters::read(reader)?,
                "inputs" => each(reader, "\"inputs\"", MAX_COLUMNS, |reader| {
                    let (tensor, source) = input(reader, &mut unclaimed)?;
                    tensors.push(tensor);
                    sources.push(source);
                    Ok(())
                })?,
                "outputs" => each(reader, "\"outputs\"", MAX_OUTPUTS, |reader| {
                    output(reader).map(|output| named.push(output))
                })?,
                _ => reader.skip()?,
            }
            Ok(())
        })?;
        reader.end()?;
        if !unclaimed.is_empty() {
            let count = unclaimed.len();
            let problem = format!("the body ends with {count} bytes that belong to no input");
            return Err(Refusal::invalid(problem));
        }
        Ok(Self { envelope, id, parameters, tensors, sources, named, body })
    }

    /// Whether the output `name` goes after the JSON, as raw bytes.
    fn is_binary(&self, name: &str) -> bool {
        let asked = self.named.iter().find(|output| output.name == name);
        let for_all = || self.parameters.flag("binary_data_output");
        asked.and_then(|output| output.is_binary).or_else(for_all).unwrap_or(false)
    }
}

impl ScoringRequest for InferJson {
    type Plan = Plan;
    type Written = Head;

    fn target(&self) -> Result<Target<'_>, Refusal> {
        let key = Parameter::name(self.parameters.get("routing_key"), "routing_key")?;
        Ok(self.envelope.target(key))
    }

    fn measure(&self, served: &Served, _: &Limits) -> Result<(Measure, Plan), Refusal> {
        let predictor = &served.predictor;
        let named = self.named.iter().map(|output| output.name.as_str());
        let mut outputs = Outputs::choose(predictor, named, |key| self.parameters.get(key))?;
        outputs.suit_codec(&self.tensors, self.parameters.text("content_type"));
        let inputs = Inputs::of(&self.tensors, predictor)?;
        let mut decoded_bytes = 0_usize;
        for (tensor, source) in self.tensors.iter().zip(&self.sources) {
            decoded_bytes = decoded_bytes.saturating_add(match source {
                Source::Json(list) => data::decoded_bytes(tensor, list.len()),
                Source::Binary(raw) => tensor.raw_size(raw.len())?,
            });
        }
        let reply_bytes = response::most_bytes(self, served, &outputs, inputs.rows);
        let measure =
            Measure { options: outputs.options, rows: inputs.rows, decoded_bytes, reply_bytes };
        Ok((measure, Plan { inputs, outputs }))
    }

    fn with_columns<T>(
        &self,
        plan: &Plan,
        served: &Served,
        score: impl FnOnce(&[Column]) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let read = |(tensor, source): (&Tensor, &Source)| match source {
            Source::Json(list) => data::read(tensor, text_of(&self.body[list.clone()])?),
            Source::Binary(raw) => Ok(Data::Raw(Cow::Borrowed(&self.body[raw.clone()]))),
        };
        let tensors = self.tensors.iter().zip(&self.sources);
        let data = tensors.map(read).collect::<Result<Vec<_>, _>>()?;
        plan.inputs.with_columns(&self.tensors, served, |index| Ok(data[index].elements()), score)
    }

    fn ids(&self, _: &Plan) -> Result<Option<Spelled>, Refusal> {
        let name = Parameter::name(self.parameters.get("id_column"), "id_column")?;
        Inputs::ids(&self.tensors, &name, |index, read| match &self.sources[index] {
            Source::Json(list) => read(
                data::read(&self.tensors[index], text_of(&self.body[list.clone()])?)?.elements(),
            ),
            Source::Binary(raw) => read(Elements::Raw(Cow::Borrowed(&self.body[raw.clone()]))),
        })
    }

    fn encode(
        &self,
        plan: &Plan,
        served: &Served,
        scores: &Scores,
        out: &mut Vec<u8>,
    ) -> Result<Head, Refusal> {
        let json_length = response::write(self, served, &plan.outputs, scores, out);
        Ok(self.envelope.finish(json_length, out))
    }
}

/// Reads a list of at most `most` elements.
fn each<'a>(
    reader: &mut Reader<'a>,
    what: &str,
    most: usize,
    mut element: impl FnMut(&mut Reader<'a>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let too_many = || Refusal::invalid(format!("{what} has more than {most} elements"));
    reader.list(what, |reader, i| if i < most { element(reader) } else { Err(too_many()) })?;
    Ok(())
}

/// Reads an input. A binary one takes its bytes from the front of `unclaimed`.
fn input(reader: &mut Reader, unclaimed: &mut Range<usize>) -> Result<(Tensor, Source), Refusal> {
    let (mut name, mut datatype, mut list) = (None, Cow::Borrowed(""), None);
    let (mut shape, mut rank, mut parameters) = ([0; 4], 0, Parameters::default());
    let fields = ["name", "datatype", "shape", "data", "parameters"];
    reader.fields("an input", &fields, |reader, key| {
        match key {
            "name" => name = Some(reader.text("an input's \"name\"")?.into_owned()),
            "datatype" => datatype = reader.text("an input's \"datatype\"")?,
            "shape" => {
                rank = reader.list("an input's \"shape\"", |reader, axis| {
                    let size = extent(&reader.token()?)?;
                    shape.get_mut(axis).into_iter().for_each(|place| *place = size);
                    Ok(())
                })?;
            }
            "data" => list = Some(reader.spanned(Reader::skip)?.1),
            "parameters" => parameters = Parameters::read(reader)?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    let name = name.ok_or_else(|| Refusal::invalid("an input has no \"name\""))?;
    let shape = &shape[..rank.min(shape.len())];
    let tensor = Tensor::new(name, &datatype, shape, parameters.text("content_type"))?;
    let source = match (list, parameters.count("binary_data_size")?) {
        (Some(list), None) => Source::Json(list),
        (None, Some(size)) if size <= unclaimed.len() => {
            unclaimed.start += size;
            Source::Binary(unclaimed.start - size..unclaimed.start)
        }
        (None, Some(size)) => {
            let left = unclaimed.len();
            return Err(tensor.error(format!(
                "has a binary_data_size of {size}, but {left} bytes are left after the JSON, \
                 whose length goes in the header Inference-Header-Content-Length"
            )));
        }
        _ => return Err(tensor.error("needs either \"data\" or the parameter binary_data_size")),
    };
    Ok((tensor, source))
}

fn extent(token: &Token) -> Result<i64, Refusal> {
    let size = if let Token::Number(spelled) = token { spelled.parse().ok() } else { None };
    size.ok_or_else(|| token.unexpected("each size in a shape", "an integer"))
}

fn output(reader: &mut Reader) -> Result<NamedOutput, Refusal> {
    let (mut name, mut parameters) = (None, Parameters::default());
    reader.fields("an output", &["name", "parameters"], |reader, key| {
        match key {
            "name" => name = Some(reader.text("an output's \"name\"")?.into_owned()),
            "parameters" => parameters = Parameters::read(reader)?,
            _ => reader.skip()?,
        }
        Ok(())
    })?;
    Outputs::check_parameters(|key| parameters.get(key).is_some())?;
    let name = name.ok_or_else(|| Refusal::invalid("an output has no \"name\""))?;
    Ok(NamedOutput { name, is_binary: parameters.flag("binary_data") })
}
