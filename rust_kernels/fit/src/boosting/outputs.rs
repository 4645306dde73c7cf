//! The bags of each of a model's outputs: one, or one for each of many classes.
//!
//! Given the other classes' scores, a class's log loss is that of two classes. So the classes take
//! turns, and each is boosted as a two-class model is. They share their regions.

use std::sync::Arc;

use super::axis::Axis;
use super::bags::{Bags, Course};
use super::loss::{Loss, Residuals, Target};
use super::term::Fork;
use super::wide::Wide;
use calm_core::simd::Backend;

/// What a leap must save the held-out rows, in units of the noise.
const MARGIN: f64 = 1.0;
/// The longest leap, in multiples of the change that it continues.
const FURTHEST: f64 = 30.0;
/// A class's probability is kept above this, so that its odds stay finite.
const LEAST: f32 = 1e-25;

#[derive(Clone)]
pub struct Outputs(Vec<Bags>);

impl Outputs {
    /// Flat curves on top of each output's score in `starts`, and the rows' `offsets` if there are
    /// any. Under the softmax, a target's `y` is the index of its class.
    pub fn new(
        loss: Loss,
        targets: &[Target],
        starts: &[f32],
        offsets: &[f32],
        features: &[(Axis, Arc<[u32]>)],
    ) -> Self {
        let bags = |(class, &start): (usize, &f32)| {
            let own = |&target: &Target| match loss {
                Loss::Softmax => Target { y: f32::from(target.y as usize == class), ..target },
                _ => target,
            };
            let targets = targets.iter().map(own).collect();
            Bags::new(loss, targets, start, offsets, features.iter().cloned())
        };
        let mut outputs = Self(starts.iter().enumerate().map(bags).collect());
        outputs.normalise();
        outputs
    }

    #[inline(always)]
    fn loss(&self) -> Loss {
        self.0[0].loss
    }

    /// Scale each row's states so that they are its classes' probabilities again.
    #[inline(always)]
    fn normalise(&mut self) {
        if self.loss() != Loss::Softmax {
            return;
        }
        for row in 0..self.0[0].states.len() {
            let mut total = Wide::ZERO;
            for bags in &self.0 {
                total += bags.states[row];
            }
            let share = Wide::all(1.0) / total;
            for bags in &mut self.0 {
                bags.states[row] = (bags.states[row] * share).at_least(LEAST);
            }
        }
    }

    /// Give a feature the regions that `forks` make, and each row the one in `regions`. The first
    /// `kept` forks are those that the feature has.
    pub fn set_regions(&mut self, feature: usize, regions: &[u8], forks: &[Fork], kept: usize) {
        for bags in &mut self.0 {
            bags.set_regions(feature, regions, forks.to_vec(), kept);
        }
        self.normalise();
    }

    /// Let each of `features` step in turn. With `tune`, each first chooses its smoothness again.
    pub fn boost(&mut self, features: &[usize], rate: f32, tune: bool, backend: Backend) {
        if self.loss() != Loss::Softmax {
            return self.0[0].boost(features, rate, tune, backend);
        }
        backend.vectorised(
            #[inline(always)]
            || self.boost_classes(features, rate, tune, backend),
        );
    }

    #[inline(always)]
    fn boost_classes(&mut self, features: &[usize], rate: f32, tune: bool, backend: Backend) {
        // The others' probability is summed from both ends. One less the class's own would round
        // to nothing where the class is nearly certain.
        let mut earlier = vec![Wide::ZERO; self.0[0].states.len()];
        let mut later = vec![earlier.clone()];
        for bags in self.0[1..].iter().rev() {
            let mut sums = later[later.len() - 1].clone();
            for (sum, &state) in sums.iter_mut().zip(&bags.states) {
                *sum += state;
            }
            later.push(sums);
        }
        for (bags, mut others) in self.0.iter_mut().zip(later.into_iter().rev()) {
            for ((state, others), &earlier) in bags.states.iter_mut().zip(&mut others).zip(&earlier)
            {
                *others += earlier;
                *state = *state / *others;
            }
            bags.boost(features, rate, tune, backend);
            for ((state, &others), earlier) in bags.states.iter_mut().zip(&others).zip(&mut earlier)
            {
                *state = (*state * others).within(1.0 / LEAST).at_least(LEAST);
                *earlier += *state;
            }
        }
        self.normalise();
    }

    /// Remember the curves, for `leap`.
    pub fn mark(&mut self) {
        self.0.iter_mut().for_each(Bags::mark);
    }

    /// Go on in the direction that the curves have taken since `mark`, as far as suits the
    /// held-out rows. Taking turns, correlated features would creep that way for many rounds.
    pub fn leap(&mut self, backend: Backend) {
        backend.vectorised(
            #[inline(always)]
            || {
                let mut courses = Vec::new();
                for bags in &mut self.0 {
                    courses.push(bags.course());
                }
                if let Some(length) = self.leap_length(&courses) {
                    for (bags, course) in self.0.iter_mut().zip(&courses) {
                        bags.follow(course, length);
                    }
                    self.normalise();
                }
            },
        );
    }

    /// Newton's step along `courses` for the held-out rows, if it is worth taking.
    #[inline(always)]
    fn leap_length(&self, courses: &[Course]) -> Option<f32> {
        let loss = self.loss();
        let (mut slope, mut curvature, mut longest) = (0.0, f64::MIN_POSITIVE, 0.0_f64);
        for (row, target) in self.0[0].targets.iter().enumerate() {
            let lane = target.lane();
            // A move that all classes share changes nothing.
            let mut shared = 0.0;
            if loss == Loss::Softmax {
                for (bags, course) in self.0.iter().zip(courses) {
                    shared += bags.states[row].0[lane] * course.moves[row];
                }
            }
            for (bags, course) in self.0.iter().zip(courses) {
                let (state, moved) = (bags.states[row], course.moves[row] - shared);
                let ((g, mut h), moved) =
                    (loss.held_out(state, bags.targets[row]), f64::from(moved));
                if loss == Loss::Softmax {
                    h = f64::from(state.0[lane] * target.weight);
                }
                slope += g * moved;
                curvature += h * moved * moved;
                longest = longest.max(moved.abs());
            }
        }
        let length =
            (slope / curvature).min(f64::from(loss.reach()) / longest).clamp(0.0, FURTHEST);
        let noise = if loss == Loss::Softmax { 1.0 } else { self.0[0].noise(loss) };
        (length * (2.0 * slope - length * curvature) > MARGIN * noise).then_some(length as f32)
    }

    /// For each output, each row's negative gradient in the bag that holds it out.
    pub fn held_out_gradients(&self) -> Vec<Vec<f64>> {
        self.0.iter().map(Bags::held_out_gradients).collect()
    }

    /// Each row's weighted loss in the bag that holds it out.
    pub fn held_out_losses(&self) -> Vec<f64> {
        let mut losses = self.0[0].held_out_losses();
        for bags in &self.0[1..] {
            for (total, own) in losses.iter_mut().zip(bags.held_out_losses()) {
                *total += own;
            }
        }
        losses
    }

    /// The held-out noise in the rows whose scores differ from those of `before`.
    pub fn noise_where_changed(&self, before: &Self) -> f64 {
        let sums = self.0.iter().zip(&before.0).map(|(now, then)| now.noise_where_changed(then));
        let (squares, weight) = sums.fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        squares / weight
    }

    /// An output's curves of a feature by region, bin and bag, and the number of bins.
    pub fn curves(&self, feature: usize, output: usize) -> (Vec<f32>, usize) {
        self.0[output].curves(feature)
    }

    /// The variance of each value of those curves once centred, were the other curves known.
    pub fn variances(&self, feature: usize, output: usize) -> Vec<f64> {
        self.0[output].variances(feature)
    }

    /// For each output, what the bags leave unexplained. With `merged`, what they would leave if
    /// that feature's regions all had their average curve.
    pub fn residuals(&self, merged: Option<usize>) -> Vec<Residuals> {
        self.0.iter().map(|bags| bags.residuals(merged)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::boosting::BAGS;

    const ROWS: usize = 900;
    const STARTS: [f32; 3] = [0.25, -0.5, 0.0];
    const LOSSES: [Loss; 5] =
        [Loss::Squared, Loss::Logistic, Loss::Poisson, Loss::Gamma, Loss::Tweedie(1.25)];

    fn offset(row: usize) -> f32 {
        (row % 5) as f32 / 10.0
    }

    /// Bags on a number of 30 bins, in three regions, and a category of 4.
    fn boosted(loss: Loss) -> Outputs {
        let mut random = fastrand::Rng::with_seed(0);
        let [number, level, region] =
            [30, 4, 3].map(|count| (0..ROWS).map(|_| random.u32(..count)).collect::<Arc<_>>());
        let target = |row: usize| {
            let mut draw =
                || f32::from(number[row] * region[row] + 5 * level[row] > random.u32(..40));
            let y = match loss {
                Loss::Squared | Loss::Logistic => draw(),
                Loss::Gamma => 0.5 + draw(),
                _ => draw() + draw(),
            };
            Target { y, weight: 0.5 + random.f32(), bag: (row % BAGS) as u8 }
        };
        let targets: Vec<_> = (0..ROWS).map(target).collect();
        let values: Vec<_> = (0..30_u8).map(|bin| f32::from(bin) / 29.0).collect();
        let features =
            [(Axis::new(&values, 30, &number, 0), number), (Axis::new(&[], 4, &level, 0), level)];
        let starts = if loss == Loss::Softmax { &STARTS[..] } else { &STARTS[..1] };
        let offsets: Vec<_> = (0..ROWS).map(offset).collect();
        let mut outputs = Outputs::new(loss, &targets, starts, &offsets, &features);
        let backend = Backend::available()[0];
        outputs.boost(&[0, 1, 0], 0.5, true, backend);
        let regions: Vec<_> = region.iter().map(|&region| region as u8).collect();
        outputs.set_regions(0, &regions, &[[vec![0], vec![1, 2]], [vec![1], vec![2]]], 0);
        outputs.mark();
        outputs.boost(&[1, 0, 1, 0], 0.1, true, backend);
        outputs.leap(backend);
        outputs
    }

    /// A row's score, from the curves alone.
    fn score(outputs: &Outputs, output: usize, row: usize, bag: usize) -> f32 {
        let terms = outputs.0[output].terms.iter();
        let amounts = terms.map(|term| term.curves[term.cells[row] as usize].0[bag]);
        STARTS[output] + offset(row) + amounts.sum::<f32>()
    }

    /// The gradient and the Hessian at that score.
    fn plain(loss: Loss, score: f32, Target { y, weight, .. }: Target) -> (f32, f32) {
        let (p, mean) = (1.0 / (1.0 + (-score).exp()), score.exp());
        let power = match loss {
            Loss::Squared => return (weight * (y - score), weight),
            Loss::Logistic | Loss::Softmax => return (weight * (y - p), weight * p * (1.0 - p)),
            Loss::Poisson => 1.0,
            Loss::Gamma => 2.0,
            Loss::Tweedie(power) => power,
        };
        (weight * (y - mean) * mean.powf(1.0 - power), weight * mean.powf(2.0 - power))
    }

    #[test]
    fn a_pass_gives_the_plain_sums_of_the_curves_so_far() {
        for (loss, feature) in LOSSES.iter().flat_map(|&loss| [(loss, 0), (loss, 1)]) {
            let mut outputs = boosted(loss);
            let bags = &mut outputs.0[0];
            let nothing = vec![loss.prepared(Wide::ZERO); bags.terms[feature].curves.len()];
            let mut histogram = bags.histogram(loss, feature, feature, &nothing);
            let (term, targets) = (&outputs.0[0].terms[feature], &outputs.0[0].targets);
            assert_eq!(term.hessians.get().is_some(), loss.has_fixed_hessian());
            assert!(term.curves.iter().any(|value| value.mean().abs() > 0.05));
            for (row, bag) in (0..ROWS).flat_map(|row| (0..BAGS).map(move |bag| (row, bag))) {
                let cell = &mut histogram[term.cells[row] as usize];
                let sums = if row % BAGS == bag { &mut cell.held } else { &mut cell.train };
                let (g, h) = plain(loss, score(&outputs, 0, row, bag), targets[row]);
                sums.g.0[bag] -= g;
                sums.h.0[bag] -= h;
            }
            let left = histogram.iter().flat_map(|c| [c.train.g, c.train.h, c.held.g, c.held.h]);
            assert!(left.flat_map(|wide| wide.0).all(|value| value.abs() < 1e-3), "{loss:?}");
        }
    }

    #[test]
    fn the_classes_states_are_the_softmax_of_their_curves() {
        let outputs = boosted(Loss::Softmax);
        let losses = outputs.held_out_losses();
        assert!(losses.iter().sum::<f64>() < 0.9 * ROWS as f64 * 3.0_f64.ln());
        for (row, bag) in (0..ROWS).flat_map(|row| (0..BAGS).map(move |bag| (row, bag))) {
            let odds = [0, 1, 2].map(|class| score(&outputs, class, row, bag).exp());
            for (bags, own) in outputs.0.iter().zip(odds) {
                let (p, target) = (own / odds.iter().sum::<f32>(), bags.targets[row]);
                assert!((bags.states[row].0[bag] / p - 1.0).abs() < 1e-4);
                if target.y > 0.5 && bag == target.lane() {
                    assert!((losses[row] + f64::from(target.weight * p.ln())).abs() < 1e-4);
                }
            }
        }
    }
}
