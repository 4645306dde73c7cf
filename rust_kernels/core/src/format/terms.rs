//! A file's curves, rules and pair tables, checked so that compiling them cannot go astray.

use super::all_finite;
use super::messages::{self, condition, curve::Kind};
use crate::curve::{Curve, Shape};
use crate::definition::{FeatureTerm, PairTerm, Terms};
use crate::errors::{ModelError, quoted, require};
use crate::input::Input;
use crate::rules::{Condition, Rule, Test};
use foldhash::HashMap;
use std::iter::once;

const MAX_LEAVES: usize = 64;

pub fn read(function: messages::Function, features: &[Input]) -> Result<Terms, ModelError> {
    let intercepts: Vec<_> =
        once(function.intercept()).chain(function.further_intercepts).collect();
    require!(all_finite(&intercepts), "the intercept must be finite");
    let outputs = intercepts.len();
    let term = |(message, own): (_, &Input)| {
        feature_term(message, own, features, outputs)
            .map_err(|error| ModelError(format!("in {}, {error}", quoted(&own.name))))
    };
    let terms = function.features.into_iter().zip(features).map(term).collect::<Result<_, _>>()?;
    let pairs = function.pairs.into_iter().map(|pair| pair_term(pair, features, outputs));
    Ok(Terms { intercepts, features: terms, pairs: pairs.collect::<Result<_, _>>()? })
}

fn feature_term(
    message: messages::Feature,
    own: &Input,
    features: &[Input],
    outputs: usize,
) -> Result<FeatureTerm, ModelError> {
    require!(message.leaves.len() <= MAX_LEAVES, "it has more than {MAX_LEAVES} leaves");
    let averages: Vec<_> = once(message.average()).chain(message.further_averages).collect();
    require!(averages.len() == outputs && all_finite(&averages), "each output needs an average");
    let rules = message.leaves.iter().map(|leaf| rule(leaf, features)).collect::<Result<_, _>>()?;
    let mut curves = vec![Vec::new(); outputs];
    let leaves = message.leaves.into_iter().map(|leaf| (leaf.curve, leaf.further_curves));
    for (first, further) in leaves.chain([(message.fallback, message.further_fallbacks)]) {
        require!(1 + further.len() == outputs, "each output needs a curve");
        for (of_output, message) in
            curves.iter_mut().zip(once(first.unwrap_or_default()).chain(further))
        {
            of_output.push(curve(message, own)?);
        }
    }
    Ok(FeatureTerm { rules, curves, averages })
}

fn curve(message: messages::Curve, feature: &Input) -> Result<Curve, ModelError> {
    let slopes = (message.slope_below(), message.slope_above());
    let shape = match message.kind() {
        Kind::Step => Shape::Step,
        Kind::Linear => Shape::Linear { slopes },
        Kind::Levels => Shape::Levels { other: message.other() },
        Kind::Unspecified => {
            return Err(ModelError(format!("a curve is of the unknown kind {}", message.kind)));
        }
    };
    let others = [message.other(), message.missing(), slopes.0, slopes.1];
    let messages::Curve { x, y, missing, .. } = message;
    require!(all_finite(x.iter().chain(&y).chain(&others)), "a curve's numbers must be finite");
    require!(
        y.len() == x.len() + usize::from(shape == Shape::Step),
        "a curve's y do not fit its x"
    );
    require!(x.is_sorted_by(|a, b| a < b), "a curve's x must be strictly ascending");
    if let Shape::Linear { .. } = shape {
        let is_finite = |i: usize| {
            let width = x[i] - x[i - 1];
            width.is_finite() && ((y[i] - y[i - 1]) / width).is_finite()
        };
        require!(
            !x.is_empty() && (1..x.len()).all(is_finite),
            "a linear curve needs a knot, and finite slopes"
        );
    }
    require!(
        feature.levels().is_none() || x.is_empty() || matches!(shape, Shape::Levels { .. }),
        "a category's curve must list its levels"
    );
    Ok(Curve { shape, x, y, missing })
}

/// The conditions come out by ascending feature.
fn rule(leaf: &messages::Leaf, features: &[Input]) -> Result<Rule, ModelError> {
    let mut rule = Rule::new();
    for message in &leaf.conditions {
        let feature = message.feature as usize;
        require!(feature < features.len(), "a rule is on feature {feature}, which is not there");
        let test = match &message.test {
            Some(condition::Test::Interval(span)) if features[feature].levels().is_none() => {
                interval(span)?
            }
            Some(condition::Test::LevelSet(set)) if all_finite(&set.levels) => {
                let mut levels = set.levels.clone();
                levels.sort_unstable_by(f64::total_cmp);
                Test::Among { levels, negated: set.negated }
            }
            _ => return Err(ModelError(format!("a condition does not suit feature {feature}"))),
        };
        rule.push(Condition { feature, test, missing: message.missing });
    }
    rule.sort_unstable_by_key(|condition| condition.feature);
    require!(rule.is_sorted_by(|a, b| a.feature < b.feature), "a rule tests a feature twice");
    Ok(rule)
}

fn interval(span: &messages::Interval) -> Result<Test, ModelError> {
    let (lo, hi) = (span.lo(), span.hi());
    require!(
        lo <= hi && lo < f64::INFINITY && hi > f64::NEG_INFINITY,
        "an interval cannot run from {lo} to {hi}"
    );
    Ok(Test::Between {
        least: if span.lo_closed || lo.is_infinite() { lo } else { lo.next_up() },
        greatest: if span.hi_closed || hi.is_infinite() { hi } else { hi.next_down() },
    })
}

fn pair_term(
    message: messages::Pair,
    inputs: &[Input],
    outputs: usize,
) -> Result<PairTerm, ModelError> {
    let (&[first, second], &[rows, columns], Ok([down, across])) =
        (&message.features[..], &message.shape[..], <[_; 2]>::try_from(message.axes))
    else {
        return Err(ModelError("a pair needs two features, two axes and two lengths".into()));
    };
    let (features, shape) = ([first as usize, second as usize], [rows as usize, columns as usize]);
    require!(
        first != second && features.iter().all(|&j| j < inputs.len()),
        "a pair cannot be of the features {first} and {second}"
    );
    let axes = [curve(down, &inputs[features[0]])?, curve(across, &inputs[features[1]])?];
    for (axis, length) in axes.iter().zip(shape) {
        let other = match axis.shape {
            Shape::Step => Some(0.0),
            Shape::Levels { other } => Some(other),
            Shape::Linear { .. } => None,
        };
        let is_index = |i: f64| i.fract() == 0.0 && (0.0..length as f64).contains(&i);
        let mut indexes = axis.y.iter().copied().map(Some).chain([other, axis.missing]);
        require!(indexes.all(|i| i.is_some_and(is_index)), "a pair's axis leads out of its table");
    }
    let cells = shape[0].saturating_mul(shape[1]);
    require!(
        message.values.len() == cells.saturating_mul(outputs) && all_finite(&message.values),
        "a pair needs a finite value for each cell and output"
    );
    let values = message.values.chunks(cells).map(<[f64]>::to_vec).collect();
    Ok(PairTerm { features, axes, shape, values })
}

/// For each feature, whether its curves and the rules on it provide for a missing value.
pub fn learned_missing(terms: &Terms) -> Vec<bool> {
    let in_curves = |term: &FeatureTerm| {
        let used = term.curves.iter().flat_map(|curves| &curves[..term.rules.len().max(1)]);
        used.into_iter().all(|curve| curve.missing.is_some())
    };
    let mut learned: Vec<_> = terms.features.iter().map(in_curves).collect();
    for term in &terms.features {
        let mut reaches_a_leaf = HashMap::<usize, bool>::default();
        for condition in term.rules.iter().flatten() {
            *reaches_a_leaf.entry(condition.feature).or_default() |= condition.missing;
        }
        for (feature, reaches) in reaches_a_leaf {
            learned[feature] &= reaches;
        }
    }
    learned
}
