//! Keeping each row's largest contributions while its terms go by.

use std::hint::select_unpredictable as select;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
    Either,
}

/// A slice for each rank, largest first.
#[derive(Default)]
pub struct Ranks<'a> {
    pub feature: Vec<&'a mut [i32]>,
    /// −1 is the fallback.
    pub region: Vec<&'a mut [i32]>,
    pub amount: Vec<&'a mut [f64]>,
}

const SIGN: u64 = 1 << 63;

/// A contribution is a key to rank by, and a tag: the amount's sign, the feature, the region.
#[derive(Clone, Default)]
struct Place {
    keys: Vec<f64>,
    tags: Vec<u64>,
}

/// The leading contributions of a block's rows. Every step is a select across rows.
pub(super) struct Ranking {
    places: Vec<Place>,
    offered: Place,
}

impl Ranking {
    pub fn new(ranks: usize) -> Self {
        Self { places: vec![Place::default(); ranks], offered: Place::default() }
    }

    #[inline(always)]
    pub fn clear(&mut self, rows: usize) {
        if self.places.is_empty() {
            return;
        }
        for place in self.places.iter_mut().chain([&mut self.offered]) {
            // Every key beats NaN.
            place.keys.clear();
            place.keys.resize(rows, f64::NAN);
            place.tags.resize(rows, 0);
        }
    }

    /// Features come in order, and an equal amount stays behind an earlier feature's.
    /// `regions` are ignored when there are no `leaves`.
    #[inline(always)]
    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "an empty place holds NaN")]
    pub fn offer(
        &mut self,
        feature: usize,
        leaves: u32,
        regions: &[u32],
        amounts: &[f64],
        direction: Direction,
    ) {
        if self.places.is_empty() {
            return;
        }
        let rows = amounts.len();
        let (keep, flip) = match direction {
            Direction::Up => (u64::MAX, 0),
            Direction::Down => (u64::MAX, SIGN),
            Direction::Either => (!SIGN, 0),
        };
        let (keys, tags) = (&mut self.offered.keys[..rows], &mut self.offered.tags[..rows]);
        for (((key, tag), amount), &region) in
            keys.iter_mut().zip(&mut *tags).zip(amounts).zip(regions)
        {
            let region = select(leaves == 0, 0, select(region == leaves, u32::MAX, region));
            *key = f64::from_bits((amount.to_bits() & keep) ^ flip);
            *tag = (amount.to_bits() & SIGN) | (feature as u64) << 32 | u64::from(region);
        }
        // From the last place up, each takes its better's entry, the new one, or keeps its own.
        for rank in (0..self.places.len().min(feature + 1)).rev() {
            let (ahead, rest) = self.places.split_at_mut(rank);
            let ahead = ahead.last().unwrap_or(&self.offered);
            let (new_keys, new_tags) = (&self.offered.keys[..rows], &self.offered.tags[..rows]);
            let (ahead_keys, ahead_tags) = (&ahead.keys[..rows], &ahead.tags[..rows]);
            let Place { keys, tags } = &mut rest[0];
            let (keys, tags) = (&mut keys[..rows], &mut tags[..rows]);
            for i in 0..rows {
                let (pushed, enters) = (!(new_keys[i] <= ahead_keys[i]), !(new_keys[i] <= keys[i]));
                keys[i] = select(pushed, ahead_keys[i], select(enters, new_keys[i], keys[i]));
                tags[i] = select(pushed, ahead_tags[i], select(enters, new_tags[i], tags[i]));
            }
        }
    }

    #[inline(always)]
    pub fn write(&self, ranks: &mut Ranks) {
        for (rank, Place { keys, tags }) in self.places.iter().enumerate() {
            for ((amount, key), tag) in ranks.amount[rank].iter_mut().zip(keys).zip(tags) {
                *amount = key.copysign(f64::from_bits(*tag));
            }
            let ids = ranks.feature[rank].iter_mut().zip(&mut *ranks.region[rank]);
            for ((feature, region), tag) in ids.zip(tags) {
                (*feature, *region) = (((tag & !SIGN) >> 32) as i32, *tag as i32);
            }
        }
    }
}
