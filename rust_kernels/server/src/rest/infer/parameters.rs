//! The `parameters` of a request, an input or an output.

use crate::messages::tensors::Parameter;
use crate::refusal::Refusal;
use crate::rest::json::{Reader, Token};

/// Those that mean something here. Others are skipped, so they take no memory however many come.
const KNOWN: [&str; 13] = [
    "contributions",
    "term_values",
    "reasons",
    "direction",
    "strict",
    "id_column",
    "routing_key",
    "content_type",
    "binary_data",
    "binary_data_output",
    "binary_data_size",
    "classification",
    "shared_memory_region",
];

#[derive(Default)]
pub struct Parameters(Vec<(&'static str, Setting)>);

enum Setting {
    Text(String),
    Other(Parameter<'static>),
}

impl Parameters {
    pub fn read(reader: &mut Reader) -> Result<Self, Refusal> {
        let mut settings = Vec::new();
        reader.fields("\"parameters\"", &KNOWN, |reader, key| {
            let token = reader.token()?;
            let Some(&key) = KNOWN.iter().find(|known| **known == key) else { return Ok(()) };
            let setting = match token {
                Token::Text(text) => Setting::Text(text.into_owned()),
                Token::Bool(value) => Setting::Other(Parameter::Bool(value)),
                Token::Number(spelled) => Setting::Other(spelled.parse().map_or_else(
                    |_| spelled.parse().map_or(Parameter::Empty, Parameter::Float),
                    Parameter::Integer,
                )),
                _ => return Err(token.unexpected(&named(key), "a number, text, true or false")),
            };
            settings.push((key, setting));
            Ok(())
        })?;
        Ok(Self(settings))
    }

    pub fn get(&self, key: &str) -> Option<Parameter<'_>> {
        self.0.iter().find(|(name, _)| *name == key).map(|(_, setting)| match setting {
            Setting::Text(text) => Parameter::Text(text),
            Setting::Other(parameter) => *parameter,
        })
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Some(Parameter::Text(text)) = self.get(key) { Some(text) } else { None }
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        if let Some(Parameter::Bool(value)) = self.get(key) { Some(value) } else { None }
    }

    pub fn count(&self, key: &str) -> Result<Option<usize>, Refusal> {
        let count = match self.get(key) {
            None => return Ok(None),
            Some(Parameter::Integer(integer)) => usize::try_from(integer).ok(),
            Some(_) => None,
        };
        count.map(Some).ok_or_else(|| Refusal::invalid(format!("{} must be a count", named(key))))
    }
}

fn named(key: &str) -> String {
    format!("the parameter \"{key}\"")
}
