//! Finding each row's region of a feature, from the bins of the features that it is conditioned on.

use crate::compiled::{CompiledFeature, Gate};
use crate::simd::{Entry, Lanes};
use std::ops::BitAndAssign;

/// A bit for each leaf. The narrower kind fits twice as many rows in a vector.
pub(super) trait Leaves: Entry + BitAndAssign {
    const ALL: Self;
    fn of(gate: &Gate) -> &[Self];
    fn first(self) -> u32;
}

impl Leaves for u32 {
    const ALL: Self = Self::MAX;

    #[inline(always)]
    fn of(gate: &Gate) -> &[Self] {
        &gate.first_leaves
    }

    #[inline(always)]
    fn first(self) -> u32 {
        self.trailing_zeros()
    }
}

impl Leaves for u64 {
    const ALL: Self = Self::MAX;

    #[inline(always)]
    fn of(gate: &Gate) -> &[Self] {
        &gate.leaves
    }

    #[inline(always)]
    fn first(self) -> u32 {
        self.trailing_zeros()
    }
}

/// Write the leaves that no gate rules out. The bits past the last leaf stay set, so that a row
/// which no leaf claims finds the fallback.
#[inline(always)]
pub(super) fn open_leaves<L: Lanes, T: Leaves>(gates: &[Gate], kept: &[u32], open: &mut [T]) {
    let rows = open.len();
    let bins = |gate: &Gate| &kept[gate.source * rows..][..rows];
    let Some((first, others)) = gates.split_first() else { return open.fill(T::ALL) };
    L::look_up(T::of(first), bins(first), open, |open, leaves| *open = leaves);
    for gate in others {
        L::look_up(T::of(gate), bins(gate), open, |open, leaves| *open &= leaves);
    }
}

/// Move each row's bin into its region's part of the table.
#[inline(always)]
pub(super) fn enter_regions(
    feature: &CompiledFeature,
    open: &[impl Leaves],
    regions: Option<&mut [i32]>,
    cells: &mut [u32],
) {
    let (bins, fallback) = (feature.bins, feature.leaves);
    if let Some(regions) = regions {
        for ((cell, region), open) in cells.iter_mut().zip(regions).zip(open) {
            let leaf = open.first();
            *region = if leaf == fallback { -1 } else { leaf as i32 };
            *cell += leaf * bins;
        }
    } else {
        for (cell, open) in cells.iter_mut().zip(open) {
            *cell += open.first() * bins;
        }
    }
}
