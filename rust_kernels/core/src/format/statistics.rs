//! What a file says of the rows that contributions are measured against.

use super::{all_finite, messages};
use crate::definition::{
    Background, FeatureStatistics, Histogram, LeafStatistics, MOST_EXPLAINED_CONDITIONS,
    PairStatistics, Statistics, Terms,
};
use crate::errors::{ModelError, require};
use crate::input::Input;

pub fn read(
    baseline: Option<messages::Background>,
    mut summary: Option<messages::Summary>,
    digest: &str,
    features: &[Input],
    terms: &Terms,
) -> Result<Background, ModelError> {
    // These are checked whatever the baseline, since a report reads them.
    let training = (summary.as_mut())
        .filter(|summary| summary.digest.as_ref().is_none_or(|measured_on| measured_on == digest))
        .and_then(|summary| summary.background.take())
        .map(|training| measured(training, terms))
        .transpose()?;
    if let Some(baseline) = baseline {
        return measured(baseline, terms).map(Background::Chosen);
    }
    if let Some(training) = training {
        return Ok(Background::Training(training));
    }
    let Some(summary) = summary else { return Ok(Background::Histograms(Vec::new())) };
    require!(summary.features.len() == features.len(), "the summary does not fit the features");
    let histograms = summary.features.into_iter().zip(features).map(histogram);
    histograms.collect::<Result<_, _>>().map(Background::Histograms)
}

fn histogram(
    (summary, feature): (messages::FeatureSummary, &Input),
) -> Result<Histogram, ModelError> {
    let missing = summary.missing_share();
    let (edges, shares) = (summary.edges, summary.histogram);
    let bins = feature.labels().map_or(edges.len().saturating_sub(1), <[_]>::len);
    let are_shares = shares.iter().chain([&missing]).all(|share| (0.0..2.0).contains(share));
    require!(
        shares.len() == bins && are_shares && all_finite(&edges) && edges.is_sorted(),
        "the summary does not fit the features"
    );
    Ok(Histogram { edges, shares, missing })
}

fn measured(message: messages::Background, terms: &Terms) -> Result<Vec<Statistics>, ModelError> {
    let outputs: Vec<_> = message.outputs.into_iter().map(of_output).collect();
    require!(
        outputs.len() == terms.intercepts.len() && outputs.iter().all(|one| fits(one, terms)),
        "the statistics for contributions do not fit the terms"
    );
    Ok(outputs)
}

fn of_output(message: messages::OutputStatistics) -> Statistics {
    let leaf = |l: messages::LeafStatistics| LeafStatistics { shares: l.shares, means: l.means };
    let feature = |f: messages::FeatureStatistics| FeatureStatistics {
        mean: f.mean(),
        leaves: f.leaves.into_iter().map(leaf).collect(),
    };
    let pair = |p: messages::PairStatistics| PairStatistics {
        mean: p.mean(),
        shares: [p.first_shares, p.second_shares],
    };
    Statistics {
        features: message.features.into_iter().map(feature).collect(),
        pairs: message.pairs.into_iter().map(pair).collect(),
    }
}

fn fits(statistics: &Statistics, terms: &Terms) -> bool {
    let is_list = |list: &Vec<f64>, length: usize| list.len() == length && all_finite(list);
    let feature_fits = |(own, feature): (usize, &FeatureStatistics)| {
        let rules = &terms.features[own].rules;
        feature.mean.is_finite()
            && feature.leaves.len() == rules.len()
            && feature.leaves.iter().zip(rules).all(|(leaf, rule)| {
                let depth = rule.iter().filter(|condition| condition.feature != own).count();
                let subsets = if depth > MOST_EXPLAINED_CONDITIONS { 0 } else { 1 << depth };
                is_list(&leaf.shares, subsets) && is_list(&leaf.means, subsets)
            })
    };
    statistics.features.len() == terms.features.len()
        && statistics.features.iter().enumerate().all(feature_fits)
        && statistics.pairs.len() == terms.pairs.len()
        && statistics.pairs.iter().zip(&terms.pairs).all(|(pair, term)| {
            pair.mean.is_finite()
                && (0..2).all(|side| is_list(&pair.shares[side], term.shape[side]))
        })
}
