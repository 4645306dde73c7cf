//! The evidence that a feature's curve has one shape on the left of a split and another on the right.
//!
//! A difference of level is no such evidence: it is the conditioning feature's own effect.

/// Added to a Hessian that divides: a step on few rows is a short one.
const RIDGE: f32 = 0.5;
/// A broad change of shape is looked for in so many stretches of a number's range.
const STRETCHES: usize = 4;

/// Sums over some rows: of the gradient, the Hessian, the gradient's square, and of 1.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Totals {
    pub g: f32,
    pub h: f32,
    pub squares: f32,
    pub rows: f32,
}

impl Totals {
    #[inline(always)]
    pub fn of_row(g: f32, h: f32) -> Self {
        Self { g, h, squares: g * g, rows: 1.0 }
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        *self = Self {
            g: self.g + other.g,
            h: self.h + other.h,
            squares: self.squares + other.squares,
            rows: self.rows + other.rows,
        };
    }
}

/// A difference between the sides: its gradient, its Hessian, and the gradient's variance on noise.
#[derive(Clone, Copy, Default)]
struct Difference {
    g: f32,
    h: f32,
    variance: f32,
}

impl Difference {
    #[inline(always)]
    fn add(&mut self, other: Self, factor: f32) {
        self.g += other.g * factor;
        self.h += other.h * factor * factor;
        self.variance += other.variance * factor * factor;
    }

    /// What fitting it saves, and what that would be on noise.
    #[inline(always)]
    fn saving(self, ridge: f32) -> [f32; 2] {
        let inverse = 1.0 / (self.h + ridge);
        [self.g * self.g * inverse, self.variance * inverse]
    }
}

/// The marginal likelihood ratio, as a deviance, of a shape that is shrunk by the best amount.
#[inline(always)]
fn evidence([saved, chance]: [f32; 2]) -> f32 {
    if saved > chance && chance > 0.0 {
        saved - chance * (1.0 + (saved / chance).ln())
    } else {
        0.0
    }
}

/// A region's rows by the coarse bins of the curve's feature. Each bin's gradients sum to zero.
pub struct Contrast {
    totals: Vec<Totals>,
    /// Half the noise of each bin. A side with few rows is not believed to be quieter than that.
    floors: Vec<f32>,
    /// Shapes that cost one number: the feature's curve so far and, if it is ordered, a line.
    shapes: Vec<Vec<f32>>,
    /// Each bin's stretch, or none if the bins are few. Loose bins share the last.
    stretches: Vec<usize>,
    /// A gradient's variance per unit of Hessian.
    pub noise: f64,
}

impl Contrast {
    /// The first `ordered` bins are in order, and `curve` is the feature's in each bin.
    pub fn new(totals: Vec<Totals>, ordered: usize, curve: &[f64]) -> Self {
        let sum = |of: fn(&Totals) -> f32| totals.iter().map(of).sum::<f32>();
        let noise = sum(|bin| bin.squares) / (sum(|bin| bin.h) + 1e-12);
        let floors = totals.iter().map(|bin| 0.5 * (bin.squares + noise) / (bin.h + 1.0)).collect();
        let reach = curve.iter().fold(f64::MIN_POSITIVE, |most, y| y.abs().max(most));
        let mut shapes: Vec<Vec<_>> = vec![curve.iter().map(|y| (y / reach) as f32).collect()];
        let bins = 0..totals.len();
        if ordered > 2 {
            let place = |bin| if bin < ordered { bin as f32 / (ordered - 1) as f32 } else { 0.5 };
            shapes.push(bins.clone().map(place).collect());
        }
        let mut stretches = Vec::new();
        if ordered >= 2 * STRETCHES {
            stretches.extend(bins.map(|bin| (bin * STRETCHES / ordered).min(STRETCHES)));
        }
        Self { totals, floors, shapes, stretches, noise: f64::from(noise) }
    }

    pub fn bins(&self) -> usize {
        self.totals.len()
    }

    #[inline(always)]
    fn difference(&self, bin: usize, left: Totals) -> Difference {
        let all = self.totals[bin];
        let share = (left.h / (all.h + 1e-12)).min(1.0);
        let h = left.h * (1.0 - share);
        let right = (all.squares - left.squares).max(0.0);
        let variance = left.squares * (1.0 - share).powi(2) + right * share * share;
        Difference { g: left.g, h, variance: variance.max(self.floors[bin] * h) }
    }

    /// The evidence, in units of twice the loss, for the best of several ways to differ.
    pub fn evidence(&self, lefts: &[Totals]) -> f64 {
        let mut differences = [Difference::default(); super::MAX_SIDES];
        let (differences, mut level) = (&mut differences[..lefts.len()], Difference::default());
        for (bin, difference) in differences.iter_mut().enumerate() {
            *difference = self.difference(bin, lefts[bin]);
            level.add(*difference, 1.0);
        }
        let (shift, weight) = (level.g / (level.h + 1e-12), level.h + 1e-12);
        for difference in differences.iter_mut() {
            difference.g -= shift * difference.h;
        }
        let free = |differences: &[Difference]| {
            let mut total = [0.0; 2];
            for difference in differences {
                let [saved, chance] = difference.saving(RIDGE);
                total = [total[0] + saved, total[1] + chance * (1.0 - difference.h / weight)];
            }
            evidence(total)
        };
        let mut most = free(differences);
        for shape in &self.shapes {
            let centre = differences.iter().zip(shape).map(|(d, x)| d.h * x).sum::<f32>() / weight;
            let mut along = Difference::default();
            for (&difference, x) in differences.iter().zip(shape) {
                along.add(difference, x - centre);
            }
            most = most.max(evidence(along.saving(0.05 * RIDGE)));
        }
        let mut stretches = [Difference::default(); STRETCHES + 1];
        for (&difference, &stretch) in differences.iter().zip(&self.stretches) {
            stretches[stretch].add(difference, 1.0);
        }
        f64::from(most.max(free(&stretches)))
    }

    /// For each bin, how the curve would move on the left and on the right. The difference is a
    /// multiple of the best single shape, plus what stands out of the rest.
    pub fn steps(&self, lefts: &[Totals]) -> Vec<(f64, f64)> {
        let differences: Vec<_> =
            lefts.iter().enumerate().map(|(bin, &left)| self.difference(bin, left)).collect();
        let weight = differences.iter().map(|d| d.h).sum::<f32>() + 1e-12;
        let shift = differences.iter().map(|d| d.g).sum::<f32>() / weight;
        let mut best = (0.0, vec![shift; lefts.len()]);
        for shape in &self.shapes {
            let centre = differences.iter().zip(shape).map(|(d, x)| d.h * x).sum::<f32>() / weight;
            let mut along = Difference::default();
            for (&difference, x) in differences.iter().zip(shape) {
                along.add(difference, x - centre);
            }
            let multiple = along.g / (along.h + 0.05 * RIDGE);
            if along.g * multiple > best.0 {
                let fitted = shape.iter().map(|x| shift + multiple * (x - centre)).collect();
                best = (along.g * multiple, fitted);
            }
        }
        let rest = |(d, y): (&Difference, &f32)| Difference { g: d.g - d.h * y, ..*d };
        let rest: Vec<_> = differences.iter().zip(&best.1).map(rest).collect();
        let total = |part: usize| rest.iter().map(|d| d.saving(RIDGE)[part]).sum::<f32>();
        let kept = (1.0 - total(1) / total(0)).max(0.0);
        let step = |bin: usize| {
            let apart = f64::from(best.1[bin] + kept * rest[bin].g / (rest[bin].h + RIDGE));
            let share = f64::from(lefts[bin].h / (self.totals[bin].h + 1e-12));
            (apart * (1.0 - share), -apart * share)
        };
        (0..lefts.len()).map(step).collect()
    }

    /// Ways to order a conditioning feature's levels, so that those which want the same change
    /// lie together: by their multiples of each single shape, and of the shape that suits them best.
    pub fn level_scores(&self, sides: &[&[Totals]]) -> Vec<Vec<f32>> {
        let centred = |side: &&[Totals]| {
            let sum = |of: fn(&Totals) -> f32| side.iter().map(of).sum::<f32>();
            let level = sum(|bin| bin.g) / (sum(|bin| bin.h) + 1e-12);
            side.iter().map(|bin| Totals { g: bin.g - level * bin.h, ..*bin }).collect()
        };
        let sides: Vec<Vec<_>> = sides.iter().map(centred).collect();
        let scores = |shape: &[f32]| -> Vec<_> {
            let score = |side: &Vec<Totals>| {
                let weight = side.iter().map(|bin| bin.h).sum::<f32>() + 1e-12;
                let centre = side.iter().zip(shape).map(|(bin, x)| bin.h * x).sum::<f32>() / weight;
                multiple(side.iter().zip(shape).map(|(bin, x)| (bin, x - centre)))
            };
            sides.iter().map(score).collect()
        };
        let strength =
            |side: &[Totals]| side.iter().map(|b| b.g * b.g / (b.h + RIDGE)).sum::<f32>();
        let strongest = sides.iter().max_by(|a, b| strength(a).total_cmp(&strength(b)));
        let mut own: Vec<_> =
            strongest.into_iter().flatten().map(|bin| bin.g / (bin.h + RIDGE)).collect();
        // Alternating least squares finds the shape that the levels differ in most.
        for _ in 0..3 {
            let scores = scores(&own);
            for (bin, value) in own.iter_mut().enumerate() {
                *value = multiple(sides.iter().map(|side| &side[bin]).zip(scores.iter().copied()));
            }
        }
        self.shapes.iter().chain([&own]).map(|shape| scores(shape)).collect()
    }
}

/// The multiple of some values that best explains their bins' gradients.
fn multiple<'a>(bins: impl Iterator<Item = (&'a Totals, f32)>) -> f32 {
    let (mut g, mut h) = (0.0, f32::MIN_POSITIVE);
    for (bin, value) in bins {
        g += bin.g * value;
        h += (bin.h + 0.2 * RIDGE) * value * value;
    }
    g / h
}
