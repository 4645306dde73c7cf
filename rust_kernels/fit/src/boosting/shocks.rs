//! Spikes, jumps and kinks: what a smooth curve may do at one bin, where every bag confirms it.

use super::smoother::{Pull, Reading, Smoothed};

/// A shock's squared t-statistic must exceed this, plus `PER_NAT` times the log of the number of
/// places where one could have been.
const BAR: f64 = 5.5;
const PER_NAT: f64 = 1.5;
/// Jumps or kinks at neighbouring bins are nearly the same one, so no more places than this count.
const MOST_PLACES: f64 = 100.0;
/// A shock in use is kept down to this share of the bar, so that fits settle.
const KEPT: f64 = 0.7;

/// The variances of a bin's shocks, in units of the noise. Nearly all are zero.
#[derive(Clone, Copy, Default)]
pub struct Shocks {
    pub spike: f64,
    pub jump: f64,
    pub kink: f64,
}

const SPIKE: usize = 0;
const JUMP: usize = 1;
const KINK: usize = 2;

impl Shocks {
    #[inline(always)]
    fn of_kind(&mut self, kind: usize) -> &mut f64 {
        match kind {
            SPIKE => &mut self.spike,
            JUMP => &mut self.jump,
            _ => &mut self.kink,
        }
    }
}

/// A shock's evidence, and the variance that suits it, where it has `variance` so far.
///
/// The evidence is the least that any bag finds. Each row is held out of one bag, so no single
/// row or group can make a case.
#[inline(always)]
fn weighed(pull: Pull, variance: f64, noise: f64, most: f64) -> (f64, f64) {
    // Dividing by this gives what the bins would say if the prior had no such shock.
    let free = (pull.precision * -variance + 1.0).at_least(1e-9);
    let squares = pull.gradient * pull.gradient / (pull.precision * free * noise).at_least(1e-300);
    let precision = (pull.precision / free).mean();
    let evidence = if precision * most > 1e-9 { squares.least() } else { 0.0 };
    (evidence, ((squares.mean() - 1.0) / precision).min(most))
}

/// Resize or drop the shocks in use, and admit the best new one. Returns whether there was one.
#[inline(always)]
pub fn review(
    shocks: &mut [Shocks],
    curve: &[Smoothed],
    readings: &[Reading],
    ordered: bool,
    widest: f64,
) -> bool {
    let total: f64 = readings.iter().map(|reading| reading.weight).sum();
    let (mut best, mut spikes) = ((0.0, 0, SPIKE, 0.0), Vec::new());
    for (bin, (smoothed, reading)) in curve.iter().zip(readings).enumerate() {
        let kinds = if ordered && bin > 0 { KINK } else { SPIKE };
        for kind in SPIKE..(kinds + 1) * usize::from(curve.len() > 2) {
            let (pull, variance) = (smoothed.pulls[kind], shocks[bin].of_kind(kind));
            let spare = pull.gradient * pull.gradient - pull.precision * (BAR * reading.noise);
            if *variance == 0.0 && spare.least() <= 0.0 {
                continue;
            }
            let most = if kind == KINK { 1e3 * widest } else { widest };
            let (evidence, wanted) = weighed(pull, *variance, reading.noise, most);
            // A shock is likelier where the rows are many, and there are fewer such places.
            let places = if kind == SPIKE {
                total / reading.weight
            } else {
                (total / reading.weight.max(readings[bin - 1].weight)).min(MOST_PLACES)
            };
            let bar = BAR + PER_NAT * places.min(curve.len() as f64).ln();
            if *variance > 0.0 {
                *variance = if evidence > KEPT * bar { wanted } else { 0.0 };
            } else if evidence > bar {
                if kind == SPIKE {
                    spikes.push((evidence - bar, bin, wanted));
                }
                if evidence - bar > best.0 {
                    best = (evidence - bar, bin, kind, wanted);
                }
            }
        }
    }
    let (merit, bin, kind, wanted) = best;
    if merit > 0.0 {
        *shocks[bin].of_kind(kind) = wanted;
    }
    // Spikes hardly bear on each other, so those that rival the best come in with it.
    for (own, bin, wanted) in spikes {
        if kind == SPIKE && own > 0.3 * merit {
            shocks[bin].spike = wanted;
        }
    }
    merit > 0.0
}
