//! A file's inputs, output and reasons, and its digest.

use super::messages::{self, ModelFile, curve, function};
use super::{all_finite, statistics, terms};
use crate::definition::{Definition, Label, Link};
use crate::errors::{ModelError, quoted, require};
use crate::input::{Input, Role};
use foldhash::HashSet;
use prost::Message;
use sha2::{Digest, Sha256};

const MAX_FEATURES: usize = 1 << 16;
/// Each class has a term for each logit, so the tables grow with the square of this.
const MAX_LOGITS: usize = 256;
const MAX_CODES: usize = 1024;

pub fn read(mut file: ModelFile) -> Result<Definition, ModelError> {
    let unseen: Vec<_> =
        file.function.iter_mut().flat_map(|f| &mut f.features).map(unseen_values).collect();
    let (mut function, digest, role) = if let Some(source) = file.logit_source.take() {
        let columns = std::mem::take(&mut file.logit_columns);
        let classes = file.classes.filter(|_| !columns.is_empty());
        file = ModelFile { classes, ..ModelFile::default() };
        let named = columns.iter().fold(format!("logits of {source}"), |all, c| all + "\0" + c);
        (passing_logits(columns)?, format!("{:x}", Sha256::digest(named)), Role::Logit)
    } else {
        let mut function = file.function.take().unwrap_or_default();
        let digest = digest(&mut function);
        (function, digest, Role::Feature)
    };
    let count = function.features.len();
    require!((1..=MAX_FEATURES).contains(&count), "a model has 1 to {MAX_FEATURES} features");

    let mut inputs = Vec::new();
    for feature in &mut function.features {
        let levels = feature.levels.take().map(labels).transpose()?;
        inputs.push(
            Input::new(std::mem::take(&mut feature.name), role, levels)?.verbatim(feature.verbatim),
        );
    }
    for (input, unseen) in inputs.iter_mut().zip(unseen) {
        require!(
            unseen.len() <= MAX_CODES && all_finite(&unseen),
            "{} has over {MAX_CODES} special values, or one that is not finite",
            quoted(&input.name)
        );
        if input.role == Role::Feature && input.labels().is_none() {
            input.unseen = unseen;
        }
    }
    for (name, role) in [(&function.offset, Role::Offset), (&function.exposure, Role::Exposure)] {
        inputs.extend(name.clone().map(|name| Input::new(name, role, None)).transpose()?);
    }
    let mut names = HashSet::default();
    for Input { name, .. } in &inputs {
        require!(names.insert(name), "two inputs are named {}", quoted(name));
    }

    let (link, classes) = output(&function, file.classes, role)?;
    let terms = terms::read(function, &inputs[..count])?;
    for (input, learned) in inputs.iter_mut().zip(terms::learned_missing(&terms)) {
        input.learned_missing = learned;
    }
    let features = &inputs[..count];
    let background = statistics::read(file.baseline, file.summary, &digest, features, &terms)?;
    let reasons = reasons(file.reason_groups, features)?;
    Ok(Definition { inputs, terms, link, classes, background, reasons, digest })
}

fn curves(feature: &mut messages::Feature) -> impl Iterator<Item = &mut messages::Curve> {
    (feature.leaves.iter_mut())
        .flat_map(|leaf| leaf.curve.iter_mut().chain(&mut leaf.further_curves))
        .chain(&mut feature.fallback)
        .chain(&mut feature.further_fallbacks)
}

/// The special values that any of a feature's curves has not learned.
fn unseen_values(feature: &mut messages::Feature) -> Vec<f64> {
    let mut values: Vec<_> = curves(feature).flat_map(|curve| curve.unseen.clone()).collect();
    values.sort_unstable_by(f64::total_cmp);
    values.dedup();
    values
}

/// The SHA-256 of the function without what only describes its curves, which this removes.
fn digest(function: &mut messages::Function) -> String {
    for curve in function.features.iter_mut().flat_map(curves) {
        (curve.spread, curve.coverage) = (Vec::new(), None);
        (curve.special, curve.unseen) = (Vec::new(), Vec::new());
    }
    format!("{:x}", Sha256::digest(function.encode_to_vec()))
}

/// The function of a calibrator alone, whose scores are its inputs: `columns`, or else `logit`.
fn passing_logits(columns: Vec<String>) -> Result<messages::Function, ModelError> {
    let count = columns.len();
    require!(count <= MAX_LOGITS, "a calibrator alone has at most {MAX_LOGITS} classes");
    let identity = messages::Curve {
        kind: curve::Kind::Linear.into(),
        x: vec![0.0],
        y: vec![0.0],
        slope_below: Some(1.0),
        slope_above: Some(1.0),
        ..Default::default()
    };
    let zero =
        messages::Curve { kind: curve::Kind::Step.into(), y: vec![0.0], ..Default::default() };
    let feature = |(j, name): (usize, String)| {
        let curve = |output: usize| if output == j { identity.clone() } else { zero.clone() };
        messages::Feature {
            name,
            fallback: Some(curve(0)),
            further_fallbacks: (1..count).map(curve).collect(),
            further_averages: vec![0.0; count.saturating_sub(1)],
            ..Default::default()
        }
    };
    if columns.is_empty() {
        let features = vec![feature((0, "logit".into()))];
        return Ok(messages::Function { logit_link: true, features, ..Default::default() });
    }
    Ok(messages::Function {
        link: function::Link::Softmax.into(),
        features: columns.into_iter().enumerate().map(feature).collect(),
        further_intercepts: vec![0.0; count - 1],
        ..Default::default()
    })
}

pub fn labels(values: messages::Values) -> Result<Vec<Label>, ModelError> {
    let messages::Values { texts, booleans, integers, floats } = values;
    let longest = texts.len().max(booleans.len()).max(integers.len()).max(floats.len());
    let labels: Vec<_> = (texts.into_iter().map(Label::Text))
        .chain(booleans.into_iter().map(Label::Bool))
        .chain(integers.into_iter().map(Label::Integer))
        .chain(floats.into_iter().map(Label::Float))
        .collect();
    require!(labels.len() == longest, "a list of levels or classes is of more than one type");
    Ok(labels)
}

fn output(
    function: &messages::Function,
    classes: Option<messages::Values>,
    role: Role,
) -> Result<(Link, Vec<Label>), ModelError> {
    let link = match (function::Link::try_from(function.link), function.logit_link) {
        (Ok(function::Link::Unspecified), false) => Link::Identity,
        (Ok(function::Link::Unspecified), true) => Link::Logit,
        (Ok(function::Link::Log), false) => Link::Log,
        (Ok(function::Link::Softmax), false) => Link::Softmax,
        _ => return Err(ModelError("its link is one that this release does not know".into())),
    };
    let classes = match classes {
        Some(classes) => labels(classes)?,
        None if link == Link::Logit => vec![Label::Integer(0), Label::Integer(1)],
        None => Vec::new(),
    };
    let (outputs, count) = (1 + function.further_intercepts.len(), classes.len());
    let distinct = classes.iter().map(Label::to_string).collect::<HashSet<_>>().len();
    require!(distinct == count, "a class is listed twice");
    let fits = match link {
        Link::Identity => outputs == 1 && matches!(count, 0 | 2),
        Link::Log => outputs == 1 && count == 0,
        Link::Logit => outputs == 1 && count == 2,
        // Another model may have a logit for each of two answers.
        Link::Softmax => count == outputs && (outputs > 2 || (outputs == 2 && role == Role::Logit)),
    };
    require!(fits, "the {} link cannot have {outputs} outputs and {count} classes", link.name());
    require!(function.exposure.is_none() || link == Link::Log, "an exposure needs the log link");
    require!(function.offset.is_none() || outputs == 1, "many classes cannot have an offset");
    Ok((link, classes))
}

/// A group stands where its first feature does.
fn reasons(
    groups: Vec<messages::ReasonGroup>,
    features: &[Input],
) -> Result<Vec<(String, Vec<usize>)>, ModelError> {
    let (mut is_grouped, mut reasons) = (vec![false; features.len()], Vec::new());
    for group in groups {
        let mut members: Vec<_> = group.features.iter().map(|&j| j as usize).collect();
        members.sort_unstable();
        let claim =
            |&j: &usize| is_grouped.get_mut(j).is_some_and(|was| !std::mem::replace(was, true));
        require!(
            !members.is_empty() && members.iter().all(claim),
            "the reason group {} is empty, or has a feature that is unknown or taken",
            quoted(&group.name)
        );
        reasons.push((group.name, members));
    }
    let alone = (0..features.len()).filter(|&j| !is_grouped[j]);
    reasons.extend(alone.map(|j| (features[j].name.clone(), vec![j])));
    reasons.sort_unstable_by_key(|(_, members)| members[0]);
    Ok(reasons)
}
