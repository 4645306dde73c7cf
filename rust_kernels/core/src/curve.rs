//! One curve, evaluated plainly or cut into straight segments for a lookup table.

use crate::binner::Binner;
use crate::simd::{Backend, Kernel, Lanes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Step,
    Linear { slopes: (f64, f64) },
    Levels { other: f64 },
}

/// `x` ascends strictly. `y` is as long, or one longer for steps.
#[derive(Clone, Debug)]
pub struct Curve {
    pub shape: Shape,
    pub x: Vec<f64>,
    pub y: Vec<f64>,
    pub missing: Option<f64>,
}

/// The line through (`x`, `y`) with `slope`.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub x: f64,
    pub y: f64,
    pub slope: f64,
}

impl Segment {
    pub fn flat(y: f64) -> Self {
        Self { x: 0.0, y, slope: 0.0 }
    }

    /// An infinite or missing `value` takes `y`.
    #[inline(always)]
    pub fn at(self, value: f64) -> f64 {
        let sloped = (self.slope != 0.0) & value.is_finite();
        std::hint::select_unpredictable(sloped, self.y + self.slope * (value - self.x), self.y)
    }
}

impl Curve {
    /// The values at which a new segment begins, ascending.
    pub fn cuts(&self) -> Vec<f64> {
        match self.shape {
            Shape::Step | Shape::Linear { .. } => self.x.clone(),
            Shape::Levels { .. } => self.x.iter().flat_map(|&x| [x, x.next_up()]).collect(),
        }
    }

    /// The segment that `value` lies on. NaN takes `missing`, else `unlearned`.
    pub fn segment(&self, value: f64, unlearned: f64) -> Segment {
        if value.is_nan() {
            return Segment::flat(self.missing.unwrap_or(unlearned));
        }
        let (x, y) = (&self.x, &self.y);
        let passed = x.partition_point(|&cut| cut <= value);
        match self.shape {
            Shape::Step => Segment::flat(y[passed]),
            Shape::Levels { other } => Segment::flat(if passed > 0 && x[passed - 1] == value {
                y[passed - 1]
            } else {
                other
            }),
            Shape::Linear { slopes } => {
                let knot = passed.saturating_sub(1);
                let slope = match passed {
                    0 => slopes.0,
                    _ if passed == x.len() => slopes.1,
                    _ => (y[passed] - y[knot]) / (x[passed] - x[knot]),
                };
                Segment { x: x[knot], y: y[knot], slope }
            }
        }
    }

    pub fn at(&self, value: f64) -> f64 {
        self.segment(value, f64::NAN).at(value)
    }

    /// Replace each value by the curve's value there.
    pub fn apply(&self, backend: Backend, values: &mut [f64]) {
        // A table pays for itself only over many more values than it has entries.
        if values.len() < 16 * (self.x.len() + 16) {
            for value in values {
                *value = self.at(*value);
            }
        } else {
            backend.run(Tabulated { curve: self, values });
        }
    }
}

struct Tabulated<'a> {
    curve: &'a Curve,
    values: &'a mut [f64],
}

impl Kernel for Tabulated<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        let binner = Binner::new(self.curve.cuts());
        let table: Vec<_> = binner.samples().map(|v| self.curve.segment(v, f64::NAN)).collect();
        let mut bins = [0; 1024];
        for block in self.values.chunks_mut(bins.len()) {
            binner.bin::<L>(block, &mut bins[..block.len()]);
            for (value, &bin) in block.iter_mut().zip(&bins) {
                *value = table[bin as usize].at(*value);
            }
        }
    }
}
