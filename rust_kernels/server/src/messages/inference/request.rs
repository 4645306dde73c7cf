//! Reading a `ModelInferRequest`: its batch, and what is asked of it.

use super::contents::Contents;
use super::reply::{self, Form};
use crate::decisions::Spelled;
use crate::messages::tensors::{Elements, Inputs, Outputs, Parameter, Tensor};
use crate::messages::wire;
use crate::models::{Served, parse_version};
use crate::pb::inference::infer_parameter::ParameterChoice;
use crate::pb::inference::{InferParameter, ModelInferRequest};
use crate::refusal::Refusal;
use crate::request::{Measure, ScoringRequest, Target};
use crate::settings::Limits;
use bytes::Bytes;
use calm_core::Scores;
use calm_core::input::Column;
use calm_core::wire::Nesting;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem::take;

const NAME: &str = "inference.ModelInferRequest";
const LEAF: &Nesting = &Nesting(&[]);
/// The parameters, inputs and outputs, and the parameters of those.
const NESTING: Nesting =
    Nesting(&[(4, LEAF), (5, &Nesting(&[(4, LEAF)])), (6, &Nesting(&[(2, LEAF)]))]);
/// The parameter in which MLServer's clients name their codec.
pub(super) const CONTENT_TYPE: &str = "content_type";

type Parameters = BTreeMap<String, InferParameter>;

pub struct InferRequest {
    message: ModelInferRequest,
    /// Each input's `contents`, which have been moved out of the message.
    contents: Vec<Contents>,
    form: Form,
}

/// All that a request says but for its elements, checked against a model.
pub struct Plan {
    tensors: Vec<Tensor>,
    inputs: Inputs,
    outputs: Outputs,
}

impl InferRequest {
    pub fn parse(message: Bytes, streamed: bool) -> Result<Self, Refusal> {
        let form = if streamed { Form::of_streamed(&message) } else { Form::Plain };
        let mut message: ModelInferRequest = wire::decode(message, NAME, &NESTING)?;
        let inputs = message.inputs.iter_mut();
        let contents: Option<_> =
            inputs.map(|input| Contents::parse(take(&mut input.contents))).collect();
        Ok(Self { message, contents: contents.ok_or_else(|| wire::not_valid(NAME))?, form })
    }

    fn name(&self, key: &str) -> Result<Cow<'_, str>, Refusal> {
        Parameter::name(parameter(&self.message.parameters, key), key)
    }

    fn elements(&self, index: usize, tensors: &[Tensor]) -> Result<Elements<'_>, Refusal> {
        match self.message.raw_input_contents.get(index) {
            Some(raw) => Ok(Elements::Raw(raw[..].into())),
            None => self.contents[index].raw(&tensors[index]).map(Elements::Raw),
        }
    }

    fn is_raw(&self) -> bool {
        !self.message.raw_input_contents.is_empty()
    }

    fn decoded_bytes(&self, tensors: &[Tensor]) -> Result<usize, Refusal> {
        let raws = &self.message.raw_input_contents;
        if !self.is_raw() {
            return self.contents.iter().zip(tensors).map(|(c, t)| c.checked_size(t)).sum();
        }
        if !self.contents.iter().all(Contents::is_empty) {
            let reason = "the request has both contents and raw_input_contents: send only one";
            return Err(Refusal::invalid(reason));
        }
        if raws.len() != tensors.len() {
            let (inputs, raws) = (tensors.len(), raws.len());
            let reason = format!("the request has {inputs} inputs but {raws} raw_input_contents");
            return Err(Refusal::invalid(reason));
        }
        tensors.iter().zip(raws).map(|(tensor, raw)| tensor.raw_size(raw.len())).sum()
    }
}

fn parameter<'a>(parameters: &'a Parameters, key: &str) -> Option<Parameter<'a>> {
    Some(match parameters.get(key)?.parameter_choice {
        Some(ParameterChoice::BoolParam(truth)) => Parameter::Bool(truth),
        Some(ParameterChoice::Int64Param(integer)) => Parameter::Integer(integer.into()),
        Some(ParameterChoice::Uint64Param(integer)) => Parameter::Integer(integer.into()),
        Some(ParameterChoice::DoubleParam(number)) => Parameter::Float(number),
        Some(ParameterChoice::StringParam(ref text)) => Parameter::Text(text),
        None => Parameter::Empty,
    })
}

fn content_type(parameters: &Parameters) -> Option<&str> {
    if let Parameter::Text(text) = parameter(parameters, CONTENT_TYPE)? { Some(text) } else { None }
}

impl ScoringRequest for InferRequest {
    type Plan = Plan;
    type Written = ();

    fn target(&self) -> Result<Target<'_>, Refusal> {
        let version = parse_version(&self.message.model_version)?;
        let routing_key = self.name("routing_key")?;
        Ok(Target { name: &self.message.model_name, version, continues: false, routing_key })
    }

    fn measure(&self, served: &Served, _: &Limits) -> Result<(Measure, Plan), Refusal> {
        let (message, predictor) = (&self.message, &served.predictor);
        let named = message.outputs.iter().map(|output| output.name.as_str());
        let mut outputs =
            Outputs::choose(predictor, named, |key| parameter(&message.parameters, key))?;
        for output in &message.outputs {
            Outputs::check_parameters(|key| output.parameters.contains_key(key))?;
        }
        let tensors = message.inputs.iter().map(|input| {
            let content_type = content_type(&input.parameters);
            Tensor::new(input.name.clone(), &input.datatype, &input.shape, content_type)
        });
        let tensors = tensors.collect::<Result<Vec<_>, _>>()?;
        let inputs = Inputs::of(&tensors, predictor)?;
        outputs.suit_codec(&tensors, content_type(&message.parameters));
        let measure = Measure {
            options: outputs.options,
            rows: inputs.rows,
            decoded_bytes: self.decoded_bytes(&tensors)?,
            reply_bytes: outputs.reply_bytes(predictor, inputs.rows),
        };
        Ok((measure, Plan { tensors, inputs, outputs }))
    }

    fn with_columns<T>(
        &self,
        Plan { tensors, inputs, .. }: &Plan,
        served: &Served,
        score: impl FnOnce(&[Column]) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        inputs.with_columns(tensors, served, |index| self.elements(index, tensors), score)
    }

    fn ids(&self, Plan { tensors, .. }: &Plan) -> Result<Option<Spelled>, Refusal> {
        let name = self.name("id_column")?;
        Inputs::ids(tensors, &name, |index, read| read(self.elements(index, tensors)?))
    }

    fn encode(
        &self,
        plan: &Plan,
        served: &Served,
        scores: &Scores,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        self.form.wrap(out, |out| {
            reply::write_head(&self.message.id, served, scores, out);
            for tensor in plan.outputs.tensors(&served.predictor, scores) {
                reply::write_output(&tensor, self.is_raw(), out);
            }
        });
        Ok(())
    }
}
