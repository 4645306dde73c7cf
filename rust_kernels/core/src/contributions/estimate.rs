//! The statistics of a background that is known only by each feature's histogram, or not at all.
//! The features are taken to be independent.

use crate::compiled::{Binning, CompiledFeature, CompiledModel, CompiledPair};
use crate::definition::{
    Definition, FeatureStatistics, Histogram, LeafStatistics, PairStatistics, Statistics,
};

/// How many evenly spaced points stand for a number's histogram.
const POINTS: usize = 2048;

/// For each of a feature's bins: its share of the rows, and their mean value.
type Spread = Vec<(f64, f64)>;

/// `histograms` has one for each feature, or none.
pub fn statistics(
    definition: &Definition,
    model: &CompiledModel,
    histograms: &[Histogram],
) -> Vec<Statistics> {
    // The baseline is the intercept, so the mean of a curve that stands alone is not needed.
    let spreads: Vec<_> = (model.features.iter().enumerate())
        .map(|(j, feature)| {
            let interacts = feature.leaves > 0 || feature.kept.is_some();
            if interacts { spread(&feature.binning, histograms.get(j)) } else { Spread::new() }
        })
        .collect();
    let terms = &definition.terms;
    let of_output = |output: usize| Statistics {
        features: (terms.features.iter().enumerate())
            .map(|(j, term)| {
                let others = term
                    .rules
                    .iter()
                    .map(|rule| rule.iter().map(|c| c.feature).filter(move |&k| k != j));
                of_feature(j, &model.features[j], others, output, &spreads)
            })
            .collect(),
        pairs: (model.pairs.iter().zip(&terms.pairs))
            .map(|(pair, term)| of_pair(model, pair, term.shape, output, &spreads))
            .collect(),
    };
    (0..model.intercepts.len()).map(of_output).collect()
}

fn spread(binning: &Binning, histogram: Option<&Histogram>) -> Spread {
    let (samples, missing) = (binning.samples(), binning.missing_bin() as usize);
    let mut bins: Spread = samples.iter().map(|&sample| (0.0, sample)).collect();
    match (binning, histogram) {
        (Binning::Levels(_), Some(histogram)) => {
            bins.iter_mut().zip(&histogram.shares).for_each(|(bin, &share)| bin.0 = share);
        }
        (Binning::Number(_), Some(histogram)) => {
            for (share, value) in points(histogram).filter(|&(share, _)| share > 0.0) {
                let (total, mean) =
                    &mut bins[samples[1..missing].partition_point(|&cut| cut <= value)];
                *mean = if *total == 0.0 {
                    value
                } else {
                    *mean + (value - *mean) * share / (*total + share)
                };
                *total += share;
            }
        }
        (_, None) => {}
    }
    bins[missing].0 = histogram.map_or(0.0, |histogram| histogram.missing);
    if bins.iter().all(|&(share, _)| share == 0.0) {
        // With nothing to go by, each level, or each stretch between two cuts, is as likely.
        bins[..missing.max(1)].iter_mut().for_each(|bin| bin.0 = 1.0);
    }
    let total: f64 = bins.iter().map(|&(share, _)| share).sum();
    bins.into_iter().map(|(share, value)| (share / total, value)).collect()
}

/// Shares and values. A bin of width one about a whole number holds that number alone.
fn points(histogram: &Histogram) -> impl Iterator<Item = (f64, f64)> {
    let each = POINTS.div_ceil(histogram.shares.len().max(1));
    histogram.edges.windows(2).zip(&histogram.shares).flat_map(move |(ends, &share)| {
        let is_whole = ends[1] - ends[0] == 1.0 && ends[0].fract().abs() == 0.5;
        let count = if is_whole { 1 } else { each };
        (0..count).map(move |i| {
            let along = (i as f64 + 0.5) / count as f64;
            (share / count as f64, ends[0] * (1.0 - along) + ends[1] * along)
        })
    })
}

/// `others` gives, for each leaf, the other features that it has conditions on.
fn of_feature(
    host: usize,
    feature: &CompiledFeature,
    others: impl Iterator<Item = impl Iterator<Item = usize>>,
    output: usize,
    spreads: &[Spread],
) -> FeatureStatistics {
    let gate = |k: usize| {
        feature
            .gates
            .binary_search_by_key(&k, |gate| gate.feature)
            .ok()
            .map(|at| &feature.gates[at])
    };
    let holds = |k: usize, leaf: usize, bin: usize| {
        gate(k).is_none_or(|gate| gate.leaves[bin] >> leaf & 1 == 1)
    };
    let mean_of = |k: usize, of_bin: &dyn Fn(usize, f64) -> f64| -> f64 {
        let used = spreads[k].iter().enumerate().filter(|(_, (share, _))| *share > 0.0);
        used.map(|(bin, &(share, value))| share * of_bin(bin, value)).sum()
    };
    let curve = |region: usize, bin: usize, value: f64| {
        feature.tables[output].at(region * feature.bins as usize + bin, value)
    };
    let fallback = |bin: usize, value: f64| curve(feature.leaves as usize, bin, value);
    let leaves = others.enumerate().map(|(leaf, others)| {
        let mut shares = vec![1.0];
        for k in others {
            let share = mean_of(k, &|bin, _| f64::from(holds(k, leaf, bin)));
            shares = shares
                .iter()
                .copied()
                .chain(shares.iter().map(|without| without * share))
                .collect();
        }
        let height = mean_of(host, &|bin, value| {
            if holds(host, leaf, bin) {
                curve(leaf, bin, value) - fallback(bin, value)
            } else {
                0.0
            }
        });
        LeafStatistics { means: shares.iter().map(|share| share * height).collect(), shares }
    });
    FeatureStatistics { leaves: leaves.collect(), mean: mean_of(host, &fallback) }
}

fn of_pair(
    model: &CompiledModel,
    pair: &CompiledPair,
    shape: [usize; 2],
    output: usize,
    spreads: &[Spread],
) -> PairStatistics {
    let shares = [0, 1].map(|side| {
        let mut shares = vec![0.0; shape[side]];
        for (&index, (share, _)) in
            model.axes[pair.axes[side]].indexes.iter().zip(&spreads[pair.features[side]])
        {
            shares[index as usize] += share;
        }
        shares
    });
    let cells = pair.tables[output].iter().enumerate();
    let mean = cells.map(|(at, y)| shares[0][at / shape[1]] * shares[1][at % shape[1]] * y).sum();
    PairStatistics { shares, mean }
}
