//! Finding slots by direct lookup, for dictionary codes and for integer levels near each other.

use super::Numbers;
use crate::simd::Lanes;

/// The least level and a table of slots, if the levels are such integers. The table has the slot of
/// a missing value, then that of each integer from the least on, and last that of all others.
pub fn dense_slots(codes: &[f64], missing: u32, unseen: u32) -> Option<(i64, Vec<u32>)> {
    let least = codes.iter().copied().reduce(f64::min)?;
    let span = codes.iter().copied().reduce(f64::max)? - least;
    let is_dense = span < (4 * codes.len() + 256) as f64 && least.abs() < 1e15;
    (is_dense && codes.iter().all(|code| code.fract() == 0.0)).then(|| {
        let mut slots = vec![unseen; span as usize + 3];
        slots[0] = missing;
        for (slot, code) in (0..).zip(codes) {
            slots[(code - least) as usize + 1] = slot;
        }
        (least as i64, slots)
    })
}

/// The `table`'s entry at the `position` of each integer from `start` on.
#[inline(always)]
pub fn look_up_integers<L: Lanes>(
    integers: &Numbers,
    start: usize,
    position: impl Fn(i64) -> u32 + Copy,
    table: &[u32],
    slots: &mut [u32],
) {
    let mut positions = [0; 256];
    for (first, slots) in (start..).step_by(positions.len()).zip(slots.chunks_mut(256)) {
        let positions = &mut positions[..slots.len()];
        integers.map_indices(first, positions, position);
        L::look_up(table, positions, slots, |slot, entry| *slot = entry);
    }
}

/// The slot of each value in a dense `table` that starts at `least`.
#[inline(always)]
pub fn look_up_floats<L: Lanes>(values: &[f64], least: f64, table: &[u32], slots: &mut [u32]) {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUND: f64 = (1_u64 << 52) as f64;
    let mut positions = [0; 256];
    for (values, slots) in values.chunks(positions.len()).zip(slots.chunks_mut(256)) {
        for (position, &value) in positions.iter_mut().zip(values) {
            let low_bits = (value - least + ROUND).to_bits() as u32 & 0x3fff_ffff;
            let is_exact = least + f64::from(low_bits as i32) == value;
            let otherwise = std::hint::select_unpredictable(value.is_nan(), 0, u32::MAX);
            *position = std::hint::select_unpredictable(is_exact, low_bits + 1, otherwise);
        }
        L::look_up(table, &positions[..slots.len()], slots, |slot, entry| *slot = entry);
    }
}
