//! Reading a `ScoreRequest`, which may hold anything.

use super::bundle::bad_bundle;
use super::lists::{self, DecodedList, List};
use super::reply;
use crate::decisions::{Spelled, id_place, read_ids};
use crate::messages::arrow::Stream;
use crate::messages::columns::{MAX_COLUMNS, input_places, matrix_columns};
use crate::messages::wire;
use crate::models::{Prepared, Served};
use crate::pb::calm as pb;
use crate::pb::calm::score_request::Packed;
use crate::refusal::{Refusal, grouped};
use crate::request::{Measure, ScoringRequest, Target, reply_bytes_per_row};
use crate::settings::Limits;
use bytes::Bytes;
use calm_core::errors::quoted;
use calm_core::input::{Column, NumberType};
use calm_core::wire::Nesting;
use calm_core::{Direction, Link, Options, Scores};

const NAME: &str = "calm.v1.ScoreRequest";
const NESTING: Nesting = Nesting(&[(4, &Nesting(&[]))]);
/// The edition of `scoring.proto` that added links, classes, baselines and groups of reasons.
const EDITION: u32 = 2;

pub struct ScoreRequest {
    /// Its `columns` have been moved to `lists`.
    message: pb::ScoreRequest,
    lists: Vec<List>,
}

/// A request's batch, measured but not yet decoded.
pub enum Batch {
    Lists,
    Rows(Bytes, NumberType),
    Arrow(Stream),
}

impl ScoreRequest {
    pub fn parse(message: Bytes) -> Result<Self, Refusal> {
        let mut message: pb::ScoreRequest = wire::decode(message, NAME, &NESTING)?;
        if !message.bundle.is_empty() {
            return Err(bad_bundle());
        }
        if message.columns.len() > MAX_COLUMNS {
            let reason = format!("the batch has more than {} columns", grouped(MAX_COLUMNS));
            return Err(Refusal::invalid(reason));
        }
        let lists: Option<_> = message.columns.drain(..).map(List::parse).collect();
        Ok(Self { message, lists: lists.ok_or_else(|| wire::not_valid(NAME))? })
    }

    /// The batch, its rows and its decoded bytes.
    fn batch(&self, limits: &Limits) -> Result<(Batch, usize, usize), Refusal> {
        let matrix = |bytes: &Bytes, kind: NumberType, name: &str| {
            let (length, width) = (bytes.len(), self.message.width as usize);
            if width == 0 || !length.is_multiple_of(width * kind.width()) {
                return Err(Refusal::invalid(format!(
                    "{} bytes are not whole rows of {name} at a width of {width}",
                    grouped(length)
                )));
            }
            Ok((Batch::Rows(bytes.clone(), kind), length / (width * kind.width()), length))
        };
        match (&self.message.packed, self.lists.is_empty()) {
            (Some(Packed::Float64Rows(bytes)), true) => matrix(bytes, NumberType::F64, "float64"),
            (Some(Packed::Float32Rows(bytes)), true) => matrix(bytes, NumberType::F32, "float32"),
            (Some(Packed::Arrow(bytes)), true) => {
                let stream = Stream::measure(bytes.clone(), limits.max_decoded_bytes)?;
                let (rows, size) = (stream.rows, stream.decoded_bytes);
                Ok((Batch::Arrow(stream), rows, size))
            }
            (None, false) => {
                lists::measure(&self.lists).map(|(rows, size)| (Batch::Lists, rows, size))
            }
            _ => Err(Refusal::invalid(
                "a request needs just one of columns, arrow and float64/32_rows",
            )),
        }
    }

    fn options(&self) -> Result<Options, Refusal> {
        let message = &self.message;
        let direction = match pb::Direction::try_from(message.direction) {
            Ok(pb::Direction::Up) => Direction::Up,
            Ok(pb::Direction::Down) => Direction::Down,
            Ok(pb::Direction::Either) => Direction::Either,
            Err(_) => {
                let number = message.direction;
                let reason = format!("the direction {number} is none of up, down and either");
                return Err(Refusal::invalid(reason));
            }
        };
        Ok(Options {
            contributions: message.contributions,
            term_values: message.term_values,
            reasons: message.reasons as usize,
            direction,
            strict: message.strict,
            ..Options::default()
        })
    }

    /// Refuses a request whose reply a client of the first edition would misread.
    fn check_edition(&self, served: &Served) -> Result<(), Refusal> {
        if self.message.edition >= EDITION {
            return Ok(());
        }
        let Novelties { grouped_reasons, own_baseline } = *served.prepared();
        let novelty = match served.predictor.link() {
            Link::Log => "has the log link, so its prediction is not its score",
            Link::Softmax => "has a score for each class",
            _ if grouped_reasons && self.message.reasons > 0 => {
                "gives groups of features as reasons"
            }
            _ if own_baseline && self.message.contributions => {
                "does not measure contributions from its intercept alone"
            }
            _ => return Ok(()),
        };
        Err(Refusal::invalid(format!(
            "{} {novelty}, which this client would misread: upgrade calm-service, or follow the \
             present scoring.proto and set the request's edition to {EDITION}",
            quoted(&served.name)
        )))
    }
}

/// What a model has, beside its link, that the first edition cannot express.
#[derive(Clone, Copy)]
struct Novelties {
    grouped_reasons: bool,
    own_baseline: bool,
}

impl Prepared for Novelties {
    fn new(Served { predictor, description, .. }: &Served) -> Self {
        Self {
            grouped_reasons: predictor.reason_names() != predictor.feature_names(),
            own_baseline: description.offset.is_some()
                || description.baseline.iter().any(|&baseline| baseline != description.intercept),
        }
    }
}

impl ScoringRequest for ScoreRequest {
    type Plan = Batch;
    type Written = ();

    fn target(&self) -> Result<Target<'_>, Refusal> {
        let pb::ScoreRequest { model, version, continues, routing_key, .. } = &self.message;
        Ok(Target {
            name: model,
            version: *version,
            continues: *continues,
            routing_key: routing_key.into(),
        })
    }

    fn measure(&self, served: &Served, limits: &Limits) -> Result<(Measure, Batch), Refusal> {
        self.check_edition(served)?;
        let ((batch, rows, decoded_bytes), options) = (self.batch(limits)?, self.options()?);
        let reply_bytes = rows.saturating_mul(reply_bytes_per_row(&served.predictor, &options));
        Ok((Measure { options, rows, decoded_bytes, reply_bytes }, batch))
    }

    fn with_columns<T>(
        &self,
        batch: &Batch,
        Served { predictor, .. }: &Served,
        score: impl FnOnce(&[Column]) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let width = self.message.width as usize;
        match batch {
            Batch::Rows(bytes, kind) => {
                predictor.check_width(width)?;
                score(&matrix_columns(bytes, *kind, width))
            }
            Batch::Arrow(stream) => {
                let inputs = stream.read(predictor, width)?;
                score(&inputs.iter().map(|input| input.column()).collect::<Vec<_>>())
            }
            Batch::Lists => {
                let names: Vec<_> = self.lists.iter().map(List::name).collect();
                let places = input_places(predictor, &names, width)?.into_iter();
                let inputs: Vec<_> =
                    places.map(|place| self.lists[place].decode()).collect::<Result<_, _>>()?;
                score(&inputs.iter().map(DecodedList::column).collect::<Vec<_>>())
            }
        }
    }

    fn ids(&self, batch: &Batch) -> Result<Option<Spelled>, Refusal> {
        let name = &self.message.id_column;
        let ids = match batch {
            _ if name.is_empty() => return Ok(None),
            Batch::Rows(..) => Err(Refusal::invalid("id_column needs columns that have names")),
            Batch::Arrow(stream) => {
                let find = |sent: &[&str]| Ok(vec![id_place(sent, name)?]);
                read_ids(&stream.read_named(std::slice::from_ref(name), find)?[0].column(), name)
            }
            Batch::Lists => {
                let names: Vec<_> = self.lists.iter().map(List::name).collect();
                read_ids(&self.lists[id_place(&names, name)?].decode()?.column(), name)
            }
        };
        ids.map(Some)
    }

    fn encode(
        &self,
        _: &Batch,
        served: &Served,
        scores: &Scores,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        reply::write(&self.message, served, scores, out);
        Ok(())
    }
}
