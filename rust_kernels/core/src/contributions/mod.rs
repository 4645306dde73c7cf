//! Contributions: each feature's Shapley value, where absent features take their values together
//! from a row of the background.
//!
//! Shapley values add up over games, and each leaf and each pair is a small game of its own. The
//! values of a term are tabled by bin when they are first asked for, so a row only looks them up.

mod credits;
mod estimate;
mod leaf_game;
mod reason_plan;
mod regions;

pub use credits::Credits;
pub use reason_plan::{NO_REGION, ReasonPlan};

use crate::compiled::CompiledModel;
use crate::definition::{
    Background, Definition, FeatureStatistics, MOST_EXPLAINED_CONDITIONS, PairStatistics,
    Statistics,
};
use crate::errors::InputError;
use regions::SplitTerm;

/// Of the leaves' games, and again of the tables that remember their outcomes.
const MOST_ENTRIES: usize = 1 << 23;

pub struct Explainer {
    /// For each output and feature, what is taken off the fallback curve.
    centres: Vec<Vec<f64>>,
    /// For each feature that has regions.
    split: Vec<Option<SplitTerm>>,
    /// For each pair and output: each of the two features' contribution, by the table's cell.
    pairs: Vec<Vec<[Vec<f64>; 2]>>,
    pub reasons: ReasonPlan,
}

/// What another engine needs, beside the curves, to work out one output's contributions.
pub struct ShapleyTables {
    /// For each feature, what is taken off the fallback curve.
    pub centres: Vec<f64>,
    /// For each feature and leaf: a constant and a slope, by pattern of conditions and player.
    pub payoffs: Vec<Vec<Vec<[f64; 2]>>>,
    /// For each pair: each of the two features' contribution, by the table's cell.
    pub pairs: Vec<[Vec<f64>; 2]>,
    /// A contribution that is no larger is no reason.
    pub noise: f64,
}

/// The mean of each term over the background.
pub fn term_means(statistics: &Statistics) -> impl Iterator<Item = f64> {
    let pairs = statistics.pairs.iter().map(|pair| pair.mean);
    statistics.features.iter().map(FeatureStatistics::total).chain(pairs)
}

impl Explainer {
    pub fn new(definition: &Definition, model: &CompiledModel) -> Result<Self, InputError> {
        check_depths(definition)?;
        let estimated;
        let statistics = match &definition.background {
            Background::Chosen(statistics) | Background::Training(statistics) => statistics,
            Background::Histograms(histograms) => {
                estimated = estimate::statistics(definition, model, histograms);
                &estimated
            }
        };
        // Against the intercept, each term's mean stays with its own features, so that the
        // contributions add up. A fitted term's mean over the training rows is zero.
        let is_chosen = matches!(definition.background, Background::Chosen(_));
        let centre =
            |of: &FeatureStatistics| if is_chosen { of.mean } else { of.mean - of.total() };
        let mut budget = MOST_ENTRIES;
        let centres: Vec<Vec<_>> =
            statistics.iter().map(|s| s.features.iter().map(centre).collect()).collect();
        let split = (definition.terms.features.iter().zip(&model.features).enumerate())
            .map(|(j, (term, feature))| {
                let of_outputs =
                    statistics.iter().zip(&centres).map(|(s, c)| (&s.features[j], c[j]));
                (feature.leaves > 0)
                    .then(|| SplitTerm::new(j, &term.rules, feature, of_outputs, &mut budget))
            })
            .collect();
        let pairs = (definition.terms.pairs.iter().enumerate())
            .map(|(index, pair)| {
                let outputs = pair.values.iter().zip(statistics);
                outputs.map(|(table, s)| pair_values(table, &s.pairs[index], is_chosen)).collect()
            })
            .collect();
        Ok(Self { centres, split, pairs, reasons: ReasonPlan::new(definition, model) })
    }

    pub fn tables(&self, output: usize) -> ShapleyTables {
        let payoffs = |term: &Option<SplitTerm>| term.as_ref().map(|term| term.payoffs(output));
        ShapleyTables {
            centres: self.centres[output].clone(),
            payoffs: self.split.iter().map(|term| payoffs(term).unwrap_or_default()).collect(),
            pairs: self.pairs.iter().map(|of_outputs| of_outputs[output].clone()).collect(),
            noise: self.reasons.noise,
        }
    }
}

fn check_depths(Definition { inputs, terms, .. }: &Definition) -> Result<(), InputError> {
    let mut entries = 0;
    for (own, term) in terms.features.iter().enumerate() {
        for rule in &term.rules {
            let depth = rule.iter().filter(|condition| condition.feature != own).count();
            if depth > MOST_EXPLAINED_CONDITIONS {
                let what = format!(
                    "has a rule on {depth} other features, and contributions can be found for at \
                     most {MOST_EXPLAINED_CONDITIONS}; ask for term values"
                );
                return Err(InputError::new(InputError::of_column(&inputs[own].name, what).reason));
            }
            entries += ((depth + 1) * terms.intercepts.len()) << depth;
        }
    }
    if entries > MOST_ENTRIES {
        return Err(InputError::new(format!(
            "contributions need {entries} table entries, over the limit of {MOST_ENTRIES}; ask for term values"
        )));
    }
    Ok(())
}

/// A feature of a pair gets half of what it adds alone, and half of what it adds to the other.
fn pair_values(table: &[f64], statistics: &PairStatistics, is_chosen: bool) -> [Vec<f64>; 2] {
    let [down, across] = &statistics.shares;
    let (mut first_alone, mut second_alone) = (vec![0.0; down.len()], vec![0.0; across.len()]);
    let cells =
        || table.iter().enumerate().map(|(at, &y)| (at / across.len(), at % across.len(), y));
    for (a, b, y) in cells() {
        first_alone[a] += across[b] * y;
        second_alone[b] += down[a] * y;
    }
    let neither = if is_chosen { statistics.mean } else { 0.0 };
    [1.0, -1.0].map(|sign| {
        cells()
            .map(|(a, b, y)| 0.5 * ((y - neither) + sign * (first_alone[a] - second_alone[b])))
            .collect()
    })
}
