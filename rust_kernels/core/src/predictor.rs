//! A model that is ready to score: named columns in, and scores or a worded error out.

use crate::compiled::CompiledModel;
use crate::contributions::{Explainer, ShapleyTables, term_means};
use crate::definition::{Background, Definition, Label, Link};
use crate::errors::{InputError, ModelError, require};
use crate::format;
use crate::input::{self, Column, Role, fold};
use crate::scores::{Buffers, Direction, OddValues, Options, Scores};
use crate::scoring::{Calibrator, Pass, Tally};
use crate::simd::Backend;
use std::sync::{Arc, OnceLock};

/// What all the predictors of one model share, whatever their calibrator.
struct Shared {
    definition: Definition,
    compiled: CompiledModel,
    /// Built when contributions are first asked for.
    explainer: OnceLock<Result<Explainer, InputError>>,
    term_names: Vec<String>,
    reason_names: Vec<String>,
}

/// Cloning one is cheap.
#[derive(Clone)]
pub struct Predictor {
    shared: Arc<Shared>,
    calibrator: Option<Arc<Calibrator>>,
    /// The input that holds the calibrator's category.
    category: Option<usize>,
    revision: u64,
    input_names: Arc<[String]>,
    backend: Backend,
}

impl Predictor {
    /// From the bytes of a `.calm` file of any version.
    pub fn load(file: &[u8]) -> Result<Self, ModelError> {
        Self::from_body(format::unpack(file)?)
    }

    /// From a serialized `ModelFile`.
    pub fn from_body(body: &[u8]) -> Result<Self, ModelError> {
        let format::Contents { definition, calibrator, calibrate_by } = format::read(body)?;
        let names: Vec<_> = definition.inputs.iter().map(|input| input.name.clone()).collect();
        let terms = &definition.terms;
        let pair_names =
            terms.pairs.iter().map(|pair| pair.features.map(|j| &*names[j]).join(" & "));
        let shared = Shared {
            compiled: CompiledModel::new(&definition)?,
            explainer: OnceLock::new(),
            term_names: names[..terms.features.len()].iter().cloned().chain(pair_names).collect(),
            reason_names: definition.reasons.iter().map(|(name, _)| name.clone()).collect(),
            definition,
        };
        let plain = Self {
            shared: Arc::new(shared),
            calibrator: None,
            category: None,
            revision: 0,
            input_names: names.into(),
            backend: Backend::chosen().map_err(ModelError)?,
        };
        plain.with_calibrator(calibrator.map(Arc::new), calibrate_by.as_deref(), 0)
    }

    /// The same model with another calibrator, or none. `by` names the input that holds each
    /// row's category, or else a further column.
    pub fn with_calibrator(
        &self,
        calibrator: Option<Arc<Calibrator>>,
        by: Option<&str>,
        revision: u64,
    ) -> Result<Self, ModelError> {
        let mut names = self.input_names[..self.shared.definition.inputs.len()].to_vec();
        let mut category = None;
        if let Some(calibrator) = &calibrator {
            require!(
                self.link() != Link::Identity,
                "only a model whose score is a logit or a logarithm can be calibrated"
            );
            let found = predicted(calibrator.link(), calibrator.outputs());
            let needed = predicted(self.link(), self.outputs());
            require!(found == needed, "the calibrator is for {found}, but the model has {needed}");
            require!(
                by.is_some() || calibrator.categories().is_empty(),
                "the calibrator has categories, so name their column with `by`"
            );
            if let Some(by) = by {
                let folded = fold(by);
                if names.iter().all(|name| fold(name) != folded) {
                    names.push(by.to_owned());
                }
                category =
                    Some(input::match_names(&names, &[by]).map_err(|e| ModelError(e.reason))?[0]);
            }
        }
        Ok(Self { calibrator, category, revision, input_names: names.into(), ..self.clone() })
    }

    #[must_use]
    pub fn with_backend(&self, backend: Backend) -> Self {
        Self { backend, ..self.clone() }
    }

    /// The features; then the offset, the exposure and the calibrator's further column, where the
    /// model has them.
    pub fn input_names(&self) -> &[String] {
        &self.input_names
    }

    pub fn feature_names(&self) -> &[String] {
        &self.input_names[..self.shared.definition.terms.features.len()]
    }

    /// The features, and then the pairs.
    pub fn term_names(&self) -> &[String] {
        &self.shared.term_names
    }

    pub fn reason_names(&self) -> &[String] {
        &self.shared.reason_names
    }

    /// The features whose contributions make up a reason.
    pub fn reason_features(&self, reason: usize) -> &[usize] {
        &self.shared.definition.reasons[reason].1
    }

    /// The first inputs, which are all that the raw score needs.
    pub fn score_inputs(&self) -> usize {
        self.shared.definition.inputs.iter().filter(|input| input.role != Role::Exposure).count()
    }

    /// The index of the input that holds the calibrator's category.
    pub fn category(&self) -> Option<usize> {
        self.category
    }

    /// An input's levels, or `None` for a number.
    pub fn levels(&self, input: usize) -> Option<&[Label]> {
        match self.shared.definition.inputs.get(input) {
            Some(own) => own.labels(),
            None => self.calibrator.as_deref().map(Calibrator::categories),
        }
    }

    /// For each feature, whether the model has learned what a missing value means.
    pub fn learned_missing(&self) -> impl Iterator<Item = bool> {
        let features = &self.shared.definition.inputs[..self.feature_names().len()];
        features.iter().map(|input| input.learned_missing)
    }

    pub fn link(&self) -> Link {
        self.shared.definition.link
    }

    /// Empty for a regressor.
    pub fn classes(&self) -> &[Label] {
        &self.shared.definition.classes
    }

    /// How many scores a row has.
    pub fn outputs(&self) -> usize {
        self.shared.definition.terms.intercepts.len()
    }

    /// For each output, what the contributions are added to.
    pub fn baseline(&self) -> Vec<f64> {
        let Definition { terms, background, .. } = &self.shared.definition;
        let mut baseline = terms.intercepts.clone();
        if let Background::Chosen(statistics) = background {
            for (sum, of_output) in baseline.iter_mut().zip(statistics) {
                *sum += term_means(of_output).sum::<f64>();
            }
        }
        baseline
    }

    pub fn digest(&self) -> &str {
        &self.shared.definition.digest
    }

    pub fn calibrator_revision(&self) -> u64 {
        self.revision
    }

    /// Build the tables for contributions now, so that no request waits for them.
    pub fn prepare(&self) {
        // A model that cannot be explained says so to whoever asks for that.
        let _ = self.explainer();
    }

    /// For each output, the figures behind its contributions.
    pub fn shapley_tables(&self) -> Result<Vec<ShapleyTables>, InputError> {
        let explainer = self.explainer()?;
        Ok((0..self.outputs()).map(|output| explainer.tables(output)).collect())
    }

    fn explainer(&self) -> Result<&Explainer, InputError> {
        let Shared { definition, compiled, explainer, .. } = &*self.shared;
        explainer
            .get_or_init(|| Explainer::new(definition, compiled))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// For each input, its place among a table's columns.
    pub fn select(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>, InputError> {
        input::match_names(names, &self.input_names)
    }

    /// Refuse a table whose columns go by position, unless it has one for each input.
    pub fn check_width(&self, width: usize) -> Result<(), InputError> {
        input::check_width(width, &self.input_names, 0)
    }

    pub fn check_options(&self, options: &Options) -> Result<(), InputError> {
        let (asked, most) = (options.reasons, self.reason_names().len());
        let reason = match options.direction {
            _ if asked > most => format!("reasons must be from 0 to {most}, but is {asked}"),
            Direction::Down if asked == 0 => {
                "direction is \"down\", but no reasons are asked for".into()
            }
            Direction::Either if asked == 0 => {
                "direction is \"either\", but no reasons are asked for".into()
            }
            _ => return Ok(()),
        };
        Err(InputError::new(reason))
    }

    /// Score named columns. They may be in any order, and others are ignored.
    pub fn score_named(
        &self,
        table: &[(&str, Column)],
        options: &Options,
    ) -> Result<Scores, InputError> {
        let names: Vec<_> = table.iter().map(|(name, _)| name).collect();
        let selected = self.select(&names)?.into_iter().map(|index| table[index].1.clone());
        self.score(&selected.collect::<Vec<_>>(), options)
    }

    /// Score columns that are in the order of `input_names`.
    pub fn score(&self, columns: &[Column], options: &Options) -> Result<Scores, InputError> {
        self.check_width(columns.len())?;
        self.check_options(options)?;
        let (rows, outputs) = (columns[0].rows(), self.outputs());
        let is_classifier = !self.classes().is_empty();
        let floats = |is_wanted: bool, each: usize| vec![0.0; usize::from(is_wanted) * each * rows];
        let mut scores = Scores {
            rows,
            score: floats(true, outputs),
            prediction: floats(self.link() == Link::Log, 1),
            probability: floats(is_classifier, outputs),
            class: vec![0; usize::from(is_classifier) * rows],
            flags: vec![0; rows],
            contributions: floats(options.contributions, outputs * self.feature_names().len()),
            term_values: floats(options.term_values, outputs * self.term_names().len()),
            reason_features: vec![0; options.reasons * rows],
            reason_regions: vec![0; options.reasons * rows],
            reason_amounts: floats(true, options.reasons),
            ..Scores::default()
        };
        let indexes: Vec<u32> = (0..).take(self.classes().len()).collect();
        let mut buffers = Buffers {
            rows,
            score: &mut scores.score,
            prediction: &mut scores.prediction,
            probability: &mut scores.probability,
            spellings: bytemuck::cast_slice(&indexes),
            labels: bytemuck::cast_slice_mut(&mut scores.class),
            flags: &mut scores.flags,
            contributions: &mut scores.contributions,
            term_values: &mut scores.term_values,
            reason_features: &mut scores.reason_features,
            reason_regions: &mut scores.reason_regions,
            reason_amounts: &mut scores.reason_amounts,
        };
        let mut odd = OddValues::default();
        self.score_into(columns, options, &mut buffers, 0, &mut odd)?;
        Ok(Scores { missing: odd.missing, unseen: odd.unseen, ..scores })
    }

    /// Score the piece of a table that starts at `first_row`, into buffers for the whole, and add
    /// its odd values to `odd`. Every score of every caller passes through here.
    ///
    /// Where nothing is wanted beyond the raw score and its parts, `score_inputs` are enough.
    pub fn score_into(
        &self,
        columns: &[Column],
        options: &Options,
        buffers: &mut Buffers,
        first_row: usize,
        odd: &mut OddValues,
    ) -> Result<(), InputError> {
        let Shared { definition, compiled, .. } = &*self.shared;
        let has_reasons = !buffers.reason_amounts.is_empty();
        let applies_link = !(buffers.prediction.is_empty()
            && buffers.probability.is_empty()
            && buffers.labels.is_empty())
            || (has_reasons && self.outputs() > 1);
        let needed = if applies_link { self.input_names.len() } else { self.score_inputs() };
        input::check_width(
            columns.len(),
            &self.input_names[..needed],
            self.input_names.len() - needed,
        )?;
        let columns = &columns[..needed];
        input::check_lengths(columns.iter().map(Column::rows), &self.input_names)?;

        let calibrator = self.calibrator.as_deref().filter(|_| applies_link);
        let is_further = self.category == Some(definition.inputs.len());
        let explains = has_reasons || !buffers.contributions.is_empty();
        let pass = Pass {
            model: compiled,
            explainer: explains.then(|| self.explainer()).transpose()?,
            columns,
            calibration: calibrator.map(|c| c.on(self.category.map(|j| &columns[j]), is_further)),
            applies_link,
            direction: options.direction,
        };
        let tallies = pass.run(buffers, first_row, self.backend, options.threads);

        let is_refused = |(input, tally): (&input::Input, &Tally)| {
            let is_unlearned = tally.unseen > 0 || (tally.missing > 0 && !input.learned_missing);
            tally.unreadable
                || (options.strict && is_unlearned)
                || (input.role == Role::Logit && tally.missing > 0)
        };
        // The kernel only notes that something is wrong. A second, slow pass finds and words it.
        if definition.inputs.iter().zip(&tallies).any(is_refused)
            || !self.probability_faults(columns).is_empty()
        {
            let fault = self.faults(columns, options.strict).next().expect("a refused cell");
            return Err(InputError { row: fault.row.map(|row| first_row + row), ..fault });
        }
        for (input, tally) in tallies.iter().enumerate() {
            add_count(&mut odd.missing, input, tally.missing);
            add_count(&mut odd.unseen, input, tally.unseen);
        }
        Ok(())
    }

    /// The first fault of each row that cannot be scored, in row order. The calibrator's further
    /// column has none, since any value there takes the pooled calibration.
    pub fn faults<'a>(
        &'a self,
        columns: &'a [Column],
        strict: bool,
    ) -> impl Iterator<Item = InputError> + 'a {
        let mut of_rows = self.probability_faults(columns).into_iter().peekable();
        let mut of_cells =
            input::faults(&self.shared.definition.inputs, columns, strict, self.backend).peekable();
        std::iter::from_fn(move || match (of_rows.peek(), of_cells.peek()) {
            (Some(whole), Some(cell)) if cell.row < whole.row => of_cells.next(),
            _ => of_rows.next().or_else(|| of_cells.next()),
        })
    }

    /// The rows that give probabilities to a calibrator alone that takes a logit for each class.
    fn probability_faults(&self, columns: &[Column]) -> Vec<InputError> {
        let takes_logits = self.link() == Link::Softmax && self.shared.compiled.passes_logits;
        let logits = columns.get(..self.outputs()).filter(|_| takes_logits);
        logits.map(input::probability_faults).unwrap_or_default()
    }
}

/// In words, what a calibrator and its model must agree on.
fn predicted(link: Link, outputs: usize) -> String {
    match link {
        Link::Softmax => format!("a logit for each of {outputs} classes"),
        Link::Log => "the logarithm of a count or an amount".into(),
        Link::Logit | Link::Identity => "one logit for two classes".into(),
    }
}

fn add_count(counts: &mut Vec<(usize, usize)>, input: usize, count: usize) {
    if count > 0 {
        match counts.binary_search_by_key(&input, |&(input, _)| input) {
            Ok(place) => counts[place].1 += count,
            Err(place) => counts.insert(place, (input, count)),
        }
    }
}
