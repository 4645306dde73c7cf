//! What a model is, as plain values. `format` makes them, and has checked them.

use crate::curve::Curve;
use crate::input::Input;
use crate::rules::Rule;
use std::fmt::{self, Display};

/// A class or a level.
#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Text(String),
    Bool(bool),
    Integer(i64),
    Float(f64),
}

impl Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => out.write_str(text),
            Self::Bool(value) => out.write_str(if *value { "True" } else { "False" }),
            Self::Integer(value) => write!(out, "{value}"),
            Self::Float(value) => write!(out, "{value:?}"),
        }
    }
}

/// How the raw score becomes a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// For a classifier, the score is the probability.
    Identity,
    Log,
    Logit,
    Softmax,
}

impl Link {
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Log => "log",
            Self::Logit => "logit",
            Self::Softmax => "softmax",
        }
    }
}

pub struct Definition {
    /// The features, then the offset and the exposure where the model has them.
    pub inputs: Vec<Input>,
    pub terms: Terms,
    pub link: Link,
    pub classes: Vec<Label>,
    pub background: Background,
    /// Each reason's name and features. A feature that is in no group is a reason of its own.
    pub reasons: Vec<(String, Vec<usize>)>,
    pub digest: String,
}

pub struct Terms {
    /// One for each output.
    pub intercepts: Vec<f64>,
    pub features: Vec<FeatureTerm>,
    pub pairs: Vec<PairTerm>,
}

pub struct FeatureTerm {
    /// At most 64.
    pub rules: Vec<Rule>,
    /// For each output: a curve for each rule, then the fallback.
    pub curves: Vec<Vec<Curve>>,
    /// For each output, what a missing value takes where a curve has learned nothing.
    pub averages: Vec<f64>,
}

pub struct PairTerm {
    pub features: [usize; 2],
    /// Their values are indexes into the two sides of the table.
    pub axes: [Curve; 2],
    pub shape: [usize; 2],
    /// A row-major table for each output.
    pub values: Vec<Vec<f64>>,
}

/// What is known of the rows that contributions are measured against.
pub enum Background {
    /// Rows that the user chose. The baseline is their mean score.
    Chosen(Vec<Statistics>),
    /// The training rows. The baseline is the intercept.
    Training(Vec<Statistics>),
    /// Each feature's spread alone, or nothing. The baseline is the intercept.
    Histograms(Vec<Histogram>),
}

/// For one output. `protos/calm/v1/model.proto` defines each figure.
pub struct Statistics {
    pub features: Vec<FeatureStatistics>,
    pub pairs: Vec<PairStatistics>,
}

pub struct FeatureStatistics {
    pub mean: f64,
    pub leaves: Vec<LeafStatistics>,
}

pub struct LeafStatistics {
    pub shares: Vec<f64>,
    pub means: Vec<f64>,
}

pub struct PairStatistics {
    pub shares: [Vec<f64>; 2],
    pub mean: f64,
}

impl FeatureStatistics {
    /// The mean of the whole term.
    pub fn total(&self) -> f64 {
        self.mean + self.leaves.iter().filter_map(|leaf| leaf.means.last()).sum::<f64>()
    }
}

/// The share of rows between each two `edges` of a number, or in each level of a category.
pub struct Histogram {
    pub edges: Vec<f64>,
    pub shares: Vec<f64>,
    pub missing: f64,
}

/// A leaf's Shapley values take time and memory that double with each of its conditions.
pub const MOST_EXPLAINED_CONDITIONS: usize = 10;
