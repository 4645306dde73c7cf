//! One number for each of eight bags. The bags are boosted in step, one in each SIMD lane.

use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

pub const BAGS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(32))]
pub struct Wide(pub [f32; BAGS]);

/// The same in double precision, which a filter's recursions need.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(64))]
pub struct Double(pub [f64; BAGS]);

macro_rules! operators {
    ($lanes:ident $float:ident: $($name:ident $method:ident $op:tt),*) => {$(
        impl $name for $lanes {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|bag| self.0[bag] $op other.0[bag])
            }
        }

        impl $name<$float> for $lanes {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: $float) -> Self {
                self $op Self::all(other)
            }
        }
    )*};
}

macro_rules! lanes {
    ($lanes:ident $float:ident) => {
        impl $lanes {
            pub const ZERO: Self = Self([0.0; BAGS]);

            #[inline(always)]
            pub fn all(value: $float) -> Self {
                Self([value; BAGS])
            }

            #[inline(always)]
            pub fn from_fn(lane: impl Fn(usize) -> $float) -> Self {
                let mut lanes = [0.0; BAGS];
                for (bag, value) in lanes.iter_mut().enumerate() {
                    *value = lane(bag);
                }
                Self(lanes)
            }

            #[inline(always)]
            pub fn at_least(self, floor: $float) -> Self {
                Self::from_fn(|bag| if self.0[bag] < floor { floor } else { self.0[bag] })
            }

            #[inline(always)]
            pub fn sum(self) -> $float {
                let [a, b, c, d, e, f, g, h] = self.0;
                ((a + e) + (c + g)) + ((b + f) + (d + h))
            }

            #[inline(always)]
            pub fn mean(self) -> $float {
                self.sum() / BAGS as $float
            }
        }

        operators!($lanes $float: Add add +, Sub sub -, Mul mul *, Div div /);

        impl AddAssign for $lanes {
            #[inline(always)]
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $lanes {
            #[inline(always)]
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }
    };
}

lanes!(Wide f32);
lanes!(Double f64);

impl Wide {
    #[inline(always)]
    pub fn within(self, bound: f32) -> Self {
        let low = self.at_least(-bound);
        Self::from_fn(|bag| if low.0[bag] < bound { low.0[bag] } else { bound })
    }

    /// `e^x` to about six digits, for `x` held within ±60.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Adding this rounds to an integer, and leaves it in the low bits.
        const ROUND: f32 = (3 << 22) as f32;
        let x = self.within(60.0);
        let rounded = x * std::f32::consts::LOG2_E + ROUND;
        let r = x - (rounded - ROUND) * std::f32::consts::LN_2;
        let tail = ((r * (1.0 / 720.0) + 1.0 / 120.0) * r + 1.0 / 24.0) * r + 1.0 / 6.0;
        let power = |bag: usize| f32::from_bits(rounded.0[bag].to_bits().wrapping_add(127) << 23);
        (((tail * r + 0.5) * r + 1.0) * r + 1.0) * Self::from_fn(power)
    }

    #[inline(always)]
    pub fn double(self) -> Double {
        Double::from_fn(|bag| f64::from(self.0[bag]))
    }
}

impl Double {
    #[inline(always)]
    pub fn single(self) -> Wide {
        Wide::from_fn(|bag| self.0[bag] as f32)
    }

    #[inline(always)]
    pub fn least(self) -> f64 {
        let lower = |a: f64, b: f64| if a < b { a } else { b };
        let [a, b, c, d, e, f, g, h] = self.0;
        lower(lower(lower(a, e), lower(c, g)), lower(lower(b, f), lower(d, h)))
    }
}

/// Sums of the loss's negative gradient `g` and Hessian `h` over some rows.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub g: Wide,
    pub h: Wide,
}

impl Sums {
    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        Self { g: self.g - other.g, h: (self.h - other.h).at_least(0.0) }
    }

    /// Add the sums of rows whose scores move by `factor` times the value that is sought.
    #[inline(always)]
    pub fn gather(&mut self, other: Self, factor: f32) {
        self.g += other.g * factor;
        self.h += other.h * (factor * factor);
    }
}

/// A histogram's entry: for each bag, the rows that it trains on and those that it holds out.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Cell {
    pub train: Sums,
    pub held: Sums,
}
