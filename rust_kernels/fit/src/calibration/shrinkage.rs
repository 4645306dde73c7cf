//! A line for each category, shrunk toward a common line, which is shrunk toward no change.
//!
//! Most categories are *typical*: normal about the common line. Their lines are averaged over the
//! posterior of that distribution's variances. A few are *exceptions*, with a wide prior; without them, one
//! category that moves would either be held back by the rest or loosen them all.

use super::groups::map_in_chunks;
use super::likelihood::{Pair, Point, Prior, Quadratic, Sample};
use calm_core::simd::Backend;
use calm_core::threads;

/// The standard deviations that are weighed, in log-odds, for a slope and for a bias.
const TYPICAL_SPREADS: [f64; 11] = [0.001, 0.03, 0.06, 0.1, 0.15, 0.22, 0.32, 0.46, 0.68, 1.0, 1.5];
const COMMON_SPREADS: [f64; 9] = [0.0, 0.02, 0.04, 0.08, 0.16, 0.32, 0.8, 2.5, 10.0];
/// The prior odds that both are the first, which is as good as none. They keep a few unlucky
/// labels from harming a model that is calibrated, and a few hundred labels outweigh them.
const ODDS_OF_NO_SPREAD: f64 = 7.0;
const EXCEPTION_VARIANCE: Pair = [2.25, 4.0];
/// An exception has the odds of 1 to this many more than the number of categories.
const EXCEPTION_RARITY: usize = 20;
/// A likelihood is taken as quadratic about its mode under this prior: near the category's own
/// line where it has many labels, and near the pooled one where it has few.
const EXPANSION_VARIANCE: Pair = [0.1; 2];
const CENTRING_STEPS: usize = 3;
const NEGLIGIBLE: f64 = 1e-15;
/// Points that are worth a thread.
const SHARE: usize = 4000;

/// The slope and bias of each category, and then of all of them pooled.
pub fn fit(categories: &[Vec<Point>], backend: Backend, threads: usize) -> Vec<Pair> {
    let Some(axis) = Axis::of(categories) else {
        return vec![[1.0, 0.0]; categories.len() + 1];
    };
    let threads = threads.min(categories.iter().map(Vec::len).sum::<usize>().div_ceil(SHARE));
    let unchanged = [axis.scale, axis.centre];
    let everything = axis.sample(categories.iter().flatten());
    // Under a wider prior, labels of one class would put the mode where their likelihood is flat.
    let loose = Prior { mean: unchanged, variance: EXCEPTION_VARIANCE };
    let pooled = shrunk(everything.fit(loose, backend), unchanged).1;

    let samples = map_in_chunks(threads, categories, |points| axis.sample(points.iter()));
    let fit_each = |prior| map_in_chunks(threads, &samples, |sample| sample.fit(prior, backend));
    let wide = Prior { mean: pooled, variance: EXCEPTION_VARIANCE };
    let odds = -((categories.len() + EXCEPTION_RARITY) as f64).ln();
    let exceptions: Vec<_> = (fit_each(wide).into_iter())
        .map(|own| Exception { line: own.at, evidence: own.marginal(wide).value + odds })
        .collect();
    // From a mean, which one exception drags along, all the others would look like exceptions.
    let seen = exceptions.iter().zip(categories).filter(|(_, points)| !points.is_empty());
    let start = median(seen.map(|(exception, _)| exception.line).collect(), unchanged);

    let likelihoods = fit_each(Prior { mean: pooled, variance: EXPANSION_VARIANCE });
    let mut priors = threads::map(threads, variances(&TYPICAL_SPREADS), |variance| {
        centred(Prior { mean: start, variance }, &likelihoods, &exceptions, unchanged)
    });
    normalise(&mut priors);
    priors.retain(|&(probability, _)| probability > NEGLIGIBLE);

    let lines = likelihoods.iter().zip(&exceptions).map(|(own, exception)| {
        average(&priors, |prior| {
            let (chance, line) =
                (exception.chance_typical(own.marginal(prior).value), own.mode(prior));
            [0, 1].map(|i| chance * line[i] + (1.0 - chance) * exception.line[i])
        })
    });
    let is_empty = categories.iter().map(Vec::is_empty);
    let lines = lines.zip(is_empty).map(|(line, is_empty)| if is_empty { pooled } else { line });
    lines.chain([pooled]).map(|line| axis.on_logits(line)).collect()
}

/// Standardised logits, on which a slope and a bias are about independent and of one size.
struct Axis {
    centre: f64,
    scale: f64,
}

impl Axis {
    fn of(categories: &[Vec<Point>]) -> Option<Self> {
        let sum = |of: &dyn Fn(f64) -> f64| -> f64 {
            categories.iter().flatten().map(|point| point.weight * of(point.logit)).sum()
        };
        let weight = sum(&|_| 1.0);
        let centre = sum(&|logit| logit) / weight;
        let scale = (sum(&|logit| (logit - centre).powi(2)) / weight).sqrt();
        // Equal logits say nothing of a slope, and any scale will do.
        (weight > 0.0).then_some(Self { centre, scale: if scale > 1e-4 { scale } else { 1.0 } })
    }

    fn sample<'a>(&self, points: impl Iterator<Item = &'a Point>) -> Sample {
        Sample::new(points.map(|p| Point { logit: (p.logit - self.centre) / self.scale, ..*p }))
    }

    fn on_logits(&self, [slope, bias]: Pair) -> Pair {
        [slope / self.scale, bias - slope / self.scale * self.centre]
    }
}

/// A category, were it an exception.
struct Exception {
    line: Pair,
    /// The log of its marginal likelihood times the prior odds of an exception.
    evidence: f64,
}

impl Exception {
    fn chance_typical(&self, typical_evidence: f64) -> f64 {
        calm_core::math::sigmoid(typical_evidence - self.evidence)
    }

    fn evidence_of_either(&self, typical_evidence: f64) -> f64 {
        let gap = (typical_evidence - self.evidence).abs();
        typical_evidence.max(self.evidence) + (-gap).exp().ln_1p()
    }
}

/// `prior` moved to the typical categories' common line, and the log of the evidence for it.
fn centred(
    mut prior: Prior,
    likelihoods: &[Quadratic],
    exceptions: &[Exception],
    unchanged: Pair,
) -> (f64, Prior) {
    let mut evidence = 0.0;
    for _ in 0..CENTRING_STEPS {
        let mut common = Quadratic { at: prior.mean, ..Quadratic::default() };
        let mut value = 0.0;
        for (own, exception) in likelihoods.iter().zip(exceptions) {
            let marginal = own.marginal(prior);
            common.add(marginal, exception.chance_typical(marginal.value));
            value += exception.evidence_of_either(marginal.value);
        }
        (evidence, prior.mean) = shrunk(Quadratic { value, ..common }, unchanged);
    }
    (evidence, prior)
}

/// The log of `likelihood`, and the line that it suggests, averaged over how far from `mean` that
/// may be.
fn shrunk(likelihood: Quadratic, mean: Pair) -> (f64, Pair) {
    let priors = variances(&COMMON_SPREADS).map(|variance| Prior { mean, variance });
    let mut lines: Vec<_> =
        priors.map(|p| (likelihood.marginal(p).value, likelihood.mode(p))).collect();
    let evidence = normalise(&mut lines);
    (evidence, average(&lines, |line| line))
}

fn variances(spreads: &[f64]) -> impl Iterator<Item = Pair> {
    spreads.iter().flat_map(|a| spreads.iter().map(move |b| [a * a, b * b]))
}

/// Turn the log-likelihoods of one candidate for each of `variances` into their probabilities, and
/// give the log of their total.
fn normalise<T>(candidates: &mut [(f64, T)]) -> f64 {
    candidates[0].0 += (ODDS_OF_NO_SPREAD * candidates.len() as f64).ln();
    let best = candidates.iter().map(|c| c.0).fold(f64::NEG_INFINITY, f64::max);
    let total = best + candidates.iter().map(|c| (c.0 - best).exp()).sum::<f64>().ln();
    for candidate in candidates {
        candidate.0 = (candidate.0 - total).exp();
    }
    total
}

fn average<T: Copy>(candidates: &[(f64, T)], of: impl Fn(T) -> Pair) -> Pair {
    candidates.iter().fold([0.0; 2], |sum, &(probability, candidate)| {
        let pair = of(candidate);
        [0, 1].map(|i| sum[i] + probability * pair[i])
    })
}

/// Of the slopes and of the biases. `casting_vote` joins an even number of them.
fn median(mut lines: Vec<Pair>, casting_vote: Pair) -> Pair {
    let middle = lines.len() / 2;
    lines.resize(2 * middle + 1, casting_vote);
    [0, 1].map(|i| lines.select_nth_unstable_by(middle, |a, b| a[i].total_cmp(&b[i])).1[i])
}
