//! Turning curves, rules and pairs into tables indexed by bin.

mod fours;

pub use fours::{Fours, SumsInFours};

use crate::binner::Binner;
use crate::curve::{Curve, Segment, Shape};
use crate::definition::{Definition, FeatureTerm, Link, PairTerm};
use crate::errors::{ModelError, quoted, require};
use crate::input::{Levels, Role};
use crate::rules::Rule;
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A feature's table grows as its regions times its merged cuts, so a small file could ask for
/// a great deal of memory.
const MAX_TABLE_ENTRIES: usize = 1 << 25;

pub enum Binning {
    Number(Binner),
    Levels(Arc<Levels>),
}

impl Binning {
    /// A value from each bin.
    pub fn samples(&self) -> Vec<f64> {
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
pub enum Table {
    Flat(Vec<f64>),
    Sloped(Vec<Segment>),
}

impl Table {
    /// `value` is the feature's own, and lies in the cell's bin.
    pub fn at(&self, cell: usize, value: f64) -> f64 {
        match self {
            Self::Flat(table) => table[cell],
            Self::Sloped(table) => table[cell].at(value),
        }
    }
}

/// What one conditioning feature says of another feature's leaves.
pub struct Gate {
    pub feature: usize,
    /// The feature's position in `CompiledModel::kept`.
    pub source: usize,
    /// For each of its bins, a bit for each leaf that it does not rule out.
    pub leaves: Vec<u64>,
    /// The low half of each of those, which is enough for fewer than 32 leaves.
    pub first_leaves: Vec<u32>,
}

pub struct CompiledFeature {
    pub binning: Binning,
    pub bins: u32,
    /// The fallback's region comes after the leaves.
    pub leaves: u32,
    /// By ascending feature.
    pub gates: Vec<Gate>,
    /// One for each output.
    pub tables: Vec<Table>,
    /// Its own position in `CompiledModel::kept`.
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

/// One side of one or more pairs' tables.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The feature's position in `CompiledModel::kept`.
    pub source: usize,
    /// For each of its bins, the index along that side.
    pub indexes: Vec<u32>,
}

pub struct CompiledPair {
    pub features: [usize; 2],
    /// Their places in `CompiledModel::axes`.
    pub axes: [usize; 2],
    /// The length of the second side.
    pub width: u32,
    /// One for each output.
    pub tables: Vec<Vec<f64>>,
}

pub struct CompiledModel {
    pub intercepts: Vec<f64>,
    pub link: Link,
    pub features: Vec<CompiledFeature>,
    pub pairs: Vec<CompiledPair>,
    /// Each distinct one once: an EBM's pairs all share one axis for each feature.
    pub axes: Vec<Axis>,
    /// The features whose bins other terms need, ascending.
    pub kept: Vec<usize>,
    /// The numbers that have special values which training lacked, and those values.
    pub unseen: Vec<(usize, Vec<f64>)>,
    /// The indexes of those inputs.
    pub offset: Option<usize>,
    pub exposure: Option<usize>,
    /// For many classes and no sloping curve, each feature's tables again, and then each pair's.
    pub fours: Option<Vec<Fours>>,
    /// Whether the features are another model's logits, which no curve's end may cut short.
    pub passes_logits: bool,
    pub table_entries: usize,
}

impl CompiledModel {
    pub fn new(definition: &Definition) -> Result<Self, ModelError> {
        let Definition { inputs, terms, .. } = definition;
        let binnings = binnings(definition);
        let samples: Vec<_> = binnings.iter().map(Binning::samples).collect();
        let sources: Vec<_> = terms.features.iter().map(|t| conditioned_on(&t.rules)).collect();
        let paired = terms.pairs.iter().flat_map(|pair| pair.features);
        let looked_up: Vec<_> = sources.iter().flatten().copied().chain(paired).collect();

        let curves = terms.features.iter().map(|term| term.curves.len() * term.curves[0].len());
        let entries = curves.zip(&samples).map(|(count, own)| count * own.len()).sum::<usize>()
            + looked_up.iter().map(|&k| samples[k].len()).sum::<usize>()
            + terms.pairs.iter().flat_map(|pair| &pair.values).map(Vec::len).sum::<usize>();
        require!(
            entries <= MAX_TABLE_ENTRIES,
            "the model needs {entries} table entries, over the limit of {MAX_TABLE_ENTRIES}"
        );

        let kept: Vec<_> = BTreeSet::from_iter(looked_up).into_iter().collect();
        let position = |feature: usize| kept.partition_point(|&other| other < feature);
        let mut features = Vec::new();
        for (j, (term, binning)) in terms.features.iter().zip(binnings).enumerate() {
            let gate = |&feature: &usize| {
                let leaves = open_leaves(&term.rules, feature, &samples[feature]);
                let first_leaves = leaves.iter().map(|&open| open as u32).collect();
                Gate { feature, source: position(feature), leaves, first_leaves }
            };
            let gates: Vec<_> = sources[j].iter().map(gate).collect();
            require!(
                !overlap(&gates, term.rules.len()),
                "in {}, two leaves overlap",
                quoted(&inputs[j].name)
            );
            features.push(CompiledFeature {
                bins: samples[j].len() as u32,
                leaves: term.rules.len() as u32,
                gates,
                tables: tabulate(term, &samples[j], matches!(binning, Binning::Number(_))),
                kept: kept.binary_search(&j).ok(),
                binning,
            });
        }
        let (mut axes, mut places) = (Vec::new(), HashMap::default());
        let pair = |term: &PairTerm| CompiledPair {
            features: term.features,
            axes: [0, 1].map(|side| {
                let (feature, curve) = (term.features[side], &term.axes[side]);
                let indexes = samples[feature].iter().map(|&v| curve.at(v) as u32).collect();
                *places.entry(Axis { source: position(feature), indexes }).or_insert_with_key(
                    |axis| {
                        axes.push(axis.clone());
                        axes.len() - 1
                    },
                )
            }),
            width: term.shape[1] as u32,
            tables: term.values.clone(),
        };
        let pairs: Vec<_> = terms.pairs.iter().map(pair).collect();
        let with_role = |role: Role| inputs.iter().position(|input| input.role == role);
        Ok(Self {
            intercepts: terms.intercepts.clone(),
            link: definition.link,
            fours: (terms.intercepts.len() > 1).then(|| in_fours(&features, &pairs)).flatten(),
            features,
            pairs,
            axes,
            kept,
            unseen: (definition.inputs.iter().enumerate())
                .filter(|(_, input)| !input.unseen.is_empty())
                .map(|(j, input)| (j, input.unseen.clone()))
                .collect(),
            offset: with_role(Role::Offset),
            exposure: with_role(Role::Exposure),
            passes_logits: with_role(Role::Logit).is_some(),
            table_entries: entries,
        })
    }
}

fn in_fours(features: &[CompiledFeature], pairs: &[CompiledPair]) -> Option<Vec<Fours>> {
    let of_feature = |feature: &CompiledFeature| {
        let flat = feature.tables.iter().map(|table| match table {
            Table::Flat(values) => Some(&values[..]),
            Table::Sloped(_) => None,
        });
        Some(Fours::new(&flat.collect::<Option<Vec<_>>>()?))
    };
    let of_pair = |pair: &CompiledPair| {
        Some(Fours::new(&pair.tables.iter().map(Vec::as_slice).collect::<Vec<_>>()))
    };
    features.iter().map(of_feature).chain(pairs.iter().map(of_pair)).collect()
}

/// A number's cuts are merged from its curves, and from the rules and pairs that look at it.
fn binnings(Definition { inputs, terms, .. }: &Definition) -> Vec<Binning> {
    let own = |term: &FeatureTerm| term.curves.iter().flatten().flat_map(Curve::cuts).collect();
    let mut cuts: Vec<Vec<f64>> = terms.features.iter().map(own).collect();
    for condition in terms.features.iter().flat_map(|term| term.rules.iter().flatten()) {
        cuts[condition.feature].extend(condition.cuts());
    }
    for (&j, axis) in terms.pairs.iter().flat_map(|pair| pair.features.iter().zip(&pair.axes)) {
        cuts[j].extend(axis.cuts());
    }
    (inputs.iter().zip(cuts))
        .map(|(input, cuts)| match input.levels() {
            Some(levels) => Binning::Levels(Arc::clone(levels)),
            None => Binning::Number(Binner::new(cuts)),
        })
        .collect()
}

fn conditioned_on(rules: &[Rule]) -> BTreeSet<usize> {
    rules.iter().flatten().map(|condition| condition.feature).collect()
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

/// Two leaves overlap if each gate has a bin that leaves both open.
fn overlap(gates: &[Gate], leaves: usize) -> bool {
    (1..leaves).any(|leaf| {
        let open_beside = |gate: &Gate| {
            gate.leaves
                .iter()
                .filter(|&&open| open >> leaf & 1 == 1)
                .fold(0, |all, open| all | open)
        };
        gates.iter().map(open_beside).fold((1 << leaf) - 1, |earlier, open| earlier & open) != 0
    })
}

fn tabulate(term: &FeatureTerm, samples: &[f64], is_number: bool) -> Vec<Table> {
    let is_linear = |curve: &Curve| matches!(curve.shape, Shape::Linear { .. });
    let table = |(curves, &average): (&Vec<Curve>, &f64)| {
        let cells = curves.iter().flat_map(|curve| samples.iter().map(move |&v| (curve, v)));
        let segments = cells.map(|(curve, sample)| (curve.segment(sample, average), sample));
        if is_number && curves.iter().any(is_linear) {
            Table::Sloped(segments.map(|(segment, _)| segment).collect())
        } else {
            Table::Flat(segments.map(|(segment, sample)| segment.at(sample)).collect())
        }
    };
    term.curves.iter().zip(&term.averages).map(table).collect()
}
