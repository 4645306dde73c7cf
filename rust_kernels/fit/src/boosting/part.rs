//! One smooth function of a feature. A feature's curves are sums of such parts: one that all its
//! regions share, and one for the difference between the two sides of each split.

use super::axis::Axis;
use super::prior::Prior;
use super::shocks::{Shocks, review};
use super::smoother::{Path, Reading};
use super::term::Pace;
use super::wide::{Sums, Wide};

/// The most times in one turn that shocks are admitted.
const ADMISSIONS: usize = 3;
/// The greatest multiple of the common curve that a split may add.
const LOUDEST: f32 = 3.0;
/// The least variances of a tilt and a bend, for each unit of a pace's `freedom`.
const LEAST_TILT: f64 = 35.0;
const LEAST_BEND: f64 = 600.0;

#[derive(Clone)]
pub struct Part {
    /// Its value in each bin and bag.
    pub values: Vec<Wide>,
    /// The share of those values that is a multiple of the common curve.
    echoed: Vec<Wide>,
    prior: Prior,
    shocks: Vec<Shocks>,
    /// What the bins asked for at the last turn.
    pub readings: Vec<Reading>,
}

impl Part {
    pub fn new(axis: &Axis) -> Self {
        Self {
            values: vec![Wide::ZERO; axis.bins],
            echoed: Vec::new(),
            prior: Prior { scale: 1, ..Prior::default() },
            shocks: vec![Shocks::default(); axis.smoothed()],
            readings: Vec::new(),
        }
    }

    /// A split often only scales the `common` curve, which costs one number where a curve of its
    /// own costs many. Fit that multiple and take it out of `sums`.
    #[inline(always)]
    pub fn echo(&mut self, common: &[Wide], sums: &mut [Sums], noises: &[f64]) {
        self.echoed.resize(common.len(), Wide::ZERO);
        let (mut weight, mut centre) = (Wide::all(1e-12), Wide::ZERO);
        for (sums, &value) in sums.iter().zip(common) {
            weight += sums.h;
            centre += sums.h * value;
        }
        let centre = centre / weight;
        let [mut g, mut h, mut chance] = [Wide::ZERO; 3];
        for (bin, sums) in sums.iter().enumerate() {
            let x = common[bin] - centre;
            g += (sums.g - sums.h * (self.values[bin] - self.echoed[bin])) * x;
            h += sums.h * x * x;
            chance += sums.h * x * x * noises[bin] as f32;
        }
        let multiple = (g / (h + 1e-20) * shrinkage(g, chance.mean())).within(LOUDEST);
        for (bin, sums) in sums.iter_mut().enumerate() {
            self.echoed[bin] = (common[bin] - centre) * multiple;
            sums.g -= sums.h * self.echoed[bin];
        }
    }

    /// Fit the values to `sums`, which hold what the other parts leave. If the `pace` says so, first
    /// choose the prior again.
    #[inline(always)]
    pub fn fit(&mut self, axis: &Axis, sums: &[Sums], noises: &[f64], pace: Pace) {
        let Pace { widest, tune, freedom, .. } = pace;
        let (smoothed, is_new) = (axis.smoothed(), self.readings.is_empty());
        self.readings.clear();
        for (&sums, &noise) in sums.iter().zip(noises) {
            self.readings.push(Reading::new(sums, noise));
        }
        let readings = &self.readings[..smoothed];
        for _ in 0..usize::from(tune) + usize::from(is_new) {
            self.prior = self.prior.tuned(Path { axis, shocks: &self.shocks, widest }, readings);
        }
        if tune && axis.ordered > 0 {
            self.prior.tilt = self.prior.tilt.max(freedom * LEAST_TILT);
            self.prior.bend = self.prior.bend.max(freedom * LEAST_BEND);
        }
        let mut curve = Vec::new();
        for admitted in 0..=ADMISSIONS {
            let path = Path { axis, shocks: &self.shocks, widest };
            curve = path.smooth(self.prior, &sums[..smoothed]);
            let ordered = axis.ordered > 0;
            if !tune
                || admitted == ADMISSIONS
                || !review(&mut self.shocks, &curve, readings, ordered, widest)
            {
                break;
            }
        }
        let (mut weight, mut centre) = (Wide::all(1e-12), Wide::ZERO);
        for ((value, bin), sums) in self.values.iter_mut().zip(&curve).zip(sums) {
            *value = bin.value;
            weight += sums.h;
            centre += sums.h * bin.value;
        }
        // A special or missing value is shrunk toward the average of the ordered ones.
        let centre = centre / weight;
        for bin in smoothed..axis.bins {
            let Sums { g, h } = sums[bin];
            let apart = g - h * centre;
            let kept = shrinkage(apart, h.mean() * noises[bin] as f32);
            self.values[bin] = centre + apart / (h + (1.0 / widest) as f32) * kept;
        }
        for (value, &echoed) in self.values.iter_mut().zip(&self.echoed) {
            *value += echoed;
        }
    }

    /// The variance of each bin's value given the other parts. A shape that the rows were too few
    /// to show may still be there, so the prior allows at least a faint tilt and bend.
    pub fn variances(&self, axis: &Axis, widest: f64) -> Vec<f64> {
        let weights: Vec<_> = self.readings.iter().map(|reading| reading.weight).collect();
        let (smoothed, loose) = weights.split_at(axis.smoothed());
        let faint = Prior::faint(smoothed.iter().sum::<f64>() + 1.0, smoothed.len());
        let mut prior = self.prior;
        if axis.ordered == 0 {
            prior.scatter = prior.scatter.max(4.0 * faint.scatter);
        } else {
            prior.tilt = prior.tilt.max(4.0 * faint.tilt);
            prior.bend = prior.bend.max(faint.bend);
        }
        let mut variances = Path { axis, shocks: &self.shocks, widest }.variances(prior, smoothed);
        variances
            .extend(loose.iter().map(|&h| if h > 1e-6 { 1.0 / (h + 1.0 / widest) } else { 0.0 }));
        variances.iter().zip(&self.readings).map(|(own, reading)| own * reading.noise).collect()
    }
}

/// The share of one estimate to keep, where its gradient would have the variance `chance` on noise.
#[inline(always)]
fn shrinkage(gradient: Wide, chance: f32) -> f32 {
    (1.0 - chance / (gradient.mean().powi(2) + f32::MIN_POSITIVE)).max(0.0)
}
