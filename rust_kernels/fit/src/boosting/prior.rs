//! How rough a curve may be, and the choice of that by marginal likelihood.

use super::axis::SCALES;
use super::smoother::{Path, Reading};
use super::wide::BAGS;

/// The variances of the things that a curve is a sum of, in units of the noise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prior {
    /// Which of the axis's scales it is smooth on.
    pub scale: usize,
    /// A straight line.
    pub tilt: f64,
    /// A line whose slope drifts, which gives a cubic spline.
    pub bend: f64,
    /// A line whose height drifts, which gives many small steps.
    pub walk: f64,
    /// A value for each bin, whatever its neighbours have.
    pub scatter: f64,
}

/// The multiples of a variance that are tried in its place.
const MULTIPLES: [f64; BAGS] = [1.0, 0.0, 1.0 / 16.0, 0.4, 2.5, 8.0, 64.0, 4096.0];
/// The deviance that a scale other than the value's, a bend, a walk and a scatter must each save.
/// A tie therefore goes to the plainer curve.
const HURDLES: [f64; 4] = [0.5, 4.0, 5.0, 7.0];
/// The deviance that is credited for each nat of roughness. The other curves have already fitted
/// some of what this one could explain, so the likelihood alone would smooth too much.
const CREDIT: f64 = 2.0;

impl Prior {
    /// The least variances that bins of this total Hessian could show.
    pub fn faint(weight: f64, bins: usize) -> Self {
        let scatter = (bins as f64).sqrt() / weight;
        Self { scale: 0, tilt: 12.0 / weight, bend: 200.0 / weight, walk: 20.0 / weight, scatter }
    }

    /// Minus twice the log of the prior's own probability, plus a constant. An axis `is_long` if
    /// it has enough ordered bins for a smooth curve to differ from a scatter.
    #[inline(always)]
    fn cost(self, faint: Self, is_long: bool, credit: f64) -> f64 {
        let scatter = if is_long { self.scatter } else { 0.0 };
        let used = [self.scale as f64, self.bend, self.walk, scatter];
        let hurdles: f64 =
            used.iter().zip(HURDLES).map(|(&v, hurdle)| f64::from(v > 0.0) * hurdle).sum();
        let wiggle = 1.0 + self.walk / faint.walk + (self.bend / faint.bend).sqrt();
        hurdles - credit * (wiggle * (1.0 + self.scatter / faint.scatter)).ln()
    }

    /// The likeliest prior near this one. Eight candidates are judged at once, one in each lane.
    #[inline(always)]
    pub fn tuned(self, path: Path, readings: &[Reading]) -> Self {
        let weight = readings.iter().map(|reading| reading.weight).sum();
        let faint = Self::faint(weight, readings.len());
        let ordered = path.axis.ordered;
        let stages = match ordered {
            0 => 0..1,
            1 => 0..0,
            2 => 1..2,
            3 | 4 => 0..2,
            _ => 0..6,
        };
        let (mut best, is_long) = (self, ordered > 4);
        // A few bins say little about their variance, and the full credit would outweigh them.
        let filled = readings.iter().filter(|reading| reading.weight > 1e-4).count() as f64;
        let credit = ((filled - 1.0) / 4.0).clamp(0.0, if is_long { CREDIT } else { CREDIT / 4.0 });
        for stage in stages.rev() {
            let mut candidates = [best; BAGS];
            for (lane, candidate) in candidates.iter_mut().enumerate().skip(1) {
                *candidate = best.varied(stage, lane, faint).capped(path.widest);
            }
            let deviances = path.deviances(&candidates, readings);
            // The prior in use is kept unless another is clearly better, so that fits settle.
            let mut least = deviances.0[0] + best.cost(faint, is_long, credit) - 0.05;
            for (candidate, deviance) in candidates.into_iter().zip(deviances.0) {
                let cost = deviance + candidate.cost(faint, is_long, credit);
                if cost < least {
                    (least, best) = (cost, candidate);
                }
            }
        }
        best
    }

    /// One of a stage's candidates. Stages vary the scatter, the tilt, the walk, the kind of
    /// wiggle, the scale and the bend.
    #[inline(always)]
    fn varied(self, stage: usize, lane: usize, faint: Self) -> Self {
        let grown = |now: f64, faint: f64| now.max(faint) * MULTIPLES[lane];
        match (stage, lane) {
            (0, _) => Self { scatter: grown(self.scatter, faint.scatter), ..self },
            (1, _) => Self { tilt: grown(self.tilt, faint.tilt), ..self },
            (2, _) => Self { walk: grown(self.walk, faint.walk), ..self },
            // A walk and a bend can explain the same thing, so each is tried in the other's place.
            (3, 1..4) => {
                let walk = (faint.walk * (self.bend / faint.bend).sqrt()).max(self.walk);
                Self { walk: walk.max(faint.walk) * [0.5, 2.0, 8.0][lane - 1], bend: 0.0, ..self }
            }
            (3, _) => {
                let bend = (faint.bend * (self.walk / faint.walk).powi(2)).max(self.bend);
                let bend = bend.max(faint.bend) * [0.005, 0.05, 0.5, 5.0][lane - 4];
                Self { bend, walk: 0.0, ..self }
            }
            (4, _) => {
                let scale = (self.scale + lane) % SCALES;
                let (tilt, bend) = (self.tilt.max(4.0 * faint.tilt), self.bend);
                Self { scale, tilt, bend: if lane < SCALES { bend } else { bend / 16.0 }, ..self }
            }
            _ => Self { bend: grown(self.bend, faint.bend), ..self },
        }
    }

    #[inline(always)]
    fn capped(self, widest: f64) -> Self {
        Self {
            scale: self.scale,
            tilt: self.tilt.min(1e2 * widest),
            bend: self.bend.min(1e5 * widest),
            walk: self.walk.min(1e2 * widest),
            scatter: self.scatter.min(widest),
        }
    }
}
