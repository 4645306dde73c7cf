//! Turning curves and rules into tables indexed by bin.

use crate::binner::Binner;
use crate::curve::{Curve, Segment, Shape};
use crate::input::Levels;
use crate::rules::Rule;
use std::collections::BTreeSet;

/// A feature's table grows as its regions times its merged cuts, so a small file could ask for
/// a great deal of memory.
const MAX_TABLE_ENTRIES: usize = 1 << 25;

pub struct FeatureTerms {
    /// `None` for a number.
    pub levels: Option<Levels>,
    /// At most 64, and no row satisfies two.
    pub rules: Vec<Rule>,
    /// One for each rule, then the fallback.
    pub curves: Vec<Curve>,
    /// What a missing value takes where a curve has learned nothing.
    pub average: f64,
}

pub(super) enum Binning {
    Number(Binner),
    Levels(Levels),
}

impl Binning {
    fn samples(&self) -> Vec<f64> {
        match self {
            Self::Number(binner) => binner.samples().collect(),
            Self::Levels(levels) => levels.samples().collect(),
        }
    }

    /// The bins of unseen levels and of unreadable cells, where there are any, follow this one.
    #[inline(always)]
    pub fn missing_bin(&self) -> u32 {
        match self {
            Self::Number(binner) => binner.missing_bin(),
            Self::Levels(levels) => levels.missing(),
        }
    }
}

/// Indexed by `region * bins + bin`.
pub(super) enum Table {
    Flat(Vec<f64>),
    Sloped(Vec<Segment>),
}

/// For each bin of one conditioning feature, a bit for each leaf that it does not rule out.
pub(super) struct Gate {
    /// The feature's position in `CompiledModel::conditioning`.
    pub source: usize,
    pub leaves: Vec<u64>,
}

pub(super) struct CompiledFeature {
    pub binning: Binning,
    pub bins: u32,
    /// The fallback's region comes after the leaves.
    pub leaves: u32,
    pub gates: Vec<Gate>,
    pub table: Table,
    /// Its own position in `CompiledModel::conditioning`.
    pub kept: Option<usize>,
}

impl CompiledFeature {
    pub fn levels(&self) -> Option<&Levels> {
        match &self.binning {
            Binning::Levels(levels) => Some(levels),
            Binning::Number(_) => None,
        }
    }
}

pub struct CompiledModel {
    pub(super) intercept: f64,
    /// Otherwise a classifier's score is its probability.
    pub(super) is_logit: bool,
    pub(super) table_entries: usize,
    pub(super) features: Vec<CompiledFeature>,
    /// The features that rules look at, ascending.
    pub(super) conditioning: Vec<usize>,
}

impl CompiledModel {
    pub fn new(
        intercept: f64,
        is_logit: bool,
        mut terms: Vec<FeatureTerms>,
    ) -> Result<Self, String> {
        let mut cuts: Vec<Vec<f64>> =
            terms.iter().map(|t| t.curves.iter().flat_map(Curve::cuts).collect()).collect();
        for condition in terms.iter().flat_map(|t| t.rules.iter().flatten()) {
            cuts[condition.feature].extend(condition.cuts());
        }
        let binnings: Vec<_> = (terms.iter_mut().zip(cuts))
            .map(|(t, cuts)| {
                t.levels.take().map_or_else(|| Binning::Number(Binner::new(cuts)), Binning::Levels)
            })
            .collect();
        let samples: Vec<_> = binnings.iter().map(Binning::samples).collect();
        let sources: Vec<_> = terms.iter().map(|t| conditioned_on(t.rules.iter())).collect();

        let entries: usize = (terms.iter().zip(&samples).zip(&sources))
            .map(|((t, own), sources)| {
                t.curves.len() * own.len()
                    + sources.iter().map(|&k| samples[k].len()).sum::<usize>()
            })
            .sum();
        if entries > MAX_TABLE_ENTRIES {
            return Err(format!(
                "the model needs {entries} table entries, over the limit of {MAX_TABLE_ENTRIES}"
            ));
        }

        let conditioning = conditioned_on(terms.iter().flat_map(|t| &t.rules));
        let features = (terms.iter().zip(binnings).enumerate())
            .map(|(j, (t, binning))| CompiledFeature {
                bins: samples[j].len() as u32,
                leaves: t.rules.len() as u32,
                gates: (sources[j].iter())
                    .map(|&k| Gate {
                        source: conditioning.partition_point(|&other| other < k),
                        leaves: open_leaves(&t.rules, k, &samples[k]),
                    })
                    .collect(),
                table: tabulate(t, &samples[j], matches!(binning, Binning::Number(_))),
                kept: conditioning.binary_search(&j).ok(),
                binning,
            })
            .collect();
        Ok(Self { intercept, is_logit, table_entries: entries, features, conditioning })
    }
}

fn conditioned_on<'a>(rules: impl Iterator<Item = &'a Rule>) -> Vec<usize> {
    rules
        .flatten()
        .map(|condition| condition.feature)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn open_leaves(rules: &[Rule], feature: usize, samples: &[f64]) -> Vec<u64> {
    let mut leaves = vec![u64::MAX; samples.len()];
    for (leaf, rule) in rules.iter().enumerate() {
        for condition in rule.iter().filter(|condition| condition.feature == feature) {
            for (open, &sample) in leaves.iter_mut().zip(samples) {
                *open &= !(u64::from(!condition.holds(sample)) << leaf);
            }
        }
    }
    leaves
}

fn tabulate(terms: &FeatureTerms, samples: &[f64], is_number: bool) -> Table {
    let cells =
        terms.curves.iter().flat_map(|curve| samples.iter().map(move |&sample| (curve, sample)));
    let segments = cells.map(|(curve, sample)| (curve.segment(sample, terms.average), sample));
    if is_number && terms.curves.iter().any(|curve| matches!(curve.shape, Shape::Linear { .. })) {
        Table::Sloped(segments.map(|(segment, _)| segment).collect())
    } else {
        Table::Flat(segments.map(|(segment, sample)| segment.at(sample)).collect())
    }
}
