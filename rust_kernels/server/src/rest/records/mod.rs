//! `POST /v1/models/NAME/score`: a record for each row, in and out.

mod wording;

use super::json::{Cells, Reader, Token, Value, text_bytes, text_of};
use super::{Envelope, Head, has_text_levels};
use crate::decisions::{Spelled, id_place, read_ids};
use crate::messages::columns::MAX_COLUMNS;
use crate::models::Served;
use crate::refusal::Refusal;
use crate::request::{Measure, ScoringRequest, Target};
use crate::settings::Limits;
use bytes::Bytes;
use calm_core::errors::quoted;
use calm_core::input::Column;
use calm_core::{InputError, Options, Predictor, Scores};
use std::borrow::Cow;
use wording::Wording;

const FIELDS: [&str; 9] = [
    "rows",
    "reasons",
    "direction",
    "contributions",
    "term_values",
    "strict",
    "id",
    "id_column",
    "routing_key",
];

/// A request whose JSON is well formed. Its records are counted, and read only once it is admitted.
pub struct Records {
    envelope: Envelope,
    id: Option<String>,
    id_column: String,
    routing_key: String,
    options: Options,
    rows: usize,
    /// The list of records, as it was sent.
    list: Bytes,
}

impl Records {
    pub fn parse(envelope: Envelope, body: Bytes) -> Result<Self, Refusal> {
        let (mut id, mut options, mut list) = (None, Options::default(), None);
        let (mut id_column, mut routing_key) = (String::new(), String::new());
        let mut reader = Reader::new(text_of(&body)?);
        if reader.peek() != Some(b'{') {
            return Err(Refusal::invalid(
                r#"the body must be a JSON object, such as {"rows": [{"age": 41}]}"#,
            ));
        }
        reader.fields("the body", &FIELDS, |reader, key| {
            match key {
                "rows" => list = Some(reader.spanned(|r| r.list("\"rows\"", |r, _| r.skip()))?),
                "reasons" => options.reasons = reasons(&reader.token()?)?,
                "direction" => options.direction = reader.text("\"direction\"")?.parse()?,
                "contributions" => options.contributions = flag(&reader.token()?, key)?,
                "term_values" => options.term_values = flag(&reader.token()?, key)?,
                "strict" => options.strict = flag(&reader.token()?, key)?,
                "id" => id = Some(reader.text("\"id\"")?.into_owned()),
                "id_column" => id_column = name(reader.token()?, key)?,
                "routing_key" => routing_key = name(reader.token()?, key)?,
                // A misspelled "strict" would otherwise let through what it was meant to refuse.
                _ => {
                    let (key, known) = (quoted(key), FIELDS.join(", "));
                    let problem = format!("the body has the field {key}, which is none of {known}");
                    return Err(Refusal::invalid(problem));
                }
            }
            Ok(())
        })?;
        reader.end()?;
        let (rows, span) = list.ok_or_else(|| {
            Refusal::invalid(r#"the body has no "rows": send a list of records under that name"#)
        })?;
        Ok(Self { envelope, id, id_column, routing_key, options, rows, list: body.slice(span) })
    }

    /// The model's inputs, from each record's fields.
    fn cells(&self, predictor: &Predictor) -> Result<Vec<Cells>, Refusal> {
        let names = predictor.input_names();
        let column = |input| Cells::new(self.rows, has_text_levels(predictor, input));
        let mut columns: Vec<_> = (0..names.len()).map(column).collect();
        let mut record = Record::for_inputs(names.len());
        Reader::new(text_of(&self.list)?).list("\"rows\"", |reader, row| {
            let in_row = |refusal| Refusal { row: Some(row), ..refusal };
            record.read(reader, predictor).map_err(in_row)?;
            for ((cells, &place), name) in columns.iter_mut().zip(&record.places).zip(names) {
                cells.push(match &record.values[place] {
                    Token::Number(spelled) => Value::number(spelled),
                    Token::Text(text) => Value::Text(text),
                    Token::Bool(value) => Value::Bool(*value),
                    Token::Null => Value::Null,
                    nested => {
                        let kind = nested.described();
                        let what =
                            format!("holds {kind}, which cannot be read as a number or text");
                        return Err(InputError::of_column(name, what).in_row(row).into());
                    }
                });
            }
            Ok(())
        })?;
        Ok(columns)
    }
}

/// The record being read. Its names are matched to the inputs only when they differ from the last's.
struct Record<'a> {
    names: Vec<Cow<'a, str>>,
    values: Vec<Token<'a>>,
    /// For each of the model's inputs, its place among the fields.
    places: Vec<usize>,
}

impl<'a> Record<'a> {
    fn for_inputs(count: usize) -> Self {
        let (names, values) = (Vec::with_capacity(count), Vec::with_capacity(count));
        Self { names, values, places: Vec::new() }
    }

    fn read(&mut self, reader: &mut Reader<'a>, predictor: &Predictor) -> Result<(), Refusal> {
        let mut is_as_before = !self.places.is_empty();
        self.values.clear();
        reader.object("a record", |reader, name| {
            let place = self.values.len();
            if place == MAX_COLUMNS {
                return Err(Refusal::invalid(format!("a record has at most {MAX_COLUMNS} fields")));
            }
            if self.names.get(place) != Some(&name) {
                is_as_before = false;
                self.names.truncate(place);
                self.names.push(name);
            }
            self.values.push(reader.token()?);
            Ok(())
        })?;
        if !is_as_before || self.names.len() != self.values.len() {
            self.names.truncate(self.values.len());
            self.places = predictor.select(&self.names).map_err(|error| self.reworded(error))?;
        }
        Ok(())
    }

    /// A table's columns may share a name, but a record's fields do so only by mistake.
    fn reworded(&self, error: InputError) -> InputError {
        let is_repeated = |name: &&str| self.names.iter().filter(|each| each == name).count() > 1;
        let repeated = error.column.as_deref().filter(is_repeated);
        repeated.map(|name| InputError::of_column(name, "is given twice")).unwrap_or(error)
    }
}

impl ScoringRequest for Records {
    type Plan = ();
    type Written = Head;

    fn target(&self) -> Result<Target<'_>, Refusal> {
        Ok(self.envelope.target(self.routing_key.as_str().into()))
    }

    fn measure(&self, served: &Served, _: &Limits) -> Result<(Measure, ()), Refusal> {
        let Self { options, rows, .. } = *self;
        let cells = rows.saturating_mul(served.predictor.input_names().len());
        let wording = served.prepared::<Wording>();
        let id_bytes = self.id.as_deref().map_or(0, text_bytes);
        let measure = Measure {
            options,
            rows,
            decoded_bytes: cells.saturating_mul(8).saturating_add(self.list.len()),
            reply_bytes: wording.reply_bytes(&options, rows).saturating_add(id_bytes),
        };
        Ok((measure, ()))
    }

    fn with_columns<T>(
        &self,
        (): &(),
        served: &Served,
        score: impl FnOnce(&[Column]) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let cells = self.cells(&served.predictor)?;
        score(&cells.iter().map(Cells::column).collect::<Vec<_>>())
    }

    fn ids(&self, (): &()) -> Result<Option<Spelled>, Refusal> {
        let name = &self.id_column;
        if name.is_empty() {
            return Ok(None);
        }
        let (mut ids, mut names, mut values) =
            (Cells::new(self.rows, true), Vec::new(), Vec::new());
        Reader::new(text_of(&self.list)?).list("\"rows\"", |reader, row| {
            names.clear();
            values.clear();
            reader.object("a record", |reader, name| {
                names.push(name);
                reader.token().map(|value| values.push(value))
            })?;
            let place = id_place(&names, name).map_err(|r| Refusal { row: Some(row), ..r })?;
            ids.push(match &values[place] {
                Token::Number(spelled) => Value::number(spelled),
                Token::Text(text) => Value::Text(text),
                _ => Value::Null,
            });
            Ok(())
        })?;
        read_ids(&ids.column(), name).map(Some)
    }

    fn encode(
        &self,
        (): &(),
        served: &Served,
        scores: &Scores,
        out: &mut Vec<u8>,
    ) -> Result<Head, Refusal> {
        served.prepared::<Wording>().write(served, self.id.as_deref(), &self.options, scores, out);
        Ok(self.envelope.finish(None, out))
    }
}

fn reasons(token: &Token) -> Result<usize, Refusal> {
    let count = if let Token::Number(spelled) = token { spelled.parse::<u32>().ok() } else { None };
    count.map(|count| count as usize).ok_or_else(|| token.unexpected("\"reasons\"", "a count"))
}

fn name(token: Token, key: &str) -> Result<String, Refusal> {
    match token {
        Token::Text(text) => Ok(text.into_owned()),
        Token::Number(spelled) => Ok(spelled.to_owned()),
        other => Err(other.unexpected(&quoted(key), "text")),
    }
}

fn flag(token: &Token, key: &str) -> Result<bool, Refusal> {
    match token {
        Token::Bool(value) => Ok(*value),
        other => Err(other.unexpected(&quoted(key), "true or false")),
    }
}
