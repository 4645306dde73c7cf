//! A batch and what is asked of it, whichever protocol brought them.

use std::borrow::Cow;

use calm_core::input::Column;
use calm_core::{Link, Options, Predictor, Scores};

use crate::decisions::Spelled;
use crate::models::Served;
use crate::refusal::Refusal;
use crate::settings::Limits;

/// The model that a request asks for.
pub struct Target<'a> {
    pub name: &'a str,
    /// `None` is the one that is routed to, or else the newest.
    pub version: Option<u64>,
    /// On a stream: the very model that the previous request got, even if it has been replaced.
    pub continues: bool,
    /// Who is asking, for a model with a canary. It may be empty.
    pub routing_key: Cow<'a, str>,
}

/// What a request will cost, as known before its batch is decoded.
pub struct Measure {
    pub options: Options,
    pub rows: usize,
    pub decoded_bytes: usize,
    /// At most, or a fair estimate where the reply is text.
    pub reply_bytes: usize,
}

/// A request that is parsed but not yet decoded, so that it can be refused cheaply.
pub trait ScoringRequest: Send + 'static {
    /// What `measure` found out against the model, such as the order of the columns.
    type Plan: Send + 'static;
    /// What `encode` has to tell its caller, beside the reply's bytes.
    type Written: Send + 'static;

    fn target(&self) -> Result<Target<'_>, Refusal>;

    /// Allocates and decompresses nothing in proportion to the batch.
    fn measure(&self, served: &Served, limits: &Limits) -> Result<(Measure, Self::Plan), Refusal>;

    /// Decodes the batch, and calls `score` once with its columns in the order of the inputs.
    fn with_columns<T>(
        &self,
        plan: &Self::Plan,
        served: &Served,
        score: impl FnOnce(&[Column]) -> Result<T, Refusal>,
    ) -> Result<T, Refusal>;

    /// The rows' ids, if the request names a column of them. Only the decision log asks.
    fn ids(&self, plan: &Self::Plan) -> Result<Option<Spelled>, Refusal>;

    /// Appends the reply to `out`.
    fn encode(
        &self,
        plan: &Self::Plan,
        served: &Served,
        scores: &Scores,
        out: &mut Vec<u8>,
    ) -> Result<Self::Written, Refusal>;
}

/// The most bytes that a row's results take as binary numbers.
pub fn reply_bytes_per_row(predictor: &Predictor, options: &Options) -> usize {
    let outputs = predictor.outputs();
    // A score and a probability or prediction for each output, then the class and the flags.
    let always = 16 * outputs + if matches!(predictor.link(), Link::Softmax) { 4 } else { 2 };
    let contributions = usize::from(options.contributions) * predictor.feature_names().len();
    let term_values = usize::from(options.term_values) * predictor.term_names().len();
    let reasons = options.reasons.min(predictor.reason_names().len());
    always + 8 * outputs * (contributions + term_values) + 16 * reasons
}
