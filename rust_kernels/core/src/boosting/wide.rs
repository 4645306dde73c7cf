//! One number for each of eight bags. The bags are boosted in step, one in each SIMD lane.

use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

pub const BAGS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(32))]
pub struct Wide(pub [f32; BAGS]);

impl Wide {
    pub const ZERO: Self = Self([0.0; BAGS]);

    #[inline(always)]
    pub fn all(value: f32) -> Self {
        Self([value; BAGS])
    }

    #[inline(always)]
    pub fn from_fn(lane: impl Fn(usize) -> f32) -> Self {
        let mut lanes = [0.0; BAGS];
        for (bag, value) in lanes.iter_mut().enumerate() {
            *value = lane(bag);
        }
        Self(lanes)
    }

    /// `then` in the lanes where `self < bound`, and `otherwise` in the rest.
    #[inline(always)]
    pub fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self::from_fn(|b| if self.0[b] < bound.0[b] { then.0[b] } else { otherwise.0[b] })
    }

    #[inline(always)]
    pub fn at_least(self, floor: f32) -> Self {
        self.if_below(Self::all(floor), Self::all(floor), self)
    }

    #[inline(always)]
    pub fn within(self, bound: f32) -> Self {
        self.if_below(Self::all(bound), self.at_least(-bound), Self::all(bound))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(always)]
    pub fn mean(self) -> f32 {
        self.sum() / BAGS as f32
    }
}

macro_rules! lane_by_lane {
    ($($name:ident $method:ident $op:tt),*) => {$(
        impl $name for Wide {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|bag| self.0[bag] $op other.0[bag])
            }
        }

        impl $name<f32> for Wide {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self $op Self::all(other)
            }
        }
    )*};
}

lane_by_lane!(Add add +, Sub sub -, Mul mul *, Div div /);

impl AddAssign for Wide {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Wide {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// Sums of the loss's negative gradient `g` and Hessian `h` over some rows.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub g: Wide,
    pub h: Wide,
}

/// Added to every Hessian that divides: a step on few rows is a short one.
pub const RIDGE: f32 = 1.0;

impl Sums {
    /// The Newton step for these rows.
    #[inline(always)]
    pub fn step(self) -> Wide {
        self.g / (self.h + RIDGE)
    }

    /// Twice the loss that the Newton step saves.
    #[inline(always)]
    pub fn gain(self) -> Wide {
        self.g * self.step()
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self { g: self.g + other.g, h: self.h + other.h }
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        Self { g: self.g - other.g, h: (self.h - other.h).at_least(0.0) }
    }
}

/// A histogram's entry: for each bag, the rows that it trains on and those that it holds out.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Cell {
    pub train: Sums,
    pub held: Sums,
}

impl Cell {
    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        *self = Self { train: self.train.plus(other.train), held: self.held.plus(other.held) };
    }

    #[inline(always)]
    pub fn total(cells: &[Self]) -> Self {
        let mut total = Self::default();
        for cell in cells {
            total.add(cell);
        }
        total
    }

    /// The sums once the rows' scores have risen by `step`, to second order.
    #[inline(always)]
    pub fn advance(&mut self, step: Wide) {
        self.train.g -= self.train.h * step;
        self.held.g -= self.held.h * step;
    }
}
